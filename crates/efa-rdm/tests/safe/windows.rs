//! Memory that changes while its owner looks at it, and after it has been taken back.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, mpsc};
use std::thread;
use std::time::Duration;

use efa_rdm::*;

use crate::rig::{BOTH, Rig, to};
use crate::{each_rig, on_shm};

const DEADLINE: Duration = Duration::from_secs(30);

/// With a plain copy, whole-program optimisation makes this loop a jump to itself.
#[inline(never)]
fn await_change(window: &Window) {
    let (mut first, mut now) = ([0; 8], [0; 8]);
    window.read(0, &mut first).unwrap();
    loop {
        window.read(0, &mut now).unwrap();
        if now != first {
            return;
        }
    }
}

fn write(rig: &mut Rig, bytes: &[u8], range: RmaIov) {
    let source = rig.buf(0, bytes);
    rig.eps[0].write(source, range, to(1).delivery_complete(), 1).unwrap();
    rig.completion(0, 1).result.unwrap();
}

#[test]
fn a_loop_that_polls_a_window_ends() {
    for mut rig in each_rig() {
        let window = Arc::new(rig.window(1, &[0; 8], Access::REMOTE_WRITE));
        let (theirs, (seen, has_seen)) = (window.clone(), mpsc::channel());
        thread::spawn(move || {
            await_change(&theirs);
            seen.send(())
        });
        // The loop may start after any of the writes.
        let has_ended = (1..3000_u64).any(|value| {
            write(&mut rig, &value.to_ne_bytes(), window.iov());
            has_seen.recv_timeout(DEADLINE / 3000).is_ok()
        });
        assert!(has_ended);
    }
}

#[test]
fn a_word_is_never_torn_and_shows_what_was_written_before_it() {
    const ROUNDS: u64 = 200;
    /// Each step changes every byte.
    const STEP: u64 = u64::MAX / 255;
    for mut rig in each_rig() {
        let window = Arc::new(rig.window(1, &[0; 16], BOTH));
        let (theirs, (seen, has_seen)) = (window.clone(), mpsc::channel());
        thread::spawn(move || {
            let (mut round, mut data) = (0, [0]);
            while round < ROUNDS {
                let word = theirs.load_u64(8).unwrap();
                theirs.read(0, &mut data).unwrap();
                round = word / STEP;
                assert!(word % STEP == 0 && u64::from(data[0]) >= round, "{word:#x}, {data:?}");
                thread::yield_now();
            }
            seen.send(())
        });
        let [data, flag] = [0..1, 8..16].map(|range| window.iov().slice(range).unwrap());
        for round in 1..=ROUNDS {
            write(&mut rig, &[round as u8], data);
            rig.eps[0].atomic(AtomicOp::Sum, &[STEP], flag, to(1).delivery_complete(), 2).unwrap();
            rig.completion(0, 2).result.unwrap();
        }
        has_seen.recv_timeout(DEADLINE).unwrap();
    }
}

#[test]
fn a_word_must_be_aligned_and_inside_its_window() {
    let rig = Rig::open(1);
    let odd = rig.buf(0, &Vec::from_iter(0..20)).split_off(3).unwrap();
    let window = Window::open(rig.eps[0].av().domain(), odd, BOTH).unwrap();
    assert_eq!(window.load_u64(5).unwrap().to_ne_bytes(), [8, 9, 10, 11, 12, 13, 14, 15]);
    for offset in [0, 4, 8] {
        assert!(window.load_u64(offset).unwrap_err().to_string().contains("multiple of 8"));
    }
    for offset in [13, usize::MAX - 2, usize::MAX] {
        assert!(matches!(window.load_u64(offset), Err(Error::TooLong { limit: 17, .. })));
    }
}

/// On one host the initiator's own thread copies, whatever the target does.
#[test]
fn a_buf_that_was_a_window_changes_no_more() {
    const LEN: usize = 1 << 20;
    let mut rig = on_shm();
    let sources = [1, 2].map(|byte| rig.buf(0, &vec![byte; LEN]).share());
    let zeros = vec![0; LEN];
    for _ in 0..20 {
        let (window, is_over) = (rig.window(1, &zeros, BOTH), AtomicBool::new(false));
        let (range, (written, first_write)) = (window.iov(), mpsc::channel());
        let buf = thread::scope(|scope| {
            scope.spawn(|| {
                for source in sources.iter().cycle().take_while(|_| !is_over.load(SeqCst)) {
                    rig.eps[0].write(source.clone(), range, to(1), 1).unwrap();
                    _ = written.send(rig.completion(0, 1).result.is_ok());
                }
            });
            let has_written = first_write.recv_timeout(DEADLINE);
            let mut buf = window.close();
            buf.copy_from_slice(&zeros);
            is_over.store(true, SeqCst);
            assert_eq!(has_written, Ok(true));
            buf
        });
        assert!(buf[..] == zeros, "a write came after the close");
    }
}
