//! The entry points of fi_tagged(3).

use efa_core::{FiAddr, Flags, Match, Msg};
use efa_rdm::Peek;

use super::post::{Buffers, MSG_FLAGS, RdmOps, Single, Vector, calls, directional_ops, masked};
use crate::abi::*;
use crate::boundary::{check_flags, fail, non_null};

directional_ops! {
    R: RdmOps;
    fi_ops_tagged: fi_ops_tagged::failing::<FI_EOPNOTSUPP>();
    tx: send sendv sendmsg inject senddata injectdata;
    rx: recv recvv recvmsg
}

calls! {
    R: RdmOps;

    fn recv(
        ep, buf: *const u8, len: usize, desc: u64, from: u64, tag: u64, ignore: u64,
        context: Context,
    ) {
        let filter = ep.directed(Match::tag(tag).ignore(ignore), from);
        ep.recv(Single(buf, len, desc).iovs(1)?.as_ref(), filter, context, ep.rx.get())
    }

    fn recvv(
        ep, iov: Array<iovec>, desc: Array<u64>, count: usize, from: u64, tag: u64,
        ignore: u64, context: Context,
    ) {
        let filter = ep.directed(Match::tag(tag).ignore(ignore), from);
        ep.recv(Vector(iov, desc, count).iovs(1)?.as_ref(), filter, context, ep.rx.get())
    }

    fn recvmsg(ep, msg: Option<&fi_msg_tagged>, flags: u64) {
        let &fi_msg_tagged { msg_iov, desc, iov_count, addr, tag, ignore, context, .. } =
            non_null(msg, "msg")?;
        check_flags(flags, MSG_FLAGS | FI_PEEK | FI_CLAIM | FI_DISCARD)?;
        let (buffers, flags) = (Vector(msg_iov, desc, iov_count), ep.rx.with_forced(flags));
        let filter = ep.directed(Match::tag(tag).ignore(ignore), addr);
        let report = masked(flags, FI_COMPLETION);
        // A peek or a discard must not read the buffer arguments, which may be invalid.
        let peek = |action| ep.call(|raw| raw.borrow_mut().post_peek(filter, action, context));
        match [FI_PEEK, FI_CLAIM, FI_DISCARD].map(|flag| flags & flag != 0) {
            [false, false, false] => ep.recv(buffers.iovs(1)?.as_ref(), filter, context, flags),
            [true, false, false] => peek(Peek::Look),
            [true, true, false] => peek(Peek::Claim),
            [true, false, true] => peek(Peek::Discard),
            [false, true, false] => {
                let iovs = buffers.iovs(1)?;
                ep.call(|raw| raw.borrow_mut().post_claim(Some(iovs.as_ref()), context, report))
            }
            [false, true, true] => ep.call(|raw| raw.borrow_mut().post_claim(None, context, report)),
            _ => Err(fail(FI_EBADFLAGS, "FI_DISCARD goes with one of FI_PEEK and FI_CLAIM")),
        }
    }

    fn send(
        ep, buf: *const u8, len: usize, desc: u64, to: FiAddr, tag: u64, context: Context,
    ) {
        let iovs = Single(buf, len, desc).iovs(1)?;
        ep.send(iovs.as_ref(), Msg::to(to).tag(tag), context, ep.tx.for_tx())
    }

    fn sendv(
        ep, iov: Array<iovec>, desc: Array<u64>, count: usize, to: FiAddr, tag: u64,
        context: Context,
    ) {
        let iovs = Vector(iov, desc, count).iovs(1)?;
        ep.send(iovs.as_ref(), Msg::to(to).tag(tag), context, ep.tx.for_tx())
    }

    fn sendmsg(ep, msg: Option<&fi_msg_tagged>, flags: u64) {
        let &fi_msg_tagged { msg_iov, desc, iov_count, addr, tag, context, data, .. } =
            non_null(msg, "msg")?;
        let (msg, flags) = ep.tx.for_send_msg::<R>(Msg::to(FiAddr(addr)).tag(tag), data, flags)?;
        ep.send(Vector(msg_iov, desc, iov_count).iovs(1)?.as_ref(), msg, context, flags)
    }

    fn inject(ep, buf: *const u8, len: usize, to: FiAddr, tag: u64) {
        ep.send(Single(buf, len, 0).iovs(1)?.as_ref(), Msg::to(to).tag(tag), 0, Flags::INJECT)
    }

    fn senddata(
        ep, buf: *const u8, len: usize, desc: u64, data: u64, to: FiAddr, tag: u64,
        context: Context,
    ) {
        let msg = Msg::to(to).tag(tag).data(data);
        ep.send(Single(buf, len, desc).iovs(1)?.as_ref(), msg, context, ep.tx.for_tx())
    }

    fn injectdata(ep, buf: *const u8, len: usize, data: u64, to: FiAddr, tag: u64) {
        let iovs = Single(buf, len, 0).iovs(1)?;
        ep.send(iovs.as_ref(), Msg::to(to).tag(tag).data(data), 0, Flags::INJECT)
    }
}
