//! `efa perf` when its processes are disturbed.

#![cfg(target_os = "linux")]

use std::io::{self, BufRead, BufReader, Write};
use std::net::TcpStream;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::mpsc;
use std::time::Duration;
use std::{fs, thread};

use rustix::process::{Pid, Signal, kill_process};
use wait_timeout::ChildExt;

const DEADLINE: Duration = Duration::from_secs(60);

fn efa(args: &[&str]) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_efa"));
    command.args(args).env("FI_EFA_BACKEND", "shm").stdout(Stdio::piped()).stderr(Stdio::piped());
    command
}

fn in_time<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    let (sender, receiver) = mpsc::channel();
    thread::spawn(move || sender.send(work()));
    receiver.recv_timeout(DEADLINE).expect("it ends in time")
}

/// Both processes hold the error output open, so reading it to its end shows that neither is left.
fn finish(mut leader: Child) -> (ExitStatus, String) {
    let status = leader.wait_timeout(DEADLINE).unwrap();
    _ = leader.kill();
    let errors = leader.stderr.take().unwrap();
    (status.expect("it ends in time"), in_time(|| io::read_to_string(errors).unwrap()))
}

/// Starts a run that would take minutes, and waits until the two have met.
fn start_long_run() -> Child {
    let mut leader = efa(&["perf", "--time=1min"]).spawn().unwrap();
    let mut out = BufReader::new(leader.stdout.take().unwrap());
    let out = in_time(|| out.read_line(&mut String::new()).map(|_| out).unwrap());
    leader.stdout = Some(out.into_inner());
    leader
}

fn partner_of(leader: &Child) -> Pid {
    let parent = format!("\nPPid:\t{}\n", leader.id());
    let child = fs::read_dir("/proc").unwrap().flatten().find(|entry| {
        fs::read_to_string(entry.path().join("status")).is_ok_and(|text| text.contains(&parent))
    });
    Pid::from_raw(child.unwrap().file_name().to_str().unwrap().parse().unwrap()).unwrap()
}

#[test]
fn the_death_of_the_partner_is_reported() {
    let leader = start_long_run();
    kill_process(partner_of(&leader), Signal::KILL).unwrap();
    let (status, errors) = finish(leader);
    assert_eq!(status.code(), Some(1));
    assert_eq!(errors, "error: cannot measure 8 B: the other process has died\n");
}

#[test]
fn the_partner_does_not_outlive_the_leader() {
    let mut leader = start_long_run();
    leader.kill().unwrap();
    assert_eq!(finish(leader).1, "");
}

#[test]
fn a_closed_pipe_ends_it_quietly() {
    for command in ["info", "perf"] {
        let (_, writer) = io::pipe().unwrap();
        let (status, errors) = finish(efa(&[command]).stdout(writer).spawn().unwrap());
        assert_eq!((status.code(), errors.as_str()), (Some(0), ""));
    }
}

#[test]
fn one_core_is_enough() {
    assert!(core_affinity::set_for_current(core_affinity::get_core_ids().unwrap()[0]));
    let mut leader = efa(&["perf", "--sizes=8,128k", "--time=1ms"]).spawn().unwrap();
    let out = leader.stdout.take().unwrap();
    assert!(finish(leader).0.success());
    assert!(io::read_to_string(out).unwrap().contains("they take turns"));
}

/// Starts `efa perf --listen` on loopback, and returns where it listens.
fn start_listener(backend: &str) -> (Child, String) {
    let mut listener = efa(&["perf", "--listen", "127.0.0.1:0"]);
    let mut listener = listener.envs(without_shm(backend)).spawn().unwrap();
    let (mut errors, mut line) = (BufReader::new(listener.stderr.take().unwrap()), String::new());
    let (errors, line) =
        in_time(move || errors.read_line(&mut line).map(|_| (errors, line)).unwrap());
    listener.stderr = Some(errors.into_inner());
    (listener, line.split(' ').nth(2).unwrap().to_owned())
}

fn without_shm(backend: &str) -> [(&str, &str); 2] {
    [("FI_EFA_BACKEND", backend), ("FI_EFA_ENABLE_SHM_TRANSFER", "no")]
}

#[test]
fn a_listener_follows_one_leader_on_any_device() {
    for backend in ["udp", "shm"] {
        let (listener, place) = start_listener(backend);
        let mut leader = efa(&["perf", &place, "--sizes=8,128k", "--time=1ms"]);
        let mut leader = leader.envs(without_shm(backend)).spawn().unwrap();
        let out = leader.stdout.take().unwrap();
        for (status, errors) in [leader, listener].map(finish) {
            assert!(status.success(), "{errors}");
        }
        let out = io::read_to_string(out).unwrap();
        assert!(out.contains(&format!(
            "over {backend} between two processes on this host and on {place}"
        )));
    }
}

#[test]
fn a_listener_ends_when_it_is_not_spoken_to_by_a_leader() {
    let (listener, place) = start_listener("udp");
    let mut stranger = TcpStream::connect(place).unwrap();
    stranger.write_all(b"GET / HTTP/1.1\r\n").unwrap();
    let (status, errors) = finish(listener);
    assert!(status.code() == Some(1) && errors.contains("is not understood"), "{errors}");
}
