//! `cargo xtask lint-naming` as its user sees it.

use std::fs;
use std::process::{Command, Output};

fn lint(code: &str) -> Output {
    let directory = tempfile::tempdir().unwrap();
    let root = directory.path();
    let manifest = "[package]\nname = 'sample'\nedition = '2024'\n[workspace]\n";
    fs::write(root.join("Cargo.toml"), manifest).unwrap();
    fs::create_dir(root.join("src")).unwrap();
    fs::write(root.join("src/lib.rs"), code).unwrap();
    Command::new(env!("CARGO_BIN_EXE_xtask")).arg("lint-naming").current_dir(root).output().unwrap()
}

#[test]
fn a_finding_gives_the_place_the_rule_and_the_fix() {
    let output = lint("\nfn open_ep() {}");
    let report = String::from_utf8(output.stdout).unwrap();
    assert!(!output.status.success());
    assert!(report.starts_with("src/lib.rs:2: object-first: "), "{report}");
    assert!(report.contains("fix: name it `ep_open`"), "{report}");
}

#[test]
fn a_clean_crate_passes() {
    assert!(lint("fn ep_open() {}").status.success());
}

#[test]
fn a_file_that_does_not_parse_is_named() {
    let output = lint("fn (");
    assert!(!output.status.success());
    assert!(String::from_utf8(output.stderr).unwrap().contains("src/lib.rs"));
}
