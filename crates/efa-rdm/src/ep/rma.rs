//! The safe endpoint's one-sided operations.

use efa_core::{
    Atomic, AtomicOp, Destination, Element, Error, Flags, Iov, Msg, PostFailed, RmaIov, Source,
};

use super::Ep;
use crate::{AtomicIovs, RawEp};

/// Each operation takes one to four remote ranges, whose total length is that of the local bytes.
///
/// Where the operation is emulated with packets, the peer must be polling. If the peer rejects the
/// key, the range or the access, it fails with [`Fault::BAD_REMOTE_KEY`](crate::Fault). But a write
/// or an atomic that fits one packet waits for no answer unless it is [delivery
/// complete](Msg::delivery_complete); the peer then gets an [`Event`](crate::Event) instead.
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
    ///
    /// # Errors
    /// [`Error::Again`], an unknown peer, a tag, or ranges that do not match the buffer.
    #[inline]
    pub fn write<B: Source>(
        &mut self,
        buf: B,
        to: impl AsRef<[RmaIov]>,
        msg: Msg,
        context: u64,
    ) -> Result<(), PostFailed<B>> {
        let to = to.as_ref();
        let post = hot!(|raw: &mut RawEp, iovs: &[Iov], key| {
            msg.check_write()?;
            raw.write(iovs, to, msg, key, Flags::COMPLETION)
        });
        self.0.post(buf, context, post)
    }

    /// Writes a copy of `bytes`. There is no completion unless it fails.
    ///
    /// # Errors
    /// Any cause for which [`write`](Self::write) fails, or more bytes than the inject size.
    #[inline]
    pub fn inject_write(
        &mut self,
        bytes: &[u8],
        to: impl AsRef<[RmaIov]>,
        msg: Msg,
    ) -> Result<(), Error> {
        msg.check_write()?;
        let (iov, to) = (self.0.inline_iov(bytes), to.as_ref());
        let post = hot!(|raw: &mut RawEp, _: &mut _| raw.write(&[iov], to, msg, 0, Flags::INJECT));
        self.0.call(post)
    }

    /// Reads a peer's memory into `buf`.
    ///
    /// # Errors
    /// [`Error::Again`], an unknown peer, a tag or data, or ranges that do not match the buffer.
    #[inline]
    pub fn read<B: Destination>(
        &mut self,
        buf: B,
        from: impl AsRef<[RmaIov]>,
        msg: Msg,
        context: u64,
    ) -> Result<(), PostFailed<B>> {
        let from = from.as_ref();
        let post = hot!(|raw: &mut RawEp, iovs: &[Iov], key| {
            msg.check_read()?;
            raw.read(iovs, from, msg, key, Flags::COMPLETION)
        });
        self.0.post(buf, context, post)
    }

    /// Applies `op` to each element of `target`, with the operand at the same index.
    ///
    /// Atomics and messages to one peer take effect in the order of their calls.
    ///
    /// # Errors
    /// [`Error::Again`], an unknown peer, a tag, an `op` that is undefined on `T` or must fetch, or
    /// lengths that differ or exceed [`atomic_size`](crate::atomic_size).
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
        let operands = &[self.0.inline_iov(operands)];
        let iovs = AtomicIovs { atomic, operands, compares: &[], results: None, target };
        Ok(self
            .0
            .post((), context, |raw, _, key| raw.atomic(&iovs, msg, key, Flags::COMPLETION))?)
    }

    /// Applies `op`, and fills `old` with the previous values. [`AtomicOp::Read`] has no operands.
    ///
    /// # Errors
    /// Any cause for which [`compare_atomic`](Self::compare_atomic) fails, or `op` is a swap.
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

    /// Applies a swap with `operands` and `compares`, and fills `old` with the previous values.
    ///
    /// # Errors
    /// [`Error::Again`], an unknown peer, a tag, an `op` that is undefined on `T`, or lengths that
    /// differ or exceed [`atomic_size`](crate::atomic_size).
    pub fn compare_atomic<T: Element, B: Destination>(
        &mut self,
        op: AtomicOp,
        (operands, compares): (&[T], &[T]),
        old: B,
        target: impl AsRef<[RmaIov]>,
        msg: Msg,
        context: u64,
    ) -> Result<(), PostFailed<B>> {
        let (operands, compares) = (&[self.0.inline_iov(operands)], &[self.0.inline_iov(compares)]);
        let target = target.as_ref();
        let post = |raw: &mut RawEp, results: &[Iov], key| {
            msg.check_write()?;
            let (atomic, results) = (Atomic::new(op, T::DATATYPE)?, Some(results));
            let iovs = AtomicIovs { atomic, operands, compares, results, target };
            raw.atomic(&iovs, msg, key, Flags::COMPLETION)
        };
        self.0.post(old, context, post)
    }
}
