//! The stager against one flat run of bytes, on the stand-in for CUDA's driver.
// Other targets' tests run under an emulator, for which `cc` does not build.
#![cfg(all(target_os = "linux", target_arch = "x86_64", not(miri)))]
#![allow(unsafe_code)]

use std::ffi::{CString, c_int, c_long};
use std::process::Command;
use std::sync::{LazyLock, Mutex, MutexGuard, PoisonError};
use std::{ptr, slice};

use efa_core::internal::Stager;
use efa_core::{Access, Domain, Fabric, Fault, Iov, MemoryKind, Mr, RmaIov, Settings};
use efa_device::sim::{SimAttr, SimNet};
use proptest::collection::vec;
use proptest::prelude::*;

const MIB: usize = 1 << 20;
const PACKET: usize = 8864;

/// `struct standin` of `driver.h`.
#[repr(C)]
struct Standin {
    alloc: extern "C" fn(usize, c_int, &mut *mut u8, &mut c_int) -> *mut u8,
    _alloc_vmm: usize,
    free: extern "C" fn(*mut u8),
    _queries: [usize; 3],
    _abilities: [bool; 3],
    counts: Counts,
    failing: [c_long; 2],
    fails_late: bool,
}

#[derive(Clone, Copy, Default)]
#[repr(C)]
struct Counts {
    _calls: c_long,
    copies: c_long,
    pageable_copies: c_long,
    _waits: c_long,
    queued: c_long,
    most_queued: c_long,
    _others: [c_long; 4],
}

/// One test's turn on the stand-in.
struct Rig {
    standin: *mut Standin,
    domain: Domain,
    _turn: MutexGuard<'static, ()>,
}

fn load() -> usize {
    let source = concat!(env!("CARGO_MANIFEST_DIR"), "/../efa-ffi/tests/hmem/driver.c");
    let path = format!("{}/libcuda-{}.so", env!("CARGO_TARGET_TMPDIR"), std::process::id());
    let options = ["-shared", "-fPIC", "-Wl,-soname,libcuda.so.1", "-lpthread", "-ldl", "-o"];
    assert!(Command::new("cc").arg(source).args(options).arg(&path).status().unwrap().success());
    let name = CString::new(&*path).unwrap();
    // SAFETY: both names end in NUL. The loader later finds the library by its soname.
    let standin =
        unsafe { libc::dlsym(libc::dlopen(name.as_ptr(), libc::RTLD_NOW), c"g_standin".as_ptr()) };
    std::fs::remove_file(path).unwrap();
    assert!(!standin.is_null());
    standin.expose_provenance()
}

impl Rig {
    fn new() -> Self {
        static g_standin: LazyLock<usize> = LazyLock::new(load);
        static g_turn: Mutex<()> = Mutex::new(());
        let _turn = g_turn.lock().unwrap_or_else(PoisonError::into_inner);
        let device = SimNet::open(SimAttr::default()).device();
        let domain = Domain::open(&Fabric::from_device(device, Settings::default()), None).unwrap();
        let rig = Self { standin: ptr::with_exposed_provenance_mut(*g_standin), domain, _turn };
        rig.set(|it| (it.counts, it.failing, it.fails_late) = Default::default());
        rig
    }

    fn set<T>(&self, change: impl FnOnce(&mut Standin) -> T) -> T {
        // SAFETY: it is this thread's turn, and the stand-in is not running.
        change(unsafe { &mut *self.standin })
    }

    fn counts(&self) -> Counts {
        self.set(|it| it.counts)
    }

    /// Returns registered memory with `bytes`, on this GPU or else on the host.
    fn memory(&self, gpu: Option<c_int>, bytes: &[u8]) -> Memory {
        let ((alloc, free), mut view) = (self.set(|it| (it.alloc, it.free)), ptr::null_mut());
        let allocation = alloc(bytes.len() + 1, gpu.unwrap_or(0), &mut view, &mut 0);
        let (at, kind) = gpu.map_or((view, MemoryKind::Host), |_| (allocation, MemoryKind::Cuda));
        // SAFETY: the allocation has room for `bytes`, and `Memory` closes the region before it frees.
        unsafe {
            view.copy_from(bytes.as_ptr(), bytes.len());
            let mr = Mr::open(&self.domain, at, bytes.len(), kind, Access::all()).unwrap();
            let iov = Iov::new(at, bytes.len(), mr.desc());
            let remote = RmaIov { addr: at as u64, len: bytes.len() as u64, key: mr.key() };
            Memory { mr: Some(mr), iov, remote, view, allocation, free }
        }
    }
}

struct Memory {
    mr: Option<Mr>,
    iov: Iov,
    remote: RmaIov,
    view: *mut u8,
    allocation: *mut u8,
    free: extern "C" fn(*mut u8),
}

impl Memory {
    fn bytes(&self) -> Vec<u8> {
        // SAFETY: the view is mapped, and the stand-in moves bytes only within its calls.
        unsafe { slice::from_raw_parts(self.view, self.iov.size()) }.to_vec()
    }
}

impl Drop for Memory {
    fn drop(&mut self) {
        self.mr = None;
        (self.free)(self.allocation);
    }
}

fn pattern(seed: usize, len: usize) -> Vec<u8> {
    let mut bytes = Vec::from_iter((0..251).map(|i| (i + seed % 251) as u8)).repeat(len / 251 + 1);
    bytes.truncate(len);
    bytes
}

fn read(stager: &mut Stager, offset: usize, len: usize) -> Result<Vec<u8>, Fault> {
    let mut bytes = vec![0; len];
    stager.copy_out(offset, len, &mut bytes.as_mut_slice().into()).map(|()| bytes)
}

/// Offsets and lengths near the ends of pieces.
fn near_a_piece(pieces: usize) -> impl Strategy<Value = usize> {
    (0..=pieces, -40..40_isize).prop_map(|(n, by)| (n * MIB).saturating_add_signed(by))
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 60, failure_persistence: None, ..Default::default() })]

    #[test]
    fn any_order_moves_exactly_the_given_bytes(
        layout in vec((proptest::option::weighted(0.8, 0..2), near_a_piece(4)), 1..=4),
        steps in vec((prop::bool::weighted(0.7), near_a_piece(9), prop_oneof![4 => 0..90_usize, 1 => near_a_piece(2)]), 0..40),
    ) {
        let rig = Rig::new();
        let all = Vec::from_iter(layout.iter().map(|&(gpu, len)| rig.memory(gpu, &pattern(len, len))));
        let contents = || Vec::from_iter(all.iter().map(Memory::bytes)).concat();
        let (mut flat, mut stager) = (contents(), Stager::construct(&Vec::from_iter(all.iter().map(|it| it.iov))));
        for (seed, (is_write, offset, len)) in steps.into_iter().enumerate() {
            let range = offset.min(flat.len())..(offset + len).min(flat.len());
            if is_write {
                let bytes = pattern(seed, len);
                stager.copy_in(offset, bytes[..].into()).unwrap();
                flat[range.clone()].copy_from_slice(&bytes[..range.len()]);
            } else {
                prop_assert!(read(&mut stager, offset, range.len()).unwrap() == flat[range]);
            }
        }
        stager.finish().unwrap();
        prop_assert!(contents() == flat && rig.counts().queued == 0);
    }
}

#[test]
fn a_send_takes_one_copy_a_megabyte_and_starts_each_early() {
    let (rig, bytes) = (Rig::new(), pattern(1, 16 * MIB));
    let memory = rig.memory(Some(0), &bytes);
    let mut stager = Stager::construct(&[memory.iov]);
    for (index, packet) in bytes.chunks(PACKET).enumerate() {
        // Every post is refused once.
        for _ in 0..2 {
            assert!(read(&mut stager, index * PACKET, packet.len()).unwrap() == packet);
        }
        assert_eq!(rig.counts().queued, (index * PACKET + packet.len() <= 15 * MIB).into());
    }
    assert_eq!((rig.counts().copies, rig.counts().pageable_copies), (16, 0));
}

#[test]
fn a_reordered_receive_takes_one_copy_a_megabyte_and_waits_late() {
    let (rig, bytes) = (Rig::new(), pattern(1, 16 * MIB));
    let memory = rig.memory(Some(1), &pattern(2, 16 * MIB));
    let mut stager = Stager::construct(&[memory.iov]);
    let packets = Vec::from_iter(bytes.chunks(PACKET).enumerate());
    for &(index, packet) in packets.chunks(64).flat_map(|window| window.iter().rev()) {
        stager.copy_in(index * PACKET, packet.into()).unwrap();
    }
    stager.finish().unwrap();
    let Counts { copies, pageable_copies, most_queued, .. } = rig.counts();
    assert!(memory.bytes() == bytes && most_queued > 1);
    assert_eq!((copies, pageable_copies), (16, 0));
}

#[test]
fn operations_beyond_the_pinned_buffers_use_the_heap() {
    let (rig, bytes) = (Rig::new(), pattern(1, 100));
    let memory = rig.memory(Some(0), &bytes);
    let mut stagers = Vec::from_iter((0..60).map(|_| Stager::construct(&[memory.iov])));
    stagers.iter_mut().for_each(|stager| assert_eq!(read(stager, 0, 100).unwrap(), bytes));
    assert_eq!(rig.counts().pageable_copies, 12);
}

#[test]
fn a_failed_copy_fails_the_operation_however_late_it_is_reported() {
    for fails_late in [false, true] {
        let (rig, bytes) = (Rig::new(), pattern(1, 2 * MIB));
        let memory = rig.memory(Some(0), &bytes);
        rig.set(|it| (it.failing, it.fails_late) = ([1, 2], fails_late));
        let mut stager = Stager::construct(&[memory.iov]);
        assert_eq!(stager.copy_in(0, bytes[..].into()).is_ok(), fails_late);
        assert_eq!([stager.finish(), stager.finish()], [Err(Fault::COPY_FAILED); 2]);
        rig.set(|it| it.failing = [3, 4]);
        let mut stager = Stager::construct(&[memory.iov]);
        assert_eq!(read(&mut stager, 0, 2 * MIB).err(), Some(Fault::COPY_FAILED));
    }
}

#[test]
fn closing_a_region_ends_a_peers_copies() {
    let (rig, old, new) = (Rig::new(), pattern(1, 2 * MIB), pattern(2, MIB + 100));
    let mut memory = rig.memory(Some(0), &old);
    let ranges = [memory.remote];
    let construct = || Stager::construct_for_peer(&rig.domain, &ranges, Access::REMOTE_WRITE);
    let mut stager = construct().unwrap();
    stager.copy_in(0, new[..].into()).unwrap();
    assert_eq!(rig.counts().queued, 1);
    memory.mr = None;
    assert_eq!((rig.counts().queued, stager.finish()), (0, Err(Fault::BAD_REMOTE_KEY)));
    assert!(memory.bytes() == [&new[..MIB], &old[MIB..]].concat());
    assert_eq!(construct().err(), Some(Fault::BAD_REMOTE_KEY));
}
