//! Gathers lines into large writes, yet keeps none back while waiting for a live capture.

use std::cell::RefCell;
use std::io::{self, Read, Write};

use super::{Finding, json, text};
use crate::capture::Datagram;

const WRITE_SIZE: usize = 64 << 10;

pub struct Output(RefCell<State>);

#[derive(Clone, Copy)]
pub enum Format {
    Text,
    Json,
}

struct State {
    sink: Box<dyn Write>,
    format: Format,
    lines: Vec<u8>,
    /// How the writing has gone. After a failure there is no more of it.
    written: io::Result<()>,
}

struct Flushing<'a, R>(R, &'a Output);

impl Output {
    pub fn new(sink: impl Write + 'static, format: Format) -> Self {
        let (sink, lines) = (Box::new(sink), Vec::new());
        Self(RefCell::new(State { sink, format, lines, written: Ok(()) }))
    }

    /// A source that has the lines written before each read, and fails once they cannot be.
    pub fn flushing_before(&self, source: impl Read) -> impl Read {
        Flushing(source, self)
    }

    pub fn print(&self, datagram: &Datagram, finding: &Finding) {
        let state = &mut *self.0.borrow_mut();
        match state.format {
            Format::Text => text::write(&mut state.lines, datagram, finding),
            Format::Json => json::write(&mut state.lines, datagram, finding),
        }
        state.lines.push(b'\n');
        if state.lines.len() >= WRITE_SIZE {
            state.flush();
        }
    }

    pub fn finish(self) -> io::Result<()> {
        let mut state = self.0.into_inner();
        state.flush();
        state.written
    }
}

impl State {
    fn flush(&mut self) {
        if self.written.is_ok() {
            self.written = self.sink.write_all(&self.lines).and_then(|()| self.sink.flush());
        }
        self.lines.clear();
    }
}

impl<R: Read> Read for Flushing<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let state = &mut *self.1.0.borrow_mut();
        state.flush();
        match state.written {
            Ok(()) => self.0.read(buffer),
            Err(_) => Err(io::Error::other("the output has failed")),
        }
    }
}
