//! The input is packets, for each of the example schemas.
#![no_main]

use std::sync::{Arc, LazyLock};

use tollbridge::decode::schema::Schema;

static SCHEMAS: LazyLock<[Arc<Schema>; 4]> = LazyLock::new(|| {
    let examples = [
        include_str!("../../config/schemas/arena.yaml"),
        include_str!("../../config/schemas/esenthel.yaml"),
        include_str!("../../config/schemas/rpc.yaml"),
        include_str!("../../config/schemas/teeworlds.yaml"),
    ];
    examples.map(|text| tollbridge_fuzz::schema(text).expect("the examples load"))
});

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    SCHEMAS.iter().for_each(|schema| tollbridge_fuzz::round_trip(schema, input));
});
