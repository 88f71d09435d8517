//! A file store whose folder or disk fails under a running proxy.

use std::fs;
use std::path::Path;

use rustix::process::{Resource, Rlimit, getrlimit, prlimit};

use crate::support::Transport::Udp;
use crate::support::*;

fn config(server: &Server, state: &Path) -> String {
    let route = Proxy::config("ws://:0", &server.url, "clients: {shared: []}");
    format!("{route}drain: 0s\nstore: file://{}", state.display())
}

fn ban(proxy: &Proxy, last: u8) {
    let (ip, admin) = (format!("127.0.0.{last}"), proxy.admin().to_string());
    let exit = finish(&mut tollbridge(&proxy.folder, &["ban", &ip, "--admin", &admin]));
    assert_eq!(exit.code, 0, "{exit:?}");
}

fn is_saved(state: &Path, last: u8) -> bool {
    let log = fs::read(state.join("store.log")).unwrap_or_default();
    log.starts_with(b"tollbridge store 1\n") && log.windows(4).any(|it| it == [127, 0, 0, last])
}

#[test]
fn a_store_that_is_removed_or_emptied_is_written_afresh() {
    let mishaps: [fn(&Path); 4] = [
        |state| fs::rename(state, state.with_extension("old")).unwrap(),
        // The proxy may put a file back before the folder itself has gone.
        |state| drop(fs::remove_dir_all(state)),
        |state| fs::remove_file(state.join("store.log")).unwrap(),
        |state| fs::write(state.join("store.log"), "").unwrap(),
    ];
    each(0..mishaps.len(), |mishap| {
        let (server, parent) = (Server::echo(Udp), Folder::with(&[]));
        let state = parent.path().join("state");
        let mut proxy = Proxy::run(&config(&server, &state), &[]);
        ban(&proxy, 7);
        eventually("the ban is saved", || is_saved(&state, 7));
        mishaps[mishap](&state);
        eventually("the ban is saved again", || is_saved(&state, 7));
        ban(&proxy, 8);
        proxy.signal(Signal::TERM);
        assert_eq!(proxy.wait(), 0);

        let proxy = Proxy::run(&config(&server, &state), &[]);
        for last in [7, 8] {
            assert_eq!(refusal(Dial::to(&proxy.url()).from([127, 0, 0, last])), "403 banned");
        }
    });
}

/// Writes past this size fail, as they do on a full disk.
fn limit_files(proxy: &Proxy, size: Option<u64>) {
    let limit = Rlimit { current: size, ..getrlimit(Resource::Fsize) };
    prlimit(Some(proxy.pid()), Resource::Fsize, limit).unwrap();
}

#[track_caller]
fn await_series(proxy: &Proxy, series: &str) {
    eventually(series, || proxy.metrics().contains(&format!("\ntollbridge_store_{series}\n")));
}

#[test]
fn a_full_disk_shows_in_the_metrics_and_in_the_exit_status() {
    let (server, state) = (Server::echo(Udp), Folder::with(&[]));
    let mut proxy = Proxy::run(&config(&server, state.path()), &[]);
    await_series(&proxy, "up 1");
    await_series(&proxy, "errors_total 0");

    limit_files(&proxy, Some(0));
    ban(&proxy, 7);
    ban(&proxy, 8);
    await_series(&proxy, "up 0");
    await_series(&proxy, "pending_changes 2");
    assert!(!proxy.metrics().contains("\ntollbridge_store_errors_total 0\n"));

    limit_files(&proxy, getrlimit(Resource::Fsize).current);
    await_series(&proxy, "up 1");
    await_series(&proxy, "pending_changes 0");
    assert!(is_saved(state.path(), 7) && is_saved(state.path(), 8));

    limit_files(&proxy, Some(0));
    ban(&proxy, 9);
    proxy.signal(Signal::TERM);
    assert_eq!(proxy.wait(), 1);
    proxy.await_log("its latest changes are lost");
}
