//! `tollbridge.js`, which is the modules of `web/script` joined into one plain script.

use std::sync::LazyLock;

use bytes::Bytes;
use hyper::StatusCode;
use serde_json::json;

use super::{Response, set, whole};
use crate::model::Transport;
use crate::relay::brief::Route;
use crate::transport::wt;

pub const PATH: &str = "/tollbridge.js";
/// Each comes after those that it imports.
const MODULES: [&str; 8] = [
    include_str!("../../../web/script/common.js"),
    include_str!("../../../web/script/links.js"),
    include_str!("../../../web/script/dialer.js"),
    include_str!("../../../web/script/sockets.js"),
    include_str!("../../../web/script/trunk.js"),
    include_str!("../../../web/script/game.js"),
    include_str!("../../../web/script/tag.js"),
    include_str!("../../../web/script/main.js"),
];
const NOTHING_SERVED: &str = "const SERVED = { webTransport: null };";

static SOURCE: LazyLock<String> = LazyLock::new(|| {
    let lines = MODULES.iter().flat_map(|module| module.split_inclusive('\n'));
    let own = lines.filter(|line| !line.starts_with("import "));
    let body: String = own.map(|line| line.trim_start_matches("export ")).collect();
    format!("(() => {{\n\"use strict\";\n{body}}})();\n")
});

/// Any page may load it, an isolated one too. `origins` decides which may then connect.
pub fn serve(route: &Route) -> Response {
    let source = settings(route).map(|line| SOURCE.replacen(NOTHING_SERVED, &line, 1));
    let source = source.map_or(Bytes::from(SOURCE.as_str()), Bytes::from);
    let mut response = whole(StatusCode::OK, "text/javascript; charset=utf-8", source);
    set(&mut response, "cache-control", "no-cache");
    set(&mut response, "access-control-allow-origin", "*");
    set(&mut response, "cross-origin-resource-policy", "cross-origin");
    response
}

/// The line that tells the script of the route's WebTransport listener.
fn settings(route: &Route) -> Option<String> {
    let (port, listener) = route.servers.first_on(Transport::Wt)?;
    let hashes = port.tls.is_none().then(wt::own_hashes).map_or(Vec::new(), Vec::from);
    let served = json!({"port": port.address.port(), "path": listener.path, "hashes": hashes});
    Some(format!("const SERVED = {};", json!({"webTransport": served})))
}
