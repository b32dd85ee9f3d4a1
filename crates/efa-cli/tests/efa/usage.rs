//! What all subcommands have in common: help, argument errors and closed pipes.

use crate::rig::{closed_pipe, complete, efa, run};

const COMMANDS: [&str; 6] = ["run", "doctor", "info", "perf", "emu", "decode"];

#[test]
fn each_has_help_with_examples_and_json_and_a_version() {
    let top = run(&["--help"], &[]).quietly().out;
    let listed = top.lines().skip_while(|line| *line != "Commands:").skip(1);
    let listed = Vec::from_iter(listed.map_while(|line| line.split_whitespace().next()));
    assert_eq!(listed, [&COMMANDS[..], &["help"]].concat());
    assert!(top.contains("Examples:\n  efa "));
    let version = concat!(" ", env!("CARGO_PKG_VERSION"), "\n");
    assert_eq!(run(&["--version"], &[]).quietly().out, format!("efa{version}"));
    for command in COMMANDS {
        let help = run(&[command, "--help"], &[]).quietly().out;
        assert!(help.contains("Examples:\n  efa ") && help.contains("--json"), "{help}");
        assert!(run(&[command, "--version"], &[]).quietly().out.ends_with(version));
    }
}

#[test]
fn a_bad_argument_is_named_and_has_a_status_of_its_own() {
    for command in COMMANDS {
        let ended = run(&[command, "--jsno"], &[]);
        assert!(ended.code() == 2 && ended.errors.contains("'--jsno'"), "{ended:?}");
    }
}

#[test]
fn so_has_a_place_that_cannot_be_one() {
    for command in ["perf", "doctor"] {
        for arg in ["localhost:99999", "--listen=99999", "--listen=localhost:"] {
            let ended = run(&[command, arg], &[]);
            assert!(ended.code() == 2 && ended.errors.contains("HOST:PORT"), "{ended:?}");
        }
    }
}

#[test]
fn a_misspelt_command_is_on_path_only_the_real_one() {
    for command in COMMANDS {
        let errors = run(&[&format!("{command}s")], &[]).errors;
        assert!(errors.contains(&format!("a similar subcommand exists: '{command}'")), "{errors}");
    }
}

#[test]
fn a_bad_setting_is_named_in_one_line() {
    let settings = [("FI_EFA_PEER_TIMEOUT", "lots")];
    for command in ["info", "perf"] {
        let ended = run(&[command], &settings);
        assert_eq!((ended.code(), ended.errors.lines().count()), (1, 1), "{ended:?}");
        assert!(ended.errors.starts_with("error: FI_EFA_PEER_TIMEOUT=\"lots\""), "{ended:?}");
    }
    let info = run(&["info", "--json"], &settings).json();
    assert!(
        info["selected"].is_null() && info["reason"].to_string().contains("FI_EFA_PEER_TIMEOUT")
    );
}

#[test]
fn a_closed_pipe_ends_it_quietly() {
    for args in [&["--help"][..], &["info"], &["info", "--json"], &["perf"], &["doctor"]] {
        complete(efa(args, &[]).stdout(closed_pipe())).quietly();
    }
}

#[test]
fn a_closed_pipe_hides_no_failure() {
    for command in ["info", "doctor"] {
        let mut command = efa(&[command], &[("FI_EFA_PEER_TIMEOUT", "lots")]);
        assert_eq!(complete(command.stdout(closed_pipe()).stderr(closed_pipe())).code(), 1);
    }
}

#[test]
fn info_shows_the_choice_and_what_is_set() {
    let settings = [("FI_EFA_TX_SIZE", " 1k "), ("FI_EFA_RX_SIZE", "")];
    let text = run(&["info"], &settings).quietly().out;
    assert!(text.starts_with("Using shm: FI_EFA_BACKEND asks for shm."), "{text}");
    assert!(text.contains("FI_EFA_TX_SIZE=1k\n") && !text.contains("FI_EFA_RX_SIZE"), "{text}");
    let info = run(&["info", "--json"], &settings).quietly().json();
    assert_eq!(info["selected"], "shm");
    assert_eq!(info["devices"][0]["inject_size"], 8760);
}

#[test]
fn the_default_choice_is_not_also_logged() {
    for args in [&["info"][..], &["doctor"], &["perf", "--sizes=8", "--time=1ms"]] {
        let errors = run(args, &[("FI_EFA_BACKEND", "")]).errors;
        assert!(!errors.contains("WARN"), "{errors}");
    }
}

#[test]
#[cfg(not(target_os = "linux"))]
fn a_launcher_says_that_it_needs_linux() {
    for launcher in ["run", "emu"] {
        let ended = run(&[launcher, "--", "x"], &[]);
        assert!(ended.code() == 1 && ended.errors.contains("only on Linux"), "{ended:?}");
    }
}
