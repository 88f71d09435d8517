//! Keeps out a client that is banned, kicked or denied.

use std::net::SocketAddr;
use std::time::Duration;

use bytes::Bytes;

use super::{Programs, Rules};
use crate::model::{Moment, Reason, SessionInfo, Tags, Transport};
use crate::policy::PortBan;
use crate::store::BanNote;
use crate::transport::steering::{Block, BlockCause};

const UNVERIFIED: &str = "nothing has proved that it is not forged; to ban whole addresses, give \
    the route a decoder that knows the game's handshake, or call `session:verify()` once the \
    client has answered a challenge";
const SHARED: &str = "it is in `clients.shared`, so other players may be behind it; if it is a \
    front end, list it in `trusted_proxies`";

impl Rules {
    /// Bans the client's address, unless that could hit someone else. A UDP client's address and
    /// port are then banned alone. Its session ends either way.
    pub(super) fn ban(
        &self,
        session: &SessionInfo,
        is_verified: bool,
        duration: Duration,
        reason: &Reason,
        now: Moment,
    ) {
        let (client, tags) = (session.client, session.tags.borrow());
        let name = tags.get(Tags::NAME).filter(|_| !self.redact.covers(Tags::NAME));
        let note = BanNote { name: name.map(Into::into), ..reason.into() };
        let obstacle = match is_verified {
            false => UNVERIFIED,
            true if self.is_shared(client.ip()) => SHARED,
            true => {
                self.shared.ban(client.ip(), duration, &note, now);
                return self.metrics.banned(session, duration, reason, now);
            }
        };
        if session.transport == Transport::Udp {
            self.shared.lockouts.ban(PortBan { client, ends: now + duration, note });
            self.limiter.close_udp_client(client, &Reason::Banned);
        }
        self.metrics.ban_withheld(session, obstacle, now);
    }

    /// The sources around a UDP client that the kernel may drop, because all of them would be refused.
    pub fn block_for(&self, client: SocketAddr, now: Moment) -> Option<Block> {
        let ip = client.ip();
        let (network, port, cause) = if !self.admits_address(ip) {
            (self.client_filter.denied_network(ip), None, BlockCause::Denied)
        } else if let Some(ban) = self.shared.store.ban_of(ip, now) {
            (ban.network, None, BlockCause::Banned)
        } else if self.shared.lockouts.is_banned(client, now) {
            (ip.into(), Some(client.port()), BlockCause::Banned)
        } else {
            return None;
        };
        // A front end's datagrams are its clients', whatever its own address is.
        match self.addresses.accept {
            None => Some(Block { network, port, cause }),
            Some(_) if self.addresses.trusts(ip) => None,
            Some(_) => Some(Block { network: ip.into(), port, cause }),
        }
    }

    /// Called before a UDP client is admitted. If it was kicked, and `datagram` begins the game's
    /// handshake anew, it need not wait.
    pub fn note_first_datagram(&self, programs: &Programs, client: SocketAddr, datagram: &Bytes) {
        let (lockouts, route) = (&self.shared.lockouts, self.metrics.name());
        if let Some(decoding) = &programs.decoding
            && lockouts.is_kicked(route, client)
            && decoding.selection.starts_handshake(datagram)
        {
            lockouts.lift_kick(route, client);
        }
    }

    /// Locks out a UDP client whose session ends for what it did, or by an operator's order.
    pub(super) fn lock_out_if_kicked(
        &self,
        session: &SessionInfo,
        has_played: bool,
        reason: &Reason,
        now: Moment,
    ) {
        use Reason::{Kicked, Malformed, Script, ScriptError, WrongDirection};
        // If none of its packets has passed, a new session gains it nothing, and it may be an honest
        // client whose login was lost on the way.
        let is_punished = matches!(reason, Script(_) | ScriptError | Malformed | WrongDirection);
        if session.transport == Transport::Udp && (*reason == Kicked || (is_punished && has_played))
        {
            self.shared.lockouts.kick(&session.route, session.client, now);
        }
    }
}
