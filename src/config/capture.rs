//! Reads a route's `capture`.

use std::time::Duration;

use super::field::{Field, keyword};
use super::problems::ValueError;
use super::{Capture, units};

const DEFAULT_BEFORE: Duration = Duration::from_secs(30);
const DEFAULT_KEEP: Duration = Duration::from_secs(24 * 3600);
const DEFAULT_MAX_SIZE: u64 = 2 << 30;
/// Room for a few files that each hold the largest datagram.
const SMALLEST_MAX_SIZE: u64 = 1 << 20;

pub fn read(field: Field<'_>) -> Option<Capture> {
    field.table("capture: {dir: captures}", |table| {
        let dir = table
            .require("dir", "captures")
            .and_then(|dir| dir.parse(|it| field.reader.folder(it)));
        let modes = [("always", false), ("triggered", true)];
        let triggered = table
            .get("mode")
            .map_or(Some(false), |mode| mode.parse(|text| keyword("mode", text, &modes)));
        let before = table.get("before").and_then(|before| {
            if triggered == Some(false) {
                let found = "`before` has no effect when everything is captured";
                before.refuse_key(found, "remove it, or add `mode: triggered`");
            }
            before.parse(units::duration)
        });
        let keep = table.limit("keep", units::duration).or(DEFAULT_KEEP);
        let max_size = table.limit("max_size", max_size).or(DEFAULT_MAX_SIZE);
        Some(Capture {
            dir: dir?,
            before: triggered?.then(|| before.unwrap_or(DEFAULT_BEFORE)),
            keep,
            max_size,
        })
    })
}

fn max_size(text: &str) -> Result<u64, ValueError> {
    let size = Some(units::size(text)?).filter(|&size| size >= SMALLEST_MAX_SIZE);
    size.ok_or_else(|| ValueError::new("this is too small for captures", "write at least `1MiB`"))
}
