//! Gathers results into large writes, yet keeps none back while waiting for a live capture.

use std::cell::RefCell;
use std::io::{self, Write};

use super::dates::Local;
use super::summary::Summary;
use super::{Finding, json, report, text};
use crate::capture::Captured;

const WRITE_SIZE: usize = 64 << 10;

pub struct Output(RefCell<State>);

pub struct Format(Style);

enum Style {
    Text(Local),
    Json,
}

struct State {
    sink: Box<dyn Write>,
    gathered: Vec<u8>,
    /// How the writing has gone. After a failure there is no more of it.
    written: io::Result<()>,
}

impl Output {
    pub fn new(sink: impl Write + 'static) -> Self {
        Self(RefCell::new(State { sink: Box::new(sink), gathered: Vec::new(), written: Ok(()) }))
    }

    pub fn put<T>(&self, append: impl FnOnce(&mut Vec<u8>) -> T) -> T {
        let state = &mut *self.0.borrow_mut();
        if state.gathered.len() >= WRITE_SIZE {
            state.flush();
        }
        append(&mut state.gathered)
    }

    /// Writes what is gathered, and tells whether the writing has gone well so far.
    pub fn flush(&self) -> bool {
        let state = &mut *self.0.borrow_mut();
        state.flush();
        state.written.is_ok()
    }

    pub fn finish(self) -> io::Result<()> {
        self.flush();
        self.0.into_inner().written
    }
}

impl Format {
    pub fn new(json: bool) -> Self {
        Self(if json { Style::Json } else { Style::Text(Local::default()) })
    }

    pub fn packet(&mut self, out: &mut Vec<u8>, packet: &Captured, finding: &Finding) {
        match &mut self.0 {
            Style::Text(local) => text::write(out, packet, finding, local),
            Style::Json => json::write(out, packet, finding),
        }
        out.push(b'\n');
    }

    pub fn summary(&self, out: &mut Vec<u8>, summary: &Summary) {
        match &self.0 {
            Style::Text(local) => out.extend(report::text(summary, local).bytes()),
            Style::Json => json::write_value(out, &report::json(summary)),
        }
        out.push(b'\n');
    }
}

impl State {
    fn flush(&mut self) {
        if self.written.is_ok() {
            self.written = self.sink.write_all(&self.gathered).and_then(|()| self.sink.flush());
        }
        self.gathered.clear();
    }
}
