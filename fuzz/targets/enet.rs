#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| tollbridge_fuzz::built_in("enet", input));
