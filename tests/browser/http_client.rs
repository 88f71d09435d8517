//! An HTTP client that keeps its connection, and decodes bodies as a browser does.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpStream};

use crate::support::*;

pub struct HttpClient<S = TcpStream>(pub BufReader<S>);

pub struct Reply {
    pub status: u16,
    head: Answer,
    /// As it was sent.
    pub body: Vec<u8>,
}

impl HttpClient {
    pub fn connect(address: SocketAddr) -> Self {
        let stream = TcpStream::connect(address).unwrap();
        stream.set_read_timeout(Some(PATIENCE)).unwrap();
        Self(BufReader::new(stream))
    }
}

impl<S: Read + Write> HttpClient<S> {
    /// `request` is a method and a target.
    pub fn ask(&mut self, request: &str, headers: &[&str]) -> Reply {
        let mut reply = self.begin(request, headers);
        if !request.starts_with("HEAD") {
            self.finish(&mut reply);
        }
        reply
    }

    /// Reads no further than the head.
    pub fn begin(&mut self, request: &str, headers: &[&str]) -> Reply {
        let headers: String = headers.iter().map(|line| format!("{line}\r\n")).collect();
        self.send(&format!("{request} HTTP/1.1\r\nHost: x\r\n{headers}\r\n"));
        self.head()
    }

    pub fn send(&mut self, text: &str) {
        self.0.get_mut().write_all(text.as_bytes()).unwrap();
    }

    pub fn head(&mut self) -> Reply {
        let mut head = String::new();
        while !head.ends_with("\r\n\r\n") {
            head += &self.line();
        }
        let status = head[9..12].parse().unwrap();
        Reply { status, head: Answer { status, head, body: String::new() }, body: Vec::new() }
    }

    pub fn finish(&mut self, reply: &mut Reply) {
        if reply.header("transfer-encoding").is_none() {
            let length = reply.header("content-length").map_or(0, |it| it.parse().unwrap());
            return reply.body = self.bytes(length);
        }
        loop {
            let length = usize::from_str_radix(self.line().trim(), 16).unwrap();
            reply.body.extend(self.bytes(length));
            assert_eq!(self.line(), "\r\n");
            if length == 0 {
                return;
            }
        }
    }

    /// Waits for the proxy to close, and says how many bytes came first.
    pub fn bytes_until_closed(&mut self) -> u64 {
        std::io::copy(&mut self.0, &mut std::io::sink()).unwrap()
    }

    fn line(&mut self) -> String {
        let mut line = String::new();
        assert_ne!(self.0.read_line(&mut line).unwrap(), 0, "the proxy has closed");
        line
    }

    fn bytes(&mut self, length: usize) -> Vec<u8> {
        let mut bytes = vec![0; length];
        self.0.read_exact(&mut bytes).unwrap();
        bytes
    }
}

impl Reply {
    pub fn header(&self, name: &str) -> Option<&str> {
        self.head.header(name)
    }

    pub fn decoded(&self) -> Vec<u8> {
        let (mut body, mut decoded) = (&self.body[..], Vec::new());
        match self.header("content-encoding") {
            None => body.read_to_end(&mut decoded),
            Some("gzip") => flate2::read::GzDecoder::new(body).read_to_end(&mut decoded),
            Some("br") => brotli::Decompressor::new(body, 4096).read_to_end(&mut decoded),
            Some(other) => panic!("{other} was not asked for"),
        }
        .unwrap();
        decoded
    }
}
