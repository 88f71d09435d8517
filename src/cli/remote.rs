//! Helpers for the commands that call a running proxy: finding its admin port, and printing
//! replies.

use std::env;
use std::error::Error;
use std::net::SocketAddr;

use jiff::Timestamp;
use jiff::tz::TimeZone;
use percent_encoding::{NON_ALPHANUMERIC, percent_encode};
use serde_json::Value;

use super::{say, warn_on_stderr};
use crate::admin::client::AdminClient;
use crate::config::{self, DEFAULT_ADMIN};
use crate::inspect::write_json;
use crate::model::{Secret, Setting, is_safe_character};

/// A longer cell is printed whole, but does not widen its column further.
const MAX_COLUMN_WIDTH: usize = 256;

#[derive(clap::Args)]
pub struct AdminAddress {
    /// The proxy's admin port [default: the one in TOLLBRIDGE_CONFIG's file, TOLLBRIDGE_ADMIN, or 127.0.0.1:9560]
    #[arg(long, value_name = "ADDRESS", value_parser = config::admin_address)]
    admin: Option<Setting<SocketAddr>>,
}

#[derive(clap::Args)]
pub struct RemoteArgs {
    #[command(flatten)]
    address: AdminAddress,
    /// The proxy's `admin.token`. Other users can see a command line, but not its environment
    #[arg(long, env = "TOLLBRIDGE_ADMIN_TOKEN", hide_env_values = true)]
    token: Option<String>,
    /// Print JSON
    #[arg(long)]
    pub json: bool,
}

impl AdminAddress {
    /// Without `--admin`, finds the port as a proxy started in this environment would.
    pub fn client(&self, token: Option<Secret>) -> Result<AdminClient, Box<dyn Error>> {
        let path = env::var_os("TOLLBRIDGE_CONFIG").filter(|_| self.admin.is_none());
        let (written, written_token) = path.map_or_else(Default::default, |path| {
            config::load_admin(path.as_ref()).unwrap_or_else(|_| {
                let path = path.display();
                warn_on_stderr(format_args!("cannot read `admin` in {path}, so TOLLBRIDGE_ADMIN or the default port is tried"));
                Default::default()
            })
        });
        let variable = env::var("TOLLBRIDGE_ADMIN").ok().filter(|text| !text.is_empty());
        let admin = match (self.admin.unwrap_or(written), variable) {
            (Setting::Default, Some(text)) => {
                config::admin_address(&text).map_err(|why| format!("TOLLBRIDGE_ADMIN: {why}"))?
            }
            (admin, _) => admin,
        };
        let address =
            admin.or(DEFAULT_ADMIN).ok_or("the admin port is off, so there is nobody to ask")?;
        Ok(AdminClient::new(address, token.or(written_token)))
    }

    /// As [`client`](Self::client), with a token as the user gave it.
    pub fn client_with(&self, token: Option<&str>) -> Result<AdminClient, Box<dyn Error>> {
        let token = token.map(str::trim).filter(|token| !token.is_empty());
        if token.is_some_and(|token| token.contains(char::is_control)) {
            return Err("the token has a line break or another control character in it".into());
        }
        self.client(token.map(|token| Secret(token.into())))
    }
}

impl RemoteArgs {
    pub fn client(&self) -> Result<AdminClient, Box<dyn Error>> {
        self.address.client_with(self.token.as_deref())
    }

    /// Prints `answer` with `--json`, and otherwise the text from `words`.
    pub fn show(&self, answer: &Value, words: impl FnOnce() -> String) {
        if self.json { say_json(answer) } else { say(words()) }
    }
}

pub fn say_json(answer: &Value) {
    let mut line = Vec::new();
    write_json(&mut line, answer);
    say(String::from_utf8_lossy(&line));
}

pub fn session_id(text: &str) -> Result<u64, &'static str> {
    text.parse().map_err(|_| "a session's id is a number, such as `tollbridge sessions` lists")
}

/// Encodes a segment of a path, or a value in a query.
pub fn encode(part: impl AsRef<[u8]>) -> String {
    percent_encode(part.as_ref(), NON_ALPHANUMERIC).to_string()
}

pub fn items(list: &Value) -> &[Value] {
    list.as_array().map_or(&[], Vec::as_slice)
}

/// Formats a value that may come from a packet, escaping anything that a terminal would interpret.
pub fn text(value: &Value) -> String {
    let escaped = |character: char| match is_safe_character(character) {
        true => character.to_string(),
        false => character.escape_default().to_string(),
    };
    match value {
        Value::Null => "-".into(),
        Value::String(text) => text.chars().map(escaped).collect(),
        Value::Object(entries) => {
            let entry = |(key, it): (&String, _)| format!("{}={}", text(&(**key).into()), text(it));
            entries.iter().map(entry).collect::<Vec<_>>().join(" ")
        }
        other => text(&other.to_string().into()),
    }
}

/// As [`text`], but a string keeps its line breaks.
pub fn lines(value: &Value) -> String {
    let Value::String(string) = value else { return text(value) };
    string.lines().map(|line| text(&line.into())).collect::<Vec<_>>().join("\n")
}

/// Formats a list's items with commas between.
pub fn joined(list: &Value) -> String {
    items(list).iter().map(text).collect::<Vec<_>>().join(", ")
}

/// In the local time zone, with the date unless that is today.
pub fn local_time(time: &Value) -> String {
    let Some(Ok(time)) = time.as_str().map(str::parse::<Timestamp>) else { return "-".into() };
    let [time, now] = [time, Timestamp::now()].map(|it| TimeZone::system().to_datetime(it));
    time.strftime(if time.date() == now.date() { "%T" } else { "%F %T" }).to_string()
}

/// Formats rows as aligned columns, under headings that are given with commas between.
pub fn table<Row: Into<Vec<String>>>(headings: &str, rows: impl Iterator<Item = Row>) -> String {
    let headings = (!headings.is_empty()).then(|| headings.split(',').map(String::from).collect());
    let rows: Vec<Vec<_>> = headings.into_iter().chain(rows.map(Row::into)).collect();
    let width = |column: usize| {
        rows.iter().map(|row| row[column].chars().count().min(MAX_COLUMN_WIDTH)).max()
    };
    let widths: Vec<_> = (0..rows.first().map_or(0, Vec::len)).filter_map(width).collect();
    let line = |row: &Vec<String>| {
        let cells = row.iter().zip(&widths).map(|(cell, width)| format!("{cell:width$}  "));
        cells.collect::<String>().trim_end().to_owned()
    };
    rows.iter().map(line).collect::<Vec<_>>().join("\n")
}
