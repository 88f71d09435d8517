//! A proxy whose Redis is not there. The `fleet` test in interop/ has one that is.

use std::net::TcpListener;
use std::process::Stdio;

use crate::support::Transport::{Tcp, Udp};
use crate::support::*;

const SECRET: &str = "a-secret-of-at-least-thirty-two-bytes";
const SCRIPT: &str = "
local once = limit.new { name = 'once', rate = 0.001, scope = 'fleet' }
function on_packet(packet, session)
  if packet.from == 'server' then return end
  if packet.data == 'cheat' then return session:ban(60, 'cheat') end
  packet:replace(store.incr('packets') .. ' ' .. tostring(once:take()))
end";

fn config(redis: &str, upstream: &str) -> String {
    let route = Proxy::config("ws://:0", upstream, &format!("tickets: {{secret: {SECRET}}}"));
    format!("store: {}\n{route}", redis.replace("tcp://", "redis://ada:hunter2@"))
}

fn with_ticket(proxy: &Proxy, flags: &[&str]) -> Dial {
    let mut command = tollbridge(&proxy.folder, &[&["ticket"], flags].concat());
    let printed = command.env("TOLLBRIDGE_TICKET_SECRET", SECRET).stdout(Stdio::piped()).output();
    let ticket = String::from_utf8(printed.unwrap().stdout).unwrap();
    Dial::to(&format!("{}/?ticket={}", proxy.url(), ticket.trim()))
}

#[test]
fn all_but_single_use_tickets_work_while_redis_is_dead_or_silent() {
    let (dead, silent) = (DeadPort::new(Tcp), TcpListener::bind("127.0.0.1:0").unwrap());
    let silent_url = format!("tcp://{}", silent.local_addr().unwrap());
    for (redis, cause) in [(&dead.url, "refused"), (&silent_url, "did not answer")] {
        let server = Server::echo(Udp);
        let config =
            config(redis, &server.url) + "    scripts: script.lua\n    clients: {shared: []}\n";
        let mut proxy = Proxy::run(&config, &[("script.lua", SCRIPT)]);
        assert!(proxy.await_log("cannot sync with Redis").to_string().contains(cause));
        assert_eq!(get(proxy.admin(), "/readyz").status, 200);
        assert!(proxy.metrics().contains("\ntollbridge_store_up 0\n"));
        assert!(!proxy.metrics().contains("\ntollbridge_store_errors_total 0\n"));

        assert_eq!(refusal(with_ticket(&proxy, &["--single-use"])), "503 ticket_unchecked");
        let mut client = with_ticket(&proxy, &[]).connect();
        for answer in ["1 true", "2 false"] {
            client.send("hello");
            client.expect(answer);
        }
        client.send("cheat");
        client.close_frame();
        drop(client);
        assert_eq!(refusal(with_ticket(&proxy, &[])), "403 banned");

        proxy.signal(Signal::TERM);
        assert_eq!(proxy.wait(), 1);
        proxy.await_log("Redis has not had 2 of this proxy's latest changes");
        assert!(!format!("{:?}", proxy.log()).contains("hunter2"));
    }
}

#[test]
fn redis_is_no_destination() {
    let redis = DeadPort::new(Tcp);
    let route = Proxy::config("ws://:0", "path", &format!("allow: [{}]", redis.url));
    let proxy = Proxy::run(&format!("store: {}\n{route}", redis.url.replace("tcp", "redis")), &[]);
    let path = redis.url.replace("://", "/").replace(':', "/");
    assert_eq!(refusal(Dial::to(&format!("{}/{path}", proxy.url()))), "403 own_address");
}

#[test]
fn check_does_not_connect() {
    let redis = TcpListener::bind("127.0.0.1:0").unwrap();
    let config = config(&format!("tcp://{}", redis.local_addr().unwrap()), "udp://127.0.0.1:7777");
    let folder = Folder::with(&[("config.yaml", &config)]);
    assert_eq!(finish(&mut tollbridge(&folder, &["check", "config.yaml"])).code, 0);
    redis.set_nonblocking(true).unwrap();
    assert!(redis.accept().is_err());
}

#[test]
fn a_proxy_without_a_store_has_no_series_for_it() {
    let proxy = Proxy::route("ws://:0", &Server::echo(Udp).url, "");
    assert!(!proxy.metrics().contains("tollbridge_store_"));
}
