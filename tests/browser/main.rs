//! What a page's connection meets: trunks, resuming, encryption and front ends.

mod page;
mod resume;
#[path = "../support/mod.rs"]
mod support;
mod trunk;
mod web;
mod webtransport;
