//! The decoders that are known by name.

use std::sync::Arc;

use super::gamespy::GameSpy;
use super::plain::{
    a2s::A2s, enet::Enet, kcp::Kcp, minecraft::Minecraft, quake3::Quake3, raknet::RakNet,
    stun::Stun,
};
use super::unreal::{Classic, Modern};
use super::unreal2_query::Unreal2Query;
use super::{Defaults, Settings, SharedProtocol};

type Make = fn(&mut dyn Settings) -> SharedProtocol;

/// In the order in which `auto` tries them. Those with the most distinctive packets come first.
pub const BUILT_IN: &[(&str, Make)] = &[
    ("raknet", |_| Arc::new(RakNet)),
    ("stun", |_| Arc::new(Stun)),
    ("enet", |settings| Arc::new(Enet { checksum: settings.flag("checksum") })),
    ("a2s", |_| Arc::new(A2s)),
    ("quake3", |settings| Arc::new(Quake3::new(settings.flag("checksum")))),
    ("gamespy", |_| Arc::new(GameSpy)),
    ("unreal2-query", |settings| Arc::new(Unreal2Query { waves: settings.flag("waves") })),
    ("kcp", |_| Arc::new(Kcp::default())),
    ("minecraft", |_| Arc::new(Minecraft)),
    ("unreal1", |settings| Arc::new(Classic::new(1, settings))),
    ("unreal2", |settings| Arc::new(Classic::new(2, settings))),
    ("unreal3", |settings| Arc::new(Classic::new(3, settings))),
    ("unreal4", |settings| Arc::new(Modern::new(4, settings))),
    ("unreal5", |settings| Arc::new(Modern::new(5, settings))),
];

pub fn built_in(name: &str, settings: &mut dyn Settings) -> Option<SharedProtocol> {
    BUILT_IN.iter().find(|(known, _)| *known == name).map(|(_, make)| make(settings))
}

/// The protocols that `auto` chooses from.
pub fn automatic() -> Vec<SharedProtocol> {
    BUILT_IN.iter().map(|(_, make)| make(&mut Defaults)).collect()
}
