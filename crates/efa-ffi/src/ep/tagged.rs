//! The calls of fi_tagged(3).

use efa_ext::{FiAddr, Flags, Match, Msg, Peek};

use super::buffers::{Many, One};
use super::op_flags::{RECV_FLAGS, heeded};
use super::post::{calls, directional_ops};
use super::raw::Rdm;
use crate::abi::*;
use crate::errno::{check_flags, fail, given};

directional_ops! {
    R: Rdm;
    fi_ops_tagged: fi_ops_tagged::refusing::<FI_EOPNOTSUPP>();
    tx: send sendv sendmsg inject senddata injectdata;
    rx: recv recvv recvmsg
}

calls! {
    R: Rdm;

    fn recv(
        ep, buf: *const u8, len: usize, desc: u64, from: u64, tag: u64, ignore: u64,
        context: Context,
    ) {
        let wanted = ep.directed(Match::tag(tag).ignore(ignore), from);
        ep.recv(One(buf, len, desc), wanted, context, ep.rx.get())
    }

    fn recvv(
        ep, iov: Array<iovec>, desc: Array<u64>, count: usize, from: u64, tag: u64,
        ignore: u64, context: Context,
    ) {
        let wanted = ep.directed(Match::tag(tag).ignore(ignore), from);
        ep.recv(Many(iov, desc, count), wanted, context, ep.rx.get())
    }

    fn recvmsg(ep, msg: Option<&fi_msg_tagged>, flags: u64) {
        let &fi_msg_tagged { msg_iov, desc, iov_count, addr, tag, ignore, context, .. } =
            given(msg, "msg")?;
        check_flags(flags, RECV_FLAGS | FI_PEEK | FI_CLAIM | FI_DISCARD)?;
        let (buffers, flags) = (Many(msg_iov, desc, iov_count), ep.rx.complete(flags));
        let wanted = ep.directed(Match::tag(tag).ignore(ignore), addr);
        let report = heeded(flags, FI_COMPLETION);
        // Only a receive looks at the buffers: with the other flags they may be anything.
        let peek = |action| ep.call(|raw| raw.borrow_mut().post_peek(wanted, action, context));
        match [FI_PEEK, FI_CLAIM, FI_DISCARD].map(|flag| flags & flag != 0) {
            [false, false, false] => ep.recv(buffers, wanted, context, flags),
            [true, false, false] => peek(Peek::Look),
            [true, true, false] => peek(Peek::Claim),
            [true, false, true] => peek(Peek::Discard),
            [false, true, false] => {
                ep.post(buffers, |raw, iovs| raw.borrow_mut().post_claim(Some(iovs), context, report))
            }
            [false, true, true] => ep.call(|raw| raw.borrow_mut().post_claim(None, context, report)),
            _ => Err(fail(FI_EBADFLAGS, "FI_DISCARD goes with one of FI_PEEK and FI_CLAIM")),
        }
    }

    fn send(
        ep, buf: *const u8, len: usize, desc: u64, to: FiAddr, tag: u64, context: Context,
    ) {
        ep.send(One(buf, len, desc), Msg::to(to).tag(tag), context, ep.tx.plain())
    }

    fn sendv(
        ep, iov: Array<iovec>, desc: Array<u64>, count: usize, to: FiAddr, tag: u64,
        context: Context,
    ) {
        ep.send(Many(iov, desc, count), Msg::to(to).tag(tag), context, ep.tx.plain())
    }

    fn sendmsg(ep, msg: Option<&fi_msg_tagged>, flags: u64) {
        let &fi_msg_tagged { msg_iov, desc, iov_count, addr, tag, context, data, .. } =
            given(msg, "msg")?;
        let (msg, flags) = ep.tx.flagged(Msg::to(FiAddr(addr)).tag(tag), data, flags)?;
        ep.send(Many(msg_iov, desc, iov_count), msg, context, flags)
    }

    fn inject(ep, buf: *const u8, len: usize, to: FiAddr, tag: u64) {
        ep.send(One(buf, len, 0), Msg::to(to).tag(tag), 0, Flags::INJECT)
    }

    fn senddata(
        ep, buf: *const u8, len: usize, desc: u64, data: u64, to: FiAddr, tag: u64,
        context: Context,
    ) {
        let msg = Msg::to(to).tag(tag).data(data);
        ep.send(One(buf, len, desc), msg, context, ep.tx.plain())
    }

    fn injectdata(ep, buf: *const u8, len: usize, data: u64, to: FiAddr, tag: u64) {
        ep.send(One(buf, len, 0), Msg::to(to).tag(tag).data(data), 0, Flags::INJECT)
    }
}
