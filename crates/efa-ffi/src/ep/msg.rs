//! The calls of fi_msg(3).

use efa_ext::{FiAddr, Flags, Match, Msg};

use super::buffers::{Many, One};
use super::op_flags::RECV_FLAGS;
use super::post::{calls, directional_ops};
use super::raw::Raw;
use crate::abi::*;
use crate::errno::{check_flags, given};

directional_ops! {
    R: Raw;
    fi_ops_msg: fi_ops_msg::refusing::<FI_EOPNOTSUPP>();
    tx: send sendv sendmsg inject senddata injectdata;
    rx: recv recvv recvmsg
}

calls! {
    R: Raw;

    fn recv(ep, buf: *const u8, len: usize, desc: u64, from: u64, context: Context) {
        let wanted = ep.directed(Match::untagged(), from);
        ep.recv(One(buf, len, desc), wanted, context, ep.rx.get())
    }

    fn recvv(
        ep, iov: Array<iovec>, desc: Array<u64>, count: usize, from: u64, context: Context,
    ) {
        let wanted = ep.directed(Match::untagged(), from);
        ep.recv(Many(iov, desc, count), wanted, context, ep.rx.get())
    }

    fn recvmsg(ep, msg: Option<&fi_msg>, flags: u64) {
        let &fi_msg { msg_iov, desc, iov_count, addr, context, .. } = given(msg, "msg")?;
        check_flags(flags, RECV_FLAGS | FI_MULTI_RECV)?;
        let wanted = ep.directed(Match::untagged(), addr);
        ep.recv(Many(msg_iov, desc, iov_count), wanted, context, ep.rx.complete(flags))
    }

    fn send(ep, buf: *const u8, len: usize, desc: u64, to: FiAddr, context: Context) {
        ep.send(One(buf, len, desc), Msg::to(to), context, ep.tx.plain())
    }

    fn sendv(
        ep, iov: Array<iovec>, desc: Array<u64>, count: usize, to: FiAddr, context: Context,
    ) {
        ep.send(Many(iov, desc, count), Msg::to(to), context, ep.tx.plain())
    }

    fn sendmsg(ep, msg: Option<&fi_msg>, flags: u64) {
        let &fi_msg { msg_iov, desc, iov_count, addr, context, data } = given(msg, "msg")?;
        let (msg, flags) = ep.tx.flagged(Msg::to(FiAddr(addr)), data, flags)?;
        ep.send(Many(msg_iov, desc, iov_count), msg, context, flags)
    }

    fn inject(ep, buf: *const u8, len: usize, to: FiAddr) {
        ep.send(One(buf, len, 0), Msg::to(to), 0, Flags::INJECT)
    }

    fn senddata(
        ep, buf: *const u8, len: usize, desc: u64, data: u64, to: FiAddr, context: Context,
    ) {
        ep.send(One(buf, len, desc), Msg::to(to).data(data), context, ep.tx.plain())
    }

    fn injectdata(ep, buf: *const u8, len: usize, data: u64, to: FiAddr) {
        ep.send(One(buf, len, 0), Msg::to(to).data(data), 0, Flags::INJECT)
    }
}
