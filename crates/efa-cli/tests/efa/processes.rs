//! `efa` when its processes are disturbed.

use std::fs;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::Child;

use rustix::process::{Pid, Signal, kill_process, kill_process_group};

use crate::rig::{efa, finish, first_line, listen, run};

/// Starts a run that would take minutes, as a shell would, and waits until the two have met.
fn start_long_run() -> Child {
    let mut client = efa(&["perf", "--time=1min"], &[]).process_group(0).spawn().unwrap();
    first_line(&mut client.stdout);
    client
}

fn server_of(client: &Child) -> Pid {
    let parent = format!("\nPPid:\t{}\n", client.id());
    let child = fs::read_dir("/proc").unwrap().flatten().find(|entry| {
        fs::read_to_string(entry.path().join("status")).is_ok_and(|text| text.contains(&parent))
    });
    Pid::from_raw(child.unwrap().file_name().to_str().unwrap().parse().unwrap()).unwrap()
}

#[test]
fn the_death_of_the_server_is_reported() {
    let client = start_long_run();
    kill_process(server_of(&client), Signal::KILL).unwrap();
    let ended = finish(client);
    assert_eq!(ended.code(), 1);
    // A warning may come first, of a message that the child never read.
    assert!(
        ended.errors.ends_with("error: cannot measure 8 B: the other process has died\n"),
        "{ended:?}"
    );
}

#[test]
fn the_server_does_not_outlive_the_client() {
    let mut client = start_long_run();
    client.kill().unwrap();
    // The server may warn of a message that the client never read, and says nothing else.
    let errors = finish(client).errors;
    assert!(errors.lines().all(|line| line.contains("exited without reading")), "{errors}");
}

#[test]
fn ctrl_c_ends_it_without_a_word() {
    // Tests that a script has started in the background ignore the signal, and so would `efa`.
    let status = fs::read_to_string("/proc/self/status").unwrap();
    let ignored = status.lines().find_map(|line| line.strip_prefix("SigIgn:\t")).unwrap();
    let is_ignored =
        u64::from_str_radix(ignored, 16).unwrap() & 1 << (Signal::INT.as_raw() - 1) != 0;
    let signal = if is_ignored { Signal::TERM } else { Signal::INT };

    let (client, listeners) = (start_long_run(), ["perf", "doctor"].map(|it| listen(&[it], &[]).0));
    kill_process_group(Pid::from_child(&client), signal).unwrap();
    listeners.iter().for_each(|it| kill_process(Pid::from_child(it), signal).unwrap());
    for ended in listeners.into_iter().chain([client]).map(finish) {
        assert_eq!((ended.status.signal(), &*ended.errors), (Some(signal.as_raw()), ""));
    }
}

#[test]
fn one_core_is_enough() {
    assert!(core_affinity::set_for_current(core_affinity::get_core_ids().unwrap()[0]));
    let ended = run(&["perf", "--sizes=8,128k", "--time=1ms"], &[]).quietly();
    assert!(ended.out.contains("they take turns"));
}
