//! What a page's connection meets: trunks, resuming, encryption and front ends.

mod forwarded;
mod page;
mod proxy_protocol;
mod resume;
mod source;
#[path = "../support/mod.rs"]
mod support;
mod trunk;
mod web;
mod webtransport;
