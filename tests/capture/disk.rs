//! When the disk fails, and when the process ends.

use rustix::process::{Resource, Rlimit, getrlimit, prlimit};

use super::*;
use crate::support::Transport::{Udp, Ws};

fn limit_files(proxy: &Proxy, size: Option<u64>) {
    let own = getrlimit(Resource::Fsize);
    let limit = Rlimit { current: size.or(own.current), ..own };
    prlimit(Some(proxy.pid()), Resource::Fsize, limit).unwrap();
}

#[test]
fn a_full_disk_costs_captured_packets_until_it_has_room() {
    let server = Server::echo(Udp);
    let proxy = Proxy::between(Ws, &server, ALWAYS);
    let mut client = proxy.client();
    client.echo("before");
    proxy.await_metric("capture_packets_total", 2);

    // Each write gets part of the way.
    limit_files(&proxy, Some(1_000));
    for round in 1..=5 {
        client.echo(noise(0, 1_200));
        proxy.await_metric("capture_lost_packets_total reason=write_error", 2 * round);
    }
    proxy.await_log("cannot write the capture: File too large");
    assert!(proxy.logged("cannot write the capture").len() < 5);

    limit_files(&proxy, None);
    client.echo("after");
    let words = captured(&proxy, 4).into_iter().map(|it| it.data);
    assert!(words.eq(["before", "before", "after", "after"].map(Vec::from)));
    assert_eq!(files(&folder(&proxy)).len(), 2);
}

#[test]
fn a_folder_that_is_deleted_is_made_again() {
    let server = Server::echo(Udp);
    let proxy = Proxy::between(Ws, &server, ALWAYS);
    let mut client = proxy.client();
    client.echo("before");
    proxy.await_metric("capture_packets_total", 2);
    fs::remove_dir_all(folder(&proxy)).unwrap();
    client.echo("after");
    proxy.await_metric("capture_packets_total", 4);
    assert_eq!(story(&read_all(&folder(&proxy)))[0], "after from=client verdict=pass");
}

#[test]
fn a_folder_that_cannot_be_made_is_named_at_start_up() {
    let arguments = ["relay", "ws://:0", "udp://127.0.0.1:9", "--capture", "file/in"];
    let exit = finish(&mut tollbridge(&Folder::with(&[("file", "")]), &arguments));
    assert_eq!(exit.code, 1);
    let says = ["route `default` cannot write captures in", "file/in: Not a directory"];
    assert!(says.iter().all(|it| exit.stderr.contains(it)), "{exit:?}");
}

#[test]
fn check_makes_nothing() {
    let config = Proxy::config("ws://:0", "udp://127.0.0.1:9", ALWAYS);
    let folder = Folder::with(&[("config.yaml", &config)]);
    assert_eq!(finish(&mut tollbridge(&folder, &["check", "config.yaml"])).code, 0);
    assert!(!folder.path().join("captures").exists());
}

#[test]
fn a_shutdown_writes_everything() {
    let server = Server::echo(Udp);
    let mut proxy = Proxy::between(Ws, &server, ALWAYS);
    let mut clients: Vec<_> = (0..10).map(|_| proxy.client()).collect();
    (0..100).for_each(|n| clients[n % 10].echo(n.to_string()));
    stop(&mut proxy);
    assert_eq!(read_all(&folder(&proxy)).len(), 200);
}

#[test]
fn after_a_kill_the_file_opens_up_to_its_last_whole_packet() {
    let server = Server::echo(Udp);
    let proxy =
        Proxy::between(Ws, &server, &format!("limits: {{packets_per_second: off}}\n{ALWAYS}"));
    let mut client = proxy.client();
    let (mut sent, mut written) = (0, 0);
    eventually("several writes have been made", || {
        (sent..sent + 20).for_each(|n| client.echo(noise(n, 10_000)));
        (sent, written) = (sent + 20, proxy.metric("capture_packets_total"));
        written >= 200
    });
    proxy.signal(Signal::KILL);

    let file = fs::read(&files(&folder(&proxy))[0]).unwrap();
    let (mut reader, mut frames) = (CaptureReader::open(&file[..]).unwrap(), 0);
    while let Ok(Some(frame)) = reader.next_frame() {
        assert!(frame.data.ends_with(&noise(frames / 2, 10_000)));
        frames += 1;
    }
    assert!(frames as u64 >= written, "{frames} of {written}");
}
