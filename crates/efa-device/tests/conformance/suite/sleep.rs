//! An armed queue pair wakes its owner. One without a wait handle is never armed.

use std::sync::mpsc;
use std::thread;
use std::time::{Duration, Instant};

use super::node::Node;
use super::queues::flood;
use super::rig::{DEADLINE, Rig, assert_received, repeat, shallow, until};
use efa_device::{Qp, QpAttr};

fn sleepy() -> QpAttr {
    shallow().may_sleep(true).rnr_retry(7)
}

/// Pumps `node` until `is_done`, asleep whenever it may be. Calls `dozing` each time it would
/// sleep, and returns how often it did.
#[track_caller]
fn doze(node: &mut Node, is_done: impl Fn(&Node) -> bool, mut dozing: impl FnMut()) -> usize {
    let mut sleeps = 0;
    repeat(|| {
        node.pump();
        if is_done(node) {
            return true;
        }
        match (node.qp.arm(), node.qp.wait_handle()) {
            (true, handle) => {
                dozing();
                let start = Instant::now();
                efa_os::wait::wait_any([handle.expect("armed, so there is a handle")], DEADLINE);
                assert!(start.elapsed() < DEADLINE, "the wake-up was lost");
                sleeps += 1;
            }
            (false, None) => dozing(),
            (false, Some(_)) => {}
        }
        false
    });
    sleeps
}

/// Waits until the other thread is about to sleep, and gives it time to.
fn await_dozing(dozing: &mpsc::Receiver<()>) {
    dozing.recv_timeout(DEADLINE).expect("an idle queue pair can be armed");
    thread::sleep(Duration::from_millis(10));
}

/// Without `may_sleep` the answer is always "poll again".
pub fn arming_needs_may_sleep(rig: &Rig) {
    let mut a = rig.node(&shallow());
    for _ in 0..10 {
        a.pump();
        assert!(!a.qp.arm());
    }
}

/// By a first contact and by later packets, and not over and over with nothing to poll.
pub fn a_reader_is_woken(rig: &Rig) {
    wake_a_reader(rig, &QpAttr::default());
}

pub(super) fn wake_a_reader(rig: &Rig, attr: &QpAttr) {
    let (mut reader, mut writer) = (rig.node(&sleepy().kind(attr.kind)), rig.node(attr));
    let (addr, sent) = (reader.addr(), [[1], [2], [3]]);
    for (round, bytes) in sent.iter().enumerate() {
        let (tell, dozing) = mpsc::channel();
        let writer = &mut writer;
        let sleeps = thread::scope(|scope| {
            scope.spawn(move || {
                await_dozing(&dozing);
                if round == 0 {
                    writer.connect(&addr);
                }
                writer.send(0, bytes);
                until(&mut [writer], |writer| writer[0].is_idle());
            });
            let mut tell = Some(tell);
            let dozing = || tell.take().into_iter().for_each(|tell| _ = tell.send(()));
            doze(&mut reader, |reader| reader.log.arrivals() > round, dozing)
        });
        assert!(sleeps < 20, "the wait handle is ready for no reason");
    }
    assert_received(&reader, &sent);
}

/// By room at its receiver, again and again, while that one sleeps whenever it runs dry.
pub fn a_refused_writer_is_woken(rig: &Rig) {
    let (mut writer, mut reader) = rig.pair(&sleepy());
    let sent = flood(&mut writer, 7);
    let (tell, dozing) = mpsc::channel();
    thread::scope(|scope| {
        let (reader, count) = (&mut reader, sent.len());
        scope.spawn(move || {
            await_dozing(&dozing);
            drop(dozing);
            doze(reader, |reader| reader.log.arrivals() >= count, || ());
        });
        doze(&mut writer, Node::is_idle, || _ = tell.send(()));
    });
    assert!(writer.refusals > 0);
    assert_received(&reader, &sent);
}
