//! Peers whose rings have given up their sockets, as they do on Linux.

use std::io::Write;
use std::os::unix::process::CommandExt;

use efa_device::{Origin, Reader, Sink};
use efa_os::ipc::WakeSocket;
use efa_os::wait::{Poller, wait_any};

use super::linux::{fork_descriptor_holder, use_up_descriptors};
use super::*;

fn descriptors() -> usize {
    fs::read_dir("/proc/self/fd").unwrap().count()
}

/// How a peer ended.
#[derive(Debug, PartialEq)]
enum End {
    Closed,
    Gone,
}

struct Ending(Option<End>);

impl Sink for Ending {
    fn received(&mut self, _: Origin<'_>, _: Reader<'_>) {}
    fn completed(&mut self, _: u64, _: Result<(), Fault>, _: Reader<'_>) {}
    fn written(&mut self, _: Origin<'_>, _: usize, _: u32) {}

    fn gone(&mut self, _: &Addr) {
        self.0 = Some(End::Gone);
    }

    fn closed(&mut self, _: &Addr) {
        self.0 = Some(End::Closed);
    }
}

/// Has a child do `act` with its queue pair, while ours is armed and no socket joins the two.
/// Returns how that looks to a reader, which must be how it looks to a writer.
fn end_of_child_that(act: impl FnOnce(AnyQp)) -> End {
    const READS: &str = "EFA_TEST_READS";
    if let Some(parent) = parent() {
        let mut qp = qp();
        let before = descriptors();
        println!("\n{}", qp.addr());
        if env::var_os(READS).is_some() {
            repeat(|| !poll(&mut qp).is_empty());
        } else {
            qp.route_alloc(&parent).unwrap();
        }
        repeat(|| poll(&mut qp).is_empty() && descriptors() == before + 1);
        let mut other = self::qp();
        other.route_alloc(&env::var("EFA_TEST_READY").unwrap().parse().unwrap()).unwrap();
        std::io::stdin().read_exact(&mut [0]).unwrap();
        act(qp);
        announce(&other);
        std::process::exit(0);
    }
    let [as_reader, as_writer] = [false, true].map(|is_writer| {
        let (mut qp, mut ready) = (qp(), qp());
        let mut peer = Peer::spawn(&qp, |command| {
            command.env("EFA_TEST_READY", ready.addr().to_string());
            command.envs(is_writer.then_some((READS, "1")))
        });
        if is_writer {
            let route = qp.route_alloc(&peer.addr).unwrap();
            send(&mut qp, &route, b"x").unwrap();
        }
        // A connection makes the handle of a queue pair ready.
        repeat(|| poll(&mut qp).is_empty() && ready.arm() && is_ready(&ready));
        repeat(|| poll(&mut qp).is_empty() && qp.arm() && !is_ready(&qp));
        peer.process.stdin.as_ref().unwrap().write_all(&[0]).unwrap();
        let mut end = Ending(None);
        repeat(|| {
            let start = Instant::now();
            if qp.arm() {
                wait_any(qp.wait_handle(), DEADLINE);
            }
            assert!(start.elapsed() < DEADLINE, "the wake-up was lost");
            qp.poll(&mut end);
            end.0.is_some()
        });
        drop(peer.process.stdin.take());
        end.0.unwrap()
    });
    assert_eq!(as_reader, as_writer);
    as_reader
}

fn is_ready(qp: &AnyQp) -> bool {
    let (poller, mut keys) = (Poller::construct().unwrap(), Vec::new());
    poller.watch(qp.wait_handle().unwrap(), 0).unwrap();
    poller.ready(&mut keys);
    !keys.is_empty()
}

#[test]
fn a_clean_close_wakes_a_sleeper() {
    assert_eq!(end_of_child_that(drop), End::Closed);
}

#[test]
fn an_exit_wakes_a_sleeper_although_a_forked_child_lives() {
    let end = end_of_child_that(|_open| {
        fork_descriptor_holder();
        std::process::exit(0)
    });
    assert_eq!(end, End::Gone);
}

#[test]
fn an_exec_wakes_a_sleeper_although_a_forked_child_lives() {
    let end = end_of_child_that(|_open| {
        fork_descriptor_holder();
        panic!("{}", Command::new("cat").exec())
    });
    assert_eq!(end, End::Gone);
}

const PEERS: usize = 24;
const ENDPOINTS: usize = 3;
const HUB: &str = "EFA_TEST_HUB";

/// Sends its addresses to each of the hub's endpoints, and polls until its input ends.
fn be_peer(hub: &str) {
    let mut qps = [(); ENDPOINTS].map(|()| qp());
    let before = descriptors();
    for qp in &mut qps {
        for to in hub.split(' ') {
            let (route, addr) = (qp.route_alloc(&to.parse().unwrap()).unwrap(), qp.addr());
            send(qp, &route, addr.to_string().as_bytes()).unwrap();
        }
    }
    println!("\n{}", qps[0].addr());
    let mut answers = 0;
    while answers < ENDPOINTS * ENDPOINTS || descriptors() != before + 1 {
        if qps.iter_mut().all(|qp| qp.arm()) {
            wait_any(qps.iter().filter_map(|qp| qp.wait_handle()), DEADLINE);
        }
        let events: Vec<_> = qps.iter_mut().flat_map(poll).collect();
        assert!(events.iter().all(|event| matches!(event, Event::Received(_))), "{events:?}");
        answers += events.len();
    }
    announce(&qps[0]);
}

#[test]
fn a_peer_process_costs_one_descriptor_however_many_endpoints_there_are() {
    if let Ok(hub) = env::var(HUB) {
        return be_peer(&hub);
    } else if parent().is_none() {
        // The hub counts descriptors, so it needs a process without other tests.
        return Peer::spawn(&qp(), |command| command).finish();
    }
    let at_start = descriptors();
    let mut qps = [(); ENDPOINTS].map(|()| qp());
    let hub = qps.each_ref().map(|qp| qp.addr().to_string()).join(" ");
    let mut peers = [(); PEERS].map(|()| Peer::spawn(&qps[0], |command| command.env(HUB, &hub)));
    let (before, mut answers) = (descriptors(), 0);
    repeat(|| {
        for qp in &mut qps {
            for event in poll(qp) {
                let Event::Received(addr) = event else { panic!("{event:?}") };
                let route = qp.route_alloc(&str::from_utf8(&addr).unwrap().parse().unwrap());
                send(qp, &route.unwrap(), b"answer").unwrap();
                answers += 1;
            }
        }
        answers == PEERS * ENDPOINTS * ENDPOINTS && descriptors() == before + PEERS
    });

    let (killed, closing) = peers.split_at_mut(PEERS / 2);
    killed.iter_mut().for_each(Peer::kill);
    closing.iter_mut().for_each(Peer::finish);
    for qp in &mut qps {
        let mut events = Vec::new();
        repeat(|| {
            events.extend(poll(qp));
            events.len() >= PEERS * ENDPOINTS
        });
        assert_eq!(events.len(), PEERS * ENDPOINTS);
        assert!(events.iter().all(|event| matches!(event, Event::Gone(_))), "{events:?}");
    }
    // The pipes to the children's standard streams have closed too.
    repeat(|| descriptors() == before - 2 * PEERS);
    drop(qps);
    assert_eq!(descriptors(), at_start);
    announce(&qp());
}

#[test]
fn unread_wake_ups_and_the_descriptor_limit_lose_no_wake_up() {
    if parent().is_none() {
        return Peer::spawn(&qp(), |command| command).finish();
    }
    let socket = || WakeSocket::construct().unwrap();
    let (sender, sleeper, poller) = (socket(), socket(), Poller::construct().unwrap());
    sleeper.watch(&poller, 7).unwrap();
    let is_woken = || {
        let mut keys = Vec::new();
        poller.ready(&mut keys);
        sleeper.clear();
        keys == [7]
    };
    // These hold more wake-ups than the sender's buffer does.
    let stopped = [(); 200].map(|()| socket());
    stopped.iter().for_each(|peer| (0..20).for_each(|_| sender.wake(peer.id())));
    assert!(sender.flush() && !is_woken());
    sender.wake(sleeper.id());
    assert!(is_woken() && !is_woken());

    let files = use_up_descriptors();
    sender.wake(sleeper.id());
    assert!(!sender.flush() && !is_woken());
    drop((files, stopped));
    assert!(sender.flush() && is_woken());
    announce(&qp());
}
