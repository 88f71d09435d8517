//! The decoders that are known by name.

use super::plain;
use super::{Defaults, Settings, SharedProtocol};

type Make = fn(&mut dyn Settings) -> SharedProtocol;

/// In the order in which `auto` tries them. Those with the most distinctive packets come first.
#[rustfmt::skip]
pub const BUILT_IN: &[(&str, Make)] = &[
    // Plain bytes
    ("raknet", plain::raknet::protocol),
    ("stun", plain::stun::protocol),
    ("enet", plain::enet::protocol),
    ("a2s", plain::a2s::protocol),
    ("quake3", plain::quake3::protocol),

    // Server queries
    ("gamespy", super::gamespy::GameSpy::make),
    ("unreal2-query", super::unreal2_query::Unreal2Query::make),

    // Bit streams
    ("unreal1", |settings| super::unreal::Classic::make(1, settings)),
    ("unreal2", |settings| super::unreal::Classic::make(2, settings)),
    ("unreal3", |settings| super::unreal::Classic::make(3, settings)),
    ("unreal4", |settings| super::unreal::Modern::make(4, settings)),
    ("unreal5", |settings| super::unreal::Modern::make(5, settings)),
];

pub fn built_in(name: &str, settings: &mut dyn Settings) -> Option<SharedProtocol> {
    BUILT_IN.iter().find(|(known, _)| *known == name).map(|(_, make)| make(settings))
}

/// The protocols that `auto` chooses from.
pub fn automatic() -> Vec<SharedProtocol> {
    BUILT_IN.iter().map(|(_, make)| make(&mut Defaults)).collect()
}
