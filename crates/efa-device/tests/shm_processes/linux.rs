//! What only Linux can be made to show.

use std::io::ErrorKind;
use std::os::unix::fs::MetadataExt;
use std::os::unix::process::CommandExt;
use std::path::Path;

use efa_os::ipc::{Link, Listener};

use super::*;

const NOBODY: u32 = 65534;

/// The files that a process has mapped as shared or has open, besides its standard streams.
fn files_of(pid: u32) -> Vec<String> {
    let maps = fs::read_to_string(format!("/proc/{pid}/maps")).unwrap();
    let shared = maps.lines().filter(|line| line.contains(" rw-s "));
    let mapped = shared.filter_map(|line| Some(line[line.find('/')?..].to_owned()));
    let fds = fs::read_dir(format!("/proc/{pid}/fd")).unwrap().map(|fd| fd.unwrap().path());
    let own = fds.filter(|fd| !["0", "1", "2"].iter().any(|stream| fd.ends_with(stream)));
    let open = own.filter_map(|fd| Some(fs::read_link(fd).ok()?.to_string_lossy().into_owned()));
    mapped.chain(open.filter(|name| name.starts_with('/'))).collect()
}

/// Asserts that a process uses no file in /dev/shm, /tmp or elsewhere, and so can leave none
/// behind.
pub fn assert_only_memfds(pid: u32) {
    let (files, inherited) = (files_of(pid), files_of(std::process::id()));
    assert!(files.iter().any(|name| name.starts_with("/memfd:efa-ring")), "{files:?}");
    assert!(
        files.iter().all(|name| name.starts_with("/memfd:") || inherited.contains(name)),
        "{files:?}"
    );
}

#[test]
fn another_user_is_refused_both_ways() {
    let refuses = |qp: &mut AnyQp, to: &Addr| {
        let error = qp.route_alloc(to).unwrap_err().to_string();
        assert!(error.contains("another user"), "{error}");
    };
    let bare_name = |addr: &Addr| format!("efa-rs-test/{addr}");
    let mut qp = qp();
    if let Some(parent) = parent() {
        refuses(&mut qp, &parent);
        let error = Link::construct(&bare_name(&parent)).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::PermissionDenied);
        return announce(&qp);
    }
    if fs::metadata("/proc/self").unwrap().uid() != 0 {
        efa_harness::skip("needs root, to start a child as another user");
    }
    let listener = Listener::construct(&bare_name(&qp.addr())).unwrap();
    let mut peer = Peer::spawn(&qp, |command| command.uid(NOBODY).current_dir("/"));
    refuses(&mut qp, &peer.addr);
    // The child's connection is queued here. Turning it away does not rest on the child's check.
    assert!(listener.accept().unwrap().is_none());
    peer.finish();
    assert_eq!(poll(&mut qp), []);
}

pub fn use_up_descriptors() -> Vec<fs::File> {
    let limit = rustix::process::Rlimit { current: Some(64), maximum: Some(64) };
    rustix::process::setrlimit(rustix::process::Resource::Nofile, limit).unwrap();
    std::iter::from_fn(|| fs::File::open("/dev/null").ok()).collect()
}

#[test]
fn a_new_connection_waits_out_the_descriptor_limit() {
    if parent().is_none() {
        return Peer::spawn(&qp(), |command| command).finish();
    }
    let mut receiver = qp();
    let sender = send_packets_to(&receiver.addr());
    let mut files = use_up_descriptors();
    // First there is no descriptor for the link, and then none for the ring.
    for _ in 0..2 {
        receiver.arm();
        assert_eq!(poll(&mut receiver), []);
        files.pop();
    }
    let mut events = Vec::new();
    repeat(|| {
        events.extend(poll(&mut receiver));
        events.len() == packets().count()
    });
    assert!(events.into_iter().eq(packets().map(Event::Received)));
    announce(&sender);
}

#[test]
fn opening_at_the_descriptor_limit_names_it() {
    if parent().is_none() {
        return Peer::spawn(&qp(), |command| command).finish();
    }
    let (first, device) = (qp(), ShmDevice::open().unwrap());
    let files = use_up_descriptors();
    let error = device.qp_open(&QpAttr::default()).unwrap_err().to_string();
    assert!(error.contains("ulimit -n"), "{error}");
    drop(files);
    announce(&first);
}

/// Forks a child that only holds this process's descriptors, until its standard input ends.
#[allow(unsafe_code)]
pub fn fork_descriptor_holder() {
    // SAFETY: the child makes nothing but system calls.
    unsafe {
        if libc::fork() == 0 {
            libc::alarm(DEADLINE.as_secs() as u32 * 2);
            libc::read(0, [0_u8].as_mut_ptr().cast(), 1);
            libc::_exit(0);
        }
    }
}

#[test]
fn a_peer_that_dies_or_closes_is_gone_although_its_forked_child_lives() {
    if let Some(parent) = parent() {
        let (dying, closing) = (send_packets_to(&parent), qp());
        fork_descriptor_holder();
        let addr = closing.addr();
        drop(closing);
        assert!(qp().route_alloc(&addr).is_err());
        return announce(&dying);
    }
    let (mut qp, mut latecomer) = (qp(), qp());
    let mut peer = Peer::spawn(&qp, |command| command);
    let _keeps_child_alive = peer.process.stdin.take();
    qp.route_alloc(&peer.addr).unwrap();
    peer.kill();
    assert_eq!(events_until_gone(&mut qp), packets_then_gone(&peer));
    assert!(latecomer.route_alloc(&peer.addr).is_err());
}

/// Models containers that share only the network: the child cannot see its parent's process id.
#[test]
fn a_peer_in_another_pid_namespace_is_heard() {
    if let Some(parent) = parent() {
        assert_eq!(std::process::id(), 1);
        return announce(&send_packets_to(&parent));
    }
    let unshare = |program: &Path| {
        let mut command = Command::new("unshare");
        command.args(["--pid", "--kill-child"]).arg(program);
        command
    };
    if !unshare("true".as_ref()).status().is_ok_and(|status| status.success()) {
        efa_harness::skip("needs root and `unshare`, to make a PID namespace");
    }
    let mut qp = qp();
    let mut peer = Peer::spawn_as(&qp, &mut unshare(&env::current_exe().unwrap()));
    peer.finish();
    let mut events = Vec::new();
    repeat(|| {
        events.extend(poll(&mut qp));
        events.len() > packets().count()
    });
    assert!(packets().map(Event::Received).eq(events.into_iter().take(packets().count())));
}
