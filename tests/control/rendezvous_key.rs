//! The key of a rendezvous that has no `tls`.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use rustix::process::Signal;

use crate::support::*;

const KEY_FILE: &str = ".rendezvous.key";

fn config(more: &str) -> String {
    format!("workers: 1\nrendezvous: {{listen: 127.0.0.1:0, token: the-same-for-all, {more}}}\n")
}

/// Runs the config in `home`, from another working directory.
fn start(home: &Folder, environment: &[(&str, &str)]) -> Proxy {
    let (folder, config) = (Folder::with(&[]), home.path().join("config.yaml"));
    let mut command = tollbridge(&folder, &["run", config.to_str().unwrap()]);
    Proxy::start(command.envs(environment.iter().copied()), folder)
}

fn fingerprint(proxy: &Proxy) -> String {
    proxy.logged("rendezvous is open").last().unwrap()["fingerprint"].as_str().unwrap().into()
}

#[test]
fn the_key_is_a_secret_of_its_own_and_outlives_a_restart() {
    let [home, other] = [(); 2].map(|()| Folder::with(&[("config.yaml", &config(""))]));
    let first = fingerprint(&start(&home, &[]));
    assert_ne!(fingerprint(&start(&other, &[])), first, "the token gives the key away");
    let mode = fs::metadata(home.path().join(KEY_FILE)).unwrap().permissions().mode();
    assert_eq!(mode & 0o777, 0o600);

    home.write("config.yaml", &config("").replace("the-same-for-all", "another"));
    let restarted = start(&home, &[]);
    assert_eq!(fingerprint(&restarted), first);
    assert!(restarted.logged("made a new key").is_empty());
}

#[test]
fn a_service_keeps_the_key_in_its_state_directory() {
    let (home, state) = (Folder::with(&[("config.yaml", &config(""))]), Folder::with(&[]));
    let proxy = start(&home, &[("STATE_DIRECTORY", state.path().to_str().unwrap())]);
    proxy.await_log("give hosts and players the new --fingerprint");
    assert!(state.path().join(KEY_FILE).exists() && !home.path().join(KEY_FILE).exists());
}

#[test]
fn a_reload_saves_a_deleted_key_again() {
    let home = Folder::with(&[("config.yaml", &config("key_file: state/key.pem"))]);
    let (proxy, file) = (start(&home, &[]), home.path().join("state/key.pem"));
    let saved = fs::read(&file).unwrap();
    fs::remove_file(&file).unwrap();
    proxy.signal(Signal::HUP);
    proxy.await_log("reloaded");
    assert_eq!(fs::read(&file).unwrap(), saved);
    assert_eq!(proxy.logged("rendezvous is open").len(), 1);
}

#[test]
fn a_damaged_key_is_refused_and_left_as_it_is() {
    let home = Folder::with(&[("config.yaml", &config(""))]);
    assert_eq!(finish(&mut tollbridge(&home, &["check", "config.yaml"])).code, 0);
    assert!(!home.path().join(KEY_FILE).exists());

    for damaged in ["", "-----BEGIN PRIVATE KEY-----\nAAAA\n-----END PRIVATE KEY-----\n"] {
        home.write(KEY_FILE, damaged);
        for command in ["check", "run"] {
            let exit = finish(&mut tollbridge(&home, &[command, "config.yaml"]));
            assert!(exit.code == 1 && exit.stderr.contains("restore the file"), "{exit:?}");
        }
        assert_eq!(fs::read_to_string(home.path().join(KEY_FILE)).unwrap(), damaged);
    }
}

#[test]
fn a_key_that_cannot_be_saved_stops_the_start() {
    let home = Folder::with(&[("config.yaml", &config("key_file: gone/key.pem"))]);
    std::os::unix::fs::symlink("nowhere", home.path().join("gone")).unwrap();
    let exit = finish(&mut tollbridge(&home, &["run", "config.yaml"]));
    assert!(exit.code == 1 && exit.stderr.contains("set `rendezvous.key_file`"), "{exit:?}");
}
