//! Quake 3: connectionless commands, and the header of the netchan that carries the game.

use bstr::ByteSlice;
use bytes::Bytes;
use tollbridge_model::Direction::{FromClient, FromServer};
use tollbridge_model::{Decoded, Direction, Fields, Message, Name, Value};

use super::a2s::A2s;
use super::{MAX_PARTS, text};
use crate::reader::{Reader, Result};
use crate::{Decoder, Protocol};

const CONNECTIONLESS: &[u8] = b"\xff\xff\xff\xff";
const FRAGMENT: u32 = 1 << 31;
const LONGEST_NAME: usize = 32;

/// Each with its sender, unless both sides use it.
const COMMANDS: [(&str, Option<Direction>); 11] = [
    ("getstatus", Some(FromClient)),
    ("getinfo", Some(FromClient)),
    ("getchallenge", Some(FromClient)),
    ("connect", Some(FromClient)),
    ("rcon", Some(FromClient)),
    ("statusResponse", Some(FromServer)),
    ("infoResponse", Some(FromServer)),
    ("challengeResponse", Some(FromServer)),
    ("connectResponse", Some(FromServer)),
    ("print", Some(FromServer)),
    ("disconnect", None),
];

#[derive(Clone)]
pub struct Quake3 {
    checksum: Option<bool>,
    /// The challenge that the server accepted.
    challenge: Option<u32>,
    /// The client has sent a netchan packet.
    is_playing: bool,
}

impl Protocol for Quake3 {
    fn name(&self) -> Name {
        Name::new_static("quake3")
    }

    fn open(&self) -> Box<dyn Decoder> {
        Box::new(self.clone())
    }

    fn recognises(&self, from: Direction, data: &Bytes) -> bool {
        let Some(mut line) = data.strip_prefix(CONNECTIONLESS) else { return false };
        let Some((name, sender)) = known(word(&mut line)) else { return false };
        // Quake 2 and Half-Life have these two as well, with other text after them.
        let is_ours = match name {
            "getchallenge" => word(&mut line).iter().all(|byte| b"-0123456789".contains(byte)),
            "connect" => matches!(line, [b' ', ..b' ', _, _, ..]),
            _ => true,
        };
        is_ours && sender == Some(from)
    }

    fn starts_handshake(&self, data: &Bytes) -> bool {
        data.strip_prefix(CONNECTIONLESS).is_some_and(|mut line| word(&mut line) == b"getchallenge")
    }

    fn knows_handshake(&self) -> bool {
        true
    }
}

impl Decoder for Quake3 {
    fn decode(&mut self, from: Direction, data: &Bytes, out: &mut Decoded) -> Result<()> {
        let mut reader = Reader::new(data);
        let sequence = reader.u32_le("sequence")?;
        if sequence > u32::MAX - 2 && A2s.recognises(from, data) {
            return Err(reader.error("command", "this is an A2S packet"));
        }
        if sequence == u32::MAX {
            return self.connectionless(from, &reader, out);
        }
        self.netchan(from, sequence, &mut reader, out)?;
        self.is_playing |= from == FromClient;
        // The server sends netchan packets only to a player, whom it finds again by the `qport`.
        out.signals.resumed = from == FromServer && self.is_playing;
        Ok(())
    }

    fn save(&self) -> Vec<Option<u64>> {
        vec![self.challenge.map(u64::from), Some(self.is_playing.into())]
    }

    fn restore(&mut self, saved: &[Option<u64>]) {
        let &[challenge, is_playing, ..] = saved else { return };
        (self.challenge, self.is_playing) = (challenge.map(|it| it as u32), is_playing == Some(1));
    }
}

impl Quake3 {
    pub fn new(checksum: Option<bool>) -> Self {
        Self { checksum, challenge: None, is_playing: false }
    }

    fn connectionless(&mut self, from: Direction, at: &Reader, out: &mut Decoded) -> Result<()> {
        out.kind = Name::new_static("connectionless");
        let all = at.clone().rest();
        let (mut line, body) = all.split_once_str("\n").unwrap_or((&all, b""));
        let command = word(&mut line);
        if command.is_empty() {
            return Err(at.error("command", "there is none"));
        }
        let Some((name, _)) = known(command) else {
            let name = command[..command.len().min(LONGEST_NAME)].to_str_lossy();
            out.messages.push(Message::unknown(name, Fields::default()));
            return Ok(());
        };

        let mut fields = Fields::default();
        match name {
            "statusResponse" | "infoResponse" => status(at, body, name, &mut fields)?,
            "print" => fields.put("text", text(body)),
            "rcon" => {
                // The password is left out, so that it reaches no log.
                word(&mut line);
                fields.put("command", text(line.trim_ascii()));
            }
            // What follows `connect` is Huffman-coded.
            "connect" | "disconnect" => {}
            _ => {
                let challenge = word(&mut line);
                if !challenge.is_empty() {
                    fields.put("challenge", text(challenge));
                }
                // The server sends this only after the client has returned its random challenge.
                if (name, from) == ("connectResponse", FromServer) {
                    out.signals.verified = true;
                    self.challenge = number(challenge).map(|it| it as u32);
                }
            }
        }
        out.messages.push(Message::new(name, fields));
        Ok(())
    }

    fn netchan(
        &self,
        from: Direction,
        sequence: u32,
        reader: &mut Reader,
        out: &mut Decoded,
    ) -> Result<()> {
        let number = sequence & !FRAGMENT;
        (out.kind, out.seq) = (Name::new_static("opaque"), Some(number.into()));
        if from == FromClient {
            out.extra.put("qport", reader.u16_le("qport")?);
        }
        let expected = self.challenge.map(|challenge| challenge ^ number.wrapping_mul(challenge));
        let is_next = |checksum| reader.clone().u32_le("checksum") == Ok(checksum);
        if self.checksum.unwrap_or_else(|| expected.is_some_and(is_next)) {
            out.extra.put("checksum", reader.u32_le("checksum")?);
        }
        if sequence & FRAGMENT != 0 {
            let offset = reader.u16_le("fragment_offset")?;
            let length = reader.u16_le("fragment_length")?;
            out.extra.put("fragment_offset", offset);
            out.extra.put("fragment_length", length);
            reader.take("fragment", length.into())?;
            // Fragments share a number, so the later ones would look like duplicates.
            if offset > 0 {
                return Ok(());
            }
        }
        out.count(number.into(), FRAGMENT.into());
        Ok(())
    }
}

fn known(command: &[u8]) -> Option<(&'static str, Option<Direction>)> {
    COMMANDS.into_iter().find(|(name, _)| command.eq_ignore_ascii_case(name.as_bytes()))
}

/// Takes the next word as the game does, so that no quote or comment hides a command.
fn word<'a>(line: &mut &'a [u8]) -> &'a [u8] {
    loop {
        *line = match *line {
            // To id's own servers, a byte above 127 is negative and so a space.
            [1..=b' ' | 128..=255, rest @ ..] => rest,
            [b'/', rest @ ..] if rest.starts_with(b"*") => {
                rest.split_once_str("*/").map_or(b"", |(_, rest)| rest)
            }
            _ => break,
        };
    }
    let word;
    (word, *line) = if let [b'"', quoted @ ..] = *line {
        let end = quoted.find_byteset(b"\"\0").unwrap_or(quoted.len());
        (&quoted[..end], quoted.get(end + 1..).unwrap_or_default())
    } else {
        let ends = |&at: &usize| matches!(line[at..], [..=b' ' | 128..=255 | b'"', ..] | [b'/', b'/' | b'*', ..]);
        line.split_at((0..line.len()).find(ends).unwrap_or(line.len()))
    };
    word
}

fn number(word: &[u8]) -> Option<i64> {
    word.to_str().ok()?.parse().ok()
}

/// A line of `\key\value` pairs and, in a status, a line for each player.
fn status(at: &Reader, body: &[u8], name: &str, fields: &mut Fields) -> Result<()> {
    let mut lines = body.trim_end_with(|it| it == '\0').lines();
    let (mut words, mut info) = (lines.next().unwrap_or_default().split_str("\\").skip(1), vec![]);
    while let Some((key, value)) = words.next().zip(words.next()) {
        at.check_limit("info", info.len(), MAX_PARTS)?;
        info.push((key.to_str_lossy(), text(value)));
    }
    fields.put("info", Fields::from_iter(info));
    if name == "infoResponse" {
        return Ok(());
    }

    let mut players = Vec::new();
    for line in lines.filter(|line| !line.is_empty()) {
        at.check_limit("players", players.len(), MAX_PARTS)?;
        players.push(player(line).ok_or_else(|| at.error("players", "a line is no player"))?);
    }
    fields.put("players", players);
    Ok(())
}

/// Some games put more columns before or after the name.
fn player(mut line: &[u8]) -> Option<Value> {
    let (score, ping) = (number(word(&mut line))?, number(word(&mut line))?);
    let name = text(line.split_str("\"").nth(1)?);
    Some(Fields::default().with("score", score).with("ping", ping).with("name", name).into())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::super::testing::*;
    use super::CONNECTIONLESS;

    const STATUS: &str = "statusResponse\n\\mapname\\dm1\\g\\\n-2 40 \"a b\"\n";

    fn say(text: &str) -> Vec<u8> {
        [CONNECTIONLESS, text.as_bytes()].concat()
    }

    #[test]
    fn a_status_has_settings_and_players() {
        assert_eq!(
            Talk::new("quake3", &[]).last(FromServer, &say(STATUS)),
            json!({"is": "statusResponse", "info": {"mapname": "dm1", "g": ""},
                "players": [{"score": -2, "ping": 40, "name": "a b"}]})
        );
        let flood = say(&format!("infoResponse\n{}", "\\".repeat(65_000)));
        let error = Talk::new("quake3", &[]).error(FromServer, &flood);
        assert_eq!(error, "`info` at byte 4: there are more than 512");
    }

    #[test]
    fn rcon_cannot_be_disguised_and_its_password_is_left_out() {
        for start in [
            "rcon pw",
            " RCon\t\"p w\"",
            "\"rcon\"pw",
            "/* x */rcon/**/pw",
            "/*/rcon pw",
            "\u{80}rcon\u{80}pw",
        ] {
            let rcon = Talk::new("quake3", &[]).last(FromClient, &say(&format!("{start} map x\n")));
            assert_eq!(rcon, json!({"is": "rcon", "command": "map x"}), "{start}");
        }
    }

    #[test]
    fn other_commands_are_not_labels_and_a2s_is_refused() {
        let mut talk = Talk::new("quake3", &[]);
        let message = talk.read(FromClient, &say(&"x".repeat(99))).messages.remove(0);
        assert_eq!((message.known, message.name.len()), (false, 32));
        assert!(talk.error(FromClient, &say("TSource Engine Query\0")).contains("A2S"));
    }

    #[test]
    fn only_the_servers_consent_verifies_and_its_challenge_reveals_the_checksum() {
        let (mut talk, packet) = (Talk::new("quake3", &[]), hex("02000000 3412 09000000 aa"));
        assert!(!talk.read(FromClient, &say("connectResponse 7")).signals.verified);
        assert_eq!(json!(talk.read(FromClient, &packet).extra), json!({"qport": 0x1234}));
        assert!(talk.read(FromServer, &say("connectResponse 7")).signals.verified);
        assert_eq!(json!(talk.read(FromClient, &packet).extra)["checksum"], 7 ^ 14);
        let mut talk = Talk::new("quake3", &[("checksum", "true")]);
        assert_eq!(json!(talk.read(FromClient, &packet).extra)["checksum"], 9);
    }

    #[test]
    fn a_fragmented_message_counts_once() {
        let mut talk = Talk::new("quake3", &[]);
        let [first, last] = ["05000080 0000 0100 aa", "05000080 1405 0000"]
            .map(|it| talk.read(FromServer, &hex(it)));
        assert_eq!((first.seq, last.seq), (Some(5), Some(5)));
        assert_eq!((first.signals.sequence.unwrap().number, last.signals.sequence), (5, None));
        let error = talk.error(FromServer, &hex("05000080 0000 0200 aa"));
        assert_eq!(error, "`fragment` at byte 8: the packet ends too soon");
    }

    #[test]
    fn auto_knows_the_sender() {
        for request in
            ["getstatus", "getinfo x\n", "getchallenge -5 Quake3Arena", "connect \x01$Dt"]
        {
            assert_eq!(taken_for(&say(request)), "quake3 client");
        }
        assert_eq!(taken_for(&say(STATUS)), "quake3 server");
        for other in ["getchallenge steam\n", "connect 48 1", "getstatuses", "disconnect"] {
            assert_eq!(taken_for(&say(other)), "");
        }
    }

    #[test]
    fn damage_is_survived() {
        let commands = [STATUS, "rcon /**/\"a\" b", "connectResponse 7"].map(say);
        survives_damage("quake3", &[&commands[..], &[hex("05000080 0000 0100 aa")]].concat());
    }
}
