//! Sends every layer's `tracing` events to libfabric's log, where `FI_LOG_LEVEL` selects them.

use std::ffi::CString;
use std::fmt::{self, Write};

use tracing::field::Field;
use tracing::span::{Attributes, Id, Record};
use tracing::{Event, Level, Metadata, Subscriber};

use crate::abi::{FI_LOG_CORE, FI_LOG_DEBUG, FI_LOG_INFO, FI_LOG_WARN};
use crate::libfabric::Libfabric;

pub struct Log(pub &'static Libfabric);

fn level(metadata: &Metadata<'_>) -> u32 {
    match *metadata.level() {
        Level::ERROR | Level::WARN => FI_LOG_WARN,
        Level::INFO => FI_LOG_INFO,
        _ => FI_LOG_DEBUG,
    }
}

fn c_string(text: &str) -> CString {
    CString::new(text.replace('\0', " ")).unwrap_or_default()
}

impl Subscriber for Log {
    /// `tracing` caches the answer for each call site, so a disabled event costs no call.
    fn enabled(&self, metadata: &Metadata<'_>) -> bool {
        // SAFETY: `provider` points to a static, and the other arguments are integers.
        metadata.is_event()
            && unsafe { (self.0.log_enabled)(self.0.provider, level(metadata), FI_LOG_CORE) } != 0
    }

    fn event(&self, event: &Event<'_>) {
        let mut text = String::new();
        event.record(&mut |field: &Field, value: &dyn fmt::Debug| {
            _ = match field.name() {
                "message" => write!(text, "{value:?}"),
                name => write!(text, " {name}={value:?}"),
            };
        });
        let metadata = event.metadata();
        let (target, text) = (c_string(metadata.target()), c_string(&text));
        let (level, line) = (level(metadata), metadata.line().unwrap_or(0) as i32);
        let (format, target, text) = (c"%s\n".as_ptr(), target.as_ptr(), text.as_ptr());
        // SAFETY: the strings are C strings that outlive the call, and the format takes one string.
        unsafe { (self.0.log)(self.0.provider, level, FI_LOG_CORE, target, line, format, text) };
    }

    // libfabric's log has no spans.
    fn new_span(&self, _: &Attributes<'_>) -> Id {
        Id::from_u64(1)
    }
    fn record(&self, _: &Id, _: &Record<'_>) {}
    fn record_follows_from(&self, _: &Id, _: &Id) {}
    fn enter(&self, _: &Id) {}
    fn exit(&self, _: &Id) {}
}
