//! `tollbridge call`

use std::collections::BTreeSet;

use hyper::Method;
use serde_json::{Value, json};

use super::CommandResult;
use super::remote::{RemoteArgs, encode, lines, table, text};

/// A list of tables with more different keys than this is printed without columns.
const MAX_COLUMNS: usize = 32;

#[derive(clap::Args)]
#[command(after_help = "Examples:
  tollbridge call game maintenance on
  tollbridge call game say -- '--- Back at nine ---'")]
pub struct Args {
    /// The route whose scripts offer the command
    route: String,
    /// The command
    name: String,
    /// What `on_command` gets after the name, as strings
    #[arg(allow_negative_numbers = true)]
    args: Vec<String>,
    #[command(flatten)]
    remote: RemoteArgs,
}

pub async fn run(Args { route, name, args, remote }: Args) -> CommandResult {
    let path = format!("routes/{}/commands/{}", encode(route), encode(name));
    let answer = remote.client()?.call(Method::POST, &path, Some(json!({"args": args}))).await?;
    remote.show(&answer, || readable(&answer["result"]));
    Ok(())
}

fn readable(result: &Value) -> String {
    match result {
        Value::Array(items) => {
            columns(items).unwrap_or_else(|| items.iter().map(text).collect::<Vec<_>>().join("\n"))
        }
        Value::Object(entries) => {
            table("", entries.iter().map(|(key, value)| [text(&json!(key)), text(value)]))
        }
        other => lines(other),
    }
}

/// Formats a list of tables with a column for each key. Returns `None` for any other list.
fn columns(items: &[Value]) -> Option<String> {
    let records: Vec<_> = items.iter().map(Value::as_object).collect::<Option<_>>()?;
    let keys: BTreeSet<_> = records.iter().flat_map(|record| record.keys()).collect();
    let headings: Vec<_> = keys.iter().map(|key| text(&key.to_uppercase().into())).collect();
    let rows = items.iter().map(|item| keys.iter().map(|&key| text(&item[key])).collect());
    (keys.len() <= MAX_COLUMNS).then(|| table("", [headings].into_iter().chain(rows)))
}
