//! The real binary, running: its addresses, log, metrics and process.

use std::io::{BufRead, BufReader, Read};
use std::net::SocketAddr;
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::sync::{Arc, Mutex};
use std::thread::{self, JoinHandle};
use std::{fs, io};

use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Value, json};

use super::peer::address_of;
use super::ports::FORKING;
use super::{Folder, Peer, Server, Transport, comes_true, eventually, get};

pub const BINARY: &str = env!("CARGO_BIN_EXE_tollbridge");

/// Killed when it is dropped. If the test is failing, its log is printed.
pub struct Proxy {
    /// The working directory. A config is `config.yaml` there.
    pub folder: Folder,
    process: Process,
}

impl Proxy {
    /// One route, `game`, from a free port to `server`, with `more` lines of its config. A TCP
    /// side is framed as a [`Peer`] frames it.
    pub fn between(listen: Transport, server: &Server, more: &str) -> Self {
        Self::route(&format!("{listen}://127.0.0.1:0"), &server.url, more)
    }

    /// The same, with `script` as the route's `script.lua`.
    pub fn scripted(listen: Transport, server: &Server, script: &str, more: &str) -> Self {
        let (listen, more) = (format!("{listen}://:0"), format!("scripts: script.lua\n{more}"));
        Self::run(&Self::config(&listen, &server.url, &more), &[("script.lua", script)])
    }

    pub fn route(listen: &str, upstream: &str, more: &str) -> Self {
        Self::run(&Self::config(listen, upstream, more), &[])
    }

    /// The config of [`route`](Self::route).
    pub fn config(listen: &str, upstream: &str, more: &str) -> String {
        let has_tcp = [listen, upstream, more].iter().any(|text| text.contains("tcp://"));
        let framing = if has_tcp && !more.contains("framing") { "framing: u32be\n" } else { "" };
        let route = format!("listen: {listen}\nupstream: {upstream}\n{framing}{more}");
        format!("routes:\n  game:\n    {}\n", route.replace('\n', "\n    "))
    }

    /// Runs `config` with `files` beside it, and two workers unless it says otherwise.
    pub fn run(config: &str, files: &[(&str, &str)]) -> Self {
        let folder = Folder::with(files);
        let workers = if config.contains("workers:") { "" } else { "workers: 2\n" };
        folder
            .write("config.yaml", &format!("{config}\n{workers}admin: {{listen: 127.0.0.1:0}}\n"));
        Self::start(&mut tollbridge(&folder, &["run", "config.yaml"]), folder)
    }

    /// Starts a command from [`tollbridge`] that logs no `ready` line.
    pub fn spawn(command: &mut Command, folder: Folder) -> Self {
        Self { process: Process::spawn(command.args(["--log-format", "json"])), folder }
    }

    /// Starts a command from [`tollbridge`], and waits until it is ready.
    pub fn start(command: &mut Command, folder: Folder) -> Self {
        let proxy = Self::spawn(command, folder);
        eventually("the proxy is ready", || {
            let has_ended = proxy.process.readers.iter().all(JoinHandle::is_finished);
            let is_ready = !proxy.logged("ready").is_empty();
            assert!(is_ready || !has_ended, "the proxy did not start");
            is_ready
        });
        proxy
    }

    /// Runs `config.yaml` again in the same folder, after the process has ended.
    pub fn restart(self) -> Self {
        let Self { folder, .. } = self;
        Self::start(&mut tollbridge(&folder, &["run", "config.yaml"]), folder)
    }

    /// Starts the binary again in the running one's place, and gives what the API says of that.
    #[track_caller]
    pub fn upgrade(&self) -> Value {
        let earlier = self.logged("ready").len();
        let answer = self.api().send("POST upgrade", json!({"timeout": "60s"}));
        assert_eq!(answer.status, 200, "{}", answer.body);
        let upgraded = answer.json();
        self.await_log(&format!("\"pid\":{}", upgraded["pid"]));
        eventually("the new process has logged its start", || self.logged("ready").len() > earlier);
        upgraded
    }

    /// The first listener's URL.
    pub fn url(&self) -> String {
        self.logged("listening")[0]["url"].as_str().unwrap().into()
    }

    /// The URLs of a route's listeners.
    pub fn urls(&self, route: &str) -> Vec<String> {
        let lines = self.logged("listening").into_iter().filter(|line| line["route"] == route);
        lines.map(|line| line["url"].as_str().unwrap().into()).collect()
    }

    /// The first listener's address.
    pub fn address(&self) -> SocketAddr {
        address_of(&self.url())
    }

    pub fn admin(&self) -> SocketAddr {
        let latest = self.logged("serving metrics and health").pop().unwrap();
        address_of(latest["url"].as_str().unwrap())
    }

    /// A new client of the first listener.
    #[track_caller]
    pub fn client(&self) -> Peer {
        Peer::connect(&self.url())
    }

    /// A new client, and its other end at a manual server.
    #[track_caller]
    pub fn session(&self, server: &Server) -> (Peer, Peer) {
        let mut client = self.client();
        client.send("hello");
        let mut far = server.accept();
        far.expect("hello");
        (client, far)
    }

    /// The log so far. A line that is not JSON is all `message`.
    pub fn log(&self) -> Vec<Value> {
        let parse = |line| serde_json::from_str(line).unwrap_or_else(|_| json!({"message": line}));
        self.process.stderr.lock().unwrap().lines().map(parse).collect()
    }

    /// The lines so far whose message starts with `message`.
    pub fn logged(&self, message: &str) -> Vec<Value> {
        let matches =
            |line: &Value| line["message"].as_str().is_some_and(|it| it.starts_with(message));
        self.log().into_iter().filter(matches).collect()
    }

    /// Waits for a line that has `text` anywhere in its JSON.
    #[track_caller]
    pub fn await_log(&self, text: &str) -> Value {
        let find = || self.log().into_iter().find(|line| line.to_string().contains(text));
        eventually(&format!("the log has {text}"), || find().is_some());
        find().unwrap()
    }

    pub fn stdout(&self) -> String {
        self.process.stdout.lock().unwrap().clone()
    }

    pub fn metrics(&self) -> String {
        get(self.admin(), "/metrics").body
    }

    /// The sum of the series that a query such as `dropped_packets_total from=client` matches.
    pub fn metric(&self, query: &str) -> u64 {
        let mut words = query.split(' ');
        let name = format!("tollbridge_{}{{", words.next().unwrap());
        let labels: Vec<_> = words.map(|label| label.replace('=', "=\"") + "\"").collect();
        let matches =
            |line: &&str| line.starts_with(&name) && labels.iter().all(|it| line.contains(it));
        let value = |line: &str| line.rsplit(' ').next().unwrap().parse::<u64>().unwrap();
        self.metrics().lines().filter(matches).map(value).sum()
    }

    #[track_caller]
    pub fn await_metric(&self, query: &str, wanted: u64) {
        if !comes_true(|| self.metric(query) == wanted) {
            let metrics = self.metrics();
            let ours: Vec<_> = metrics.lines().filter(|it| it.starts_with("tollbridge")).collect();
            panic!("{query} is {}, not {wanted}\n{}", self.metric(query), ours.join("\n"));
        }
    }

    pub fn pid(&self) -> Pid {
        Pid::from_child(&self.process.child)
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(self.pid(), signal).unwrap();
    }

    /// Waits for the process to end, and gives its exit code.
    #[track_caller]
    pub fn wait(&mut self) -> i32 {
        self.process.wait()
    }

    /// The open file descriptors. A connection to the admin port is one, until just after its end.
    pub fn descriptors(&self) -> Vec<i32> {
        let entries = fs::read_dir(format!("/proc/{}/fd", self.process.child.id())).unwrap();
        entries.flatten().map(|it| it.file_name().to_str().unwrap().parse().unwrap()).collect()
    }

    /// The most memory that has been resident at once, in bytes.
    pub fn peak_memory(&self) -> usize {
        let status =
            fs::read_to_string(format!("/proc/{}/status", self.process.child.id())).unwrap();
        let line = status.lines().find(|line| line.starts_with("VmHWM:")).unwrap();
        line.split_whitespace().nth(1).unwrap().parse::<usize>().unwrap() << 10
    }
}

/// The binary, to be run in `folder`, with none of the test's own settings. Its admin port is a
/// free one unless it is told otherwise.
pub fn tollbridge(folder: &Folder, arguments: &[&str]) -> Command {
    run_as(BINARY.as_ref(), folder, arguments)
}

/// The same, for a `program` that stands for the binary.
pub fn run_as(program: &Path, folder: &Folder, arguments: &[&str]) -> Command {
    let mut command = Command::new(program);
    command.args(arguments).current_dir(folder.path()).env("TOLLBRIDGE_ADMIN", "127.0.0.1:0");
    command
        .env_remove("TOLLBRIDGE_ADMIN_TOKEN")
        .env_remove("TOLLBRIDGE_CONFIG")
        .env_remove("STATE_DIRECTORY")
        .env_remove("RUST_LOG");
    command
}

#[derive(Debug)]
pub struct Exit {
    pub code: i32,
    pub stdout: String,
    pub stderr: String,
}

/// Runs a command that should end by itself.
#[track_caller]
pub fn finish(command: &mut Command) -> Exit {
    let mut process = Process::spawn(command);
    let code = process.wait();
    let [stdout, stderr] = [&process.stdout, &process.stderr].map(|it| it.lock().unwrap().clone());
    Exit { code, stdout, stderr }
}

struct Process {
    child: Child,
    stdout: Arc<Mutex<String>>,
    stderr: Arc<Mutex<String>>,
    readers: Vec<JoinHandle<()>>,
}

impl Process {
    fn spawn(command: &mut Command) -> Self {
        tollbridge::cli::descriptors::raise_limit();
        command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let mut child = FORKING.lock().map(|_alone| command.spawn()).unwrap().unwrap();
        let (stdout, stderr) = (Arc::default(), Arc::default());
        let readers = vec![
            collect(child.stdout.take().unwrap(), Arc::clone(&stdout)),
            collect(child.stderr.take().unwrap(), Arc::clone(&stderr)),
        ];
        Self { child, stdout, stderr, readers }
    }

    #[track_caller]
    fn wait(&mut self) -> i32 {
        eventually("the process ends", || self.child.try_wait().unwrap().is_some());
        self.readers.drain(..).for_each(|reader| reader.join().unwrap());
        self.child.wait().unwrap().code().expect("an exit, not a death by signal")
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.child.kill().and_then(|()| self.child.wait());
        self.readers.drain(..).for_each(|reader| drop(reader.join()));
        let log = self.stderr.lock().unwrap();
        // A panic in one of the proxy's tasks ends only that task, and might go unnoticed.
        let panicked = log.contains("panicked at");
        if thread::panicking() || panicked {
            eprintln!("--- the log of {} ---\n{log}", thread::current().name().unwrap_or("?"));
        }
        assert!(thread::panicking() || !panicked, "the proxy panicked");
    }
}

fn collect(pipe: impl Read + Send + 'static, text: Arc<Mutex<String>>) -> JoinHandle<()> {
    let lines = BufReader::new(pipe).lines().map_while(io::Result::ok);
    thread::spawn(move || lines.for_each(|line| text.lock().unwrap().push_str(&(line + "\n"))))
}
