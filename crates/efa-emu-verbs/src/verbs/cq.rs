//! A completion queue.

use std::cell::UnsafeCell;
use std::ffi::{c_int, c_void};
use std::mem::offset_of;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;

use efa_emu::Profile;
use rustix::io::Errno;

use super::channel::Channel;
use super::context::{Context, VECTORS};
use super::poll::{self, Polling};
use super::session::Session;
use super::{code, destroy, ensure, publish, read_sized};
use crate::nic::CqAttr;
use crate::process::Process;
use crate::{Result, limits};
use efa_ibv::sys::*;

/// An `ibv_cq` is the start of an `ibv_cq_ex`.
#[repr(C)]
pub struct Cq {
    pub raw: UnsafeCell<ibv_cq_ex>,
    efa: efadv_cq,
    pub process: &'static Process,
    pub index: usize,
    pub adapter: usize,
    pub polling: Session<Polling>,
    pub unacknowledged: AtomicU32,
}

impl Cq {
    unsafe fn construct(
        context: *mut ibv_context,
        attr: &ibv_cq_init_attr_ex,
        efa_flags: u64,
    ) -> Result<Box<Self>> {
        // SAFETY: the context and the channel, if any, are live objects of this library.
        let (device, channel) =
            unsafe { (Context::of(context).device, attr.channel.cast::<Channel>().as_ref()) };
        check(attr, efa_flags, device.profile)?;
        let (cqe, cq_context) = (attr.cqe.next_power_of_two(), attr.cq_context);
        let raw = ibv_cq_ex {
            context,
            channel: attr.channel,
            cq_context,
            cqe,
            ..poll::table(attr.wc_flags)
        };
        let (process, adapter) = (Process::get()?, device.node.adapter());
        let mut cq = Box::new(Self {
            raw: raw.into(),
            efa: poll::efa_table(efa_flags),
            process,
            index: 0,
            adapter,
            polling: Session::default(),
            unacknowledged: 0.into(),
        });
        let (channel, handle) =
            (channel.map(|channel| channel.writer.clone()), &raw mut *cq as usize);
        cq.index =
            process.nic().cq_alloc(CqAttr { adapter, depth: cqe as usize, channel, handle })?;
        Ok(cq)
    }

    pub unsafe fn of<'a>(cq: *mut ibv_cq_ex) -> &'a Self {
        // SAFETY: the pointer is a live CQ of this library, which begins with its `ibv_cq_ex`.
        unsafe { &*cq.cast() }
    }

    pub fn around(efa: *mut efadv_cq) -> *mut ibv_cq_ex {
        efa.wrapping_byte_sub(offset_of!(Self, efa)).cast()
    }

    fn end(&self) -> Result<()> {
        let Ok(mut nic) = self.process.enter() else { return Ok(()) };
        if self.unacknowledged.load(Relaxed) != 0 {
            report!("ibv_destroy_cq would wait until each event has had its ibv_ack_cq_events");
            return Err(Errno::BUSY);
        }
        nic.cq_release(self.index)
    }
}

fn check(attr: &ibv_cq_init_attr_ex, efa_flags: u64, profile: Profile) -> Result<()> {
    let unsolicited =
        if profile.adapter().rdma_write { EFADV_WC_EX_WITH_IS_UNSOLICITED } else { 0 };
    let is_supported = attr.comp_mask & !IBV_CQ_INIT_ATTR_MASK_FLAGS == 0
        && (attr.comp_mask == 0 || attr.flags & !IBV_CREATE_CQ_ATTR_SINGLE_THREADED == 0)
        && attr.wc_flags & !IBV_WC_STANDARD_FLAGS == 0
        && efa_flags & !(EFADV_WC_EX_WITH_SGID | unsolicited) == 0;
    ensure(is_supported, Errno::OPNOTSUPP)?;
    ensure((1..=limits::CQE).contains(&attr.cqe) && attr.comp_vector < VECTORS, Errno::INVAL)
}

pub unsafe extern "C" fn extended(
    context: *mut ibv_context,
    attr: *const ibv_cq_init_attr_ex,
) -> *mut ibv_cq_ex {
    // SAFETY: the context, and the channel in `attr` if any, are live objects of this library.
    publish(unsafe { Cq::construct(context, &*attr, 0) })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ibv_create_cq(
    context: *mut ibv_context,
    cqe: u32,
    cq_context: *mut c_void,
    channel: *mut ibv_comp_channel,
    comp_vector: u32,
) -> *mut ibv_cq_ex {
    let attr = ibv_cq_init_attr_ex { cqe, cq_context, channel, comp_vector, ..Default::default() };
    // SAFETY: the context and the channel, if any, are live objects of this library.
    unsafe { extended(context, &attr) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn efadv_create_cq(
    context: *mut ibv_context,
    attr: &ibv_cq_init_attr_ex,
    efa: *const efadv_cq_init_attr,
    len: u32,
) -> *mut ibv_cq_ex {
    // SAFETY: the caller passes `len` bytes. There are no dmabuf rings, so all but two fields are 0.
    publish(unsafe { read_sized(efa.cast::<[u64; 2]>(), len) }.and_then(|[comp_mask, wc_flags]| {
        ensure(comp_mask == 0, Errno::INVAL)?;
        // SAFETY: the context, and the channel in `attr` if any, are live objects of this library.
        unsafe { Cq::construct(context, attr, wc_flags) }
    }))
}

#[unsafe(no_mangle)]
extern "C" fn efadv_cq_from_ibv_cq_ex(cq: *mut Cq) -> *mut efadv_cq {
    cq.wrapping_byte_add(offset_of!(Cq, efa)).cast()
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ibv_destroy_cq(cq: *mut Cq) -> c_int {
    // SAFETY: the program destroys an object once, and this library created it.
    unsafe { destroy(cq, Cq::end) }
}

pub unsafe extern "C" fn req_notify(cq: *mut ibv_cq_ex, solicited_only: c_int) -> c_int {
    // SAFETY: the program passes a live CQ of this library, and valid arguments.
    let cq = unsafe { Cq::of(cq) };
    let nic = ensure(solicited_only == 0, Errno::OPNOTSUPP).and_then(|()| cq.process.enter());
    code(nic.map(|mut nic| nic.cq_arm(cq.index)))
}
