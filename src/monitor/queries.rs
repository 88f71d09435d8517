//! Each game's query for its status, and the report in its reply. The built-in decoders read the
//! replies, and nothing here touches a socket.

use bstr::ByteSlice;
use bytes::Bytes;

use crate::config::QueryProtocol;
use crate::decode::{self, Decoder, Defaults, SharedProtocol};
use crate::framing;
use crate::model::{Direction, Fields, Framing, LONG_TEXT, Message, SHORT_TEXT, Value, safe_text};
use crate::net::Server;
use crate::servers::ServerReport;

const A2S_INFO: &[u8] = b"\xff\xff\xff\xffTSource Engine Query\0";
/// Servers echo the argument, and some ignore a query that has none.
const QUAKE3_INFO: &[u8] = b"\xff\xff\xff\xffgetinfo tollbridge\n";
const GAMESPY_INFO: &[u8] = b"\\info\\";
const UNREAL2_INFO: &[u8] = b"\x79\0\0\0\0";
/// The id and a time, then the magic number, then the sender's GUID.
const RAKNET_PING: &[u8] = b"\x01\0\0\0\0\0\0\0\x01\
    \0\xff\xff\0\xfe\xfe\xfe\xfe\xfd\xfd\xfd\xfd\x12\x34\x56\x78\
    tollbrdg";
/// The protocol version -1, by which a client says that it only wants the status.
const MINECRAFT_ANY_VERSION: &[u8] = b"\xff\xff\xff\xff\x0f";

const MAX_DETAILS: usize = 64;
/// A server that asks for more challenges than this is not going to answer.
const MAX_CHALLENGES: u8 = 3;

/// What each protocol calls the fields of a report. The first that a reply has is used.
const NAME: [&str; 4] = ["name", "hostname", "server_name", "description"];
const MAP: [&str; 2] = ["map", "mapname"];
const PLAYERS: [&str; 4] = ["g_humanplayers", "players", "clients", "numplayers"];
const MAX_PLAYERS: [&str; 3] = ["max_players", "sv_maxclients", "maxplayers"];

pub struct Query {
    protocol: SharedProtocol,
    decoder: Box<dyn Decoder>,
    request: Bytes,
    challenges: u8,
}

pub enum Step {
    Wait,
    Send(Bytes),
    Done(ServerReport),
}

impl Query {
    pub fn new(protocol: QueryProtocol, server: &Server) -> Self {
        let (name, request) = match protocol {
            QueryProtocol::A2s => ("a2s", A2S_INFO.into()),
            QueryProtocol::Quake3 => ("quake3", QUAKE3_INFO.into()),
            QueryProtocol::GameSpy => ("gamespy", GAMESPY_INFO.into()),
            QueryProtocol::Unreal2 => ("unreal2-query", UNREAL2_INFO.into()),
            QueryProtocol::RakNet => ("raknet", RAKNET_PING.into()),
            QueryProtocol::Minecraft => ("minecraft", minecraft_status(server)),
        };
        let protocol = decode::built_in(name, &mut Defaults).expect("each query has a decoder");
        let mut decoder = protocol.open();
        decode::decode(&*protocol, &mut *decoder, Direction::FromClient, &request);
        Self { protocol, decoder, request, challenges: 0 }
    }

    pub fn request(&self) -> Bytes {
        self.request.clone()
    }

    /// Reads a packet from the server. An error says why it is no answer.
    pub fn read(&mut self, packet: &Bytes) -> Result<Step, String> {
        let decoded =
            decode::decode(&*self.protocol, &mut *self.decoder, Direction::FromServer, packet);
        if let Some(error) = decoded.error {
            return Err(format!("its answer is not `{}`: {error}", decoded.protocol));
        }
        let Some(Message { name, fields, .. }) = decoded.messages.last() else {
            return Ok(Step::Wait);
        };
        Ok(match (&**name, fields.get("challenge"), fields.get("info"), fields.get("data")) {
            ("challenge", Some(Value::Bytes(challenge)), ..)
                if self.challenges < MAX_CHALLENGES =>
            {
                self.challenges += 1;
                Step::Send([&self.request[..], challenge].concat().into())
            }
            ("infoResponse", _, Some(Value::Map(info)), _) => Step::Done(report(info)),
            ("unconnected_pong", .., Some(Value::Bytes(data))) => {
                Step::Done(report(&pong_fields(data)))
            }
            ("info" | "reply" | "info_reply" | "status_response", ..) => Step::Done(report(fields)),
            _ => Step::Wait,
        })
    }
}

/// A handshake and a status request.
fn minecraft_status(server: &Server) -> Bytes {
    let with_length = |payload: &[u8], out: &mut Vec<u8>| {
        framing::encode(Framing::VARINT, payload, out).expect("a varint holds any host's length")
    };
    let (mut handshake, mut frames) = ([&[0], MINECRAFT_ANY_VERSION].concat(), Vec::new());
    with_length(server.host.to_string().as_bytes(), &mut handshake);
    handshake.extend(server.port().to_be_bytes().into_iter().chain([1]));
    with_length(&handshake, &mut frames);
    with_length(&[0], &mut frames);
    frames.into()
}

/// A RakNet pong's data is the game's own. Minecraft Bedrock Edition's is a length, and then text.
fn pong_fields(data: &[u8]) -> Fields {
    const BEDROCK: [&str; 8] =
        ["edition", "name", "protocol", "version", "players", "max_players", "guid", "map"];
    let text = data.get(2..).filter(|it| it.starts_with(b"MCPE;") || it.starts_with(b"MCEE;"));
    let Some(text) = text.map(|it| it.to_str_lossy()) else { return Fields::default() };
    BEDROCK.into_iter().zip(text.split(';')).chain([("status", &*text)]).collect()
}

fn report(fields: &Fields) -> ServerReport {
    let text = |value: &Value| match value {
        Value::Text(text) => Some(safe_text(text.as_bytes(), LONG_TEXT)),
        Value::Signed(number) => Some(number.to_string()),
        Value::Unsigned(number) => Some(number.to_string()),
        Value::Bool(flag) => Some(flag.to_string()),
        _ => None,
    };
    let details = (fields.0.iter())
        .filter(|(key, _)| !matches!(&**key, "challenge" | "json"))
        .filter_map(|(key, value)| Some((safe_text(key.as_bytes(), SHORT_TEXT), text(value)?)));
    let details: std::collections::BTreeMap<_, _> = details.take(MAX_DETAILS).collect();
    let first = |keys: &[&str]| keys.iter().find_map(|&key| details.get(key));
    let words = |keys: &[&str]| first(keys).map(|it| safe_text(it.as_bytes(), SHORT_TEXT));
    let count = |keys: &[&str]| first(keys).and_then(|it| it.trim().parse::<u32>().ok());
    let players = count(&PLAYERS).map(|all| all.saturating_sub(count(&["bots"]).unwrap_or(0)));
    ServerReport {
        name: words(&NAME),
        map: words(&MAP),
        players,
        max_players: count(&MAX_PLAYERS),
        details,
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::Transport;
    use crate::net::Host;

    fn query(protocol: QueryProtocol) -> Query {
        Query::new(protocol, &Server::plain(Transport::Udp, Host::Name("game".into()), 1))
    }

    fn summary(query: &mut Query, reply: &[u8]) -> String {
        let Ok(Step::Done(report)) = query.read(&Bytes::copy_from_slice(reply)) else { panic!() };
        let ServerReport { name, map, players, max_players, .. } = report;
        format!("{} {} {}/{}", name.unwrap(), map.unwrap(), players.unwrap(), max_players.unwrap())
    }

    #[test]
    fn an_a2s_challenge_is_returned_and_bots_are_no_players() {
        let mut query = query(QueryProtocol::A2s);
        let Ok(Step::Send(again)) = query.read(&Bytes::from_static(b"\xff\xff\xff\xffAabcd"))
        else {
            panic!()
        };
        assert_eq!(again, [A2S_INFO, b"abcd"].concat());
        let info =
            b"\xff\xff\xff\xffI\x11Home\0de_dust\0cstrike\0CS\0\xf0\0\x05\x10\x02dl\0\x011.0\0";
        assert_eq!(summary(&mut query, info), "Home de_dust 3/16");
    }

    #[test]
    fn each_protocols_names_lead_to_one_report_of_safe_text() {
        let status = b"MCPE;Home;594;1.20;3;16;77;world;Survival;";
        let pong =
            [b"\x1c", &[0; 16][..], &RAKNET_PING[9..25], &[0, status.len() as u8], status].concat();
        let unreal = b"\x80\0\0\0\0\0\0\0\0\x01\0\x61\x1e\0\0\0\0\0\0\x05Home\0\x06world\0\x03DM\0\x03\0\0\0\x10\0\0\0\0\0\0\0";
        let replies: [(_, &[u8], _); 4] = [
            (
                QueryProtocol::Quake3,
                b"\xff\xff\xff\xffinfoResponse\n\\hostname\\H\x1bme\\mapname\\world\\clients\\7\\g_humanplayers\\3\\sv_maxclients\\16",
                "H_me",
            ),
            (QueryProtocol::GameSpy, b"\\hostname\\Home\\mapname\\world\\numplayers\\3\\maxplayers\\16\\final\\", "Home"),
            (QueryProtocol::RakNet, &pong, "Home"),
            (QueryProtocol::Unreal2, unreal, "Home"),
        ];
        for (protocol, reply, name) in replies {
            assert_eq!(
                summary(&mut query(protocol), reply),
                format!("{name} world 3/16"),
                "{protocol:?}"
            );
        }
    }

    #[test]
    fn another_games_answer_is_a_failure() {
        let answer = query(QueryProtocol::A2s).read(&Bytes::from_static(b"hello"));
        assert!(answer.is_err_and(|why| why.starts_with("its answer is not `a2s`")));
    }
}
