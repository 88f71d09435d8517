//! `tollbridge.js`

use bytes::Bytes;
use hyper::StatusCode;
use serde_json::json;

use super::{Response, set, whole};
use crate::model::Transport;
use crate::relay::brief::Route;
use crate::transport::wt;

pub const PATH: &str = "/tollbridge.js";
const SOURCE: &str = include_str!("../../../web/tollbridge.js");
const NOTHING_SERVED: &str = "const SERVED = { webTransport: null };";

/// Any page may load it, an isolated one too. `origins` decides which may then connect.
pub fn serve(route: &Route) -> Response {
    let source = settings(route).map(|line| SOURCE.replacen(NOTHING_SERVED, &line, 1));
    let source = source.map_or(Bytes::from(SOURCE), Bytes::from);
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
