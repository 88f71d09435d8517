//! `tollbridge store`

use std::time::Duration;

use data_encoding::HEXLOWER_PERMISSIVE;
use hyper::Method;
use serde_json::{Value, json};

use super::CommandResult;
use super::remote::{RemoteArgs, encode, items, lines, local_time, table, text};
use crate::config::parse_duration;

/// The most entries that the API returns at once.
const PAGE: usize = 1000;

#[derive(clap::Args)]
#[command(after_help = "Examples:
  tollbridge store set motd 'Back at nine' --ttl 2h
  tollbridge store list strikes:")]
pub struct Args {
    #[command(subcommand)]
    action: Action,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Print a key's value
    Get(KeyArgs),
    /// Set a key, as a script's `store.set` does
    Set(SetArgs),
    /// List the keys and their values, in order
    List(ListArgs),
    /// Delete a key
    Delete(KeyArgs),
}

#[derive(clap::Args)]
struct KeyArgs {
    /// The key, as scripts write it
    key: String,
    /// KEY is in hexadecimal, as `store list` shows a key that is not text
    #[arg(long)]
    hex_key: bool,
    #[command(flatten)]
    remote: RemoteArgs,
}

#[derive(clap::Args)]
struct SetArgs {
    #[command(flatten)]
    target: KeyArgs,
    /// `true`, `false`, a number such as 5 or 0.5, or else a string
    #[arg(allow_negative_numbers = true)]
    value: String,
    /// How to read VALUE. `hex` makes a string of any bytes
    #[arg(long = "type", value_name = "TYPE", default_value = "auto")]
    #[arg(value_parser = ["auto", "string", "integer", "float", "boolean", "hex"])]
    kind: String,
    /// How long the key lasts [default: for ever]
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    ttl: Option<Duration>,
}

#[derive(clap::Args)]
struct ListArgs {
    /// Only the keys that start with this
    prefix: Option<String>,
    /// How many to list
    #[arg(long, value_name = "N", default_value_t = 100, value_parser = clap::value_parser!(u32).range(1..))]
    limit: u32,
    #[command(flatten)]
    remote: RemoteArgs,
}

pub async fn run(Args { action }: Args) -> CommandResult {
    match action {
        Action::Get(args) => get(args).await,
        Action::Set(args) => set(args).await,
        Action::List(args) => list(args).await,
        Action::Delete(args) => delete(args).await,
    }
}

async fn get(args: KeyArgs) -> CommandResult {
    let entry = args.remote.client()?.get(&args.path()?).await?;
    args.remote.show(&entry, || match entry["type"] == "string" {
        true => lines(&entry["value"]),
        false => value(&entry),
    });
    Ok(())
}

async fn set(SetArgs { target, value: given, kind, ttl }: SetArgs) -> CommandResult {
    let body = json!({"value": given, "type": kind, "ttl": ttl.map(|ttl| ttl.as_secs_f64())});
    let entry = target.remote.client()?.call(Method::PUT, &target.path()?, Some(body)).await?;
    target.remote.show(&entry, || {
        let [key, kind, expires, value] = row(&entry);
        let until = if ttl.is_some() { format!(", until {expires}") } else { String::new() };
        format!("set {key} to the {kind} {value}{until}")
    });
    Ok(())
}

async fn list(ListArgs { prefix, limit, remote }: ListArgs) -> CommandResult {
    let (client, prefix, limit) = (remote.client()?, prefix.unwrap_or_default(), limit as usize);
    let (mut entries, mut next) = (Vec::new(), Some(String::new()));
    while let Some(from) = next.as_ref().filter(|_| entries.len() < limit) {
        let (prefix, from, size) = (encode(&prefix), encode(from), PAGE.min(limit - entries.len()));
        let page = client.get(&format!("store?prefix={prefix}&from={from}&limit={size}")).await?;
        entries.extend_from_slice(items(&page["entries"]));
        next = page["next"].as_str().map(String::from);
    }
    let answer = json!({"entries": entries, "truncated": next.is_some()});
    remote.show(&answer, || {
        let more = next.map(|_| "\nand more; give a longer prefix, or raise --limit");
        match items(&answer["entries"]) {
            [] if prefix.is_empty() => "the store has no keys".into(),
            [] => format!("no key starts with {prefix}"),
            all => table("KEY,TYPE,EXPIRES,VALUE", all.iter().map(row)) + more.unwrap_or_default(),
        }
    });
    Ok(())
}

async fn delete(args: KeyArgs) -> CommandResult {
    args.remote.client()?.call(Method::DELETE, &args.path()?, None).await?;
    let answer = json!({"deleted": args.key});
    args.remote.show(&answer, || format!("deleted {}", text(&answer["deleted"])));
    Ok(())
}

impl KeyArgs {
    fn path(&self) -> Result<String, &'static str> {
        let key = self.key.as_bytes();
        let key = if self.hex_key { HEXLOWER_PERMISSIVE.decode(key) } else { Ok(key.into()) };
        let key = key.map_err(|_| "with --hex-key, KEY must be pairs of hexadecimal digits")?;
        Ok(format!("store/{}", encode(key)))
    }
}

fn row(entry: &Value) -> [String; 4] {
    let key = entry.get("key_hex").map_or(text(&entry["key"]), |hex| format!("<{}>", text(hex)));
    let kind = if entry["type"] == "hex" { "string".into() } else { text(&entry["type"]) };
    [key, kind, local_time(&entry["expires"]), value(entry)]
}

fn value(entry: &Value) -> String {
    let value = text(&entry["value"]);
    if entry["type"] == "hex" { format!("<{value}>") } else { value }
}
