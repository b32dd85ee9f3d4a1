//! Shared memory between real processes. Each test runs this program again, as its own child.

#[macro_use]
extern crate efa_harness_macro;

mod common;
#[cfg(target_os = "linux")]
#[path = "shm_processes/linux.rs"]
mod linux;
#[cfg(target_os = "linux")]
#[path = "shm_processes/unlinked.rs"]
mod unlinked;

use std::io::{BufRead, BufReader, Read};
use std::process::{Child, Command, Stdio};
use std::sync::mpsc;
use std::time::{Duration, Instant};
use std::{env, fs, thread};

use common::{Event, poll, send};
use efa_device::shm::ShmDevice;
use efa_device::{Addr, AnyQp, Device, Fault, PostError, Qp, QpAttr};

const DEADLINE: Duration = Duration::from_secs(30);
const PARENT: &str = "EFA_TEST_PARENT";

fn main() {
    efa_harness::main();
}

/// A child, which is killed if the test ends first.
struct Peer {
    process: Child,
    addr: Addr,
}

impl Peer {
    /// Runs the calling test in a child, until that [announces](announce) itself.
    fn spawn(parent: &AnyQp, configure: impl FnOnce(&mut Command) -> &mut Command) -> Self {
        // By this name another user needs no access to the directories above the program.
        let by_proc = cfg!(target_os = "linux").then(|| "/proc/self/exe".into());
        let mut command = Command::new(by_proc.unwrap_or_else(|| env::current_exe().unwrap()));
        Self::spawn_as(parent, configure(&mut command))
    }

    /// Like [`spawn`](Self::spawn), with a wrapper command whose last argument is this program.
    fn spawn_as(parent: &AnyQp, command: &mut Command) -> Self {
        command.args(["--exact", thread::current().name().unwrap(), "--nocapture"]);
        command.env(PARENT, parent.addr().to_string()).stdin(Stdio::piped()).stdout(Stdio::piped());
        let mut peer = Self { process: command.spawn().unwrap(), addr: Addr::default() };
        let lines = BufReader::new(peer.process.stdout.take().unwrap()).lines();
        let (tell, addrs) = mpsc::channel();
        let parse = |line: String| line.parse().ok();
        thread::spawn(move || {
            lines.map_while(Result::ok).filter_map(parse).for_each(|a| _ = tell.send(a))
        });
        peer.addr = addrs.recv_timeout(DEADLINE).expect("the child announces itself");
        peer
    }

    /// Lets the child return from `announce`, and expects it to succeed.
    fn finish(&mut self) {
        drop(self.process.stdin.take());
        repeat(|| self.process.try_wait().unwrap().is_some());
        assert!(self.process.wait().unwrap().success());
    }

    fn kill(&mut self) {
        self.process.kill().unwrap();
        self.process.wait().unwrap();
    }
}

impl Drop for Peer {
    fn drop(&mut self) {
        self.kill();
    }
}

/// In a child, the address of its parent.
fn parent() -> Option<Addr> {
    env::var(PARENT).ok().map(|addr| addr.parse().unwrap())
}

/// Tells the parent the child's address, and waits until the parent lets it go on, or has gone.
fn announce(qp: &AnyQp) {
    println!("\n{}", qp.addr());
    std::io::stdin().read_to_end(&mut Vec::new()).unwrap();
}

fn qp() -> AnyQp {
    let attr = QpAttr::default().may_sleep(true);
    ShmDevice::open().unwrap().qp_open(&attr).unwrap()
}

#[track_caller]
fn repeat(mut step: impl FnMut() -> bool) {
    let start = Instant::now();
    while !step() {
        assert!(start.elapsed() < DEADLINE, "no progress");
        thread::sleep(Duration::from_micros(100));
    }
}

/// Returns every event of `qp` up to a peer's exit, and sleeps between polls.
fn events_until_gone(qp: &mut AnyQp) -> Vec<Event> {
    let mut events = Vec::new();
    repeat(|| {
        if qp.arm() {
            efa_os::wait::wait_any(qp.wait_handle(), DEADLINE);
        }
        events.extend(poll(qp));
        matches!(events.last(), Some(Event::Gone(_)))
    });
    events
}

/// Returns more packets than one poll reports, both inline and in the bulk area.
fn packets() -> impl Iterator<Item = Vec<u8>> {
    (1..=200).map(|len| vec![len; len.into()])
}

fn send_packets_to(parent: &Addr) -> AnyQp {
    let mut qp = qp();
    let route = qp.route_alloc(parent).unwrap();
    packets().for_each(|packet| send(&mut qp, &route, &packet).unwrap());
    qp
}

fn packets_then_gone(peer: &Peer) -> Vec<Event> {
    packets().map(Event::Received).chain([Event::Gone(peer.addr)]).collect()
}

#[test]
fn a_killed_peer_yields_its_packets_and_leaves_nothing() {
    if let Some(parent) = parent() {
        return announce(&send_packets_to(&parent));
    }
    let (mut qp, scratch) = (qp(), tempfile::tempdir().unwrap());
    let mut peer = Peer::spawn(&qp, |c| c.env("TMPDIR", scratch.path()).current_dir(&scratch));
    let route = qp.route_alloc(&peer.addr).unwrap();
    send(&mut qp, &route, b"never read").unwrap();
    let mut events = poll(&mut qp);

    #[cfg(target_os = "linux")]
    linux::assert_only_memfds(peer.process.id());
    peer.kill();

    events.extend(events_until_gone(&mut qp));
    assert_eq!(events, packets_then_gone(&peer));
    assert_eq!(send(&mut qp, &route, b"too late"), Err(PostError::Failed(Fault::RESET)));
    let error = self::qp().route_alloc(&peer.addr).unwrap_err().to_string();
    assert!(error.contains("closed or exited"), "{error}");
    assert_eq!(fs::read_dir(&scratch).unwrap().count(), 0);
}

#[test]
fn a_sender_may_exit_before_the_first_poll() {
    if let Some(parent) = parent() {
        return announce(&send_packets_to(&parent));
    }
    let mut qp = qp();
    let mut peer = Peer::spawn(&qp, |command| command);
    peer.finish();
    assert_eq!(events_until_gone(&mut qp), packets_then_gone(&peer));
}

#[test]
fn a_death_wakes_a_writer_that_waits_for_room() {
    if parent().is_some() {
        return announce(&qp());
    }
    let mut qp = qp();
    let mut peer = Peer::spawn(&qp, |command| command);
    let (route, addr) = (qp.route_alloc(&peer.addr).unwrap(), peer.addr);
    // The sender may sleep only once the overflow area is full too.
    repeat(|| {
        (0..100).any(|_| send(&mut qp, &route, b"x") == Err(PostError::RouteFull)) && qp.arm()
    });
    thread::scope(|scope| {
        scope.spawn(|| peer.kill());
        assert_eq!(events_until_gone(&mut qp), [Event::Gone(addr)]);
    });
}

#[test]
fn no_packet_is_accepted_for_a_queue_pair_that_has_closed() {
    let (mut sender, mut receiver) = (qp(), qp());
    let (route, addr) = (sender.route_alloc(&receiver.addr()).unwrap(), receiver.addr());
    send(&mut sender, &route, &[1]).unwrap();
    repeat(|| !poll(&mut receiver).is_empty());
    drop(receiver);
    assert_eq!(send(&mut sender, &route, &[2]), Err(PostError::RouteFull));
    assert_eq!(poll(&mut sender), [Event::Gone(addr)]);
    assert_eq!(send(&mut sender, &route, &[2]), Err(PostError::Failed(Fault::RESET)));
}
