//! `tollbridge capture`

use std::error::Error;
use std::fs::File;
use std::io::{self, IsTerminal, Write};
use std::path::{Path, PathBuf};

use hyper::Method;
use serde_json::{Value, json};
use tempfile::NamedTempFile;

use super::CommandResult;
use super::inspect::files::create_private;
use super::live_capture::LiveStream;
use super::remote::{RemoteArgs, encode, items, local_time, session_id, table, text};
use crate::admin::client::AdminClient;

#[derive(clap::Args)]
#[command(after_help = "Examples:
  tollbridge capture 3139120048217 --write bob.pcapng
  tollbridge capture 3139120048217 --write - | tollbridge inspect -
  tollbridge capture --live --route game --write - | wireshark -k -i -")]
#[command(group = clap::ArgGroup::new("source").args(["id", "file", "live"]).multiple(true))]
pub struct Args {
    /// The session whose capture to trigger. With none, the capture files are listed
    #[arg(group = "what", value_parser = session_id)]
    id: Option<u64>,
    /// Download this capture file, as the list names it
    #[arg(long, value_name = "NAME", group = "what", requires = "write")]
    file: Option<String>,
    /// Capture the session, a route or every route from now until Ctrl-C, decoded for Wireshark
    #[arg(long, requires = "write", conflicts_with_all = ["file", "json"])]
    live: bool,
    /// The route to capture live
    #[arg(long, value_name = "NAME", requires = "live", conflicts_with_all = ["what", "json"])]
    route: Option<String>,
    /// Save the packets, or the capture file, as pcapng. - is stdout
    #[arg(long, value_name = "FILE", requires = "source")]
    write: Option<PathBuf>,
    #[command(flatten)]
    remote: RemoteArgs,
}

pub async fn run(Args { id, file, live, route, write, remote }: Args) -> CommandResult {
    let client = remote.client()?;
    if write.as_deref() == Some(Path::new("-")) && io::stdout().is_terminal() {
        return Err("a capture is not text; pipe it to a program, or name a file".into());
    }
    if let Some(target) = write.as_deref().filter(|_| live) {
        return save_live(&client, route.as_deref(), id, target).await;
    }
    let source = match (id, file) {
        (Some(id), _) => {
            let path = format!("sessions/{id}/capture");
            let session = client.get(&format!("sessions/{id}")).await?;
            let is_buffered = session["capture"] == "triggered" && session["closed"].is_null();
            if is_buffered || write.is_none() {
                client.call(Method::POST, &path, None).await?;
            }
            if write.is_none() {
                let words = || format!("triggered the capture of session {id}");
                remote.show(&json!({"triggered": id}), words);
            }
            path
        }
        (None, Some(name)) => format!("captures/{}", encode(name)),
        (None, None) => {
            let answer = client.get("captures").await?;
            remote.show(&answer, || list(items(&answer["captures"])));
            return Ok(());
        }
    };
    let Some(target) = write else { return Ok(()) };
    if target == Path::new("-") {
        return Ok(client.download(&source, &mut io::stdout()).await.map(drop)?);
    }
    let (size, name) = (save(&client, &source, &target).await?, target.display().to_string());
    remote.show(&json!({"file": name, "size": size}), || format!("saved {size} bytes as {name}"));
    Ok(())
}

/// Replaces a file only once the proxy has agreed.
async fn save_live(
    client: &AdminClient,
    route: Option<&str>,
    id: Option<u64>,
    target: &Path,
) -> CommandResult {
    let stream = LiveStream::open(client, route, id.map(|id| id.to_string()).as_deref()).await?;
    if target == Path::new("-") {
        return stream.copy_to(io::stdout()).await;
    }
    let file = create_private(target)?;
    let _ = writeln!(io::stderr(), "capturing to {}; Ctrl-C stops", target.display());
    stream.copy_to(file).await
}

/// Replaces a file only once the download is whole, and with one that only its owner can read.
async fn save(client: &AdminClient, source: &str, target: &Path) -> Result<u64, Box<dyn Error>> {
    let cannot_write = |error: io::Error| format!("cannot write {}: {error}", target.display());
    // A device or a pipe is written to, and not replaced.
    if target.metadata().is_ok_and(|it| !it.is_file()) {
        let mut stream = File::options().write(true).open(target).map_err(cannot_write)?;
        return Ok(client.download(source, &mut stream).await?);
    }
    let target = target.canonicalize().unwrap_or_else(|_| Path::new(".").join(target));
    let folder = target.parent().unwrap_or(&target);
    // The crate's error would name the temporary file.
    let mut file = NamedTempFile::new_in(folder).map_err(|it| cannot_write(it.kind().into()))?;
    let size = client.download(source, file.as_file_mut()).await?;
    file.persist(&target).map_err(|failure| cannot_write(failure.error))?;
    Ok(size)
}

fn list(captures: &[Value]) -> String {
    let row = |it: &Value| {
        let [started, modified] = ["started", "modified"].map(|key| local_time(&it[key]));
        [text(&it["id"]), text(&it["route"]), started, modified, text(&it["size"])]
    };
    match captures {
        [] => "there are no capture files; a route with `capture` writes them".into(),
        _ => table("NAME,ROUTE,STARTED,MODIFIED,BYTES", captures.iter().map(row)),
    }
}
