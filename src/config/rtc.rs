//! Reads `rtc`, and checks that a WebRTC listener can be used.

use super::endpoints::Endpoints;
use super::field::Field;
use super::problems::ValueError;
use super::url;
use crate::model::Transport;
use crate::net::Host;

pub fn read(field: Option<Field<'_>>, endpoints: &Endpoints<'_>) -> Vec<(Host, Option<u16>)> {
    let mut listens = endpoints.listens.iter().flatten();
    match (listens.find(|(_, it)| it.transport == Transport::Rtc), field) {
        (Some((listen, _)), _) if endpoints.listens_on(Transport::Ws) == Some(false) => listen
            .refuse(
                "WebRTC is signalled through a WebSocket listener, and this route has none",
                "listen on `ws://` or `wss://` too",
            ),
        (None, Some(field)) if endpoints.listens.is_some() => field.refuse_key(
            "this has no effect without a WebRTC listener",
            "remove it, or listen on `rtc://` too",
        ),
        _ => {}
    }
    let addresses = field.and_then(|field| {
        field.table("rtc: {address: 203.0.113.7}", |table| {
            table.get("address")?.list(|it| it.parse(address))
        })
    });
    addresses.unwrap_or_default()
}

fn address(text: &str) -> Result<(Host, Option<u16>), ValueError> {
    let (host, port) = url::split_port(text)?;
    Ok((url::host(host)?, port.map(url::port).transpose()?))
}
