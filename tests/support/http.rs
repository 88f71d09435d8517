//! Just enough HTTP to ask one question.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{Shutdown, SocketAddr, TcpStream};

use super::PATIENCE;

#[derive(Debug)]
pub struct Answer {
    pub status: u16,
    pub head: String,
    pub body: String,
}

pub fn get(address: SocketAddr, path: &str) -> Answer {
    http(address, &format!("GET {path} HTTP/1.1\r\nHost: {address}\r\n\r\n"))
}

/// Sends `request` as it is, and reads until the other end closes. One that would keep the
/// connection alive is told that no more requests will come.
pub fn http(address: SocketAddr, request: &str) -> Answer {
    let mut stream = TcpStream::connect(address).unwrap();
    stream.set_read_timeout(Some(PATIENCE)).unwrap();
    stream.write_all(request.as_bytes()).unwrap();
    let (mut stream, mut text) = (BufReader::new(stream), String::new());
    while !text.ends_with("\r\n\r\n") && stream.read_line(&mut text).unwrap() > 0 {}
    if !text.to_lowercase().contains("close\r\n") {
        let _ = stream.get_ref().shutdown(Shutdown::Write);
    }
    stream.read_to_string(&mut text).unwrap();
    let (head, body) = text.split_once("\r\n\r\n").expect("an HTTP response");
    Answer { status: head[9..12].parse().unwrap(), head: head.into(), body: body.into() }
}

impl Answer {
    pub fn header(&self, name: &str) -> Option<&str> {
        let mut headers = self.head.lines().filter_map(|line| line.split_once(": "));
        headers.find(|(found, _)| found.eq_ignore_ascii_case(name)).map(|(_, value)| value)
    }
}
