//! What a page's connection meets: the mux, resuming, encryption and front ends.

mod certificates;
mod forwarded;
mod handshakes;
mod http_client;
mod lan;
mod mux;
mod page;
mod proxy_protocol;
mod resume;
mod secure;
mod source;
mod tickets;
mod tls;
mod upgrade;
mod upstream_request;
mod web;
mod webrtc;
mod webtransport;
