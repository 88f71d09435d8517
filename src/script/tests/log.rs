//! Collects what one thread logs, a line for each event.

use std::fmt::{Debug, Write};
use std::sync::{Arc, LazyLock, Mutex};

use tracing::field::Field;
use tracing::subscriber::{DefaultGuard, NoSubscriber};
use tracing::{Dispatch, Event, Level, Metadata, Subscriber, span};

#[derive(Clone, Default)]
pub struct Log(Arc<Mutex<String>>);

impl Log {
    pub fn collect(&self) -> DefaultGuard {
        // With a single subscriber, tracing lets a thread that has none switch a line off for all.
        static SECOND: LazyLock<Dispatch> = LazyLock::new(|| NoSubscriber::new().into());
        LazyLock::force(&SECOND);
        tracing::subscriber::set_default(self.clone())
    }

    pub fn text(&self) -> String {
        self.0.lock().unwrap().clone()
    }
}

impl Subscriber for Log {
    fn enabled(&self, metadata: &Metadata) -> bool {
        *metadata.level() <= Level::INFO
    }

    fn event(&self, event: &Event) {
        let mut text = self.0.lock().unwrap();
        event.record(&mut |field: &Field, value: &dyn Debug| match field.name() {
            "message" => write!(text, "{value:?}").unwrap(),
            name => write!(text, " {name}={value:?}").unwrap(),
        });
        text.push('\n');
    }

    fn new_span(&self, _: &span::Attributes) -> span::Id {
        span::Id::from_u64(1)
    }

    fn record(&self, _: &span::Id, _: &span::Record) {}
    fn record_follows_from(&self, _: &span::Id, _: &span::Id) {}
    fn enter(&self, _: &span::Id) {}
    fn exit(&self, _: &span::Id) {}
}
