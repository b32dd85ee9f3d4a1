//! A test harness in which a test can report that it was skipped.
//!
//! Rust's own harness counts a test that returns early as passed. A test program that needs root,
//! userfaultfd or the like sets `harness = false` in its manifest, imports efa-harness-macro with
//! `#[macro_use]`, which replaces `#[test]`, and calls [`main`]. `tests/skip.rs` is an example.

mod skipped;

use std::panic::resume_unwind;
use std::thread;

pub use inventory::submit;
use libtest_mimic::{Arguments, Completion, Trial};

use crate::skipped::skipped;

/// What `#[test]` registers: the module path, the name and the function.
pub struct Test(pub &'static str, pub &'static str, pub fn());

inventory::collect!(Test);

/// The payload with which [`skip`] unwinds.
struct Skip(String);

/// Ends the calling test, which is counted as ignored. If `CI` is set, the test fails.
pub fn skip(reason: &str) -> ! {
    resume_unwind(Box::new(Skip(reason.into())))
}

/// Runs the program's tests, with the command line and the output of Rust's own harness.
pub fn main() {
    let mut arguments = Arguments::from_args();
    // A test that runs itself in a child process expects no other busy thread there.
    if arguments.exact {
        arguments.test_threads = Some(1);
    }
    let mut trials = Vec::from_iter(inventory::iter::<Test>().map(trial));
    trials.sort_by(|a, b| a.name().cmp(b.name()));
    libtest_mimic::run(&arguments, trials).exit()
}

/// The test runs on a thread that has its name, as under Rust's own harness.
fn trial(&Test(module, name, function): &Test) -> Trial {
    let name = Vec::from_iter(module.split("::").skip(1).chain([name])).join("::");
    Trial::ignorable_test(name.clone(), move || {
        match thread::Builder::new().name(name).spawn(function)?.join() {
            Ok(()) => Ok(Completion::Completed),
            Err(payload) => match payload.downcast::<Skip>() {
                Ok(skip) => skipped(&skip.0),
                Err(panic) => resume_unwind(panic),
            },
        }
    })
}
