//! A process for each test, a domain, and memory to play with.

use std::ffi::{c_int, c_void};
use std::process::Command;
use std::{env, ptr, thread};

use efa_core::*;
use efa_device::os::Watch;
use efa_device::sim::{SimAttr, SimNet};

/// A multiple of every page size.
pub const PAGE: usize = 64 << 10;
pub const LEN: usize = 4 * PAGE;
pub const ANONYMOUS: c_int = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS;

/// Runs the calling test in a process of its own, since all of one's watches share a thread.
pub fn alone(test: impl FnOnce()) {
    const NAME: &str = "EFA_TEST_ALONE";
    if env::var_os(NAME).is_some() {
        // SAFETY: it only sets a timer.
        unsafe { libc::alarm(100) };
        let refusal = Watch::construct().err().filter(|_| env::var_os("CI").is_none());
        return refusal.map_or_else(test, |why| eprintln!("skipped: no userfaultfd: {why}"));
    }
    let mut again = Command::new(env::current_exe().unwrap());
    again.args(["--exact", thread::current().name().unwrap(), "--nocapture"]).env(NAME, "1");
    let output = again.stderr(std::io::stderr()).output().unwrap();
    assert!(String::from_utf8_lossy(&output.stdout).contains("ok. 1 passed"), "{output:?}");
}

pub struct Rig {
    pub net: SimNet,
    pub domain: Domain,
}

impl Rig {
    pub fn open() -> Self {
        Self::open_with(|_| {})
    }

    pub fn open_with(adjust: impl FnOnce(&mut Settings)) -> Self {
        let mut settings = Settings::default();
        settings.mr_max_cached_size = Some(usize::MAX);
        adjust(&mut settings);
        let net = SimNet::open(SimAttr::default().rdma_read(true));
        let domain = Domain::open(&Fabric::from_device(net.device(), settings), None).unwrap();
        Self { net, domain }
    }

    pub fn pin(&self, at: usize, len: usize, access: Access) -> Result<Pinned, Error> {
        // SAFETY: the range is only registered, and no operation touches it.
        let iov = unsafe { Iov::new(pointer(at).cast(), len, Desc::NONE) };
        Pinned::construct(&self.domain, iov, access)
    }

    /// The key under which a send of `LEN` bytes would go.
    pub fn key(&self, at: usize) -> u64 {
        self.pin(at, LEN, Access::SEND).unwrap().key()
    }

    /// As `key`, for a range that must be cached from now on.
    #[track_caller]
    pub fn cached_key(&self, at: usize) -> u64 {
        let key = self.key(at);
        assert_eq!(self.key(at), key, "it was not cached");
        key
    }
}

pub fn pointer(at: usize) -> *mut c_void {
    ptr::with_exposed_provenance_mut(at)
}

#[track_caller]
pub fn ok(code: c_int) {
    assert_eq!(code, 0, "{}", std::io::Error::last_os_error());
}

pub fn try_map(at: usize, len: usize, flags: c_int, fd: c_int) -> Option<usize> {
    let at =
        // SAFETY: the place is free, or is the test's own and has no reference to it.
        unsafe { libc::mmap(pointer(at), len, libc::PROT_READ | libc::PROT_WRITE, flags, fd, 0) };
    (at != libc::MAP_FAILED).then(|| at.expose_provenance())
}

/// New memory in place of whatever is at `at`.
pub fn map_at(at: usize, len: usize) {
    assert_eq!(try_map(at, len, ANONYMOUS | libc::MAP_FIXED, -1), Some(at));
}

/// Between two gaps, so that the kernel joins it with no other mapping.
pub fn map(len: usize) -> usize {
    // SAFETY: the kernel chooses a free place.
    let all = unsafe { libc::mmap(ptr::null_mut(), len + 2 * PAGE, 0, ANONYMOUS, -1, 0) };
    let at = all.expose_provenance() + PAGE;
    map_at(at, len);
    at
}

pub fn unmap(at: usize, len: usize) {
    // SAFETY: no reference covers the pages, which are the test's own.
    ok(unsafe { libc::munmap(pointer(at), len) });
}

pub fn advise(at: usize, len: usize, advice: c_int) {
    // SAFETY: no reference covers the pages, which are the test's own.
    ok(unsafe { libc::madvise(pointer(at), len, advice) });
}
