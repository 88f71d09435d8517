//! `tollbridge.js`

use hyper::StatusCode;

use super::{Response, set, whole};
use crate::relay::brief::Route;

pub const PATH: &str = "/tollbridge.js";
const SOURCE: &str = include_str!("../../../web/tollbridge.js");

/// Any page may load it, an isolated one too. `origins` decides which may then connect.
pub fn serve(_route: &Route) -> Response {
    let mut response = whole(StatusCode::OK, "text/javascript; charset=utf-8", SOURCE);
    set(&mut response, "cache-control", "no-cache");
    set(&mut response, "access-control-allow-origin", "*");
    set(&mut response, "cross-origin-resource-policy", "cross-origin");
    response
}
