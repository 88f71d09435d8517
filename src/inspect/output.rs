//! Buffers output into large writes. A live capture flushes it before waiting for packets.

use std::cell::RefCell;
use std::io::{self, Write};

use super::dates::LocalTime;
use super::summary::Summary;
use super::{PacketReport, json, report, text};
use crate::capture::CapturedPacket;

const WRITE_SIZE: usize = 64 << 10;

pub struct Output(RefCell<State>);

pub enum OutputFormat {
    Text(LocalTime),
    Json,
}

struct State {
    sink: Box<dyn Write>,
    buffer: Vec<u8>,
    /// The first write error, after which nothing more is written.
    written: io::Result<()>,
}

impl Output {
    pub fn new(sink: impl Write + 'static) -> Self {
        Self(RefCell::new(State { sink: Box::new(sink), buffer: Vec::new(), written: Ok(()) }))
    }

    pub fn put<T>(&self, append: impl FnOnce(&mut Vec<u8>) -> T) -> T {
        if self.0.borrow().buffer.len() >= WRITE_SIZE {
            self.flush();
        }
        append(&mut self.0.borrow_mut().buffer)
    }

    /// Writes the buffer, and returns whether every write so far has succeeded.
    pub fn flush(&self) -> bool {
        let State { sink, buffer, written } = &mut *self.0.borrow_mut();
        if written.is_ok() {
            *written = sink.write_all(buffer).and_then(|()| sink.flush());
        }
        buffer.clear();
        written.is_ok()
    }

    pub fn finish(self) -> io::Result<()> {
        self.flush();
        self.0.into_inner().written
    }
}

impl OutputFormat {
    pub fn new(json: bool) -> Self {
        if json { Self::Json } else { Self::Text(LocalTime::default()) }
    }

    pub fn packet(&mut self, out: &mut Vec<u8>, packet: &CapturedPacket, report: &PacketReport) {
        match self {
            Self::Text(local) => text::write(out, packet, report, local),
            Self::Json => json::write(out, packet, report).expect(json::WRITES),
        }
        out.push(b'\n');
    }

    pub fn summary(&self, out: &mut Vec<u8>, summary: &Summary) {
        match self {
            Self::Text(local) => out.extend(report::text(summary, local).bytes()),
            Self::Json => json::write_json(out, &report::json(summary)),
        }
        out.push(b'\n');
    }
}
