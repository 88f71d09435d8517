//! `tollbridge impair`

use hyper::Method;
use serde_json::{Value, json};

use super::CommandResult;
use super::remote::{RemoteArgs, session_id, text};

const EXAMPLE: &str = "write `off`, or YAML such as '{client: {delay: 50ms, loss: 5%}}'";

#[derive(clap::Args)]
#[command(after_help = "Examples:
  tollbridge impair 3139120048217 '{client: {delay: 50ms, loss: 5%}, server: {delay: 50ms}}'
  tollbridge impair 3139120048217 --reset")]
pub struct Args {
    /// The session, as `tollbridge sessions` numbers it
    #[arg(value_parser = session_id)]
    id: u64,
    /// YAML, as in a route's `impair`, which it overrides. Or `off`, for no impairment at all
    #[arg(required_unless_present = "reset", value_parser = settings)]
    settings: Option<Value>,
    /// Give the session its route's settings again
    #[arg(long, conflicts_with = "settings")]
    reset: bool,
    #[command(flatten)]
    remote: RemoteArgs,
}

pub async fn run(Args { id, settings, reset, remote }: Args) -> CommandResult {
    let (client, method) = (remote.client()?, if reset { Method::DELETE } else { Method::PUT });
    client.call(method, &format!("sessions/{id}/impair"), settings).await?;
    let impair = client.get(&format!("sessions/{id}")).await?["impair"].take();
    remote.show(&json!({"impair": impair}), || match &impair {
        Value::Null => format!("session {id} is not impaired"),
        _ if reset => format!("session {id} is impaired by its route: {}", as_yaml(&impair)),
        _ => format!("impaired session {id}: {}", as_yaml(&impair)),
    });
    Ok(())
}

fn settings(text: &str) -> Result<Value, String> {
    match serde_yaml::from_str(text).map_err(|error| format!("{error}; {EXAMPLE}"))? {
        Value::String(word) if word.eq_ignore_ascii_case("off") => Ok(json!({})),
        // YAML reads `{delay:50ms}` as a key with no value, and the API would take that as absent.
        settings if has_null(&settings) => Err(format!("a key has no value; {EXAMPLE}")),
        settings @ Value::Object(_) => Ok(settings),
        _ => Err(EXAMPLE.into()),
    }
}

fn has_null(value: &Value) -> bool {
    value.is_null() || value.as_object().is_some_and(|entries| entries.values().any(has_null))
}

/// Formats settings as this command takes them.
fn as_yaml(settings: &Value) -> String {
    let Value::Object(entries) = settings else { return text(settings) };
    let entries = entries.iter().filter(|(_, value)| **value != json!({}));
    let entries: Vec<_> =
        entries.map(|(key, value)| format!("{key}: {}", as_yaml(value))).collect();
    format!("{{{}}}", entries.join(", "))
}
