//! `tollbridge.js`, which is the modules of `web/script` joined into one plain script.

use std::sync::LazyLock;

use hyper::StatusCode;

use super::{Response, TEXT, full_response, set_header};

const PATH: &str = "/tollbridge.js";
/// The C file to link into a game for which the script alone cannot provide a LAN.
const LINK_FILE_PATH: &str = "/tollbridge-lan.c";
const LINK_FILE: &str = include_str!("../../../web/script/tollbridge-lan.c");
const JAVASCRIPT: &str = "text/javascript; charset=utf-8";
/// Each module comes after those that it imports.
const MODULES: [&str; 22] = [
    include_str!("../../../web/script/common.js"),
    include_str!("../../../web/script/fragments.js"),
    include_str!("../../../web/script/links.js"),
    include_str!("../../../web/script/watchdog.js"),
    include_str!("../../../web/script/race.js"),
    include_str!("../../../web/script/path.js"),
    include_str!("../../../web/script/unload.js"),
    include_str!("../../../web/script/dialer.js"),
    include_str!("../../../web/script/sockets.js"),
    include_str!("../../../web/script/mux.js"),
    include_str!("../../../web/script/invitation.js"),
    include_str!("../../../web/script/ipv4.js"),
    include_str!("../../../web/script/ports.js"),
    include_str!("../../../web/script/room.js"),
    include_str!("../../../web/script/bsd.js"),
    include_str!("../../../web/script/sockfs.js"),
    include_str!("../../../web/script/hidden.js"),
    include_str!("../../../web/script/emscripten.js"),
    include_str!("../../../web/script/game.js"),
    include_str!("../../../web/script/tag.js"),
    include_str!("../../../web/script/api.js"),
    include_str!("../../../web/script/main.js"),
];

static SOURCE: LazyLock<String> = LazyLock::new(|| {
    let lines = MODULES.iter().flat_map(|module| module.split_inclusive('\n'));
    let own = lines.filter(|line| !line.starts_with("import "));
    let body: String = own.map(|line| line.trim_start_matches("export ")).collect();
    format!("(() => {{\n\"use strict\";\n{body}}})();\n")
});

static SOURCE_FOR_LAN: LazyLock<String> =
    LazyLock::new(|| SOURCE.replace("const IS_LAN = false;", "const IS_LAN = true;"));

/// Any page may load the script, an isolated one too. `origins` decides which may then connect.
pub fn serve(path: &str, is_lan: bool) -> Option<Response> {
    let (content_type, body) = match (path, is_lan) {
        (PATH, false) => (JAVASCRIPT, SOURCE.as_str()),
        (PATH, true) => (JAVASCRIPT, SOURCE_FOR_LAN.as_str()),
        (LINK_FILE_PATH, true) => (TEXT, LINK_FILE),
        _ => return None,
    };
    let mut response = full_response(StatusCode::OK, content_type, body);
    set_header(&mut response, "cache-control", "no-cache");
    set_header(&mut response, "access-control-allow-origin", "*");
    set_header(&mut response, "cross-origin-resource-policy", "cross-origin");
    Some(response)
}
