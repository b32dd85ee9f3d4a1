//! The safe endpoint's one-sided operations.

use efa_core::internal::InflightBufs;
use efa_core::{
    Atomic, AtomicOp, Destination, Element, Error, Flags, Iov, Msg, PostFailed, RmaIov, Source,
};

use super::{Ep, copied};
use crate::AtomicIovs;

/// Each takes one to four ranges of its peer, with as many bytes as it moves.
///
/// Where the adapters cannot do it by RDMA, the peer must be polling. If the peer refuses the key,
/// the range or the access, the operation fails with [`Fault::BAD_REMOTE_KEY`](crate::Fault); but a
/// write or an atomic that fits one packet waits for no answer, unless it is
/// [delivery complete](Msg::delivery_complete), and then the peer gets an [`Event`](crate::Event).
///
/// ```
/// # use efa_rdm::*;
/// # let domain = Domain::open(&Fabric::open(Settings::from_env()?)?, None)?;
/// # let mut ep = Ep::open(&Av::open(&domain), &EpAttr::default())?;
/// # let peer = ep.av().insert(ep.addr())?;
/// let window = Window::open(&domain, Buf::new(&domain, 8)?, Access::REMOTE_WRITE)?;
/// let remote = RmaIov::from_bytes(window.iov().to_bytes()); // as a peer would be sent it
///
/// ep.inject_write(&40_u64.to_ne_bytes(), remote, Msg::to(peer).data(7))?;
/// assert_eq!(ep.wait(std::time::Duration::from_secs(30))?.data, Some(7)); // at the target
///
/// ep.fetch_atomic(AtomicOp::Sum, &[2_u64], Buf::new(&domain, 8)?, remote, Msg::to(peer), 0)?;
/// let old = ep.wait(std::time::Duration::from_secs(30))?.into_buf()?;
/// assert_eq!([&old[..], &window.close()[..]], [40_u64.to_ne_bytes(), 42_u64.to_ne_bytes()]);
/// # Ok::<(), Error>(())
/// ```
impl Ep {
    /// Writes `buf` to a peer. With [`Msg::data`], the peer gets a completion once it has landed.
    #[inline]
    pub fn write<B: Source>(
        &mut self,
        buf: B,
        to: impl AsRef<[RmaIov]>,
        msg: Msg,
        context: u64,
    ) -> Result<(), PostFailed<B>> {
        let to = to.as_ref();
        let post = hot!(|iovs: &[Iov], key| msg.check_write().and_then(|()| self.raw.write(
            iovs,
            to,
            msg,
            key,
            Flags::COMPLETION
        )));
        // SAFETY: a write only reads, and is over with its completion or with `raw`.
        unsafe { self.inflight.lend(&self.domain, buf, context, post) }
    }

    /// Writes a copy of `bytes`. There is no completion unless it fails.
    #[inline]
    pub fn inject_write(
        &mut self,
        bytes: &[u8],
        to: impl AsRef<[RmaIov]>,
        msg: Msg,
    ) -> Result<(), Error> {
        msg.check_write()?;
        // SAFETY: an inject only reads, and has finished with the bytes when it returns.
        let (iov, to) = (unsafe { copied(bytes) }, to.as_ref());
        self.inflight.guard(hot!(|_: &mut InflightBufs| self.raw.write(
            &[iov],
            to,
            msg,
            0,
            Flags::INJECT
        )))
    }

    /// Fills `buf` from a peer.
    #[inline]
    pub fn read<B: Destination>(
        &mut self,
        buf: B,
        from: impl AsRef<[RmaIov]>,
        msg: Msg,
        context: u64,
    ) -> Result<(), PostFailed<B>> {
        let from = from.as_ref();
        let post = hot!(|iovs: &[Iov], key| msg.check_read().and_then(|()| self.raw.read(
            iovs,
            from,
            msg,
            key,
            Flags::COMPLETION
        )));
        // SAFETY: `buf` is exclusive, and a read is over with its completion or with `raw`.
        unsafe { self.inflight.lend(&self.domain, buf, context, post) }
    }

    /// Applies `op` to each element of `target`, with the operand at its place.
    ///
    /// Atomics and messages to one peer take effect in the order of their calls.
    pub fn atomic<T: Element>(
        &mut self,
        op: AtomicOp,
        operands: &[T],
        target: impl AsRef<[RmaIov]>,
        msg: Msg,
        context: u64,
    ) -> Result<(), Error> {
        msg.check_write()?;
        let (atomic, target) = (Atomic::new(op, T::DATATYPE)?, target.as_ref());
        // SAFETY: an atomic copies its operands before it returns, and an element has no padding.
        let operands = &[unsafe { copied(operands) }];
        let iovs = AtomicIovs { atomic, operands, compares: &[], results: None, target };
        let post = |_: &[Iov], key| self.raw.atomic(&iovs, msg, key, Flags::COMPLETION);
        // SAFETY: there is no buffer.
        Ok(unsafe { self.inflight.lend(&self.domain, (), context, post) }?)
    }

    /// The same, and fills `old` with what the elements were. [`AtomicOp::Read`] takes no operands.
    pub fn fetch_atomic<T: Element, B: Destination>(
        &mut self,
        op: AtomicOp,
        operands: &[T],
        old: B,
        target: impl AsRef<[RmaIov]>,
        msg: Msg,
        context: u64,
    ) -> Result<(), PostFailed<B>> {
        self.compare_atomic(op, (operands, &[]), old, target, msg, context)
    }

    /// The same for an `op` that swaps, with the operands and then the values to compare.
    pub fn compare_atomic<T: Element, B: Destination>(
        &mut self,
        op: AtomicOp,
        (operands, compares): (&[T], &[T]),
        old: B,
        target: impl AsRef<[RmaIov]>,
        msg: Msg,
        context: u64,
    ) -> Result<(), PostFailed<B>> {
        // SAFETY: as for `atomic`.
        let (operands, compares) = unsafe { (&[copied(operands)], &[copied(compares)]) };
        let target = target.as_ref();
        let post = |results: &[Iov], key| {
            msg.check_write()?;
            let (atomic, results) = (Atomic::new(op, T::DATATYPE)?, Some(results));
            let iovs = AtomicIovs { atomic, operands, compares, results, target };
            self.raw.atomic(&iovs, msg, key, Flags::COMPLETION)
        };
        // SAFETY: `old` is exclusive, and an atomic is over with its completion or with `raw`.
        unsafe { self.inflight.lend(&self.domain, old, context, post) }
    }
}
