//! The command line: what each command does, prints and exits with.

use std::fs;
use std::net::TcpStream;
use std::path::Path;

use crate::support::Transport::{Tcp, Udp, Ws};
use crate::support::*;

fn run(files: &[(&str, &str)], arguments: &[&str]) -> Exit {
    finish(&mut tollbridge(&Folder::with(files), arguments))
}

#[track_caller]
fn assert_fails(exit: &Exit, code: i32, mentions: &[&str]) {
    assert_eq!((exit.code, &*exit.stdout), (code, ""), "{exit:?}");
    for mention in mentions {
        assert!(exit.stderr.contains(mention), "no `{mention}` in\n{}", exit.stderr);
    }
}

#[test]
fn relay_makes_one_route_of_its_flags() {
    let (server, ports) = (Server::echo(Udp), Ports::reserve());
    let folder = Folder::with(&[("up.lua", "function on_packet(p) p:replace(p.data:upper()) end")]);
    let mut command = tollbridge(&folder, &["relay", "ws://:0", "path", "--allow", &server.url]);
    command.args(["--origin", "https://example.org", "--script", "up.lua"]);
    let proxy = Proxy::start(command.args(["--admin", &ports.address(0).to_string()]), folder);

    let url = format!("ws://{}/127.0.0.1/{}", proxy.address(), server.address.port());
    assert_eq!(refusal(Dial::to(&url)), "403 origin_denied");
    let mut client = Dial::to(&url).header("Origin", "https://example.org").connect();
    client.send("quiet");
    client.expect("QUIET");
    assert_eq!(proxy.admin(), ports.address(0));
    assert_eq!(proxy.metric("sessions_total route=default"), 1);
    assert_eq!(proxy.stdout(), "");
}

#[test]
fn rust_log_chooses_what_is_logged() {
    let shows_ready = |levels| {
        let (server, ports, folder) = (Server::echo(Udp), Ports::reserve(), Folder::with(&[]));
        let url = format!("ws://{}", ports.address(0));
        let mut command = tollbridge(&folder, &["relay", &url, &server.url]);
        let mut proxy = Proxy::spawn(command.env("RUST_LOG", levels), folder);
        eventually("the proxy listens", || TcpStream::connect(ports.address(0)).is_ok());
        Dial::to(&url).connect().echo("hello");
        proxy.signal(Signal::TERM);
        assert_eq!(proxy.wait(), 0);
        !proxy.logged("ready").is_empty()
    };
    for levels in ["", "INFO", "warn, tollbridge=debug,", "tollbridge=loud"] {
        assert!(shows_ready(levels), "{levels}");
    }
    for levels in ["warn", "off", "debug,tollbridge=error"] {
        assert!(!shows_ready(levels), "{levels}");
    }
}

#[test]
fn run_takes_its_file_and_values_from_the_environment() {
    let server = Server::echo(Udp);
    let config = Proxy::config("ws://:0", "${GAME}", "scripts: beside.lua") + "admin: off";
    let folder = Folder::with(&[("etc/proxy.yaml", &config), ("etc/beside.lua", super::DOORMAN)]);
    let mut command = tollbridge(&folder, &["run"]);
    command.env("TOLLBRIDGE_CONFIG", "etc/proxy.yaml").env("GAME", &server.url);
    let proxy = Proxy::start(&mut command, folder);
    proxy.client().echo("hello");
    assert!(proxy.logged("serving metrics").is_empty());
}

#[test]
fn check_binds_nothing() {
    let (listener, admin) = (Server::manual(Tcp), Server::manual(Tcp));
    let routes = Proxy::config(&listener.url, "udp://127.0.0.1:7777", "");
    let config = format!("{routes}admin: {{listen: {}}}", admin.address);
    let exit = run(&[("a.yaml", &config)], &["check", "a.yaml"]);
    assert_eq!(
        (exit.code, &*exit.stdout, &*exit.stderr),
        (0, "a.yaml is valid: 1 route, 0 scripts\n", "")
    );
}

#[test]
fn every_example_config_passes_check() {
    let examples = fs::read_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join("config")).unwrap();
    let examples = examples.map(|entry| entry.unwrap().path().display().to_string());
    let examples: Vec<_> = examples.filter(|path| path.ends_with(".yaml")).collect();
    assert!(!examples.is_empty());
    for example in examples {
        let exit = run(&[], &["check", &example]);
        assert_eq!(exit.code, 0, "{example}: {}", exit.stderr);
    }
}

#[test]
fn a_wrong_config_names_the_place_and_the_fix_before_anything_is_bound() {
    // Were the port tried first, that would be the complaint.
    let taken = Server::manual(Ws);
    let scripts =
        [("syntax.lua", "\nfunction on_packet( end"), ("typo.lua", "function on_pakcet() end")];
    let cases: [(&str, &[&str]); 7] = [
        ("limits: {sessions_per_pi: 8}", &["bad.yaml:6", "sessions_per_ip"]),
        ("limits: {idle: 30}", &["bad.yaml:6", "30s"]),
        ("clients: {shared: [10.0.0.0/33]}", &["bad.yaml:6", "10.0.0.0/33"]),
        ("origins: [unclosed", &["bad.yaml:"]),
        ("scripts: missing.lua", &["bad.yaml:6", "missing.lua"]),
        ("scripts: syntax.lua", &["syntax.lua:2"]),
        ("scripts: typo.lua", &["typo.lua", "on_pakcet", "on_packet"]),
    ];
    for (line, mentions) in cases {
        let config = Proxy::config(&taken.url, "prefix", &format!("allow: 127.0.0.1:1\n{line}"));
        for command in ["check", "run"] {
            let exit =
                run(&[("bad.yaml", &config), scripts[0], scripts[1]], &[command, "bad.yaml"]);
            assert_fails(&exit, 1, mentions);
            assert!(!exit.stderr.contains("in use"));
        }
    }
}

#[test]
fn a_missing_file_or_a_wrong_rule_is_a_failure_and_wrong_usage_is_2() {
    assert_fails(&run(&[], &["run", "absent.yaml"]), 1, &["absent.yaml"]);
    assert_fails(
        &run(&[], &["relay", "ws://:0", "path", "--allow", "upd://127.0.0.1:1"]),
        1,
        &["upd", "udp"],
    );
    for usage in [&[][..], &["rely"], &["run"], &["relay", "ws://:0"], &["check", "a", "--bogus"]] {
        assert_fails(&run(&[], usage), 2, &["Usage"]);
    }
    let version = run(&[], &["--version"]);
    assert_eq!(
        (version.code, version.stdout.trim()),
        (0, concat!("tollbridge ", env!("CARGO_PKG_VERSION")))
    );
}

#[test]
fn a_busy_port_is_named_even_when_another_proxy_has_it() {
    each(Transport::ALL, |listen| {
        let (server, other_program) = (Server::echo(Udp), Server::manual(listen));
        let first = Proxy::between(listen, &server, "");
        for busy in [&other_program.url, &first.url()] {
            assert_fails(&run(&[], &["relay", busy, &server.url]), 1, &[busy, "in use"]);
        }
        first.client().echo("undisturbed");
    });
}

#[test]
fn a_busy_admin_port_is_fatal_if_it_was_chosen() {
    let (server, taken) = (Server::echo(Udp), Server::manual(Tcp));
    let busy = taken.address.to_string();
    assert_fails(
        &run(&[], &["relay", "ws://:0", &server.url, "--admin", &busy]),
        1,
        &[&busy, "in use"],
    );
}

#[test]
#[cfg(target_env = "gnu")]
fn a_busy_admin_port_is_a_warning_if_it_is_the_default() {
    // The real port may be in use by its rightful owner, so it is left alone.
    let busy_9560 = "
        #include <errno.h>
        #include <netinet/in.h>
        #include <sys/syscall.h>
        #include <unistd.h>
        int bind(int socket, const struct sockaddr *address, socklen_t length) {
            if (address->sa_family != AF_INET || ((struct sockaddr_in *)address)->sin_port != htons(9560))
                return syscall(SYS_bind, socket, address, length);
            errno = EADDRINUSE;
            return -1;
        }";
    let server = Server::echo(Udp);
    let (mut command, folder) = under_shim(busy_9560, &["relay", "ws://:0", &server.url]);
    let proxy = Proxy::start(command.env_remove("TOLLBRIDGE_ADMIN"), folder);
    assert_eq!(proxy.await_log("127.0.0.1:9560")["level"], "WARN");
    proxy.client().echo("hello");
}

#[test]
fn healthcheck_follows_readiness() {
    let server = Server::echo(Udp);
    let proxy = Proxy::run(&(Proxy::config("ws://:0", &server.url, "") + "drain_delay: 1h"), &[]);
    let admin = proxy.admin().to_string();
    let ready = run(&[], &["healthcheck", "--admin", &admin]);
    assert_eq!((ready.code, &*ready.stdout), (0, "ready\n"));

    let folder = Folder::with(&[
        (
            "a.yaml",
            &(Proxy::config("ws://:0", &server.url, "") + &format!("admin: {{listen: {admin}}}")),
        ),
        ("typo.yaml", &format!("rotues: {{}}\nadmin:\n  listen: {admin}\n  token: ${{UNSET}}")),
    ]);
    let configs = ["a.yaml", "typo.yaml"].map(|file| ("TOLLBRIDGE_CONFIG", file));
    for (variable, value) in configs.into_iter().chain([("TOLLBRIDGE_ADMIN", &*admin)]) {
        assert_eq!(
            finish(tollbridge(&folder, &["healthcheck"]).env(variable, value)).code,
            0,
            "{variable}"
        );
    }

    proxy.signal(Signal::TERM);
    proxy.await_log("shutting down");
    let draining = run(&[], &["healthcheck", "--admin", &admin, "--json"]);
    assert_eq!((draining.code, &*draining.stdout), (1, "{\"ready\": false}\n"));
}

#[test]
fn healthcheck_fails_where_there_is_no_admin_port() {
    let (server, dead) = (Server::echo(Udp), DeadPort::new(Tcp));
    let proxy = Proxy::between(Ws, &server, "");
    for address in [&dead.url["tcp://".len()..], &proxy.address().to_string()] {
        assert_fails(&run(&[], &["healthcheck", "--admin", address]), 1, &[address]);
    }
}

#[test]
fn the_man_page_and_the_completions_have_every_command_with_its_flags() {
    let output = |arguments: &[&str]| finish(&mut tollbridge(&Folder::with(&[]), arguments)).stdout;
    let (help, page) = (output(&["--help"]), output(&["man"]).replace("\\-", "-"));
    let commands = help.lines().skip_while(|&line| line != "Commands:").skip(1);
    let commands = commands.map_while(|line| line.split_whitespace().next());
    let mut flags_seen = 0;
    for command in commands.filter(|&it| it != "help") {
        let mut sections = page.split(".SS ");
        let section =
            sections.find(|it| it.starts_with(&format!("\"tollbridge {command}\""))).unwrap();
        let help = output(&[command, "--help"]);
        let flags =
            help.lines().filter_map(|line| line.split_whitespace().next()?.strip_prefix("--"));
        for flag in flags.filter(|&it| it != "log-format") {
            assert!(section.contains(&format!("--{flag}")), "{command} --{flag}");
            flags_seen += 1;
        }
    }
    assert!(page.contains(".SS \"tollbridge store set\"") && page.contains("--ttl"));
    assert!(flags_seen > 40 && page.starts_with(".ie") && page.contains(".TH tollbridge 1"));
    for shell in ["bash", "zsh", "Fish"] {
        assert!(output(&["completions", shell]).contains("link-trace"), "{shell}");
    }
}
