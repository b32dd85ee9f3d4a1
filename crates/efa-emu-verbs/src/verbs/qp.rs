//! A queue pair: making it, and moving it between states.

mod rules;

use std::cell::UnsafeCell;
use std::ffi::c_int;
use std::ptr;
use std::sync::Arc;

use rustix::io::Errno;

use super::cq::Cq;
use super::pd::Pd;
use super::post::{self, Batch};
use super::session::Session;
use super::{code, destroy, ensure, publish, read_sized};
use crate::Result;
use crate::nic::{Change, QpAttr};
use crate::process::Process;
use crate::work::QpId;
use efa_ibv::sys::*;

/// An `ibv_qp` is the start of an `ibv_qp_ex`.
#[repr(C)]
pub struct Qp {
    pub raw: UnsafeCell<ibv_qp_ex>,
    pub process: &'static Process,
    pub id: QpId,
    /// With the depths that were granted.
    pub attr: ibv_qp_init_attr_ex,
    pub batch: Session<Batch>,
    _pd: Arc<()>,
}

impl Qp {
    /// Creates a queue pair, which is SRD if there are attributes for `efa`.
    unsafe fn construct(
        asked: &mut ibv_qp_init_attr_ex,
        efa: Option<efadv_qp_init_attr>,
    ) -> Result<Box<Self>> {
        let mut attr = *asked;
        if attr.comp_mask & IBV_QP_INIT_ATTR_SEND_OPS_FLAGS == 0 {
            attr.send_ops_flags = 0;
        }
        let is_whole = attr.comp_mask & IBV_QP_INIT_ATTR_PD != 0 && !attr.pd.is_null();
        ensure(is_whole && !attr.send_cq.is_null() && !attr.recv_cq.is_null(), Errno::INVAL)?;
        // SAFETY: the PD and both CQs in `attr` are live objects of this library.
        let (pd, send_cq, recv_cq) =
            unsafe { (&*attr.pd.cast::<Pd>(), Cq::of(attr.send_cq), Cq::of(attr.recv_cq)) };
        let (node, process) = (pd.device.node, Process::get()?);
        let is_usable = |cq: &Cq| cq.adapter == node.adapter() && ptr::eq(cq.process, process);
        ensure(is_usable(send_cq) && is_usable(recv_cq) && attr.srq == 0, Errno::INVAL)?;
        rules::check_features(&attr, efa, pd.device.profile)?;
        attr.cap = rules::grant(attr.cap)?;
        let (id, qpn) = process.nic().qp_alloc(QpAttr {
            node,
            pd: pd.raw.handle,
            is_srd: efa.is_some(),
            is_unsolicited: efa.is_some_and(|efa| efa.flags != 0),
            send_cq: send_cq.index,
            recv_cq: recv_cq.index,
            send_depth: attr.cap.max_send_wr,
            recv_depth: attr.cap.max_recv_wr,
        })?;
        asked.cap = attr.cap;
        let ibv_qp_init_attr_ex { qp_context, send_cq, recv_cq, qp_type, .. } = attr;
        let (context, qp_num) = (pd.raw.context, qpn.into());
        let qp_base = ibv_qp {
            context,
            qp_context,
            pd: attr.pd,
            send_cq,
            recv_cq,
            qp_num,
            qp_type,
            ..Default::default()
        };
        let raw = ibv_qp_ex { qp_base, ..post::table(attr.send_ops_flags) }.into();
        Ok(Box::new(Self {
            raw,
            process,
            id,
            attr,
            batch: Session::default(),
            _pd: pd.users.clone(),
        }))
    }

    fn modify(&self, attr: &ibv_qp_attr, mask: u32) -> Result<()> {
        let (has, mut nic) = (|flag| mask & flag != 0, self.process.enter()?);
        let from = nic.qp_query(self.id);
        let to = Change {
            state: if has(IBV_QP_STATE) { attr.qp_state } else { from.state },
            qkey: if has(IBV_QP_QKEY) { attr.qkey } else { from.qkey },
            rnr_retry: if has(IBV_QP_RNR_RETRY) { attr.rnr_retry } else { from.rnr_retry },
        };
        rules::check_transition(from.state, to.state, mask, self.attr.qp_type == IBV_QPT_DRIVER)?;
        ensure(!has(IBV_QP_PORT) || attr.port_num == 1, Errno::INVAL)?;
        ensure(!has(IBV_QP_PKEY_INDEX) || attr.pkey_index == 0, Errno::INVAL)?;
        ensure(to.rnr_retry <= 7, Errno::INVAL)?;
        ensure(to.qkey < 1 << 31, Errno::PERM)?;
        nic.qp_modify(self.id, to);
        // SAFETY: only this function writes it, under the lock.
        unsafe { (*self.raw.get()).qp_base.state = to.state };
        Ok(())
    }
}

impl Drop for Qp {
    fn drop(&mut self) {
        if let Ok(mut nic) = self.process.enter() {
            nic.qp_release(self.id);
        }
    }
}

unsafe fn plain(
    pd: *mut ibv_pd,
    attr: &mut ibv_qp_init_attr,
    efa: Option<efadv_qp_init_attr>,
) -> *mut ibv_qp_ex {
    let ibv_qp_init_attr { qp_context, send_cq, recv_cq, srq, cap, qp_type, sq_sig_all } = *attr;
    let comp_mask = IBV_QP_INIT_ATTR_PD;
    let mut extended = ibv_qp_init_attr_ex {
        qp_context,
        send_cq,
        recv_cq,
        srq,
        cap,
        qp_type,
        sq_sig_all,
        comp_mask,
        pd,
        ..Default::default()
    };
    // SAFETY: `attr` is valid, and its PD and CQs are live objects of this library.
    let qp = unsafe { Qp::construct(&mut extended, efa) };
    attr.cap = extended.cap;
    publish(qp)
}

pub unsafe extern "C" fn extended(
    _: *mut ibv_context,
    attr: *mut ibv_qp_init_attr_ex,
) -> *mut ibv_qp_ex {
    // SAFETY: `attr` is valid, and its PD and CQs are live objects of this library.
    publish(unsafe { Qp::construct(&mut *attr, None) })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ibv_create_qp(pd: *mut ibv_pd, attr: &mut ibv_qp_init_attr) -> *mut ibv_qp_ex {
    // SAFETY: the PD, and the CQs in `attr`, are live objects of this library.
    unsafe { plain(pd, attr, None) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn efadv_create_driver_qp(
    pd: *mut ibv_pd,
    attr: &mut ibv_qp_init_attr,
    driver_qp_type: u32,
) -> *mut ibv_qp_ex {
    // SAFETY: the PD, and the CQs in `attr`, are live objects of this library.
    unsafe { plain(pd, attr, Some(efadv_qp_init_attr { driver_qp_type, ..Default::default() })) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn efadv_create_qp_ex(
    _: *mut ibv_context,
    attr: &mut ibv_qp_init_attr_ex,
    efa: *const efadv_qp_init_attr,
    len: u32,
) -> *mut ibv_qp_ex {
    // SAFETY: the program passes `len` bytes of attributes, and objects that are live.
    publish(unsafe { read_sized(efa, len).and_then(|efa| Qp::construct(attr, Some(efa))) })
}

#[unsafe(no_mangle)]
extern "C" fn ibv_qp_to_qp_ex(qp: &Qp) -> Option<&Qp> {
    (qp.attr.comp_mask & IBV_QP_INIT_ATTR_SEND_OPS_FLAGS != 0).then_some(qp)
}

#[unsafe(no_mangle)]
extern "C" fn ibv_modify_qp(qp: &Qp, attr: &ibv_qp_attr, mask: u32) -> c_int {
    code(qp.modify(attr, mask))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ibv_query_qp(
    qp: &Qp,
    attr: *mut ibv_qp_attr,
    _mask: u32,
    init: *mut ibv_qp_init_attr,
) -> c_int {
    let ibv_qp_init_attr_ex { qp_context, send_cq, recv_cq, srq, cap, qp_type, sq_sig_all, .. } =
        qp.attr;
    code(qp.process.enter().map(|mut nic| {
        let Change { state, qkey, rnr_retry } = nic.qp_query(qp.id);
        // SAFETY: the pointers written are the program's output arguments, which are valid.
        unsafe {
            attr.write(ibv_qp_attr {
                qp_state: state,
                cur_qp_state: state,
                qkey,
                cap,
                port_num: 1,
                rnr_retry,
                ..Default::default()
            });
            init.write(ibv_qp_init_attr {
                qp_context,
                send_cq,
                recv_cq,
                srq,
                cap,
                qp_type,
                sq_sig_all,
            });
        }
    }))
}

/// No order is promised, not even within 128 bytes.
#[unsafe(no_mangle)]
extern "C" fn ibv_query_qp_data_in_order(_: &Qp, _op: u32, _flags: u32) -> c_int {
    0
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ibv_destroy_qp(qp: *mut Qp) -> c_int {
    // SAFETY: the program destroys an object once, and this library created it.
    unsafe { destroy(qp, |_| Ok(())) }
}
