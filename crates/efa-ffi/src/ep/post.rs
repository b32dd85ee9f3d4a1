//! What the untagged and the tagged calls share. All of it is inlined into each of them.
//!
//! Every `unsafe fn` here, and every entry point that uses one, has the same contract: it is called
//! through the tables of an enabled endpoint, with buffers that are kept as fi_msg(3) demands.

use efa_ext::{Desc, Error, FiAddr, Flags, IOV_LIMIT, Iov, IovList, Match, Msg, RawEp};

use super::Ep;
use crate::abi::*;
use crate::errno::{Result, check_flags, require};

/// What a send may have by default. One that completes is in its peer's receive queue or ring,
/// which is both `FI_INJECT_COMPLETE` and `FI_TRANSMIT_COMPLETE`.
pub const TX_OP_FLAGS: u64 =
    FI_COMPLETION | FI_INJECT | FI_INJECT_COMPLETE | FI_TRANSMIT_COMPLETE | FI_DELIVERY_COMPLETE;
/// What a receive may have by default.
pub const RX_OP_FLAGS: u64 = FI_COMPLETION;

/// What one send may have. Some programs also pass flags that only repeat what the call is.
const SEND_FLAGS: u64 = TX_OP_FLAGS | FI_REMOTE_CQ_DATA | FI_MORE | FI_SEND | FI_MSG | FI_TAGGED;
/// What one receive may have.
pub const RECV_FLAGS: u64 =
    RX_OP_FLAGS | FI_REMOTE_CQ_DATA | FI_MORE | FI_RECV | FI_MSG | FI_TAGGED;

/// Defines entry points that are generic over `LOCKED`, each with its body inside `guard`.
macro_rules! calls {
    ($(fn $name:ident($($argument:ident: $type:ty),* $(,)?) $body:block)*) => {$(
        unsafe extern "C" fn $name<const LOCKED: bool>($($argument: $type),*) -> isize {
            $crate::boundary::guard(
                #[inline(always)]
                // SAFETY: by the contract in `post.rs`.
                || unsafe { $body },
            )
        }
    )*};
}

/// Defines `ops`, which picks a table for the directions that have a completion queue.
macro_rules! directional_ops {
    ($table:ident) => {
        pub fn ops<const LOCKED: bool>(directions: u64) -> &'static $table {
            const fn sending<const LOCKED: bool>(base: $table) -> $table {
                table!($table {
                    send: send::<LOCKED>,
                    sendv: sendv::<LOCKED>,
                    sendmsg: sendmsg::<LOCKED>,
                    inject: inject::<LOCKED>,
                    senddata: senddata::<LOCKED>,
                    injectdata: injectdata::<LOCKED>,
                    ..base
                })
            }
            const fn receiving<const LOCKED: bool>(base: $table) -> $table {
                table!($table {
                    recv: recv::<LOCKED>,
                    recvv: recvv::<LOCKED>,
                    recvmsg: recvmsg::<LOCKED>,
                    ..base
                })
            }
            const NEITHER: $table = $table::refusing::<FI_EOPNOTSUPP>();
            match directions {
                FI_SEND => const { &sending::<LOCKED>(NEITHER) },
                FI_RECV => const { &receiving::<LOCKED>(NEITHER) },
                _ => const { &sending::<LOCKED>(receiving::<LOCKED>(NEITHER)) },
            }
        }
    };
}

pub(super) use {calls, directional_ops};

/// The buffers of a call, in either of C's two forms.
pub trait Buffers: Copy {
    /// # Safety
    /// See the module.
    unsafe fn iovs(self) -> Result<impl AsRef<[Iov]>>;
}

/// An address, a length and a descriptor.
#[derive(Clone, Copy)]
pub struct One(pub *const u8, pub usize, pub u64);

/// Ranges, their descriptors if there are any, and a count.
#[derive(Clone, Copy)]
pub struct Many(pub Array<iovec>, pub Array<u64>, pub usize);

impl Buffers for One {
    #[inline(always)]
    unsafe fn iovs(self) -> Result<impl AsRef<[Iov]>> {
        let Self(buf, len, desc) = self;
        require(
            !buf.is_null() || len == 0,
            FI_EINVAL,
            "a buffer is NULL, but its length is not 0",
        )?;
        // SAFETY: by the caller.
        Ok([unsafe { Iov::new(buf, len, Desc::from_bits(desc)) }])
    }
}

impl Buffers for Many {
    #[inline(always)]
    unsafe fn iovs(self) -> Result<impl AsRef<[Iov]>> {
        let Self(ranges, descs, count) = self;
        require(count <= IOV_LIMIT, FI_EINVAL, "there are more ranges than iov_limit")?;
        let mut iovs = IovList::new();
        // SAFETY: by the caller.
        unsafe {
            let descs = if descs.is_null() { &[] } else { descs.read(count)? };
            for (index, range) in ranges.read(count)?.iter().enumerate() {
                let desc = descs.get(index).copied().unwrap_or(0);
                iovs.push(One(range.iov_base, range.iov_len, desc).iovs()?.as_ref()[0]);
            }
        }
        Ok(iovs)
    }
}

/// Keeps the flags that the engine heeds. Their values are libfabric's.
#[inline(always)]
pub fn heeded(flags: u64, among: u64) -> Flags {
    Flags::from_bits_retain(flags & among)
}

impl Ep {
    /// # Safety
    /// The endpoint is enabled, and `locked` is as it was chosen then.
    #[inline(always)]
    pub(super) unsafe fn with_enabled<R>(
        &self,
        locked: bool,
        action: impl FnOnce(&mut RawEp) -> R,
    ) -> R {
        // SAFETY: by the caller. Without `locked`, the threading model keeps other threads out.
        unsafe {
            self.raw.with(
                locked,
                #[inline(always)]
                |raw| action(raw.as_mut().unwrap_unchecked()),
            )
        }
    }

    /// # Safety
    /// See the module.
    #[inline(always)]
    pub(super) unsafe fn post<const LOCKED: bool>(
        &self,
        buffers: impl Buffers,
        action: impl FnOnce(&mut RawEp, &[Iov]) -> std::result::Result<(), Error>,
    ) -> Result {
        // SAFETY: by the caller.
        unsafe {
            let iovs = buffers.iovs()?;
            self.with_enabled(
                LOCKED,
                #[inline(always)]
                |raw| Ok(action(raw, iovs.as_ref())?),
            )
        }
    }

    /// Narrows `wanted` to `source`, if that names a peer and receives are directed.
    #[inline(always)]
    pub(super) fn directed(&self, wanted: Match, source: u64) -> Match {
        FiAddr(source | self.source_mask).known().map_or(wanted, |peer| wanted.from(peer))
    }

    /// The flags of a `fi_sendmsg` or `fi_tsendmsg`, and `msg` with its data if they ask for that.
    #[inline(always)]
    pub(super) fn flagged(&self, msg: Msg, data: u64, flags: u64) -> Result<(Msg, Flags)> {
        check_flags(flags, SEND_FLAGS)?;
        let among = FI_COMPLETION | FI_INJECT | FI_DELIVERY_COMPLETE | FI_MORE;
        let msg = if flags & FI_REMOTE_CQ_DATA == 0 { msg } else { msg.data(data) };
        Ok((msg, heeded(self.tx.complete(flags), among)))
    }

    /// The flags of a send that brings none.
    #[inline(always)]
    pub(super) fn send_flags(&self) -> Flags {
        heeded(self.tx.get(), FI_COMPLETION | FI_INJECT | FI_DELIVERY_COMPLETE)
    }

    /// # Safety
    /// See the module.
    #[inline(always)]
    pub(super) unsafe fn send<const LOCKED: bool>(
        &self,
        buffers: impl Buffers,
        msg: Msg,
        context: Context,
        flags: Flags,
    ) -> Result {
        // SAFETY: by the caller.
        unsafe {
            self.post::<LOCKED>(
                buffers,
                #[inline(always)]
                |raw, iovs| raw.send(iovs, msg, context, flags),
            )
        }
    }

    /// # Safety
    /// See the module.
    #[inline(always)]
    pub(super) unsafe fn recv<const LOCKED: bool>(
        &self,
        buffers: impl Buffers,
        wanted: Match,
        context: Context,
        flags: u64,
    ) -> Result {
        // SAFETY: by the caller.
        unsafe {
            self.post::<LOCKED>(
                buffers,
                #[inline(always)]
                |raw, iovs| raw.recv(iovs, wanted, context, heeded(flags, FI_COMPLETION)),
            )
        }
    }
}
