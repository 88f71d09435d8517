//! The capture source. Wireshark runs it once for each question, as `man extcap` describes, and
//! shows whatever it writes to stderr as an error.

use std::fs::{self, File};
use std::mem::ManuallyDrop;
use std::path::{Path, PathBuf};

use crate::cli::live_capture::LiveStream;
use crate::cli::remote::AdminAddress;
use crate::cli::{CommandResult, say};

const INTERFACES: &str = concat!(
    "extcap {version=",
    env!("CARGO_PKG_VERSION"),
    "}\ninterface {value=tollbridge}{display=Tollbridge proxy}"
);

const LINK_TYPES: &str = "dlt {number=101}{name=RAW}{display=Raw IP}";

/// The token comes from a file or the environment, because Wireshark passes these settings on a
/// command line, which other users can see.
const SETTINGS: &str = "\
arg {number=0}{call=--admin}{display=Admin address}{type=string}{placeholder=127.0.0.1:9560}\
{tooltip=The proxy's admin port, as ADDRESS:PORT}
arg {number=1}{call=--token-file}{display=Token file}{type=fileselect}{mustexist=true}\
{tooltip=A file that holds the proxy's admin.token. The default is TOLLBRIDGE_ADMIN_TOKEN}
arg {number=2}{call=--route}{display=Route}{type=string}{placeholder=every route}\
{tooltip=Capture only this route}
arg {number=3}{call=--session}{display=Session}{type=string}{validation=^[0-9]*$}\
{tooltip=Capture only the session with this id, whatever its route}";

const NO_FILTERS: &str = "the interface `tollbridge` takes no capture filter; \
    choose a route or a session in its options, or use a display filter";

#[derive(clap::Args)]
pub struct Args {
    #[arg(long, group = "question")]
    extcap_interfaces: bool,
    #[arg(long, group = "question")]
    extcap_dlts: bool,
    #[arg(long, group = "question")]
    extcap_config: bool,
    #[arg(long, group = "question", requires = "fifo")]
    capture: bool,
    #[arg(long, num_args = 0..=1)]
    extcap_version: Option<String>,
    #[arg(long)]
    extcap_interface: Option<String>,
    #[arg(long, allow_hyphen_values = true)]
    extcap_capture_filter: Option<String>,
    #[arg(long)]
    fifo: Option<PathBuf>,

    #[command(flatten)]
    address: AdminAddress,
    #[arg(long)]
    token_file: Option<String>,
    #[arg(long)]
    route: Option<String>,
    #[arg(long)]
    session: Option<String>,
}

pub async fn run(args: Args) -> CommandResult {
    match &args.fifo {
        Some(fifo) if args.capture => return args.capture_to(fifo).await,
        _ if args.extcap_dlts => say(LINK_TYPES),
        _ if args.extcap_config => say(SETTINGS),
        // Wireshark asks whether a filter is valid, and takes any answer for a no.
        _ if args.extcap_capture_filter.is_some() => {
            given(&args.extcap_capture_filter).inspect(|_| say(NO_FILTERS));
        }
        _ => say(INTERFACES),
    }
    Ok(())
}

impl Args {
    async fn capture_to(&self, fifo: &Path) -> CommandResult {
        // Wireshark waits until the pipe has been opened, even if the capture then fails.
        let pipe = File::options().write(true).open(fifo);
        let pipe = pipe.map_err(|error| format!("cannot open {}: {error}", fifo.display()))?;
        // Wireshark ends this process when the pipe closes, which must not be before an error is
        // printed.
        let pipe = ManuallyDrop::new(pipe);
        if given(&self.extcap_capture_filter).is_some() {
            return Err(NO_FILTERS.into());
        }
        let token = match given(&self.token_file) {
            Some(path) => Some(
                fs::read_to_string(path).map_err(|error| format!("cannot read {path}: {error}"))?,
            ),
            None => std::env::var("TOLLBRIDGE_ADMIN_TOKEN").ok(),
        };
        let client = self.address.client_with(token.as_deref())?;
        // Wireshark remembers its settings, so an earlier capture's route may still be set.
        let session = given(&self.session);
        let route = given(&self.route).filter(|_| session.is_none());
        let stream = LiveStream::open(&client, route, session).await;
        let stream = stream.map_err(|why| why.replace("give --token", "choose a token file"))?;
        stream.copy_to(&*pipe).await
    }
}

/// Wireshark may pass a setting that was left empty.
fn given(setting: &Option<String>) -> Option<&str> {
    setting.as_deref().map(str::trim).filter(|text| !text.is_empty())
}
