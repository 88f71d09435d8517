//! The ways in which a web server may read a request's path. Some servers decode a path more than
//! once, take a backslash for a slash, skip white space, end a segment at its parameters, or ignore
//! letter case.

use percent_encoding::percent_decode;

/// How many layers of percent-encoding a path may have.
const MAX_DECODINGS: usize = 4;

/// Whether any server could read a segment as `..`.
pub fn has_parent_segment(path: &str) -> bool {
    let layers = decodings(path.as_bytes());
    layers.len() > MAX_DECODINGS + 1
        || segments(&layers[layers.len() - 1]).any(|name| name == b"..")
}

/// The path fully decoded and in lower case, without parameters, final dots or empty segments.
pub fn normalize(path: &[u8]) -> String {
    let decoded = decodings(path).pop().unwrap_or_default();
    let names = segments(&decoded).map(|name| String::from_utf8_lossy(&name).to_lowercase());
    let names = names.map(|name| format!("/{}", name.trim_end_matches('.')));
    names.filter(|name| name != "/").collect()
}

/// Each normalized path that a server could take `path` for. There are several, since an encoded
/// slash ends a `;` parameter only if the server decodes it before it removes the parameter.
pub fn readings(path: &str) -> impl Iterator<Item = String> {
    let without_parameters = |layer: Vec<u8>| {
        let segments = layer.split(|&byte| byte == b'/');
        let names = segments.filter_map(|segment| segment.split(|&byte| byte == b';').next());
        normalize(&names.collect::<Vec<_>>().join(&b'/'))
    };
    let layers = decodings(path.as_bytes()).into_iter();
    layers.map(without_parameters).chain([normalize(path.as_bytes())])
}

/// `path`, and what each round of decoding makes of it, up to one round more than is allowed.
fn decodings(path: &[u8]) -> Vec<Vec<u8>> {
    let decode = |layer: &Vec<u8>| Some(percent_decode(layer).collect()).filter(|it| it != layer);
    std::iter::successors(Some(path.to_vec()), decode).take(MAX_DECODINGS + 2).collect()
}

fn segments(decoded: &[u8]) -> impl Iterator<Item = Vec<u8>> {
    decoded.split(|byte| b"/\\".contains(byte)).map(|segment| {
        let name = segment.iter().take_while(|byte| !b";?#\0".contains(byte));
        name.copied().filter(|&byte| byte > b' ').collect()
    })
}
