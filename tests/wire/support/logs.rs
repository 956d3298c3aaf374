//! Keeps everything that the library logs, from every thread and at every level.

use std::fmt::{Debug, Write};
use std::sync::Once;

use parking_lot::Mutex;
use tracing::field::Field;
use tracing::span::{Attributes, Id, Record};
use tracing::{Event, Metadata, Subscriber};

static LOGS: Mutex<String> = Mutex::new(String::new());

pub fn capture_logs() -> &'static Mutex<String> {
    static INSTALL: Once = Once::new();
    INSTALL.call_once(|| tracing::subscriber::set_global_default(Keep).unwrap());
    &LOGS
}

struct Keep;

fn keep(field: &Field, value: &dyn Debug) {
    writeln!(LOGS.lock(), "{field}={value:?}").unwrap();
}

impl Subscriber for Keep {
    fn enabled(&self, _: &Metadata<'_>) -> bool {
        true
    }

    fn new_span(&self, span: &Attributes<'_>) -> Id {
        span.record(&mut keep);
        Id::from_u64(1)
    }

    fn record(&self, _: &Id, values: &Record<'_>) {
        values.record(&mut keep);
    }

    fn event(&self, event: &Event<'_>) {
        event.record(&mut keep);
    }

    fn record_follows_from(&self, _: &Id, _: &Id) {}
    fn enter(&self, _: &Id) {}
    fn exit(&self, _: &Id) {}
}
