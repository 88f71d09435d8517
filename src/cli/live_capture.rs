//! Copies a running proxy's live capture to a file or a pipe, for `capture --live` and Wireshark.

use std::io::{self, ErrorKind, Write};

use super::CommandResult;
use super::remote::encode;
use super::signals::StopSignals;
use crate::admin::client::{AdminClient, PcapngBody};

/// Far more than the proxy's largest block, which has one IP packet and three comments.
const MAX_BLOCK: usize = 1 << 20;

pub struct LiveStream {
    body: PcapngBody,
    is_one_session: bool,
}

impl LiveStream {
    /// With neither a route nor a session, it has every route's packets.
    pub async fn open(
        client: &AdminClient,
        route: Option<&str>,
        session: Option<&str>,
    ) -> Result<Self, String> {
        let [route, id] = [route, session].map(|it| encode(it.unwrap_or_default()));
        let body = client.open_pcapng(&format!("live-capture?route={route}&session={id}")).await?;
        Ok(Self { body, is_one_session: !id.is_empty() })
    }

    /// Runs until a stop signal, until the reader of `out` leaves, or until the session closes. It
    /// writes only whole blocks, so that however it ends, what it wrote is a valid capture.
    pub async fn copy_to(mut self, mut out: impl Write) -> CommandResult {
        let (mut signals, mut pending) = (StopSignals::new()?, Vec::new());
        loop {
            let chunk = tokio::select! {
                () = signals.next() => return Ok(()),
                chunk = self.body.next() => chunk,
            };
            match chunk {
                Ok(Some(chunk)) => pending.extend_from_slice(&chunk),
                Ok(None) if self.is_one_session => return Ok(()),
                Ok(None) => {
                    let why = "the proxy has ended the capture, after an upgrade or a reload that \
                        changed its token or removed the route";
                    return Err(why.into());
                }
                Err(cause) => {
                    return Err(
                        format!("the proxy has stopped, or is out of reach: {cause}").into()
                    );
                }
            }
            let whole = whole_blocks(&pending)?;
            match out.write_all(&pending[..whole]).and_then(|()| out.flush()) {
                Err(error) if error.kind() == ErrorKind::BrokenPipe => return Ok(()),
                written => written.map_err(|error| format!("cannot write the capture: {error}"))?,
            }
            pending.drain(..whole);
        }
    }
}

/// The length of the whole blocks at the start of a little-endian pcapng stream.
fn whole_blocks(stream: &[u8]) -> io::Result<usize> {
    let mut end = 0;
    while let Some(&[_, _, _, _, length @ ..]) = stream[end..].first_chunk::<8>() {
        let length = u32::from_le_bytes(length) as usize;
        if !(12..=MAX_BLOCK).contains(&length) {
            return Err(io::Error::other("the admin port sent something that is not a capture"));
        }
        if length > stream.len() - end {
            break;
        }
        end += length;
    }
    Ok(end)
}
