//! `efa emu` as a launcher. What it launches is tested by `cargo xtask fabtest emulator`.

#![cfg(target_os = "linux")]

use std::fs;
use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::process::Output;
use std::time::Duration;

use assert_cmd::Command;
use efa_emu::{LIBRARIES, SYSFS};
use tempfile::TempDir;

/// A directory with `lib` in it, whose libraries are empty: the loader warns and carries on.
fn home(lib: &str) -> TempDir {
    let home = tempfile::tempdir().unwrap();
    let lib = home.path().join(lib);
    fs::create_dir_all(lib.join(SYSFS)).unwrap();
    LIBRARIES.iter().for_each(|library| fs::write(lib.join(library), "").unwrap());
    home
}

fn emu(home: &TempDir, args: &[&str], variables: &[(&str, &str)]) -> Output {
    let mut command = Command::new(env!("CARGO_BIN_EXE_efa"));
    command.arg("emu").args(args).current_dir(home).env("TMPDIR", home.path());
    command.envs(variables.iter().copied()).timeout(Duration::from_secs(60)).output().unwrap()
}

fn text(bytes: &[u8]) -> &str {
    str::from_utf8(bytes).unwrap()
}

#[test]
fn the_command_takes_its_place() {
    let home = home("lib");
    let run =
        |command: &[&str]| emu(&home, &[&["--lib", "lib", "--"], command].concat(), &[]).status;
    assert_eq!(run(&["sh", "-c", "exit 42"]).code(), Some(42));
    assert_eq!(run(&["sh", "-c", "kill -TERM $$"]).signal(), Some(15));
    assert_eq!(run(&["./absent"]).code(), Some(127));
}

#[test]
fn options_become_variables() {
    let home = home("lib");
    let args = ["--lib=lib", "--host=3", "--stats", "--capture=run.cap", "printenv"];
    let output = emu(&home, &args, &[("EFA_EMU_HOST", "overridden"), ("EFA_EMU_RNR", "5%")]);
    let capture = home.path().canonicalize().unwrap().join("run.cap");
    for variable in ["HOST=3", "STATS=1", "RNR=5%", &format!("CAPTURE={}", capture.display())] {
        assert!(text(&output.stdout).lines().any(|line| line == format!("EFA_EMU_{variable}")));
    }
}

#[test]
fn a_directory_that_cannot_be_preloaded_from_is_linked() {
    let home = home("my lib:1");
    for _ in 0..2 {
        let output = emu(&home, &["--lib", "my lib:1", "printenv", "LD_PRELOAD"], &[]);
        let files: Vec<_> = text(&output.stdout).trim().split([' ', ':']).collect();
        assert!(
            files.len() >= LIBRARIES.len() && files.iter().all(|file| Path::new(file).exists())
        );
    }
}

#[test]
fn a_mistake_is_named_and_nothing_runs() {
    let home = home("lib");
    for (option, variables, cause) in [
        ("--adapters=99", &[][..], "--adapters \"99\": expected a whole number from 1 to 32"),
        ("--stats", &[("EFA_EMU_PROFILE", "fast")], "EFA_EMU_PROFILE=\"fast\": expected none"),
        ("--capture=absent/run.cap", &[], "cannot capture to absent/run.cap"),
        ("--lib=.", &[], "cargo xtask dist"),
    ] {
        let output = emu(&home, &[option, "echo", "ran"], variables);
        assert!(text(&output.stderr).contains(cause), "{output:?}");
        assert_eq!((output.status.code(), text(&output.stdout)), (Some(1), ""));
    }
}
