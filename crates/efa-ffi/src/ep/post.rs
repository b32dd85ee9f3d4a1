//! The path that every data transfer call takes: it turns the C arguments into flags and
//! [`Iov`]s, takes the endpoint's lock if it needs one, and posts to the raw endpoint.
//!
//! All of it is inlined into each entry point of `msg.rs`, `tagged.rs`, `rma.rs` and `atomic.rs`.

use std::borrow::BorrowMut;
use std::marker::PhantomData;
use std::ops::Deref;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use efa_core::internal::IovList;
use efa_core::{Desc, Error, FiAddr, Flags, IOV_LIMIT, Iov, Match, Msg, RawDirectEp, RmaIov};
use efa_rdm::RawEp;

use super::{Ep, RawSlot};
use crate::abi::*;
use crate::boundary::{Result, check_flags, fail, require};
use crate::caps::{COMPLETION_LEVELS, RX_OP_FLAGS, TX_OP_FLAGS};
use crate::cq::Pollable;
use crate::ep_type::RdmOrDirect;
use crate::lock::OptionalLock;

/// Defines entry points, each with its body inside `c_call`. They are generic over the `R` and
/// `LOCKED` of their first argument, an [`EnabledEp`].
macro_rules! calls {
    (
        R: $bound:ident;
        $(fn $name:ident($ep:ident, $($argument:ident: $type:ty),* $(,)?) $body:block)*
    ) => {$(
        unsafe extern "C" fn $name<R: $bound, const LOCKED: bool>(
            $ep: &$crate::ep::post::EnabledEp<R, LOCKED>,
            $($argument: $type),*
        ) -> isize {
            $crate::boundary::c_call(
                #[inline(always)]
                // SAFETY: a body only reads the call's arrays and posts its buffers. fi_msg(3)
                // requires arrays of the given counts, and buffers that are valid until completion.
                || unsafe { $body },
            )
        }
    )*};
}

/// Defines `ops`, which picks a table for the directions whose operations can complete.
macro_rules! directional_ops {
    (R: $bound:ident; $table:ident: $base:expr; tx: $($tx:ident)*; rx: $($rx:ident)*) => {
        pub fn ops<R: $bound, const LOCKED: bool>(directions: u64) -> &'static $table {
            const fn sending<R: $bound, const LOCKED: bool>(base: $table) -> $table {
                table!($table { $($tx: $tx::<R, LOCKED>,)* ..base })
            }
            const fn receiving<R: $bound, const LOCKED: bool>(base: $table) -> $table {
                table!($table { $($rx: $rx::<R, LOCKED>,)* ..base })
            }
            match (directions & FI_SEND != 0, directions & FI_RECV != 0) {
                (false, false) => const { &$base },
                (true, false) => const { &sending::<R, LOCKED>($base) },
                (false, true) => const { &receiving::<R, LOCKED>($base) },
                (true, true) => const { &sending::<R, LOCKED>(receiving::<R, LOCKED>($base)) },
            }
        }
    };
}

pub(super) use {calls, directional_ops};

type Posted = std::result::Result<(), Error>;

/// Declares [`RawOps`] with these methods, and forwards each to both raw endpoints.
macro_rules! raw_ops {
    ($(fn $name:ident($($argument:ident: $type:ty),*);)*) => {
        /// The operations that both raw endpoints have. The entry points are generic over it.
        pub trait RawOps: Pollable {
            /// Whether a delivery-complete send waits until a receive has taken its message.
            const HAS_RECEIPTS: bool;

            /// Returns the slot, if it is for an endpoint of this type.
            fn slot(any: &RawSlot) -> Option<&OptionalLock<Option<Self>>>;
            $(fn $name(&mut self, $($argument: $type),*) -> Posted;)*
        }

        raw_ops!(RawEp, Rdm, $($name($($argument: $type),*))*);
        raw_ops!(RawDirectEp, Direct, $($name($($argument: $type),*))*);
    };
    ($raw:ident, $variant:ident, $($name:ident($($argument:ident: $type:ty),*))*) => {
        impl RawOps for $raw {
            const HAS_RECEIPTS: bool = matches!(RdmOrDirect::<(), ()>::$variant(()), RdmOrDirect::Rdm(()));

            #[inline]
            fn slot(any: &RawSlot) -> Option<&OptionalLock<Option<Self>>> {
                if let RdmOrDirect::$variant(slot) = any { Some(slot) } else { None }
            }

            $(#[inline(always)]
            fn $name(&mut self, $($argument: $type),*) -> Posted {
                $raw::$name(self, $($argument),*)
            })*
        }
    };
}

raw_ops! {
    fn send(iovs: &[Iov], msg: Msg, context: usize, flags: Flags);
    fn recv(iovs: &[Iov], filter: Match, context: usize, flags: Flags);
    fn write(iovs: &[Iov], to: &[RmaIov], msg: Msg, context: usize, flags: Flags);
    fn read(iovs: &[Iov], from: &[RmaIov], msg: Msg, context: usize, flags: Flags);
}

/// The raw endpoint that also has tagged messages and atomics.
pub trait RdmOps: RawOps + BorrowMut<RawEp> {}

impl RdmOps for RawEp {}

/// An enabled endpoint whose raw endpoint is an `R`, and which needs its lock if `LOCKED`.
///
/// Rust code never makes one. C passes one to the tables that `fi_enable` installed for `R` and
/// `LOCKED`.
#[repr(transparent)]
pub struct EnabledEp<R, const LOCKED: bool>(Ep, PhantomData<R>);

impl<R, const LOCKED: bool> Deref for EnabledEp<R, LOCKED> {
    type Target = Ep;

    #[inline]
    fn deref(&self) -> &Ep {
        &self.0
    }
}

impl<R: RawOps, const LOCKED: bool> EnabledEp<R, LOCKED> {
    /// Runs `action` on the raw endpoint.
    #[inline(always)]
    pub fn call(&self, action: impl FnOnce(&mut R) -> Posted) -> Result {
        // SAFETY: `fi_enable` put an `R` in the slot before it installed the tables for `R`. It
        // left `LOCKED` false only if the threading model serializes all uses of the endpoint.
        unsafe {
            R::slot(&self.raw).unwrap_unchecked().with(
                LOCKED,
                #[inline(always)]
                |raw| Ok(action(raw.as_mut().unwrap_unchecked())?),
            )
        }
    }

    /// Posts a send.
    #[inline(always)]
    pub fn send(&self, iovs: &[Iov], msg: Msg, context: Context, flags: Flags) -> Result {
        self.call(
            #[inline(always)]
            |raw| raw.send(iovs, msg, context, flags),
        )
    }

    /// Posts a receive.
    #[inline(always)]
    pub fn recv(&self, iovs: &[Iov], filter: Match, context: Context, flags: u64) -> Result {
        // The default flags may have `FI_MULTI_RECV`, which applies only to untagged receives.
        let mask = if filter.tag.is_none() { RX_OP_FLAGS | FI_MORE } else { FI_COMPLETION };
        let flags = masked(flags, mask);
        self.call(
            #[inline(always)]
            |raw| raw.recv(iovs, filter, context, flags),
        )
    }

    /// Restricts `filter` to `source`, if that is a peer and the endpoint has `FI_DIRECTED_RECV`.
    #[inline]
    pub fn directed(&self, filter: Match, source: u64) -> Match {
        FiAddr(source | self.source_mask).known().map_or(filter, |peer| filter.from(peer))
    }
}

/// Flags that only repeat what the call is, which some applications pass.
const OP_TYPES: u64 =
    FI_MSG | FI_TAGGED | FI_RMA | FI_ATOMIC | FI_SEND | FI_RECV | FI_READ | FI_WRITE;
/// The flags that a `*msg` call may have. Receives accept them all too, because
/// some applications pass the flags of their sends.
pub const MSG_FLAGS: u64 =
    TX_OP_FLAGS | FI_REMOTE_CQ_DATA | FI_MORE | OP_TYPES | FI_EFA_WR_HIGH_PPS;

/// Returns the `flags` that are in `mask`. [`Flags`] has libfabric's values.
#[inline]
pub fn masked(flags: u64, mask: u64) -> Flags {
    Flags::from_bits_retain(flags & mask)
}

/// The operation flags of one direction of an endpoint.
#[derive(Default)]
pub struct OpFlags {
    /// The flags of calls that have no flags argument. They include `forced`.
    default: AtomicU64,
    /// `FI_COMPLETION`, unless the CQ was bound with `FI_SELECTIVE_COMPLETION`.
    forced: AtomicU64,
    /// `FI_DELIVERY_COMPLETE` if a counter counts writes, and so shows when an inject completes.
    inject_level: AtomicU64,
}

impl OpFlags {
    pub fn new(default: u64) -> Self {
        Self { default: default.into(), ..Self::default() }
    }

    #[inline]
    pub fn get(&self) -> u64 {
        self.default.load(Relaxed)
    }

    pub fn set(&self, flags: u64) {
        self.default.store(self.with_forced(flags), Relaxed);
    }

    /// Returns the flags in effect for a call that was given `flags`.
    #[inline]
    pub fn with_forced(&self, flags: u64) -> u64 {
        flags | self.forced.load(Relaxed)
    }

    pub fn force_completions(&self) {
        self.forced.store(FI_COMPLETION, Relaxed);
        self.set(self.get());
    }

    pub fn count_writes(&self) {
        self.inject_level.store(FI_DELIVERY_COMPLETE, Relaxed);
    }

    /// Returns the flags for a transmit call that has no flags argument.
    #[inline]
    pub fn for_tx(&self) -> Flags {
        masked(self.get(), FI_COMPLETION | FI_INJECT | FI_DELIVERY_COMPLETE)
    }

    /// Returns the flags for an injected write or atomic. MPI flushes those through their counter.
    #[inline]
    pub fn for_inject_write(&self) -> Flags {
        masked(self.get(), self.inject_level.load(Relaxed)) | Flags::INJECT
    }

    /// Checks the flags of a `*msg` call, and attaches `data` if they have `FI_REMOTE_CQ_DATA`.
    #[inline]
    pub fn for_tx_msg(&self, msg: Msg, data: u64, flags: u64) -> Result<(Msg, Flags)> {
        check_flags(flags, MSG_FLAGS)?;
        let mask = FI_COMPLETION | FI_INJECT | FI_DELIVERY_COMPLETE | FI_MORE | FI_EFA_WR_HIGH_PPS;
        let msg = if flags & FI_REMOTE_CQ_DATA == 0 { msg } else { msg.data(data) };
        Ok((msg, masked(self.with_forced(flags), mask)))
    }

    /// [`Self::for_tx_msg`] for a send on an `R`. MPICH limits its unexpected messages with
    /// `FI_MATCH_COMPLETE`, which a receipt proves.
    #[inline]
    pub fn for_send_msg<R: RawOps>(&self, msg: Msg, data: u64, flags: u64) -> Result<(Msg, Flags)> {
        let awaits_match = R::HAS_RECEIPTS && flags & FI_MATCH_COMPLETE != 0;
        let flags =
            if awaits_match { flags & !FI_MATCH_COMPLETE | FI_DELIVERY_COMPLETE } else { flags };
        self.for_tx_msg(msg, data, flags)
    }

    /// [`Self::for_tx_msg`] for RMA and atomics. As in the C provider, a call that names no
    /// completion level gets the endpoint's.
    #[inline]
    pub fn for_rma_msg(&self, msg: Msg, data: u64, flags: u64) -> Result<(Msg, Flags)> {
        let level = if flags & COMPLETION_LEVELS == 0 { self.get() & COMPLETION_LEVELS } else { 0 };
        self.for_tx_msg(msg, data, flags | level)
    }
}

/// The local buffers of a call, as its C arguments give them.
pub trait Buffers: Copy {
    const IS_PRESENT: bool = true;

    /// Converts the buffers, whose lengths count elements of `unit` bytes.
    ///
    /// # Safety
    /// The arrays have their counts, and the memory stays valid until the operation completes.
    unsafe fn iovs(self, unit: usize) -> Result<impl AsRef<[Iov]>>;
}

/// One buffer: its address, length and memory descriptor.
#[derive(Clone, Copy)]
pub struct Single(pub *const u8, pub usize, pub u64);

/// An array of iovecs, an array of their memory descriptors or null, and the count.
#[derive(Clone, Copy)]
pub struct Vector(pub Array<iovec>, pub Array<u64>, pub usize);

/// The buffers that an atomic call does not have. The type removes their code.
#[derive(Clone, Copy)]
pub struct NoBuffers;

#[inline]
pub fn bytes(count: usize, unit: usize) -> Result<usize> {
    count
        .checked_mul(unit)
        .ok_or_else(|| fail(FI_EMSGSIZE, "a count overflows when converted to bytes"))
}

#[inline]
pub fn check_count(ranges: usize) -> Result {
    require(ranges <= IOV_LIMIT, FI_EINVAL, "there are more iovecs than iov_limit")
}

impl Buffers for Single {
    #[inline]
    unsafe fn iovs(self, unit: usize) -> Result<impl AsRef<[Iov]>> {
        let Self(buf, len, desc) = self;
        if buf.is_null() {
            std::hint::cold_path();
            require(len == 0, FI_EINVAL, "a buffer is NULL, but its length is not 0")?;
        }
        // SAFETY: `buf` is null only if `len` is 0, and the caller keeps the memory valid.
        Ok([unsafe { Iov::new(buf, bytes(len, unit)?, Desc::from_bits(desc)) }])
    }
}

impl Buffers for Vector {
    #[inline]
    unsafe fn iovs(self, unit: usize) -> Result<impl AsRef<[Iov]>> {
        let Self(ranges, descs, count) = self;
        check_count(count)?;
        let mut iovs = IovList::new();
        // SAFETY: both arrays have `count` elements, and the caller keeps each range valid.
        unsafe {
            let descs = if descs.is_null() { &[] } else { descs.read(count)? };
            for (index, range) in ranges.read(count)?.iter().enumerate() {
                let desc = descs.get(index).copied().unwrap_or(0);
                iovs.push(Single(range.iov_base, range.iov_len, desc).iovs(unit)?.as_ref()[0]);
            }
        }
        Ok(iovs)
    }
}

impl Buffers for NoBuffers {
    const IS_PRESENT: bool = false;

    #[inline]
    unsafe fn iovs(self, _unit: usize) -> Result<impl AsRef<[Iov]>> {
        Ok([])
    }
}
