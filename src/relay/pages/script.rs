//! `tollbridge.js`, which is the modules of `web/script` joined into one plain script.

use std::sync::LazyLock;

use bytes::Bytes;
use hyper::StatusCode;

use super::{Response, set, whole};

pub const PATH: &str = "/tollbridge.js";
/// Each module comes after those that it imports.
const MODULES: [&str; 13] = [
    include_str!("../../../web/script/common.js"),
    include_str!("../../../web/script/fragments.js"),
    include_str!("../../../web/script/links.js"),
    include_str!("../../../web/script/watchdog.js"),
    include_str!("../../../web/script/path.js"),
    include_str!("../../../web/script/unload.js"),
    include_str!("../../../web/script/dialer.js"),
    include_str!("../../../web/script/sockets.js"),
    include_str!("../../../web/script/mux.js"),
    include_str!("../../../web/script/emscripten.js"),
    include_str!("../../../web/script/game.js"),
    include_str!("../../../web/script/tag.js"),
    include_str!("../../../web/script/main.js"),
];

static SOURCE: LazyLock<String> = LazyLock::new(|| {
    let lines = MODULES.iter().flat_map(|module| module.split_inclusive('\n'));
    let own = lines.filter(|line| !line.starts_with("import "));
    let body: String = own.map(|line| line.trim_start_matches("export ")).collect();
    format!("(() => {{\n\"use strict\";\n{body}}})();\n")
});

/// Any page may load it, an isolated one too. `origins` decides which may then connect.
pub fn serve() -> Response {
    let source = Bytes::from(SOURCE.as_str());
    let mut response = whole(StatusCode::OK, "text/javascript; charset=utf-8", source);
    set(&mut response, "cache-control", "no-cache");
    set(&mut response, "access-control-allow-origin", "*");
    set(&mut response, "cross-origin-resource-policy", "cross-origin");
    response
}
