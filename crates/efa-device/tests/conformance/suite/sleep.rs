//! An armed queue pair wakes its waiter. One without a wait handle is never armed.

use std::sync::mpsc;
use std::thread;
use std::time::{Duration, Instant};

use super::default_attr;
use super::node::Node;
use super::queues::flood;
use super::rig::{DEADLINE, Rig, assert_received, repeat, shallow, until};
use efa_device::{Qp, QpAttr};

fn waitable() -> QpAttr {
    shallow().may_sleep(true).rnr_retry(7)
}

/// Progresses `node` until `is_done`, and sleeps whenever it can be armed. Calls `before_sleep`
/// each time, and returns how often it slept.
#[track_caller]
fn sleep_until(
    node: &mut Node,
    is_done: impl Fn(&Node) -> bool,
    mut before_sleep: impl FnMut(),
) -> usize {
    let mut sleeps = 0;
    repeat(|| {
        node.progress();
        if is_done(node) {
            return true;
        }
        match (node.qp.arm(), node.qp.wait_handle()) {
            (true, handle) => {
                before_sleep();
                let start = Instant::now();
                efa_os::wait::wait_any([handle.expect("armed, so there is a handle")], DEADLINE);
                assert!(start.elapsed() < DEADLINE, "the wake-up was lost");
                sleeps += 1;
            }
            (false, None) => before_sleep(),
            (false, Some(_)) => {}
        }
        false
    });
    sleeps
}

/// Waits until the other thread is about to sleep, and gives it time to.
fn wait_until_asleep(before_sleep: &mpsc::Receiver<()>) {
    before_sleep.recv_timeout(DEADLINE).expect("an idle queue pair can be armed");
    thread::sleep(Duration::from_millis(10));
}

/// Without `may_sleep` the answer is always "poll again".
pub fn arming_needs_may_sleep(rig: &Rig) {
    let mut a = rig.node(&shallow());
    for _ in 0..10 {
        a.progress();
        assert!(!a.qp.arm());
    }
}

/// A new peer and later packets wake a reader, which is not woken repeatedly with nothing to poll.
pub fn a_reader_is_woken(rig: &Rig) {
    wake_a_reader(rig, &default_attr());
}

pub(super) fn wake_a_reader(rig: &Rig, attr: &QpAttr) {
    let (mut reader, mut writer) = (rig.node(&waitable().kind(attr.kind)), rig.node(attr));
    let (addr, sent) = (reader.addr(), [[1], [2], [3]]);
    for (round, bytes) in sent.iter().enumerate() {
        let (tell, before_sleep) = mpsc::channel();
        let writer = &mut writer;
        let sleeps = thread::scope(|scope| {
            scope.spawn(move || {
                wait_until_asleep(&before_sleep);
                if round == 0 {
                    writer.connect(&addr);
                }
                writer.send(0, bytes);
                until(&mut [writer], |writer| writer[0].is_idle());
            });
            let mut tell = Some(tell);
            let before_sleep = || tell.take().into_iter().for_each(|tell| _ = tell.send(()));
            sleep_until(&mut reader, |reader| reader.log.arrivals() > round, before_sleep)
        });
        assert!(sleeps < 20, "the wait handle is ready for no reason");
    }
    assert_received(&reader, &sent);
}

/// Space at the receiver wakes a blocked writer, repeatedly, while the receiver sleeps when idle.
pub fn a_refused_writer_is_woken(rig: &Rig) {
    let (mut writer, mut reader) = rig.pair(&waitable());
    let sent = flood(&mut writer, 7);
    let (tell, before_sleep) = mpsc::channel();
    thread::scope(|scope| {
        let (reader, count) = (&mut reader, sent.len());
        scope.spawn(move || {
            wait_until_asleep(&before_sleep);
            drop(before_sleep);
            sleep_until(reader, |reader| reader.log.arrivals() >= count, || ());
        });
        sleep_until(&mut writer, Node::is_idle, || _ = tell.send(()));
    });
    assert!(writer.queue_fulls > 0);
    assert_received(&reader, &sent);
}
