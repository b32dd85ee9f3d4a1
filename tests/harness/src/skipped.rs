//! When a skip is a failure. xtask compiles this file too.

use libtest_mimic::{Completion, Failed};

/// The outcome of a test that cannot run on this machine.
pub fn skipped(reason: &str) -> Result<Completion, Failed> {
    let ci = std::env::var("CI").unwrap_or_default().trim().to_lowercase();
    match ci.as_str() {
        "" | "0" | "false" | "no" | "off" => Ok(Completion::ignored_with(reason)),
        _ => Err(format!("CI is set, so a skip is a failure: {reason}").into()),
    }
}
