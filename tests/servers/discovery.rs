//! Servers from a file and from SRV records.

use std::fs::{self, File};
use std::io::Write;

use serde_json::json;

use super::await_servers;
use crate::support::Transport::{Tcp, Udp};
use crate::support::*;

fn from_file(text: &str, more: &str) -> Proxy {
    Proxy::run(&Proxy::config("ws://:0", "{file: servers.txt}", more), &[("servers.txt", text)])
}

#[test]
fn new_sessions_follow_the_file_without_a_reload_and_live_ones_stay() {
    let [old, new] = [Udp; 2].map(Server::echo);
    let proxy = from_file(
        &format!("\u{feff}# Europe\r\n\r\n{}  # the first\r\n", old.url.to_uppercase()),
        "",
    );
    let mut veteran = proxy.client();
    veteran.echo("before");
    proxy.folder.write("next", &new.url);
    fs::rename(proxy.folder.path().join("next"), proxy.folder.path().join("servers.txt")).unwrap();
    await_servers(&proxy, "server", json!([new.url]));
    proxy.client().echo("newcomer");
    veteran.echo("after");
    assert_eq!((old.transcript().len(), new.transcript()), (2, vec!["newcomer".into()]));
    assert_eq!(proxy.metric("reloads_total"), 0);
}

#[test]
fn a_file_that_is_empty_wrong_cut_short_or_gone_keeps_the_last_list() {
    let server = Server::echo(Udp);
    let cut = &server.url[..server.url.len() - 1];
    let cases = [
        (Some(""), "has no server"),
        (Some("udp://127.0.0.1:1\nudp://127.0."), "servers.txt:2"),
        (Some("udp://127.0.0.1:1\ntcp://127.0.0.1:1\n"), "another scheme"),
        (Some(cut), "ends in the middle of a line"),
        (Some("udp://127.0.0.1:1\nudp://127.0.0.1:27"), "ends in the middle of a line"),
        (None, "cannot read the file"),
    ];
    each(cases, |(text, cause)| {
        let proxy = from_file(&format!("{}\n", server.url), "");
        eventually("the file is watched", || proxy.metrics().contains("server_list_failed"));
        match text {
            Some(text) => proxy.folder.write("servers.txt", text),
            None => fs::remove_file(proxy.folder.path().join("servers.txt")).unwrap(),
        }
        proxy.await_log(cause);
        assert_eq!(proxy.metric("server_list_failed"), 1);
        proxy.api().ask("POST reload");
        await_servers(&proxy, "server", json!([server.url]));
        proxy.client().echo("hello");
    });
}

#[test]
fn a_file_is_not_read_while_its_writer_has_it_open() {
    let proxy = from_file("udp://127.0.0.1:1\n", "");
    eventually("the file is watched", || proxy.metrics().contains("server_list_failed"));
    let mut file = File::create(proxy.folder.path().join("servers.txt")).unwrap();
    writeln!(file, "udp://127.0.0.1:2").unwrap();
    // Longer than a file that has been closed takes to be read.
    std::thread::sleep(std::time::Duration::from_secs(2));
    assert_eq!(proxy.api().ask("POST reload").status, 204);
    assert_eq!(proxy.api().get("servers")["servers"][0]["server"], "udp://127.0.0.1:1");
    writeln!(file, "udp://127.0.0.1:3").unwrap();
    drop(file);
    await_servers(&proxy, "server", json!(["udp://127.0.0.1:2", "udp://127.0.0.1:3"]));
}

#[test]
fn a_file_that_names_the_routes_own_port_is_refused() {
    let config = Proxy::config("udp://127.0.0.1:7000", "{file: servers.txt}", "");
    let folder =
        Folder::with(&[("config.yaml", &config), ("servers.txt", "udp://127.0.0.1:7000\n")]);
    let exit = finish(&mut tollbridge(&folder, &["check", "config.yaml"]));
    assert!(exit.code == 1 && exit.stderr.contains("loops back"), "{exit:?}");
}

#[test]
fn a_route_can_start_with_an_empty_file_and_a_fallback() {
    let lobby = Server::echo(Udp);
    from_file("", &format!("fallback: {}", lobby.url)).client().echo("hello");
}

#[test]
fn srv_records_give_servers_by_priority_and_weight_and_outlast_their_name_server() {
    let (dns, servers) = (NameServer::start(), [Tcp; 3].map(Server::echo));
    let [light, heavy, spare] = servers.each_ref().map(|it| it.address.port());
    dns.answer("127.0.0.1");
    dns.offer(&[[20, 100, spare], [10, 1, light], [10, 3, heavy]]);
    let proxy = dns.proxy("ws://:0", "srv://_game._tcp.example.test", "framing: u32be");
    let mut clients = [(); 8].map(|()| proxy.client());
    clients.iter_mut().for_each(|client| client.echo("hello"));
    assert_eq!(servers.each_ref().map(|it| it.heard().len()), [2, 6, 0]);

    dns.offer(&[[20, 100, spare]]);
    await_servers(&proxy, "sessions", json!([0]));
    dns.fall_silent();
    let asked = dns.questions().len();
    eventually("the proxy has asked in vain", || {
        proxy.client().echo("meanwhile");
        dns.questions().len() > asked
    });
    assert!(!servers[2].heard().is_empty());
}
