//! `tollbridge relay`

use super::CommandResult;
use super::serve::Proxy;
use crate::config::{Config, Flags};

#[derive(clap::Args)]
#[command(after_help = "Examples:
  tollbridge relay ws://:8080 udp://127.0.0.1:27960
  tollbridge relay ws://0.0.0.0:8080 path --allow udp://game.example.org:7777-7778
  tollbridge relay --domain play.example.org wss://0.0.0.0:443 udp://127.0.0.1:27960 --web site")]
pub struct Args {
    /// Where clients connect: a ws://, wss://, wt://, udp://, tcp:// or tls:// URL. With no host, on loopback
    listen: String,
    /// The server's URL, of the same kinds. Or `prefix`, `path` or `script`, to let clients or a script name one. Or `lan`, for pages to reach each other
    upstream: String,
    /// Another listener, such as wt://0.0.0.0:443 or rtc://0.0.0.0:4434, to give pages real datagrams. May be repeated
    #[arg(long = "listen", value_name = "URL")]
    more_listeners: Vec<String>,
    /// Where players reach the rtc:// listener, if the page's own host name does not lead here. May have a port, and may be repeated
    #[arg(long = "rtc-address", value_name = "HOST")]
    rtc_addresses: Vec<String>,
    /// A destination that clients may name, such as udp://192.0.2.0/24:7777. May be repeated
    #[arg(long, value_name = "URL")]
    allow: Vec<String>,
    /// A site whose pages may connect, or * for any. May be repeated
    #[arg(long = "origin", value_name = "ORIGIN")]
    origins: Vec<String>,
    /// The address or range of a front end whose X-Forwarded-For names the client. May be repeated
    #[arg(long = "trusted-proxy", value_name = "RANGE")]
    trusted_proxies: Vec<String>,
    /// How messages are marked off on a TCP side: raw, line, a length such as u16be, u32le or varint, or YAML such as '{length: u16le, adjust: -2}' [default: u16be toward UDP, or else raw]
    #[arg(long, value_name = "FRAMING")]
    framing: Option<String>,
    /// The protocol: a built-in decoder's name, `auto`, a schema or a .lua file. Or YAML, such as '[a2s, quake3]' or '{name: unreal5, magic_bits: 4}'
    #[arg(long, value_name = "DECODER")]
    decoder: Option<String>,
    /// A Lua script to run on every packet. May be repeated
    #[arg(long = "script", value_name = "FILE")]
    scripts: Vec<String>,
    /// A value that every script reads as params.KEY. May be repeated
    #[arg(long, value_name = "KEY=VALUE")]
    with: Vec<String>,
    /// A file of names, addresses and ranges, which scripts read as lists.NAME. May be repeated
    #[arg(long = "list", value_name = "NAME=FILE")]
    lists: Vec<String>,
    /// Serve the files of this folder from the listener's port. Or YAML, such as '{dir: public, isolated: true}'
    #[arg(long, value_name = "FOLDER")]
    web: Option<String>,
    /// Write every packet to pcapng files in this folder. Or YAML, such as '{dir: captures, mode: triggered}'
    #[arg(long, value_name = "FOLDER")]
    capture: Option<String>,
    /// With the upstream `lan`: a native server that appears in every room. Or YAML, such as '{members: 8}'
    #[arg(long, value_name = "URL")]
    lan: Option<String>,
    /// Make the link worse: YAML, such as '{client: {delay: 50ms, loss: 5%}}', or the file of a link trace
    #[arg(long, value_name = "SETTINGS")]
    impair: Option<String>,
    /// Obtain and renew a certificate for this name from Let's Encrypt, whose terms you thereby accept. TCP port 443 must lead here. May be repeated
    #[arg(long = "domain", value_name = "NAME")]
    domains: Vec<String>,
    /// With --domain: the directory of another ACME CA. Or YAML, such as '{email: me@example.org, dir: /var/lib/game}'
    #[arg(long, value_name = "URL")]
    acme: Option<String>,
    /// The certificate of a wss://, wt:// or tls:// listener, followed by its chain, in PEM
    #[arg(long, value_name = "FILE")]
    cert: Option<String>,
    /// The certificate's private key, in PEM [default: the file of --cert]
    #[arg(long, value_name = "FILE")]
    key: Option<String>,
    /// The certificates that vouch for a wss://, wt:// or tls:// server, in PEM [default: the system's]
    #[arg(long, value_name = "FILE")]
    ca: Option<String>,
    /// Where to serve metrics, the API and the inspector, or `off` [default: TOLLBRIDGE_ADMIN, or 127.0.0.1:9560]
    #[arg(long, value_name = "ADDRESS")]
    admin: Option<String>,
}

pub async fn run(args: Args) -> CommandResult {
    let flags = Flags {
        listen: args.listen,
        more_listeners: args.more_listeners,
        rtc_addresses: args.rtc_addresses,
        upstream: args.upstream,
        allow: args.allow,
        origins: args.origins,
        trusted_proxies: args.trusted_proxies,
        framing: args.framing,
        decoder: args.decoder,
        scripts: args.scripts,
        with: args.with,
        lists: args.lists,
        web: args.web,
        capture: args.capture,
        lan: args.lan,
        impair: args.impair,
        domains: args.domains,
        acme: args.acme,
        cert: args.cert,
        key: args.key,
        ca: args.ca,
        admin: args.admin,
    };
    Proxy::start(move |files| Config::from_flags_with(&flags, files))?.serve().await?;
    Ok(())
}
