//! The calls of fi_msg(3).

use efa_ext::{FiAddr, Flags, Match, Msg};

use super::Ep;
use super::post::{Many, One, RECV_FLAGS, calls, directional_ops};
use crate::abi::*;
use crate::errno::{check_flags, given};

directional_ops!(fi_ops_msg);

calls! {
    fn recv(ep: &Ep, buf: *const u8, len: usize, desc: u64, from: u64, context: Context) {
        let wanted = ep.directed(Match::untagged(), from);
        ep.recv::<LOCKED>(One(buf, len, desc), wanted, context, ep.rx.get())
    }

    fn recvv(
        ep: &Ep, iov: Array<iovec>, desc: Array<u64>, count: usize, from: u64, context: Context,
    ) {
        let wanted = ep.directed(Match::untagged(), from);
        ep.recv::<LOCKED>(Many(iov, desc, count), wanted, context, ep.rx.get())
    }

    fn recvmsg(ep: &Ep, msg: Option<&fi_msg>, flags: u64) {
        let &fi_msg { msg_iov, desc, iov_count, addr, context, .. } = given(msg, "msg")?;
        check_flags(flags, RECV_FLAGS)?;
        let wanted = ep.directed(Match::untagged(), addr);
        ep.recv::<LOCKED>(Many(msg_iov, desc, iov_count), wanted, context, ep.rx.complete(flags))
    }

    fn send(ep: &Ep, buf: *const u8, len: usize, desc: u64, to: FiAddr, context: Context) {
        ep.send::<LOCKED>(One(buf, len, desc), Msg::to(to), context, ep.send_flags())
    }

    fn sendv(
        ep: &Ep, iov: Array<iovec>, desc: Array<u64>, count: usize, to: FiAddr, context: Context,
    ) {
        ep.send::<LOCKED>(Many(iov, desc, count), Msg::to(to), context, ep.send_flags())
    }

    fn sendmsg(ep: &Ep, msg: Option<&fi_msg>, flags: u64) {
        let &fi_msg { msg_iov, desc, iov_count, addr, context, data } = given(msg, "msg")?;
        let (msg, flags) = ep.flagged(Msg::to(FiAddr(addr)), data, flags)?;
        ep.send::<LOCKED>(Many(msg_iov, desc, iov_count), msg, context, flags)
    }

    fn inject(ep: &Ep, buf: *const u8, len: usize, to: FiAddr) {
        ep.send::<LOCKED>(One(buf, len, 0), Msg::to(to), 0, Flags::INJECT)
    }

    fn senddata(
        ep: &Ep, buf: *const u8, len: usize, desc: u64, data: u64, to: FiAddr, context: Context,
    ) {
        ep.send::<LOCKED>(One(buf, len, desc), Msg::to(to).data(data), context, ep.send_flags())
    }

    fn injectdata(ep: &Ep, buf: *const u8, len: usize, data: u64, to: FiAddr) {
        ep.send::<LOCKED>(One(buf, len, 0), Msg::to(to).data(data), 0, Flags::INJECT)
    }
}
