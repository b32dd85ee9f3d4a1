//! The entry points of fi_msg(3).

use efa_core::{FiAddr, Flags, Match, Msg};

use super::post::{Buffers, MSG_FLAGS, RawOps, Single, Vector, calls, directional_ops};
use crate::abi::*;
use crate::boundary::{check_flags, non_null};

directional_ops! {
    R: RawOps;
    fi_ops_msg: fi_ops_msg::failing::<FI_EOPNOTSUPP>();
    tx: send sendv sendmsg inject senddata injectdata;
    rx: recv recvv recvmsg
}

calls! {
    R: RawOps;

    fn recv(ep, buf: *const u8, len: usize, desc: u64, from: u64, context: Context) {
        let filter = ep.directed(Match::untagged(), from);
        ep.recv(Single(buf, len, desc).iovs(1)?.as_ref(), filter, context, ep.rx.get())
    }

    fn recvv(
        ep, iov: Array<iovec>, desc: Array<u64>, count: usize, from: u64, context: Context,
    ) {
        let filter = ep.directed(Match::untagged(), from);
        ep.recv(Vector(iov, desc, count).iovs(1)?.as_ref(), filter, context, ep.rx.get())
    }

    fn recvmsg(ep, msg: Option<&fi_msg>, flags: u64) {
        let &fi_msg { msg_iov, desc, iov_count, addr, context, .. } = non_null(msg, "msg")?;
        check_flags(flags, MSG_FLAGS | FI_MULTI_RECV)?;
        let filter = ep.directed(Match::untagged(), addr);
        let iovs = Vector(msg_iov, desc, iov_count).iovs(1)?;
        ep.recv(iovs.as_ref(), filter, context, ep.rx.with_forced(flags))
    }

    fn send(ep, buf: *const u8, len: usize, desc: u64, to: FiAddr, context: Context) {
        ep.send(Single(buf, len, desc).iovs(1)?.as_ref(), Msg::to(to), context, ep.tx.for_tx())
    }

    fn sendv(
        ep, iov: Array<iovec>, desc: Array<u64>, count: usize, to: FiAddr, context: Context,
    ) {
        ep.send(Vector(iov, desc, count).iovs(1)?.as_ref(), Msg::to(to), context, ep.tx.for_tx())
    }

    fn sendmsg(ep, msg: Option<&fi_msg>, flags: u64) {
        let &fi_msg { msg_iov, desc, iov_count, addr, context, data } = non_null(msg, "msg")?;
        let (msg, flags) = ep.tx.for_send_msg::<R>(Msg::to(FiAddr(addr)), data, flags)?;
        ep.send(Vector(msg_iov, desc, iov_count).iovs(1)?.as_ref(), msg, context, flags)
    }

    fn inject(ep, buf: *const u8, len: usize, to: FiAddr) {
        ep.send(Single(buf, len, 0).iovs(1)?.as_ref(), Msg::to(to), 0, Flags::INJECT)
    }

    fn senddata(
        ep, buf: *const u8, len: usize, desc: u64, data: u64, to: FiAddr, context: Context,
    ) {
        let iovs = Single(buf, len, desc).iovs(1)?;
        ep.send(iovs.as_ref(), Msg::to(to).data(data), context, ep.tx.for_tx())
    }

    fn injectdata(ep, buf: *const u8, len: usize, data: u64, to: FiAddr) {
        ep.send(Single(buf, len, 0).iovs(1)?.as_ref(), Msg::to(to).data(data), 0, Flags::INJECT)
    }
}
