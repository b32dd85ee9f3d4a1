//! A process for each test, a domain, and memory to map and unmap.

use std::ffi::{c_int, c_void};
use std::fmt::Display;
use std::process::Command;
use std::sync::LazyLock;
use std::{env, ptr, thread};

use efa_core::internal::Pinned;
use efa_core::*;
use efa_device::sim::{SimAttr, SimNet};
use efa_os::memory::MemoryMonitor;

/// A multiple of every page size.
pub const PAGE: usize = 64 << 10;
pub const LEN: usize = 4 * PAGE;
pub const ANONYMOUS: c_int = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS;

/// Runs the calling test in two processes of its own, since a process's monitors share a source.
/// The second is denied userfaultfd, as in Docker.
pub fn alone(test: impl FnOnce()) {
    alone_as("", test);
}

/// For a test that has several variants, each with its own processes.
pub fn alone_as(variant: impl Display, test: impl FnOnce()) {
    const NAME: &str = "EFA_TEST_ALONE";
    let [usual, denied] = ["usual", "denied"].map(|system| format!("{system}{variant}"));
    if let Ok(asked) = env::var(NAME) {
        // SAFETY: it only sets a timer.
        unsafe { libc::alarm(100) };
        (asked == denied).then(deny_userfaultfd);
        (asked == usual || asked == denied).then(test);
        return;
    }
    // A sanitizer makes system calls of its own, so under one the hooks are refused.
    let can_hook = env::var_os("ASAN_OPTIONS").is_none();
    let runs = [can_hook.then_some(denied), g_has_userfaultfd.then_some(usual)];
    for run in runs.into_iter().flatten() {
        let mut again = Command::new(env::current_exe().unwrap());
        again.args(["--exact", thread::current().name().unwrap(), "--nocapture"]).env(NAME, &run);
        let output = again.stderr(std::io::stderr()).output().unwrap();
        let text = String::from_utf8_lossy(&output.stdout);
        assert!(text.contains("ok. 1 passed"), "{run}: {output:?}");
    }
    if !*g_has_userfaultfd {
        efa_harness::skip("needs userfaultfd; only the run without it was made");
    }
}

static g_has_userfaultfd: LazyLock<bool> = LazyLock::new(has_userfaultfd);

fn deny_userfaultfd() {
    let step = |code: u32, k, jf| libc::sock_filter { code: code as u16, jt: 0, jf, k };
    let mut steps = [
        step(libc::BPF_LD | libc::BPF_W | libc::BPF_ABS, 0, 0),
        step(libc::BPF_JMP | libc::BPF_JEQ, libc::SYS_userfaultfd as u32, 1),
        step(libc::BPF_RET, libc::SECCOMP_RET_ERRNO | libc::EPERM as u32, 0),
        step(libc::BPF_RET, libc::SECCOMP_RET_ALLOW, 0),
    ];
    let filter = libc::sock_fprog { len: steps.len() as u16, filter: steps.as_mut_ptr() };
    // SAFETY: the filter lives through the call.
    unsafe {
        ok(libc::prctl(libc::PR_SET_NO_NEW_PRIVS, 1_usize, 0_usize, 0_usize, 0_usize));
        ok(libc::prctl(libc::PR_SET_SECCOMP, libc::SECCOMP_MODE_FILTER as usize, &filter));
    }
}

pub fn has_userfaultfd() -> bool {
    MemoryMonitor::construct().unwrap().source() == "userfaultfd"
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
