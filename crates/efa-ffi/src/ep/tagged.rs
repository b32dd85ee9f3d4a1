//! The calls of fi_tagged(3).

use efa_ext::{FiAddr, Flags, Match, Msg, Peek};

use super::Ep;
use super::post::{Many, One, RECV_FLAGS, calls, directional_ops, heeded};
use crate::abi::*;
use crate::errno::{check_flags, fail, given};

directional_ops!(fi_ops_tagged);

calls! {
    fn recv(
        ep: &Ep, buf: *const u8, len: usize, desc: u64, from: u64, tag: u64, ignore: u64,
        context: Context,
    ) {
        let wanted = ep.directed(Match::tag(tag).ignore(ignore), from);
        ep.recv::<LOCKED>(One(buf, len, desc), wanted, context, ep.rx.get())
    }

    fn recvv(
        ep: &Ep, iov: Array<iovec>, desc: Array<u64>, count: usize, from: u64, tag: u64,
        ignore: u64, context: Context,
    ) {
        let wanted = ep.directed(Match::tag(tag).ignore(ignore), from);
        ep.recv::<LOCKED>(Many(iov, desc, count), wanted, context, ep.rx.get())
    }

    fn recvmsg(ep: &Ep, msg: Option<&fi_msg_tagged>, flags: u64) {
        let &fi_msg_tagged { msg_iov, desc, iov_count, addr, tag, ignore, context, .. } =
            given(msg, "msg")?;
        check_flags(flags, RECV_FLAGS | FI_PEEK | FI_CLAIM | FI_DISCARD)?;
        let (buffers, flags) = (Many(msg_iov, desc, iov_count), ep.rx.complete(flags));
        let wanted = ep.directed(Match::tag(tag).ignore(ignore), addr);
        let report = heeded(flags, FI_COMPLETION);
        // Only a receive looks at the buffers: with the other flags they may be anything.
        let peek = |action| ep.with_enabled(LOCKED, |raw| Ok(raw.post_peek(wanted, action, context)?));
        match [FI_PEEK, FI_CLAIM, FI_DISCARD].map(|flag| flags & flag != 0) {
            [false, false, false] => ep.recv::<LOCKED>(buffers, wanted, context, flags),
            [true, false, false] => peek(Peek::Look),
            [true, true, false] => peek(Peek::Claim),
            [true, false, true] => peek(Peek::Discard),
            [false, true, false] => {
                ep.post::<LOCKED>(buffers, |raw, iovs| raw.post_claim(Some(iovs), context, report))
            }
            [false, true, true] => {
                ep.with_enabled(LOCKED, |raw| Ok(raw.post_claim(None, context, report)?))
            }
            _ => Err(fail(FI_EBADFLAGS, "FI_DISCARD goes with one of FI_PEEK and FI_CLAIM")),
        }
    }

    fn send(
        ep: &Ep, buf: *const u8, len: usize, desc: u64, to: FiAddr, tag: u64, context: Context,
    ) {
        ep.send::<LOCKED>(One(buf, len, desc), Msg::to(to).tag(tag), context, ep.send_flags())
    }

    fn sendv(
        ep: &Ep, iov: Array<iovec>, desc: Array<u64>, count: usize, to: FiAddr, tag: u64,
        context: Context,
    ) {
        ep.send::<LOCKED>(Many(iov, desc, count), Msg::to(to).tag(tag), context, ep.send_flags())
    }

    fn sendmsg(ep: &Ep, msg: Option<&fi_msg_tagged>, flags: u64) {
        let &fi_msg_tagged { msg_iov, desc, iov_count, addr, tag, context, data, .. } =
            given(msg, "msg")?;
        let (msg, flags) = ep.flagged(Msg::to(FiAddr(addr)).tag(tag), data, flags)?;
        ep.send::<LOCKED>(Many(msg_iov, desc, iov_count), msg, context, flags)
    }

    fn inject(ep: &Ep, buf: *const u8, len: usize, to: FiAddr, tag: u64) {
        ep.send::<LOCKED>(One(buf, len, 0), Msg::to(to).tag(tag), 0, Flags::INJECT)
    }

    fn senddata(
        ep: &Ep, buf: *const u8, len: usize, desc: u64, data: u64, to: FiAddr, tag: u64,
        context: Context,
    ) {
        let msg = Msg::to(to).tag(tag).data(data);
        ep.send::<LOCKED>(One(buf, len, desc), msg, context, ep.send_flags())
    }

    fn injectdata(ep: &Ep, buf: *const u8, len: usize, data: u64, to: FiAddr, tag: u64) {
        ep.send::<LOCKED>(One(buf, len, 0), Msg::to(to).tag(tag).data(data), 0, Flags::INJECT)
    }
}
