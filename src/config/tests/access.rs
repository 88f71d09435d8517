//! Address lists, tokens, tickets and the store.

use std::fs;
use std::os::unix::fs::symlink;
use std::sync::Arc;

use super::*;
use crate::model::Direction;

const TOKEN_ROUTE: &str = "listen: ws://:1 | upstream: token | tokens: tokens";

fn load(folder: &Path, text: &str, files: &Arc<Files>) -> Result<Config, ConfigError> {
    Config::parse_in(text, &folder.join("t.yaml"), &env, files)
}

fn tokens_in(folder: &Path, files: &Arc<Files>) -> Result<Tokens, ConfigError> {
    let route = load(folder, &with_route(TOKEN_ROUTE), files)?.routes.remove(0);
    let Upstream::Token(tokens) = route.upstream else { panic!() };
    Ok(tokens)
}

fn tokens(bytes: impl AsRef<[u8]>) -> Result<Tokens, ConfigError> {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("tokens"), bytes).unwrap();
    tokens_in(folder.path(), &Arc::default())
}

fn find(tokens: &Tokens, token: &str) -> Option<String> {
    tokens.find(token).as_ref().map(Destination::to_string)
}

#[test]
fn token_files_as_websockify_reads_them_and_editors_save_them() {
    let text = "\u{feff}one: old:1\r\n# two: a:1\r\n\r\n  t:w#o:\t::1:5900 \r\n\
                é: UDP://[::1]:7\r\none: Game:5901";
    let utf16: Vec<_> = text.encode_utf16().flat_map(u16::to_le_bytes).collect();
    for tokens in [tokens(text).unwrap(), tokens(utf16).unwrap()] {
        assert_eq!(find(&tokens, "one").unwrap(), "tcp://game:5901");
        assert_eq!(find(&tokens, "t:w#o").unwrap(), "tcp://[::1]:5900");
        assert_eq!(find(&tokens, "é").unwrap(), "udp://[::1]:7");
        assert_eq!(["One", "# two", ""].map(|token| tokens.find(token)), [None, None, None]);
        assert_eq!(format!("{tokens:?}"), "Tokens(3)");
    }
    assert_eq!(format!("{:?}", tokens("").unwrap()), "Tokens(0)");
}

#[test]
fn a_secret_is_the_same_however_its_file_ends() {
    let signature = |ending: &str| {
        let key = SigningKey::from_secret(format!("{}{ending}", "s".repeat(32)).as_bytes())?;
        let SigningKey::Secret(key) = key else { panic!() };
        Ok::<_, String>(ring::hmac::sign(&key, b"ticket").as_ref().to_vec())
    };
    for ending in ["\n", "\r", "\r\n", "\n\n\n", "\n  \n"] {
        assert_eq!(signature(ending).unwrap(), signature("").unwrap(), "{ending:?}");
    }
    assert!(signature(" \r\n").unwrap_err().contains("ends in a space"));
}

#[test]
fn a_bad_token_line_is_skipped_and_named_and_not_shown() {
    for (line, says) in [
        (&b"hunter2:game:1"[..], "no `:` with a space"),
        (b": hunter2:1", "token is missing"),
        (b"game: hunter2", "no port"),
        (b"hunter2: game:0", "no port"),
        (b"hunter2: 127.1:1", "four numbers"),
        (b"hunter2: game:1 # mine", "a line of its own"),
        (b"hunter2: ws://game:1", "`udp://` or `tcp://`"),
        (b"hunter2: udp://game:1-2", "range of ports"),
        (b"hunter2\xe9: game:1", "not UTF-8"),
    ] {
        let tokens = tokens([b"# c\nhunter2: a:1\n", line, b"\nlast: b:2"].concat()).unwrap();
        assert_eq!(
            ["hunter2", "last"].map(|it| find(&tokens, it).unwrap()),
            ["tcp://a:1", "tcp://b:2"]
        );
        let [message] = &tokens.skipped().messages[..] else { panic!() };
        assert!(message.contains("tokens:3: ") && message.contains(says), "{message}");
        assert!(!message.contains("hunter2"), "{message}");
    }
    let skipped = tokens("bad\n".repeat(1_000)).unwrap().skipped();
    assert_eq!((skipped.count, skipped.messages.len()), (1_000, 10));
    let utf16 = "\u{feff}a: a:1\nb: b:1".encode_utf16().flat_map(u16::to_le_bytes);
    let cut = tokens(Vec::from_iter(utf16.chain([b'2']))).unwrap();
    assert_eq!((find(&cut, "a").unwrap(), find(&cut, "b")), ("tcp://a:1".into(), None));
    assert!(tokens(vec![b'#'; (16 << 20) + 1]).unwrap_err().to_string().contains("16MiB"));
}

#[test]
fn a_folder_of_tokens_as_kubernetes_mounts_it() {
    let (root, files) = (tempfile::tempdir().unwrap(), Arc::<Files>::default());
    let path = |name: &str| root.path().join("tokens").join(name);
    for (folder, text) in [("..1", "a: one:1"), ("..2", "a: two:2"), ("inner", "b: b:1")] {
        fs::create_dir_all(path(folder)).unwrap();
        fs::write(path(folder).join("list"), text).unwrap();
    }
    symlink("..1", path("..data")).unwrap();
    symlink("..data/list", path("list")).unwrap();
    fs::write(path(".list.swp"), b"\xff").unwrap();
    fs::write(path("list~"), "b: b:1").unwrap();
    let tokens = tokens_in(root.path(), &files).unwrap();
    assert_eq!((find(&tokens, "a").unwrap(), find(&tokens, "b")), ("tcp://one:1".into(), None));

    symlink("..2", path("..next")).unwrap();
    fs::rename(path("..next"), path("..data")).unwrap();
    assert!(tokens.changes().iter().any(|(changed, _)| *changed == path("list")));
    assert_eq!(files.changes(), []);
    tokens.reload().unwrap();
    assert_eq!(find(&tokens, "a").unwrap(), "tcp://two:2");
}

#[test]
fn every_file_is_watched_even_if_it_is_missing() {
    let (folder, files) = (tempfile::tempdir().unwrap(), Arc::<Files>::default());
    let paths = ["a.lua", "key.pub", "t.yaml", "tokens"].map(|name| folder.path().join(name));
    let keys = format!("{TOKEN_ROUTE} | tickets: {{public_key: key.pub}} | scripts: a.lua");
    fs::write(&paths[2], with_route(&keys)).unwrap();
    Config::load_with(&paths[2], &files).unwrap_err();
    paths.iter().for_each(|path| fs::write(path, "").unwrap());
    assert_eq!(files.changes().into_iter().map(|(path, _)| path).collect::<Vec<_>>(), paths);
}

#[test]
fn the_store_address_lists_and_script_keys() {
    let (folder, files) = (tempfile::tempdir().unwrap(), Arc::default());
    fs::write(folder.path().join("a.lua"), "").unwrap();
    let route = with_route(
        "listen: udp://:1 | upstream: script | allow: udp://game:7 | on_script_error: Close \
         | scripts: {file: a.lua, from: server} | clients: {allow: 10.0.0.0/8, deny: ['::1']}",
    );
    let load = |store| load(folder.path(), &format!("store: {store}\n{route}"), &files);
    assert_eq!(
        load("file:///var/state").unwrap().store,
        Some(Storage::Folder("/var/state".into()))
    );
    let Config { store, routes, .. } = load("FILE://state").unwrap();
    assert_eq!(store, Some(Storage::Folder(folder.path().join("state"))));
    let Route { clients, scripts, on_script_error, .. } = &routes[0];
    let allowed = &clients.allow.as_ref().unwrap().ranges;
    assert_eq!(*allowed, ["10.0.0.0/8".parse().unwrap()].into_iter().collect());
    assert_eq!(clients.deny.ranges, ["::1/128".parse().unwrap()].into_iter().collect());
    assert_eq!((scripts[0].from, *on_script_error), (Some(Direction::FromServer), Fallback::Close));
    assert!(Arc::ptr_eq(&scripts[0].files, &files));
    for store in ["state", "file://", "tcp://a:1"] {
        assert_problem(load(store), "1:8", "`file://FOLDER`");
    }
    assert_problem(load("file://a.lua"), "1:8", "not a folder");
}

#[test]
fn keys_that_are_missing_or_misplaced() {
    let pem = |label| format!("'-----BEGIN {label} KEY----- AAAA -----END {label} KEY-----'");
    for case in [
        "token => needs `tokens`",
        "token | tokens: absent => there is no `absent`",
        "udp://a:1 | tokens: a => no effect",
        "ticket => needs `tickets`",
        "ticket | tickets: {} => exactly one",
        "ticket | tickets: {secret: a, public_key: b} => exactly one",
        "ticket | tickets: {secrt: a} => did you mean `secret`?",
        "ticket | tickets: {secret: 0123456789abcdef0123456789abcde} => shorter than 32",
        "ticket | tickets: {secret: 1e40} => put quotes",
        &format!("ticket | tickets: {{secret: {}}} => not a shared secret", pem("PUBLIC")),
        &format!("ticket | tickets: {{public_key: {}}} => not an Ed25519", pem("PUBLIC")),
        &format!("ticket | tickets: {{public_key: {}}} => a private key", pem("PRIVATE")),
        "script | allow: udp://a:1 => needs a script",
        "script | scripts: Cargo.toml => open relay",
        "udp://a:1 | scripts: {file: Cargo.toml, from: both} => `client`, `server`",
        "udp://a:1 | on_script_error: pass => without a script",
        "udp://a:1 | clients: {allow: []} => at least one entry",
    ] {
        let (keys, says) = case.split_once(" => ").unwrap();
        assert_problem(
            parse(&with_route(&format!("listen: ws://:1 | upstream: {keys}"))),
            "",
            says,
        );
    }
    let mixed = |keys| parse(&with_route(&format!("listen: [ws://:1, tcp://:2] | {keys}")));
    assert_problem(mixed("upstream: token | tokens: /dev/null"), "3:", "needs a WebSocket");
    let keys = "upstream: udp://a:1 | tickets: {secret: 0123456789abcdef0123456789abcdef}";
    assert_problem(mixed(keys), "5:5", "only WebSocket clients");
}

#[test]
fn with_goes_to_every_script() {
    let flags = |scripts: usize, with: &[&str]| {
        Config::from_flags(&Flags {
            listen: "ws://:1".into(),
            upstream: "udp://game:7".into(),
            scripts: vec!["Cargo.toml".into(); scripts],
            with: with.iter().map(|&pair| pair.into()).collect(),
            ..Flags::default()
        })
    };
    let config = flags(2, &["n=60", "id=007", "text=${A}=b"]).unwrap();
    let text = |text: &str| Param::Text(text.into());
    let expected = [("n", Param::Integer(60)), ("id", text("007")), ("text", text("${A}=b"))];
    let expected = expected.map(|(name, value)| (name.to_string(), value));
    assert_eq!([0, 1].map(|n| &config.routes[0].scripts[n].params), [&expected; 2]);
    for (scripts, with, says) in [
        (0, &["a=hunter2"][..], "--with a: there is no script to take it; add `--script`"),
        (1, &["hunter2"], "--with: this has no key; write `--with KEY=VALUE`"),
        (1, &["a=1", "a=hunter2"], "--with a: duplicate key; give each key once"),
    ] {
        assert_eq!(flags(scripts, with).unwrap_err().one_line(), says);
    }
}

#[test]
fn a_redis_url_is_taken_apart_and_its_password_never_shown() {
    let load = |url: &str| parse(&format!("store: {url}\n{MINIMAL}"));
    for (url, shown, user, password) in [
        ("redis://cache", "redis://cache:6379/0", None, None),
        ("redis://:${EMPTY}@cache/", "redis://cache:6379/0", None, None),
        ("REDIS://:${SECRET}@[::1]:7/15", "redis://[::1]:7/15", None, Some("hunter2")),
        (
            "redis://ada:hunter2%25/@:@cache",
            "redis://cache:6379/0",
            Some("ada"),
            Some("hunter2%/@:"),
        ),
    ] {
        let config = load(url).unwrap();
        assert!(!format!("{config:?}").contains("hunter2"));
        let Some(Storage::Redis(redis)) = config.store else { panic!("{url}") };
        assert_eq!((&*redis.to_string(), redis.user.as_deref()), (shown, user));
        assert_eq!(redis.password.map(|it| it.0).as_deref(), password);
    }
    for (url, says) in [
        ("redis://hunter2@cache", "no `:` before the password"),
        ("redis://:hunter2%ff@cache", "not UTF-8"),
        ("redis://:hunter2@", "the host is missing"),
        ("redis://:hunter2@cache:0", "not a port"),
        ("redis://:hunter2@cache/one", "not a number"),
        ("redis://cache?password=hunter2", "takes no options"),
        ("redis://:${SECRET}", "not a port"),
        ("redis://:hunter2", "not a port"),
        ("redis://:a hunter2@cache:0", "not a port"),
        ("valkey://:hunter2@cache", "not a store"),
    ] {
        assert!(!load(url).unwrap_err().to_string().contains("hunter2"), "{url}");
        assert_problem(load(url), "1:8", says);
    }
}
