//! Gathers lines into large writes, yet keeps none back while waiting for a live capture.

use std::cell::RefCell;
use std::io::{self, Write};

use super::{Finding, json, text};
use crate::capture::Captured;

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

impl Output {
    pub fn new(sink: impl Write + 'static, format: Format) -> Self {
        let (sink, lines) = (Box::new(sink), Vec::new());
        Self(RefCell::new(State { sink, format, lines, written: Ok(()) }))
    }

    /// Writes what is gathered, and tells whether the writing has gone well so far.
    pub fn flush(&self) -> bool {
        let state = &mut *self.0.borrow_mut();
        state.flush();
        state.written.is_ok()
    }

    pub fn print(&self, datagram: &Captured, finding: &Finding) {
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
