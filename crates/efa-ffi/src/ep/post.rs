//! What all calls that post have in common. All of it is inlined into each of them.
//!
//! Every `unsafe fn` here, and every entry point that uses one, has the same contract: its buffers
//! are kept as fi_msg(3) demands.

use std::marker::PhantomData;
use std::ops::Deref;

use efa_ext::{Error, FiAddr, Flags, Iov, Match, Msg};

use super::buffers::Buffers;
use super::{Ep, Raw};
use crate::abi::*;
use crate::errno::Result;

/// Defines entry points, each with its body inside `guard`. They are generic over `R` and `LOCKED`,
/// which the first argument, an [`Enabled`], carries.
macro_rules! calls {
    (
        R: $bound:ident;
        $(fn $name:ident($ep:ident, $($argument:ident: $type:ty),* $(,)?) $body:block)*
    ) => {$(
        unsafe extern "C" fn $name<R: $bound, const LOCKED: bool>(
            $ep: &$crate::ep::post::Enabled<R, LOCKED>,
            $($argument: $type),*
        ) -> isize {
            $crate::boundary::guard(
                #[inline(always)]
                // SAFETY: by the contract in `post.rs`.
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

/// An endpoint as its tables see it: enabled, of the kind `R`, and locked or not as chosen then.
/// Only C makes one, by calling through those tables.
#[repr(transparent)]
pub struct Enabled<R, const LOCKED: bool>(Ep, PhantomData<R>);

impl<R, const LOCKED: bool> Deref for Enabled<R, LOCKED> {
    type Target = Ep;

    #[inline(always)]
    fn deref(&self) -> &Ep {
        &self.0
    }
}

impl Ep {
    /// # Safety
    /// The endpoint is enabled, and `R` and `locked` are as they were chosen then.
    #[inline(always)]
    pub(super) unsafe fn with_enabled<R: Raw, T>(
        &self,
        locked: bool,
        action: impl FnOnce(&mut R) -> T,
    ) -> T {
        // SAFETY: by the caller. Without `locked`, the threading model keeps other threads out.
        unsafe {
            self.raw.with(
                locked,
                #[inline(always)]
                |raw| action(R::of(raw.as_mut().unwrap_unchecked()).unwrap_unchecked()),
            )
        }
    }

    /// Narrows `wanted` to `source`, if that names a peer and receives are directed.
    #[inline(always)]
    pub(super) fn directed(&self, wanted: Match, source: u64) -> Match {
        FiAddr(source | self.source_mask).known().map_or(wanted, |peer| wanted.from(peer))
    }
}

impl<R: Raw, const LOCKED: bool> Enabled<R, LOCKED> {
    #[inline(always)]
    pub fn call(&self, action: impl FnOnce(&mut R) -> std::result::Result<(), Error>) -> Result {
        // SAFETY: see the type.
        unsafe {
            self.with_enabled(
                LOCKED,
                #[inline(always)]
                |raw| Ok(action(raw)?),
            )
        }
    }

    /// # Safety
    /// See the module.
    #[inline(always)]
    pub unsafe fn post(
        &self,
        buffers: impl Buffers,
        action: impl FnOnce(&mut R, &[Iov]) -> std::result::Result<(), Error>,
    ) -> Result {
        // SAFETY: by the caller.
        let iovs = unsafe { buffers.iovs(1) }?;
        self.call(
            #[inline(always)]
            |raw| action(raw, iovs.as_ref()),
        )
    }

    /// # Safety
    /// See the module.
    #[inline(always)]
    pub unsafe fn send(
        &self,
        buffers: impl Buffers,
        msg: Msg,
        context: Context,
        flags: Flags,
    ) -> Result {
        // SAFETY: by the caller.
        unsafe {
            self.post(
                buffers,
                #[inline(always)]
                |raw, iovs| raw.send(iovs, msg, context, flags),
            )
        }
    }

    /// # Safety
    /// See the module.
    #[inline(always)]
    pub unsafe fn recv(
        &self,
        buffers: impl Buffers,
        wanted: Match,
        context: Context,
        flags: u64,
    ) -> Result {
        // The default flags may ask for multi-receive buffers, which only untagged messages have.
        let among = if wanted.tag.is_none() { super::RX_OP_FLAGS } else { FI_COMPLETION };
        let flags = super::op_flags::heeded(flags, among);
        // SAFETY: by the caller.
        unsafe {
            self.post(
                buffers,
                #[inline(always)]
                |raw, iovs| raw.recv(iovs, wanted, context, flags),
            )
        }
    }
}
