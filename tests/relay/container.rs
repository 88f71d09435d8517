//! What the proxy says of the mistakes that are made in containers.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;

use rustix::process::geteuid;

use crate::support::*;

const SERVER: &str = "udp://127.0.0.1:7777";
const VARIABLES: [&str; 2] = ["container", "KUBERNETES_SERVICE_HOST"];

/// Runs one route, with one of the variables that give a container away or with none.
fn start(listen: &str, variable: Option<&str>) -> Proxy {
    let folder = Folder::with(&[("config.yaml", &Proxy::config(listen, SERVER, ""))]);
    let mut command = tollbridge(&folder, &["run", "config.yaml"]);
    command.env_remove(VARIABLES[0]).env_remove(VARIABLES[1]).envs(variable.map(|it| (it, "yes")));
    Proxy::start(&mut command, folder)
}

fn warnings(proxy: &Proxy) -> Vec<String> {
    let messages = proxy.log().into_iter().filter(|line| line["level"] == "WARN");
    let messages = messages.filter_map(|line| line["message"].as_str().map(String::from));
    messages.filter(|message| message.contains("container")).collect()
}

#[track_caller]
fn assert_fails_with(command: &mut Command, words: &[&str]) {
    let exit = finish(command.env("container", "oci"));
    assert!(exit.code == 1 && words.iter().all(|it| exit.stderr.contains(it)), "{exit:?}");
}

#[test]
fn a_listener_on_loopback_is_told_once_what_to_write() {
    for variable in VARIABLES {
        let ports = Ports::reserve();
        let proxy = start(&format!("ws://{}/play", ports.range()), Some(variable));
        proxy.signal(Signal::HUP);
        proxy.await_log("reloaded");
        let [warning] = &warnings(&proxy)[..] else { panic!("not one warning") };
        assert!(warning.ends_with(&format!("ws://0.0.0.0:{}/play", ports.address(0).port())));
    }
}

#[test]
fn a_free_port_gets_no_warning_and_one_that_a_reload_adds_does() {
    let proxy = start("udp://:0", Some("container"));
    assert_eq!(warnings(&proxy), [""; 0]);
    let ports = Ports::reserve();
    let listen = format!("udp://{}", ports.address(0));
    proxy.folder.write("config.yaml", &Proxy::config(&listen, SERVER, ""));
    proxy.await_log(&format!("{listen} is on the container's own loopback"));
}

#[test]
fn without_those_variables_the_runtimes_files_decide() {
    let is_inside = ["/.dockerenv", "/run/.containerenv"].iter().any(|it| Path::new(it).exists());
    let ports = Ports::reserve();
    let proxy = start(&format!("ws://{}", ports.address(0)), None);
    assert_eq!(warnings(&proxy).len(), usize::from(is_inside));
}

#[test]
fn a_missing_mount_is_named() {
    let folder = Folder::with(&[("made.yaml/.keep", "")]);
    for command in ["run", "check"] {
        let with = |file| tollbridge(&folder, &[command, file]);
        assert_fails_with(&mut with("gone.yaml"), &["gone.yaml", "that are mounted"]);
        assert_fails_with(&mut with("made.yaml"), &["made.yaml", "Docker mounts a new folder"]);
    }
    let mut relay = tollbridge(&folder, &["relay", "ws://:0", SERVER, "--script", "gone.lua"]);
    assert_fails_with(&mut relay, &["gone.lua", "that are mounted"]);
}

#[test]
fn a_path_that_is_forbidden_is_named_with_the_user() {
    let stored = Proxy::config("ws://:0", SERVER, "") + "store: file://shut\n";
    let folder = Folder::with(&[("filter.lua", ""), ("shut/.keep", ""), ("stored.yaml", &stored)]);
    let set_mode = |name, mode| {
        fs::set_permissions(folder.path().join(name), Permissions::from_mode(mode)).unwrap();
    };
    // Nothing is forbidden to root, and no other user may be able to reach its build.
    let user = if geteuid().is_root() { 65532 } else { geteuid().as_raw() };
    let binary = folder.path().join("tollbridge");
    // By a process of its own, or one that another test starts might inherit it open for writing.
    finish(Command::new("cp").arg(env!("CARGO_BIN_EXE_tollbridge")).arg(&binary));
    for (name, mode) in [(".", 0o755), ("tollbridge", 0o755), ("stored.yaml", 0o644)] {
        set_mode(name, mode);
    }
    set_mode("filter.lua", 0);
    set_mode("shut", 0o555);

    for (arguments, named) in [
        (&["relay", "ws://:0", SERVER, "--script", "filter.lua"][..], "filter.lua"),
        (&["relay", "ws://:0", SERVER, "--capture", "shut"], "captures in shut"),
        (&["run", "stored.yaml"], "store shut"),
    ] {
        let mut command = Command::new(&binary);
        command.args(arguments).current_dir(folder.path()).env_clear().uid(user);
        command.env("TOLLBRIDGE_ADMIN", "off");
        assert_fails_with(&mut command, &[named, &format!("runs as user {user} ")]);
    }
    set_mode("shut", 0o755);
}
