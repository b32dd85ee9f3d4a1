//! The harness, tested by running one of its own tests in a child process.

#[macro_use]
extern crate efa_harness_macro;

use std::process::Command;
use std::{env, thread};

const CHILD: &str = "EFA_TEST_CHILD";

fn main() {
    efa_harness::main();
}

/// Runs the calling test in a child with `CI=ci`. Returns whether it succeeded, and its output.
fn run_in_child(ci: &str) -> (bool, String) {
    let mut child = Command::new(env::current_exe().unwrap());
    child.args(["--exact", thread::current().name().unwrap()]).env(CHILD, "1").env("CI", ci);
    let output = child.output().unwrap();
    (output.status.success(), String::from_utf8(output.stdout).unwrap())
}

#[test]
fn a_skip_is_counted_with_its_reason_and_fails_in_ci() {
    if env::var_os(CHILD).is_some() {
        efa_harness::skip("needs a unicorn");
    }
    let (succeeded, output) = run_in_child("");
    assert!(succeeded && output.contains("0 passed; 0 failed; 1 ignored"), "{output}");
    assert!(output.contains("... ignored (needs a unicorn)"), "{output}");
    let (succeeded, output) = run_in_child("true");
    assert!(!succeeded && output.contains("0 passed; 1 failed; 0 ignored"), "{output}");
    assert!(output.contains("needs a unicorn"), "{output}");
}

#[test]
fn a_panic_is_a_failure() {
    assert!(env::var_os(CHILD).is_none(), "a wrong byte");
    let (succeeded, output) = run_in_child("");
    assert!(!succeeded && output.contains("1 failed") && output.contains("a wrong byte"));
}
