//! An address handle.

use std::ffi::c_int;
use std::sync::Arc;

use rustix::io::Errno;

use super::pd::Pd;
use super::{code, destroy, ensure, publish, write_sized};
use crate::Result;
use crate::node::Node;
use crate::process::Process;
use efa_ibv::sys::*;

/// An address handle, whose number (AHN) is its `handle`.
#[repr(C)]
pub struct Ah {
    raw: ibv_ah,
    process: &'static Process,
    adapter: usize,
    _pd: Arc<()>,
}

impl Ah {
    fn construct(pd: &Pd, attr: &ibv_ah_attr) -> Result<Box<Self>> {
        ensure(attr.port_num == 1, Errno::INVAL)?;
        let node = Node::from_gid(attr.grh.dgid).ok_or(Errno::INVAL)?;
        let (process, adapter) = (Process::get()?, pd.device.node.adapter());
        let ahn = process.nic().ah_alloc(adapter, pd.raw.handle, node)?;
        let raw = ibv_ah { context: pd.raw.context, pd: pd.as_raw(), handle: ahn.into() };
        Ok(Box::new(Self { raw, process, adapter, _pd: pd.users.clone() }))
    }
}

impl Drop for Ah {
    fn drop(&mut self) {
        if let Ok(mut nic) = self.process.enter() {
            nic.ah_release(self.adapter, self.raw.handle as u16);
        }
    }
}

#[unsafe(no_mangle)]
extern "C" fn ibv_create_ah(pd: &Pd, attr: &ibv_ah_attr) -> *mut ibv_ah {
    publish(Ah::construct(pd, attr))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ibv_destroy_ah(ah: *mut Ah) -> c_int {
    // SAFETY: the program destroys an object once, and this library created it.
    unsafe { destroy(ah, |_| Ok(())) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn efadv_query_ah(ah: &Ah, attr: *mut efadv_ah_attr, len: u32) -> c_int {
    let found = efadv_ah_attr { ahn: ah.raw.handle as u16, ..Default::default() };
    // SAFETY: the program passes an output structure of `len` bytes.
    code(unsafe { write_sized(found, attr, len as usize, std::mem::offset_of!(efadv_ah_attr, _a)) })
}
