//! The admin API of a running proxy.

use std::io::{Read, Write};
use std::net::{SocketAddr, TcpStream};

use serde_json::Value;

use super::{Answer, PATIENCE, Proxy, comes_true, http};

/// Paths follow `/api/v1/`. In them, `sessions/1` is the proxy's first session, whatever its id.
pub struct Api {
    pub address: SocketAddr,
    /// Whole lines, sent with every request.
    headers: String,
    first_id: u64,
}

impl Proxy {
    pub fn api(&self) -> Api {
        let (address, first_id) = (self.admin(), self.id(1));
        Api { address, headers: format!("Host: {address}\r\n"), first_id }
    }

    /// The id of the proxy's `nth` session, from 1.
    pub fn id(&self, nth: u64) -> u64 {
        self.logged("ready")[0]["first_session"].as_u64().unwrap_or(1) + nth - 1
    }
}

impl Api {
    pub fn with(mut self, header: &str) -> Self {
        self.headers += &format!("{header}\r\n");
        self
    }

    /// `request` is a method and a path.
    pub fn ask(&self, request: &str) -> Answer {
        http(self.address, &format!("{}\r\n", self.head(request, "1.1")))
    }

    pub fn send(&self, request: &str, body: Value) -> Answer {
        let (head, body) = (self.head(request, "1.1"), body.to_string());
        let kind = format!("Content-Type: application/json\r\nContent-Length: {}", body.len());
        http(self.address, &format!("{head}{kind}\r\n\r\n{body}"))
    }

    #[track_caller]
    pub fn get(&self, path: &str) -> Value {
        let answer = self.ask(&format!("GET {path}"));
        assert_eq!(answer.status, 200, "{path}: {}", answer.body);
        answer.json()
    }

    /// Asks until the answer is as wanted. The proxy may not have met a new client yet, so 404 is
    /// a reason to ask again.
    #[track_caller]
    pub fn until(&self, path: &str, mut holds: impl FnMut(&Value) -> bool) -> Value {
        let mut answer = Value::Null;
        let came_true = comes_true(|| {
            let reply = self.ask(&format!("GET {path}"));
            assert!([200, 404].contains(&reply.status), "{path}: {}", reply.body);
            answer = reply.json();
            reply.status == 200 && holds(&answer)
        });
        assert!(came_true, "{path} is still {answer:#}");
        answer
    }

    /// The sessions that a query finds, in their order, with the proxy's first session as 1.
    #[track_caller]
    pub fn ids(&self, query: &str) -> Vec<u64> {
        let found = self.get(&format!("sessions?{query}"));
        let nth = |session: &Value| session["id"].as_u64().unwrap() - self.first_id + 1;
        found["sessions"].as_array().unwrap().iter().map(nth).collect()
    }

    /// The head of a download, and the stream of its body, which HTTP/1.0 leaves unchunked.
    #[track_caller]
    pub fn open(&self, path: &str) -> (String, TcpStream) {
        let (mut stream, mut head) = (TcpStream::connect(self.address).unwrap(), Vec::new());
        stream.set_read_timeout(Some(PATIENCE)).unwrap();
        write!(stream, "{}\r\n", self.head(&format!("GET {path}"), "1.0")).unwrap();
        while !head.ends_with(b"\r\n\r\n") {
            let mut byte = [0];
            stream.read_exact(&mut byte).unwrap();
            head.extend(byte);
        }
        let head = String::from_utf8(head).unwrap();
        assert_eq!(&head[9..12], "200", "{path}");
        (head, stream)
    }

    #[track_caller]
    pub fn download(&self, path: &str) -> Vec<u8> {
        let mut body = Vec::new();
        self.open(path).1.read_to_end(&mut body).unwrap();
        body
    }

    fn head(&self, request: &str, version: &str) -> String {
        let mut parts: Vec<_> = request.split_inclusive(['/', '?']).map(String::from).collect();
        if let [start, id, ..] = &mut parts[..]
            && start.ends_with(" sessions/")
            && let Ok(nth @ 1..100_000) = id.trim_end_matches(['/', '?']).parse::<u64>()
        {
            *id = id.replacen(&nth.to_string(), &(self.first_id + nth - 1).to_string(), 1);
        }
        let request = parts.concat();
        format!("{} HTTP/{version}\r\n{}", request.replacen(' ', " /api/v1/", 1), self.headers)
    }
}

impl Answer {
    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.body).unwrap_or_else(|_| panic!("not JSON: {self:?}"))
    }

    #[track_caller]
    pub fn expect_error(&self, status: u16, words: &str) {
        let says = self.json()["error"].as_str().is_some_and(|why| why.contains(words));
        assert!(self.status == status && says, "not {status} with {words:?}: {self:?}");
    }
}
