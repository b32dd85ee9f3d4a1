//! A process's registrations, address handles and armed completion queues.

use std::ops::Range;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicU32, AtomicU64, AtomicUsize};

use efa_os::ipc::Shareable;

use super::lock::Lock;
use crate::limits;
use crate::memory::Span;
use crate::node::Node;
use crate::work::Fault;
use efa_ibv::sys::{IBV_ACCESS_LOCAL_WRITE, ibv_sge};

/// A registration: `len` bytes at `base`, which requests know as `iova`.
#[derive(Clone, Copy)]
pub struct Region {
    pub pd: u32,
    pub access: u32,
    pub iova: u64,
    pub base: usize,
    pub len: usize,
}

pub enum Denial {
    /// The key, the range or the access is wrong.
    Forbidden,
    /// The memory that was registered is gone.
    Unmapped,
}

#[repr(C)]
struct Mr {
    /// Held during RDMA, so that none goes on after deregistration.
    lock: Lock,
    /// 0 while the entry is free.
    key: AtomicU32,
    /// Equal to `key` once the memory has been unmapped.
    stale_key: AtomicU32,
    pd: AtomicU32,
    access: AtomicU32,
    iova: AtomicU64,
    base: AtomicUsize,
    len: AtomicUsize,
}

#[repr(C)]
struct Ah {
    /// 0 while the entry is free.
    pd: AtomicU32,
    node: AtomicU64,
}

/// Only the owner writes here, but for locks and for disarming.
#[repr(C)]
pub struct Tables {
    /// The id of a thread of the owner. The kernel clears it when that thread ends, however it does.
    pub lifeline: AtomicU32,
    /// How many entries have ever been in use.
    mr_reach: AtomicUsize,
    ah_reach: [AtomicUsize; limits::ADAPTERS],
    /// What to write to the queue's channel at its next completion, or 0.
    armed: [AtomicU32; limits::ADAPTERS * limits::CQ],
    ahs: [[Ah; limits::AH]; limits::ADAPTERS],
    mrs: [Mr; limits::MR],
}

// SAFETY: `Tables` holds only atomics, so any bytes are valid and any process may write them.
unsafe impl Shareable for Tables {}

impl Tables {
    pub fn is_alive(&self) -> bool {
        self.lifeline.load(Acquire) & libc::FUTEX_TID_MASK != 0
    }

    pub fn arm(&self, cq: usize, token: u32) {
        self.armed[cq].store(token, SeqCst);
    }

    /// The token with which `cq` was armed, for one caller.
    pub fn disarm(&self, cq: usize) -> Option<u32> {
        let armed = self.armed.get(cq).filter(|armed| armed.load(SeqCst) != 0)?;
        Some(armed.swap(0, SeqCst)).filter(|&token| token != 0)
    }

    /// `pd` 0 frees the number.
    pub fn ah_set(&self, adapter: usize, ahn: usize, pd: u32, node: Node) {
        self.ahs[adapter][ahn].node.store(node.0, Relaxed);
        self.ahs[adapter][ahn].pd.store(pd, Release);
        self.ah_reach[adapter].fetch_max(ahn + 1, Release);
    }

    pub fn ah_node(&self, adapter: usize, pd: u32, ahn: u16) -> Option<Node> {
        let ah = self.ahs[adapter].get(usize::from(ahn))?;
        (ah.pd.load(Acquire) == pd).then(|| Node(ah.node.load(Relaxed)))
    }

    pub fn ah_find(&self, adapter: usize, pd: u32, node: Node) -> Option<u16> {
        let reach = self.ah_reach[adapter].load(Acquire) as u16;
        (0..reach).find(|&ahn| self.ah_node(adapter, pd, ahn) == Some(node))
    }

    /// The lower bits of a key are its entry's index.
    fn mr(&self, key: u32) -> &Mr {
        &self.mrs[key as usize % limits::MR]
    }

    pub fn mr_insert(&self, key: u32, region: Region) {
        let mr = self.mr(key);
        mr.stale_key.store(0, Relaxed);
        mr.pd.store(region.pd, Relaxed);
        mr.access.store(region.access, Relaxed);
        mr.iova.store(region.iova, Relaxed);
        mr.base.store(region.base, Relaxed);
        mr.len.store(region.len, Relaxed);
        mr.key.store(key, Release);
        self.mr_reach.fetch_max(key as usize % limits::MR + 1, Release);
    }

    pub fn mr_remove(&self, key: u32, pid: u32) {
        self.mr(key).lock.with(pid, || self.mr(key).key.store(0, Release));
    }

    /// Runs `work`, during which `key` cannot be deregistered.
    pub fn mr_held<T>(&self, key: u32, pid: u32, work: impl FnOnce() -> T) -> T {
        self.mr(key).lock.with(pid, work)
    }

    /// Where the bytes of `sge` are in the owner's address space.
    pub fn locate(&self, sge: ibv_sge, pd: u32, access: u32) -> Result<usize, Denial> {
        let mr = self.mr(sge.lkey);
        let is_granted = sge.lkey != 0
            && mr.key.load(Acquire) == sge.lkey
            && mr.pd.load(Relaxed) == pd
            && mr.access.load(Relaxed) & access == access;
        let offset = sge.addr.wrapping_sub(mr.iova.load(Relaxed)) as usize;
        if !is_granted || offset.saturating_add(sge.length as usize) > mr.len.load(Relaxed) {
            return Err(Denial::Forbidden);
        }
        if mr.stale_key.load(Relaxed) == sge.lkey {
            return Err(Denial::Unmapped);
        }
        Ok(mr.base.load(Relaxed) + offset)
    }

    /// The memory of `sge`. These must be this process's own tables.
    pub fn span(&self, sge: ibv_sge, pd: u32, is_written: bool) -> Result<Span, Fault> {
        if sge.length == 0 {
            return Ok(Span::default());
        }
        match self.locate(sge, pd, if is_written { IBV_ACCESS_LOCAL_WRITE } else { 0 }) {
            // SAFETY: the program registered it for this, and was not seen to unmap it.
            Ok(at) => Ok(unsafe { Span::new(at, sge.length as usize) }),
            Err(Denial::Forbidden) => Err(Fault::BadLkey),
            Err(Denial::Unmapped) => {
                let ibv_sge { addr, length, lkey } = sge;
                report!(
                    "lkey {lkey:#x} is used for {length} bytes at {addr:#x}, but its memory was unmapped after registration"
                );
                Err(Fault::BadLkey)
            }
        }
    }

    /// Marks each registration as stale that overlaps `range` in a part that `is_gone`. It takes no
    /// lock and allocates nothing, so it can be called from anywhere.
    pub fn unmapped(&self, range: Range<usize>, is_gone: impl Fn(Range<usize>) -> bool) {
        for mr in self.mrs.iter().take(self.mr_reach.load(Acquire)) {
            let (key, base) = (mr.key.load(Acquire), mr.base.load(Relaxed));
            let overlap = range.start.max(base)..range.end.min(base + mr.len.load(Relaxed));
            if key != 0 && !overlap.is_empty() && is_gone(overlap) {
                mr.stale_key.store(key, Relaxed);
            }
        }
    }
}
