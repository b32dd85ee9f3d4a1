//! Printing that returns an error on a closed pipe, where `println!` would panic.

use std::fmt::Display;
use std::io::{self, ErrorKind, Write};

use anyhow::{Error, Result};
use serde::Serialize;

/// Prints a line on standard output.
pub fn line(text: impl Display) -> Result<()> {
    Ok(writeln!(io::stdout(), "{text}")?)
}

/// Prints `value` as JSON on standard output.
pub fn json(value: &impl Serialize) -> Result<()> {
    line(serde_json::to_string_pretty(value)?)
}

/// Prints a line on standard error. A failure is ignored, since it could not be reported.
pub fn stderr(text: impl Display) {
    _ = writeln!(io::stderr(), "{text}");
}

/// Whether the reader of our output has exited, as in `efa perf | head`.
pub fn is_closed_pipe(error: &Error) -> bool {
    error.downcast_ref::<io::Error>().is_some_and(|error| error.kind() == ErrorKind::BrokenPipe)
}
