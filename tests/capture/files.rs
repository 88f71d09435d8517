//! Which files there are: rotation, retention, reloads, and finding a session in them.

use std::fs::File;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::time::SystemTime;

use tollbridge::capture::Recorder;
use tollbridge::config::Capture;
use tollbridge::metrics::Metrics;

use super::*;
use crate::support::Transport::{Udp, Ws};

fn reload(proxy: &Proxy, server: &Server, more: &str, result: &str) {
    let query = format!("reloads_total result={result}");
    let (before, config) =
        (proxy.metric(&query), Proxy::config("ws://127.0.0.1:0", &server.url, more));
    proxy.folder.write("next", &format!("{config}\nworkers: 2\nadmin: {{listen: 127.0.0.1:0}}\n"));
    fs::rename(proxy.folder.path().join("next"), proxy.folder.path().join("config.yaml")).unwrap();
    proxy.await_metric(&query, before + 1);
}

#[test]
fn files_are_private() {
    let proxy = Proxy::between(Ws, &Server::echo(Udp), ALWAYS);
    proxy.client().send("a");
    eventually("there is a file", || files(&folder(&proxy)).len() == 1);
    let mode = |path: &Path| path.metadata().unwrap().permissions().mode() & 0o777;
    assert_eq!((mode(&folder(&proxy)), mode(&files(&folder(&proxy))[0])), (0o700, 0o600));
}

#[test]
fn max_size_keeps_the_newest_packets_in_files_that_stand_alone() {
    let server = Server::echo(Udp);
    let proxy = Proxy::between(Ws, &server, "capture: {dir: captures, max_size: 1MiB}");
    let mut client = proxy.client();
    (0..200).for_each(|number| client.echo(noise(number, 10_000)));
    proxy.await_metric("capture_packets_total", 400);

    let size = |path: &PathBuf| path.metadata().unwrap().len();
    let sizes: Vec<_> = files(&folder(&proxy)).iter().map(size).collect();
    assert!(sizes.iter().all(|&size| size <= 128 << 10), "{sizes:?}");
    assert!((768 << 10..=1 << 20).contains(&sizes.iter().sum::<u64>()), "{sizes:?}");
    for (age, seen) in read_all(&folder(&proxy)).iter().rev().enumerate() {
        assert!(seen.data == noise(199 - age / 2, 10_000), "{age} from the end");
    }
}

#[test]
fn files_are_rotated_by_age_and_deleted_without_traffic() {
    let server = Server::echo(Udp);
    let proxy = Proxy::between(Ws, &server, "capture: {dir: captures, keep: 3s}");
    let mut client = proxy.client();
    eventually("there is a second file", || {
        client.echo("a");
        files(&folder(&proxy)).len() > 1
    });
    eventually("all are gone", || files(&folder(&proxy)).is_empty());
}

#[test]
fn the_files_of_earlier_runs_are_deleted_and_no_others() {
    let old = "game-20200101T000000.000Z.pcapng";
    let (recent, link) = ("game-20200102T000000.000Z.pcapng", "game-20200103T000000.000Z.pcapng");
    let others = ["game-2-20200101T000000.000Z.pcapng", "game-20200101T000000.000Z.pcapng.kept"];
    let shared = Folder::with(&[(old, ""), (recent, ""), (others[0], ""), (others[1], "")]);
    for name in [old, others[0], others[1]] {
        let file = File::open(shared.path().join(name)).unwrap();
        file.set_modified(SystemTime::now() - Duration::from_secs(25 * 3600)).unwrap();
    }
    symlink(others[0], shared.path().join(link)).unwrap();
    let capture = format!("capture: {{dir: {}}}", shared.path().display());
    let mut proxy = Proxy::between(Ws, &Server::echo(Udp), &capture);
    stop(&mut proxy);
    let left = [others[0], others[1], recent, link].map(|name| shared.path().join(name));
    assert_eq!(files(shared.path()), left);
}

#[test]
fn reloads_under_traffic_keep_one_file_and_the_order() {
    let server = Server::echo(Udp);
    let proxy =
        Proxy::between(Ws, &server, &format!("limits: {{packets_per_second: off}}\n{ALWAYS}"));
    let (mut client, mut sent) = (proxy.client(), 0);
    for round in 1..=3 {
        proxy.signal(Signal::HUP);
        while sent < round * 50 || proxy.logged("reloaded").len() < round {
            client.echo(sent.to_string());
            sent += 1;
        }
    }
    for (index, seen) in captured(&proxy, 2 * sent as u64).iter().enumerate() {
        assert_eq!(seen.data, (index / 2).to_string().as_bytes());
    }
    assert_eq!(files(&folder(&proxy)).len(), 1);
}

#[test]
fn a_live_session_follows_the_settings_of_each_reload() {
    let server = Server::echo(Udp);
    let mut proxy = Proxy::between(Ws, &server, "");
    proxy.folder.write("file", "");
    let mut client = proxy.client();
    for (capture, result, word) in [
        ("", "success", "off"),
        (ALWAYS, "success", "on"),
        ("capture: {dir: file/in}", "failure", "still on"),
        ("capture: {dir: moved}", "success", "moved"),
        ("", "success", "off again"),
    ] {
        reload(&proxy, &server, capture, result);
        client.echo(word);
    }
    proxy.await_metric("capture_packets_total", 6);
    stop(&mut proxy);
    let words = |name| read_all(&proxy.folder.path().join(name)).into_iter().map(|it| it.data);
    assert!(words("captures").eq(["on", "on", "still on", "still on"].map(Vec::from)));
    assert!(words("moved").eq(["moved", "moved"].map(Vec::from)));
}

#[test]
fn one_session_is_picked_out_of_the_files_of_several_runs() {
    let (shared, server) = (Folder::with(&[]), Server::echo(Udp));
    let capture = format!("capture: {{dir: {}, max_size: 1MiB}}", shared.path().display());
    for run in 0..2 {
        let mut proxy = Proxy::between(Ws, &server, &capture);
        let mut clients = [proxy.client(), proxy.client()];
        (0..20).for_each(|n| clients[n % 2].echo(noise(run * 100 + n, 5_000)));
        stop(&mut proxy);
    }
    let last = read_all(shared.path()).into_iter().find(|it| it.data == noise(119, 5_000)).unwrap();
    // As after a kill.
    let torn = shared.path().join("game-20200101T000000.000Z.pcapng");
    fs::write(torn, &fs::read(&files(shared.path())[0]).unwrap()[..1_000]).unwrap();

    let settings = Capture { dir: shared.path().into(), before: None, keep: None, max_size: None };
    let (recorder, mut out) = (Recorder::new(settings, Metrics::default().route("game")), vec![]);
    assert_eq!(recorder.extract(last.session, last.introduction.opened, &mut out).unwrap(), 20);
    let sent = (101..120).step_by(2).flat_map(|n| [noise(n, 5_000), noise(n, 5_000)]);
    assert!(read(&out).into_iter().map(|it| it.data).eq(sent));

    let stored = recorder.files().unwrap();
    assert_eq!(stored.len(), 5);
    let (_, file) = recorder.open(&stored[0].id).unwrap().unwrap();
    assert_eq!(file.metadata().unwrap().len(), 1_000);
    assert!(recorder.open(&format!("./{}", stored[0].id)).unwrap().is_none());
}
