//! The flags of operations: which a call may have, and which it gets by default.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use efa_ext::{Flags, Msg};

use crate::abi::*;
use crate::errno::{Result, check_flags};

/// A send that completes is in its peer's receive queue or ring, which meets the first two.
const LEVELS: u64 = FI_INJECT_COMPLETE | FI_TRANSMIT_COMPLETE | FI_DELIVERY_COMPLETE;
/// What the sending side may have by default.
pub const TX_OP_FLAGS: u64 = FI_COMPLETION | FI_INJECT | LEVELS;
/// What the receiving side may have by default.
pub const RX_OP_FLAGS: u64 = FI_COMPLETION | FI_MULTI_RECV;

/// Some programs also pass flags that only repeat what the call is.
const NAMES: u64 = FI_MSG | FI_TAGGED | FI_RMA | FI_ATOMIC | FI_SEND | FI_RECV | FI_READ | FI_WRITE;
/// What one operation of the sending side may have. The last is a hint that no device here takes.
const TX_FLAGS: u64 = TX_OP_FLAGS | FI_REMOTE_CQ_DATA | FI_MORE | NAMES | FI_EFA_WR_HIGH_PPS;
/// What any receive may have. Some programs pass the flags of their sends, which ask nothing of it.
pub const RECV_FLAGS: u64 = TX_FLAGS;

/// Keeps the flags that the engine heeds. Their values are libfabric's.
#[inline(always)]
pub fn heeded(flags: u64, among: u64) -> Flags {
    Flags::from_bits_retain(flags & among)
}

/// The flags of one direction.
#[derive(Default)]
pub struct OpFlags {
    /// For calls that take none. It includes `forced`.
    default: AtomicU64,
    /// `FI_COMPLETION`, unless completions are selective.
    forced: AtomicU64,
    /// `FI_DELIVERY_COMPLETE`, if a counter can tell when an injected write has completed.
    observable: AtomicU64,
}

impl OpFlags {
    pub fn new(default: u64) -> Self {
        Self { default: default.into(), ..Self::default() }
    }

    #[inline(always)]
    pub fn get(&self) -> u64 {
        self.default.load(Relaxed)
    }

    pub fn set(&self, flags: u64) {
        self.default.store(self.complete(flags), Relaxed);
    }

    /// The flags in effect for a call that brings its own.
    #[inline(always)]
    pub fn complete(&self, flags: u64) -> u64 {
        flags | self.forced.load(Relaxed)
    }

    pub fn force_completions(&self) {
        self.forced.store(FI_COMPLETION, Relaxed);
        self.set(self.get());
    }

    pub fn count_writes(&self) {
        self.observable.store(FI_DELIVERY_COMPLETE, Relaxed);
    }

    /// For an operation of the sending side that brings no flags.
    #[inline(always)]
    pub fn plain(&self) -> Flags {
        heeded(self.get(), FI_COMPLETION | FI_INJECT | FI_DELIVERY_COMPLETE)
    }

    /// For `fi_inject_write` and its kin. MPI flushes by waiting for their counter.
    #[inline(always)]
    pub fn injected_write(&self) -> Flags {
        heeded(self.get(), self.observable.load(Relaxed)) | Flags::INJECT
    }

    /// For one that brings `flags`, and `msg` with its data if they ask for that.
    #[inline(always)]
    pub fn flagged(&self, msg: Msg, data: u64, flags: u64) -> Result<(Msg, Flags)> {
        check_flags(flags, TX_FLAGS)?;
        let among = FI_COMPLETION | FI_INJECT | FI_DELIVERY_COMPLETE | FI_MORE;
        let msg = if flags & FI_REMOTE_CQ_DATA == 0 { msg } else { msg.data(data) };
        Ok((msg, heeded(self.complete(flags), among)))
    }

    /// The same for RMA and atomics. One that names no level of completion has the endpoint's, as
    /// in the C provider.
    #[inline(always)]
    pub fn flagged_rma(&self, msg: Msg, data: u64, flags: u64) -> Result<(Msg, Flags)> {
        let level = if flags & LEVELS == 0 { self.get() & LEVELS } else { 0 };
        self.flagged(msg, data, flags | level)
    }
}
