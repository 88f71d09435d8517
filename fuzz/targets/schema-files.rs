//! The input is a schema and, after a zero byte, packets for it.
#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let (text, packets) = input.split_at(input.iter().take_while(|&&byte| byte != 0).count());
    if let Some(schema) = str::from_utf8(text).ok().and_then(tollbridge_fuzz::schema) {
        tollbridge_fuzz::round_trip(&schema, packets.get(1..).unwrap_or_default());
    }
});
