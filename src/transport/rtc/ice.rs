//! The proxy's side of ICE. It is a lite agent (RFC 8445), which only answers the client's checks,
//! except that it also checks an address before it sends any data there. A client knows the
//! password, and could otherwise turn a game's traffic on a victim with one forged check.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::time::Instant;

use data_encoding::HEXLOWER;
use ring::hmac;
use ring::rand::{SystemRandom, generate};
use rtc_stun::attributes::{ATTR_ICE_CONTROLLED, ATTR_PRIORITY, ATTR_USERNAME};
use rtc_stun::fingerprint::FINGERPRINT;
use rtc_stun::integrity::MessageIntegrity;
use rtc_stun::message::{
    BINDING_REQUEST, BINDING_SUCCESS, Message, MessageType, Setter, TransactionId,
};
use rtc_stun::xoraddr::XorMappedAddress;

use super::CRYPTO;
use super::sdp::SdpOffer;

const ID_SIZE: usize = 6;
/// That of a peer-reflexive candidate, in RFC 8445.
const CHECK_PRIORITY: u32 = 110 << 24 | 0xffff << 8 | 255;
/// An answer counts in the period of this many seconds in which its check was sent, and in the next.
const PERIOD: u64 = 5;
/// From RFC 7600.
const DUMMY_ADDRESS: IpAddr = IpAddr::V4(Ipv4Addr::new(192, 0, 0, 8));

/// Names a client. It is the proxy's ICE user name, and starts the id of each of the proxy's checks.
pub type IceId = [u8; ID_SIZE];

pub struct IceCredentials {
    pub(super) id: IceId,
    password: String,
    remote_username: String,
    remote_password: String,
    /// Signs the address and the period of each check, so that none has to be remembered.
    secret: [u8; 16],
    created: Instant,
}

pub struct StunMessage(Message);

/// A STUN message that has been authenticated.
pub enum IceEvent {
    /// The client's check, and the response to send, which is no longer than the check.
    Check(Vec<u8>),
    /// The client has answered our check from the address that it was sent to.
    Confirmation,
}

impl StunMessage {
    /// Also returns the client that the message claims to be from.
    pub fn parse(datagram: &[u8]) -> Option<(IceId, Self)> {
        let mut message = Message { raw: datagram.into(), ..Message::default() };
        message.decode().ok()?;
        let id = match message.typ {
            BINDING_REQUEST => {
                let username = message.get(ATTR_USERNAME).ok()?;
                HEXLOWER.decode(username.get(..2 * ID_SIZE)?).ok()?.try_into().ok()?
            }
            BINDING_SUCCESS => *message.transaction_id.0.first_chunk()?,
            _ => return None,
        };
        Some((id, Self(message)))
    }
}

impl IceCredentials {
    pub fn new(offer: &SdpOffer) -> Self {
        Self {
            id: random(),
            password: HEXLOWER.encode(&random::<16>()),
            remote_username: offer.username.clone(),
            remote_password: offer.password.clone(),
            secret: random(),
            created: Instant::now(),
        }
    }

    pub fn username(&self) -> String {
        HEXLOWER.encode(&self.id)
    }

    pub fn password(&self) -> &str {
        &self.password
    }

    pub fn handle(
        &self,
        StunMessage(mut message): StunMessage,
        from: SocketAddr,
        now: Instant,
    ) -> Option<IceEvent> {
        if message.typ == BINDING_SUCCESS {
            let mut periods = self.period(now).saturating_sub(1)..=self.period(now);
            let is_ours = periods.any(|it| message.transaction_id == self.transaction_id(from, it));
            return (is_ours && is_signed(&mut message, &self.remote_password))
                .then_some(IceEvent::Confirmation);
        }
        let username = format!("{}:{}", self.username(), self.remote_username);
        if message.get(ATTR_USERNAME).ok()? != username.as_bytes()
            || !is_signed(&mut message, &self.password)
        {
            return None;
        }
        let mut response = start(BINDING_SUCCESS, message.transaction_id);
        // Firefox refuses a loopback address here, which is what a port forwarder on this host has.
        let ip = if from.ip().is_loopback() { DUMMY_ADDRESS } else { from.ip() };
        XorMappedAddress { ip, port: from.port() }.add_to(&mut response).ok()?;
        let response = sign(response, &self.password);
        (response.len() <= message.raw.len()).then_some(IceEvent::Check(response))
    }

    /// Our check of an address.
    pub fn check(&self, to: SocketAddr, now: Instant) -> Vec<u8> {
        let mut request = start(BINDING_REQUEST, self.transaction_id(to, self.period(now)));
        let username = format!("{}:{}", self.remote_username, self.username());
        request.add(ATTR_USERNAME, username.as_bytes());
        request.add(ATTR_PRIORITY, &CHECK_PRIORITY.to_be_bytes());
        // The tie-breaker is never needed, but libjuice takes 0 for a missing attribute.
        request.add(ATTR_ICE_CONTROLLED, &1_u64.to_be_bytes());
        sign(request, &self.remote_password)
    }

    fn period(&self, now: Instant) -> u64 {
        now.duration_since(self.created).as_secs() / PERIOD
    }

    fn transaction_id(&self, address: SocketAddr, period: u64) -> TransactionId {
        let key = hmac::Key::new(hmac::HMAC_SHA256, &self.secret);
        let (tag, mut id) =
            (hmac::sign(&key, format!("{address} {period}").as_bytes()), [0; 2 * ID_SIZE]);
        id[..ID_SIZE].copy_from_slice(&self.id);
        id[ID_SIZE..].copy_from_slice(&tag.as_ref()[..ID_SIZE]);
        TransactionId(id)
    }
}

fn start(typ: MessageType, transaction_id: TransactionId) -> Message {
    let mut message = Message { typ, transaction_id, ..Message::new() };
    message.write_header();
    message
}

fn sign(mut message: Message, password: &str) -> Vec<u8> {
    let integrity = MessageIntegrity::new_raw_integrity_with_provider(password, CRYPTO.crypto());
    let signed = integrity.add_to(&mut message).and_then(|()| FINGERPRINT.add_to(&mut message));
    signed.expect("the fingerprint comes last");
    message.raw
}

fn is_signed(message: &mut Message, password: &str) -> bool {
    // The library finds the signed part by assuming this length.
    message.get(rtc_stun::attributes::ATTR_MESSAGE_INTEGRITY).is_ok_and(|it| it.len() == 20)
        && MessageIntegrity::check(message, password.as_bytes(), CRYPTO.crypto()).is_ok()
}

fn random<const N: usize>() -> [u8; N] {
    generate(&SystemRandom::new()).expect("Linux has randomness").expose()
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[test]
    fn an_answer_to_a_check_cannot_be_replayed_for_long() {
        let (created, address) = (Instant::now(), SocketAddr::from(([127, 0, 0, 1], 1)));
        let [password, remote_username, remote_password] = ["a", "b", "c"].map(String::from);
        let (id, secret) = (random(), random());
        let ice =
            IceCredentials { id, password, remote_username, remote_password, secret, created };
        let mut check = Message { raw: ice.check(address, created), ..Message::default() };
        check.decode().unwrap();
        let answer = sign(start(BINDING_SUCCESS, check.transaction_id), "c");
        let counts_after = |seconds| {
            let (_, answer) = StunMessage::parse(&answer).unwrap();
            ice.handle(answer, address, created + Duration::from_secs(seconds)).is_some()
        };
        assert_eq!([0, 9, 10].map(counts_after), [true, true, false]);
    }
}
