//! A lock between processes that a killed holder does not keep.

use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::{fs, hint, thread};

/// Holds its holder's process id. What it guards must be whole after every store, because a holder
/// may die between any two.
#[repr(transparent)]
pub struct Lock(AtomicU32);

impl Lock {
    pub fn try_with<T>(&self, pid: u32, work: impl FnOnce() -> T) -> Option<T> {
        self.take(0, pid).then(|| self.run(work))
    }

    pub fn with<T>(&self, pid: u32, work: impl FnOnce() -> T) -> T {
        if !self.take(0, pid) {
            self.wait(pid);
        }
        self.run(work)
    }

    fn take(&self, holder: u32, pid: u32) -> bool {
        self.0.compare_exchange(holder, pid, Acquire, Relaxed).is_ok()
    }

    fn run<T>(&self, work: impl FnOnce() -> T) -> T {
        let result = work();
        self.0.store(0, Release);
        result
    }

    #[cold]
    fn wait(&self, pid: u32) {
        for round in 1u64.. {
            let holder = self.0.load(Relaxed);
            if (holder == 0 || round % 512 == 0 && is_dead(holder)) && self.take(holder, pid) {
                return;
            }
            if round < 128 { hint::spin_loop() } else { thread::yield_now() }
        }
    }
}

/// A process that nobody has waited for yet still takes signals, so its state has to be read.
fn is_dead(pid: u32) -> bool {
    match fs::read(format!("/proc/{pid}/stat")) {
        Ok(stat) => stat.rsplit(|&byte| byte == b')').next().is_some_and(|s| s.starts_with(b" Z")),
        Err(error) => matches!(error.raw_os_error(), Some(libc::ENOENT | libc::ESRCH)),
    }
}

#[test]
fn a_dead_holder_is_succeeded_and_a_live_one_is_not() {
    let mut child = std::process::Command::new("cat");
    let mut child = child.stdin(std::process::Stdio::piped()).spawn().unwrap();
    let lock = Lock(AtomicU32::new(child.id()));
    let (done, is_done) = std::sync::mpsc::channel();
    thread::spawn(move || lock.with(std::process::id(), || done.send(())));
    assert!(is_done.recv_timeout(std::time::Duration::from_millis(50)).is_err());
    child.kill().unwrap();
    is_done.recv_timeout(std::time::Duration::from_secs(30)).unwrap();
    child.wait().unwrap();
}
