//! The `efa` binary, as people run it.

use std::time::Duration;

use assert_cmd::Command;
use serde_json::Value;

/// Runs `efa` on shared memory. Returns its exit code, output and error output.
fn efa(args: &[&str], settings: &[(&str, &str)]) -> (i32, String, String) {
    let mut command = Command::new(env!("CARGO_BIN_EXE_efa"));
    command.args(args).env("FI_EFA_BACKEND", "shm").env("RUST_BACKTRACE", "1");
    command.envs(settings.iter().copied()).timeout(Duration::from_secs(120));
    let output = command.output().unwrap();
    let text = |bytes| String::from_utf8(bytes).unwrap();
    (output.status.code().expect("it ends in time"), text(output.stdout), text(output.stderr))
}

fn succeed(args: &[&str], settings: &[(&str, &str)]) -> String {
    let (code, out, errors) = efa(args, settings);
    assert_eq!((code, errors.as_str()), (0, ""));
    out
}

fn json(text: &str) -> Value {
    serde_json::from_str(text).unwrap()
}

#[test]
fn help_has_examples() {
    for args in [&["--help"][..], &["info", "--help"], &["perf", "-h"]] {
        assert!(succeed(args, &[]).contains("Examples:\n  efa "), "{args:?}");
    }
    assert_eq!(succeed(&["--version"], &[]), concat!("efa ", env!("CARGO_PKG_VERSION"), "\n"));
}

#[test]
fn info_shows_the_choice_and_what_is_set() {
    let settings = [("FI_EFA_TX_SIZE", " 1k "), ("FI_EFA_RX_SIZE", "")];
    let text = succeed(&["info"], &settings);
    assert!(text.starts_with("Using shm: FI_EFA_BACKEND asks for shm."), "{text}");
    assert!(text.contains("FI_EFA_TX_SIZE=1k\n") && !text.contains("FI_EFA_RX_SIZE"), "{text}");
    let info = json(&succeed(&["info", "--json"], &settings));
    assert_eq!(info["selected"], "shm");
    assert_eq!(info["devices"][0]["inject_size"], 4096);
}

#[test]
fn the_default_choice_is_not_also_logged() {
    for args in [&["info"][..], &["perf", "--sizes=8", "--time=1ms"]] {
        let (_, _, errors) = efa(args, &[("FI_EFA_BACKEND", "")]);
        assert!(!errors.contains("WARN"), "{errors}");
    }
}

#[test]
fn a_bad_setting_is_named_in_one_line() {
    let settings = [("FI_EFA_TX_SIZE", "lots")];
    for command in ["info", "perf"] {
        let (code, _, errors) = efa(&[command], &settings);
        assert_eq!((code, errors.lines().count()), (1, 1), "{errors}");
        assert!(errors.starts_with("error: FI_EFA_TX_SIZE=\"lots\""), "{errors}");
    }
    let info = json(&efa(&["info", "--json"], &settings).1);
    assert!(info["selected"].is_null() && info["reason"].to_string().contains("FI_EFA_TX_SIZE"));
}

#[test]
fn perf_measures_sizes_as_people_type_them() {
    let args = ["perf", "--json", "--sizes", "1, 9 ,5 KB,65KiB", "--time", " 5 MS"];
    let report = json(&succeed(&args, &[]));
    let rows = report["results"].as_array().unwrap();
    assert_eq!(Vec::from_iter(rows.iter().map(|row| row["size"].clone())), [1, 9, 5120, 66560]);
    for figure in ["latency_ns", "messages_per_second", "bytes_per_second"] {
        assert!(rows.iter().all(|row| row[figure].as_f64().unwrap() > 0.0), "{report}");
    }
}

#[test]
fn perf_prints_a_table_even_when_sends_are_refused() {
    let text = succeed(&["perf", "--sizes=8,128k", "--time=1ms"], &[("FI_EFA_TX_SIZE", "1")]);
    assert!(text.contains(" 8 B ") && text.contains(" 128 KiB "), "{text}");
    assert!(text.contains("Every byte was checked"), "{text}");
}

#[test]
fn perf_refuses_what_is_out_of_range() {
    let sizes = ["--sizes=0", "--sizes=1t", "--sizes=8,,9", "--sizes=-1", "--sizes=big"];
    for arg in sizes.into_iter().chain(["--time=0s", "--time=1h", "--time=5"]) {
        let (code, out, errors) = efa(&["perf", arg], &[]);
        assert_eq!((code, out.as_str()), (2, ""), "{arg}");
        assert!(errors.contains("expected"), "{errors}");
    }
}

#[test]
fn perf_reports_why_the_other_process_failed() {
    let (code, _, errors) = efa(&["perf", "--sizes=8", "--time=1ms"], &[("FI_EFA_RX_SIZE", "2")]);
    assert_eq!(code, 1);
    assert!(errors.contains("the other process failed: FI_EFA_RX_SIZE=2"), "{errors}");
}

#[test]
#[cfg(not(target_os = "linux"))]
fn a_launcher_says_that_it_needs_linux() {
    for launcher in ["run", "emu"] {
        let (code, _, errors) = efa(&[launcher, "--", "x"], &[]);
        assert!(code == 1 && errors.contains("only on Linux"), "{errors}");
    }
}
