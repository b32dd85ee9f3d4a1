//! `efa run` and `efa emu` as launchers. What they launch is tested by `cargo xtask fabtest`.

use std::fs;
use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::process::{Command, Stdio};

use efa_emu::{DEVICE, LIBRARY};
use tempfile::TempDir;

use crate::rig::{self, Ended, complete};

/// A directory with `lib` in it, whose libraries are empty: the loader warns and carries on.
fn home(lib: &str) -> TempDir {
    let home = tempfile::tempdir().unwrap();
    let lib = home.path().join(lib);
    fs::create_dir_all(&lib).unwrap();
    for library in [LIBRARY, DEVICE, "libefa-fi.so"] {
        fs::write(lib.join(library), "").unwrap();
    }
    home
}

fn efa(home: &TempDir, args: &[&str], variables: &[(&str, &str)]) -> Ended {
    complete(rig::efa(args, variables).current_dir(home).env("TMPDIR", home.path()))
}

fn real(home: &TempDir, name: &str) -> String {
    home.path().canonicalize().unwrap().join(name).display().to_string()
}

#[test]
fn the_command_takes_its_place() {
    let home = home("lib");
    for launcher in ["run", "emu"] {
        let run = |command: &[&str]| {
            efa(&home, &[&[launcher, "--lib", "lib", "--"], command].concat(), &[])
        };
        assert_eq!(run(&["sh", "-c", "exit 42"]).status.code(), Some(42));
        assert_eq!(run(&["sh", "-c", "kill -TERM $$"]).status.signal(), Some(15));
        // Rust ignores this one, and an ignored signal would be inherited.
        assert_eq!(run(&["sh", "-c", "kill -PIPE $$"]).status.signal(), Some(13));
        assert_eq!(run(&["./absent"]).status.code(), Some(127));
        assert_eq!(run(&["./lib"]).status.code(), Some(126));
        assert_eq!(run(&["echo", "$HOME *", "--help"]).out, "$HOME * --help\n");
    }
}

#[test]
fn run_keeps_what_the_user_has_set() {
    let (home, args) = (home("lib"), ["run", "--lib=lib", "--json"]);
    let ours = real(&home, "lib");
    for theirs in ["/a:/b", "@/a::/b", &format!("@{ours}:/a:/b"), &format!("/a:{ours}:/b")] {
        let set = [("FI_PROVIDER_PATH", theirs), ("OMPI_MCA_pml", "ob1"), ("FI_PROVIDER", "")];
        let output = efa(&home, &args, &set);
        let variables = output.json();
        assert_eq!(variables["FI_PROVIDER_PATH"], format!("@{ours}:/a:/b"));
        assert_eq!([&variables["OMPI_MCA_pml"], &variables["FI_PROVIDER"]], ["ob1", "efa"]);
        assert_eq!(output.errors, "");
    }
    let output =
        efa(&home, &["run", "--lib=lib", "printenv", "FI_PROVIDER"], &[("FI_PROVIDER", "tcp")]);
    assert_eq!(output.out, "tcp\n");
    assert!(output.errors.contains("FI_PROVIDER=tcp is kept, and hides efa-rs"));
}

#[test]
fn what_is_printed_stays_text_in_a_shell() {
    let lib = "it's a \"$(lib)\" `x` \\ *\n!";
    let home = home(lib);
    let exports = efa(&home, &["run", "--lib", lib, "--print"], &[]).out;
    let mut shell = Command::new("sh");
    shell.args(["-c", r#"eval "$1"; printenv FI_PROVIDER_PATH"#, "sh", &exports]);
    let output = complete(shell.stdout(Stdio::piped()));
    assert_eq!(output.out, format!("@{}\n", real(&home, lib)));
}

#[test]
fn a_directory_that_a_variable_cannot_name_is_linked() {
    let (home, lib) = (home("my lib:1"), "--lib=my lib:1");
    for (launcher, variable) in [("emu", "LD_PRELOAD"), ("run", "FI_PROVIDER_PATH")] {
        let output = efa(&home, &[launcher, lib, "printenv", variable], &[]);
        let value = output.out.trim().trim_start_matches('@');
        assert!(value.split([' ', ':']).all(|file| Path::new(file).exists()));
    }
}

#[test]
fn the_options_of_emu_become_variables() {
    let home = home("lib");
    let args =
        ["emu", "--lib=lib", "--host=3", "--stats", "--power-off", "--capture=run.cap", "printenv"];
    let output = efa(&home, &args, &[("EFA_EMU_HOST", "overridden"), ("EFA_EMU_RNR", "5%")]);
    let capture = format!("CAPTURE={}", real(&home, "run.cap"));

    for variable in ["HOST=3", "STATS=1", "POWER_OFF=1", "RNR=5%", &capture] {
        assert!(output.out.lines().any(|line| line == format!("EFA_EMU_{variable}")));
    }
}

#[test]
fn a_mistake_is_named_and_nothing_runs() {
    let home = home("lib");
    for (args, variables, cause) in [
        (
            ["emu", "--adapters=99"],
            &[][..],
            "--adapters \"99\": expected a whole number from 1 to 32",
        ),
        (["emu", "--stats"], &[("EFA_EMU_PROFILE", "fast")], "EFA_EMU_PROFILE=\"fast\": expected"),
        (["emu", "--capture=absent/run.cap"], &[], "cannot capture to absent/run.cap"),
        (["emu", "--lib=."], &[], "the emulator: . has no libefa-emu.so. `cargo xtask dist`"),
        (["run", "--lib=."], &[], "provider: . has no libefa-fi.so. `cargo xtask dist`"),
    ] {
        let output = efa(&home, &[&args[..], &["echo", "ran"]].concat(), variables);
        assert!(output.errors.contains(cause), "{output:?}");
        let status = if cause.contains("expected") { 2 } else { 1 };
        assert_eq!((output.code(), &*output.out), (status, ""));
    }
}
