//! A program's own code runs inside an endpoint's calls, as a log subscriber or as the simulator's
//! filter. It may panic, and the program may catch that and go on.

use std::cell::Cell;
use std::panic::{AssertUnwindSafe, catch_unwind};

use efa_rdm::device::sim::Verdict;
use efa_rdm::*;
use tracing::span::{Attributes, Id, Record};

use crate::rig::{EAGER, LONG, Rig, pattern, to};

/// Calls `call`, in which a packet from `sender` to endpoint 2 makes the filter panic.
#[track_caller]
fn interrupt<T>(rig: &mut Rig, sender: usize, call: impl FnOnce(&mut Ep) -> T) {
    let bystander = rig.eps[2].addr();
    rig.eps[sender].inject(b"x", to(2).more()).unwrap();
    rig.net.set_filter(move |_, &to, _| {
        assert!(to != bystander, "the filter panics");
        Verdict::Deliver
    });
    assert!(catch_unwind(AssertUnwindSafe(|| call(&mut rig.eps[sender]))).is_err());
    rig.net.set_filter(|_, _, _| Verdict::Deliver);
}

/// They take the place of any buffer of that length that was freed.
fn successors(rig: &Rig, at: usize) -> Vec<Buf> {
    (0..16).map(|_| rig.buf(at, &[7; LONG])).collect()
}

#[track_caller]
fn assert_withheld(done: Completion) {
    assert!(matches!(done.payload, Payload::None), "{done:?}");
    assert!(done.result.unwrap_err().to_string().contains("a panic"));
}

#[test]
fn a_send_that_panics_reads_no_freed_memory() {
    let mut rig = Rig::open(3);
    let source = rig.buf(0, &pattern(1, LONG));
    interrupt(&mut rig, 0, |ep| ep.send(source, to(1), 1));
    let _successors = successors(&rig, 0);
    rig.recv(1, LONG, Match::untagged(), 1);
    rig.expect(1, LONG, 1);
    assert_withheld(rig.completion(0, 1));
    assert_eq!(rig.net.violations(), [""; 0]);
}

#[test]
fn a_receive_that_panics_writes_no_freed_memory() {
    for is_multi in [false, true] {
        let mut rig = Rig::open(3);
        rig.send(0, LONG, to(1), 1);
        rig.steps(10);
        let (sink, registered) = (rig.buf(1, &[0; LONG]), rig.net.registered_bytes());
        let recv = if is_multi { Ep::recv_multi } else { Ep::recv::<Buf> };
        interrupt(&mut rig, 1, |ep| recv(ep, sink, Match::untagged(), 1));
        assert_eq!(rig.net.registered_bytes(), registered);
        let successors = successors(&rig, 1);
        assert_withheld(rig.completion(1, 1));
        assert!(successors.iter().all(|buf| buf[..] == [7; LONG]));
    }
}

#[test]
fn after_a_panic_in_any_call_an_endpoint_keeps_its_buffers_and_takes_no_more() {
    const TIME: std::time::Duration = std::time::Duration::from_secs(1);
    let calls: [fn(&mut Ep); 8] = [
        |ep| _ = ep.poll(),
        |ep| ep.progress(),
        |ep| _ = ep.wait(TIME),
        |ep| _ = ep.peek(Match::any_tag()),
        |ep| _ = ep.inject(b"y", to(1)),
        |ep| _ = ep.discard_all(Match::any_tag()),
        |ep| _ = ep.drive_until(TIME, |_| None::<()>),
        |ep| ep.drain(Side::Both, 1, |_| std::ops::ControlFlow::Break(())),
    ];
    for call in calls {
        let mut rig = Rig::open(3);
        let (empty, spare) = (rig.net.registered_bytes(), rig.buf(0, &[0; 8]));
        rig.recv(0, EAGER, Match::untagged(), 1);
        interrupt(&mut rig, 0, call);
        let refused = rig.eps[0].recv(spare, Match::untagged(), 2).unwrap_err();
        assert!(refused.error.to_string().contains("a panic"));
        drop(refused);
        rig.eps[1].inject(b"z", to(0)).unwrap();
        assert_withheld(rig.completion(0, 1));
        assert_eq!(rig.net.registered_bytes(), empty + EAGER);
        rig.net.set_tick(TIME);
        drop(rig.eps.remove(0));
        assert_eq!(rig.net.registered_bytes(), empty);
    }
}

thread_local!(static g_is_armed: Cell<bool> = const { Cell::new(false) });

/// Panics at one event, as a subscriber does that prints to a closed pipe.
struct Panicking;

impl tracing::Subscriber for Panicking {
    fn event(&self, _: &tracing::Event<'_>) {
        assert!(!g_is_armed.take(), "the subscriber panics");
    }
    fn enabled(&self, _: &tracing::Metadata<'_>) -> bool {
        true
    }
    fn new_span(&self, _: &Attributes<'_>) -> Id {
        Id::from_u64(1)
    }
    fn record(&self, _: &Id, _: &Record<'_>) {}
    fn record_follows_from(&self, _: &Id, _: &Id) {}
    fn enter(&self, _: &Id) {}
    fn exit(&self, _: &Id) {}
}

/// Calls `call` with no descriptor left, so that it logs a warning, at which the subscriber panics.
#[track_caller]
fn interrupt_at_descriptor_limit<T>(call: impl FnOnce() -> T) {
    tracing::subscriber::set_global_default(Panicking).unwrap();
    let _files = Vec::from_iter(std::iter::from_fn(|| std::fs::File::open("/dev/null").ok()));
    g_is_armed.set(true);
    assert!(catch_unwind(AssertUnwindSafe(call)).is_err());
}

/// Whether this is the process for the current test alone. If not, that has run and passed.
fn is_alone() -> bool {
    const MARK: &str = "EFA_TEST_IS_ALONE";
    if std::env::var_os(MARK).is_some() {
        return true;
    }
    let mut child = std::process::Command::new("sh");
    child.args(["-c", r#"ulimit -n 128 && exec "$@""#, "sh"]).env(MARK, "1");
    child.arg(std::env::current_exe().unwrap()).arg("--exact");
    let output = child.arg(std::thread::current().name().unwrap()).output().unwrap();
    let text = String::from_utf8_lossy(&output.stdout);
    assert!(output.status.success() && text.contains("1 passed"), "{text}");
    false
}

#[test]
#[cfg_attr(not(all(target_os = "linux", target_arch = "x86_64")), ignore = "it runs itself")]
fn an_inject_that_panics_does_not_read_its_bytes_later() {
    if is_alone() {
        let settings = Settings::default().backend(Backend::Shm);
        let (mut rig, mut bytes) = (Rig::open_with(2, 2, Default::default(), &settings), [1; 8]);
        interrupt_at_descriptor_limit(|| rig.eps[0].inject(&bytes, to(1)));
        bytes.fill(2);
        std::hint::black_box(&bytes);
        rig.recv(1, 8, Match::untagged(), 1);
        rig.run_until(|rig| rig.eps[0].inject(&pattern(1, 8), to(1)).is_ok());
        rig.expect(1, 8, 1);
    }
}

#[test]
#[cfg_attr(not(all(target_os = "linux", target_arch = "x86_64")), ignore = "it runs itself")]
fn a_window_whose_opening_panics_leaves_no_key() {
    if is_alone() {
        let fabric = Fabric::open(Settings::default().backend(Backend::Shm)).unwrap();
        let domain = Domain::open(&fabric, None).unwrap();
        let buf = Buf::new(&domain, 8).unwrap();
        assert!(format!("{domain:?}").contains("Grant {"));
        interrupt_at_descriptor_limit(|| Window::open(&domain, buf, Access::REMOTE_WRITE));
        assert!(!format!("{domain:?}").contains("Grant {"), "a key names freed memory");
    }
}
