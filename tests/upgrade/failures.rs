//! A new binary that does not come up costs no player anything.

use std::os::unix::fs::symlink;

use super::{COUNTING, while_playing};
use crate::support::Transport::Udp;
use crate::support::*;

/// Answers the old process with these messages, whatever that says.
fn answers(messages: &[&str]) -> String {
    let frame = |it: &&str| format!("\\0\\0\\0\\{:03o}{it}", it.len());
    format!("printf '{}' >&0", String::from_iter(messages.iter().map(frame)))
}

#[test]
fn every_failure_is_named_and_the_old_process_plays_on() {
    let server = Server::echo(Udp);
    let more =
        "scripts: count.lua\nlimits: {packets_per_second: off, packets_per_second_per_ip: off}";
    let config = Proxy::config("[ws://:0, udp://:0, tcp://:0]", &server.url, more) + "workers: 2\n";
    let folder = Folder::with(&[("config.yaml", &config), ("count.lua", COUNTING)]);
    let program = folder.path().join("tollbridge");
    symlink(BINARY, &program).unwrap();
    let proxy = Proxy::start(&mut run_as(&program, &folder, &["run", "config.yaml"]), folder);
    let upgrade = |timeout| {
        let admin = proxy.admin().to_string();
        finish(&mut tollbridge(
            &proxy.folder,
            &["upgrade", "--admin", &admin, "--timeout", timeout],
        ))
    };
    let ready = answers(&["\"ready\"", "\"ready\""]);
    let programs = [
        (String::new(), "60s", "No such file"),
        ("kill -SEGV $$".into(), "60s", "it ended (signal: 11"),
        ("exit 3".into(), "60s", "it ended (exit status: 3)"),
        ("exec sleep 600".into(), "200ms", "did not answer in time"),
        (format!("TOLLBRIDGE_HANDOVER=99 exec {BINARY} \"$@\""), "60s", "hands over in version 99"),
        (format!("exec {BINARY} run wrong.yaml"), "60s", "routez"),
        (format!("exec {BINARY} run script.yaml"), "60s", "broken.lua"),
        // These two fail while the sessions are paused.
        (format!("{ready}; grep -qza '\"session\"'"), "60s", "it ended (exit status: 0)"),
        (format!("{ready}; exec cat >/dev/null"), "60s", "did not answer in time"),
    ];
    proxy.folder.write("wrong.yaml", "routez: {}");
    proxy.folder.write("script.yaml", &config.replace("count.lua", "broken.lua"));
    proxy.folder.write("broken.lua", "function (");

    let clients = proxy.urls("game").iter().map(|url| Peer::connect(url)).collect();
    while_playing(clients, |play_on| {
        std::fs::remove_file(&program).unwrap();
        for (commands, timeout, cause) in programs {
            if !commands.is_empty() {
                proxy.folder.write_program("tollbridge", &commands);
            }
            let exit = upgrade(timeout);
            assert!(exit.code == 1 && exit.stderr.contains(cause), "{commands}: {exit:?}");
            play_on();
            assert_eq!(proxy.metric("sessions_active"), 3);
        }
        let mut newcomer = proxy.client();
        newcomer.send("new");
        newcomer.expect("new is 1");

        proxy.folder.write_program("tollbridge", &format!("exec {BINARY} \"$@\""));
        let exit = upgrade("60s");
        assert!(exit.code == 0 && exit.stdout.contains("4 sessions moved"), "{exit:?}");
    });
}

#[test]
fn datagrams_that_were_held_for_a_binary_that_hangs_are_all_forwarded() {
    let server = Server::echo(Udp);
    let config = Proxy::config("udp://:0", &server.url, "");
    let folder = Folder::with(&[("config.yaml", &config)]);
    let program = folder.path().join("tollbridge");
    symlink(BINARY, &program).unwrap();
    let proxy = Proxy::start(&mut run_as(&program, &folder, &["run", "config.yaml"]), folder);
    let mut client = proxy.client();
    client.echo("hello");
    let hang = "grep -qza '\"session\"'; touch paused; exec cat >/dev/null";
    proxy.folder.write_program("tollbridge", &format!("{}; {hang}", answers(&["\"ready\""; 2])));
    proxy.signal(Signal::USR2);
    eventually("the session is paused", || proxy.folder.path().join("paused").exists());
    for number in 0..400 {
        client.send(number.to_string());
        // The kernel's buffer is not what is tested.
        (number % 50 == 0).then(|| proxy.metrics());
    }
    (0..400).for_each(|number| client.expect(number.to_string()));
}
