//! What scripts make of packets, on routes that are loaded once and have no sockets.

use std::cell::Cell;
use std::rc::Rc;
use std::time::Duration;

use bytes::Bytes;
use tollbridge::model::{Direction, Moment, Reason, SessionInfo, Transport};
use tollbridge::offline::{OfflineSession, Route};
use tollbridge::pipeline::{SharedState, TargetRequest};

use crate::config::parse;
use crate::decode::packets;

const FILES: [(&str, &[u8]); 3] = [
    ("arguments.lua", include_bytes!("arguments.lua")),
    ("arena.yaml", include_bytes!("../../config/schemas/arena.yaml")),
    ("lines.lua", include_bytes!("../../config/decoders/lines.lua")),
];
const FIXED: &str = "upstream: 'udp://192.0.2.2:1', malformed: pass, decoder:";
const SNAPSHOT: &[u8] = b"\0\0\x81\x01\x01\x01xxyy\x01\x02\x03\x04\x01a\x01id\x01xxyy\0";

/// The input is for `arguments.lua`.
pub fn arguments(input: &[u8]) {
    thread_local! {
        static ROUTE: Route = load(&format!("{FIXED} arena.yaml, scripts: arguments.lua"));
    }
    let packets = [input, SNAPSHOT].map(Bytes::copy_from_slice);
    ROUTE.with(|route| play(route, Direction::BOTH.into_iter().zip(packets)));
}

/// The input is a decoder's with no settings, for the built-in scripts that look into packets and
/// for the example decoder.
pub fn library(input: &[u8]) {
    let Some(input) = input.strip_prefix(&[0]) else { return };
    thread_local! {
        static ROUTES: [Route; 5] = [
            format!("{FIXED} [a2s, quake3, gamespy], scripts: builtin:query_cache"),
            format!("{FIXED} [unreal5, unreal1], scripts: builtin:unreal_guard"),
            format!("{FIXED} lines.lua"),
            format!("{FIXED} auto, scripts: [{{file: builtin:password, with: {{password: a}}}}]"),
            "upstream: script, allow: 'udp://192.0.2.2:1', scripts: \
                [{file: builtin:token_router, with: {servers: {a: 'udp://192.0.2.2:1'}}}]".into(),
        ]
        .map(|keys| load(&keys));
    }
    ROUTES.with(|routes| routes.iter().for_each(|route| play(route, packets(input))));
}

pub fn player() -> Rc<SessionInfo> {
    Rc::new(SessionInfo {
        id: 1,
        route: "a".into(),
        transport: Transport::Udp,
        client: ([192, 0, 2, 1], 1).into(),
        local: ([192, 0, 2, 3], 1).into(),
        request: None,
        claims: Default::default(),
        links: Default::default(),
        tags: Default::default(),
        room: Default::default(),
    })
}

fn load(keys: &str) -> Route {
    let config = parse(&format!("routes: {{a: {{listen: 'udp://:1', {keys}}}}}"), &FILES).unwrap();
    Route::load(&config, &SharedState::new(Default::default())).unwrap()
}

/// No packet makes a script or a decoder fail.
fn play(route: &Route, packets: impl Iterator<Item = (Direction, Bytes)>) {
    thread_local!(static NOW: Cell<Moment> = const { Cell::new(Moment::START) });
    // By then the caches and the limiters have forgotten the last input.
    let now = NOW.replace(NOW.get() + Duration::from_secs(60));
    let listener = &route.ports[0].bindings[0].listener;
    let mut session =
        OfflineSession::open(route, Some(listener), player(), TargetRequest::AsRouted, None, now);
    assert_eq!(session.refused, None);
    session.verify(now);
    for (from, data) in packets {
        let Ok(relayed) = session.relay(from, &data, None, now) else { continue };
        assert_ne!(relayed.verdict.words().1, Some(Reason::ScriptError.label()));
        let error = relayed.reading.decoded.and_then(|(_, decoded)| decoded.error);
        assert!(error.is_none_or(|error| error.problem != "the decoder failed"));
    }
    session.close(Reason::ClientClosed, now);
}
