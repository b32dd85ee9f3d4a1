//! Printing that does not panic when a pipe is closed, as `println!` does.

use std::fmt::Display;
use std::io::{self, ErrorKind, Write};

use anyhow::{Error, Result};
use serde::Serialize;

/// A line of the result.
pub fn line(text: impl Display) -> Result<()> {
    Ok(writeln!(io::stdout(), "{text}")?)
}

/// The whole result.
pub fn json(value: &impl Serialize) -> Result<()> {
    line(serde_json::to_string_pretty(value)?)
}

/// A line on standard error, where a failure has nowhere to be reported.
pub fn remark(text: impl Display) {
    _ = writeln!(io::stderr(), "{text}");
}

/// Whoever read our output has seen enough, as in `efa perf | head`.
pub fn is_closed_pipe(error: &Error) -> bool {
    error.downcast_ref::<io::Error>().is_some_and(|error| error.kind() == ErrorKind::BrokenPipe)
}
