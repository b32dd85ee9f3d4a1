//! `fid_efa_rails_mr`: memory that is registered with every rail of a group.

use std::ffi::c_void;
use std::sync::Arc;

use efa_ext::RailMr;

use super::Rails;
use crate::abi::extensions::*;
use crate::abi::*;
use crate::boundary::{Out, Result, c_call_int, require};
use crate::fabric::Fabric;
use crate::object::{Fid, FidClass, Object, Ref, fid_class};
use crate::{mr, text};

/// A region does not keep its group open, since closing the group is how transfers are abandoned.
#[repr(C)]
pub struct RailsMr {
    base: fid_efa_rails_mr,
    pub core: RailMr,
    _fabric: Arc<Fabric>,
}

impl RailsMr {
    pub unsafe extern "C" fn open(
        rails: Ref<Rails>,
        buf: *mut u8,
        len: usize,
        access: u64,
        iface: u32,
        mr: Out<Ref<Self>>,
        context: *mut c_void,
    ) -> i32 {
        c_call_int(|| {
            let access = mr::access_of(access, &rails.domains[0])?;
            let kind = mr::kind_of(iface)?;
            // SAFETY: the header requires the memory to stay mapped until the region is closed.
            let core = unsafe { RailMr::open(&rails.domains, buf, len, kind, access) }?;
            let base = fid_efa_rails_mr { fid: Self::fid(context as Context) };
            mr.put(|| Ok(Self { base, core, _fabric: rails.fabric.clone() }.into_fid()))
        })
    }

    fn close(self: Arc<Self>) {}

    /// Returns `mr` if it was registered with `rails`. No two groups share a domain.
    pub fn of(rails: &Rails, mr: Fid<Self>) -> Result<Ref<Self>> {
        let mr = mr.get("mr")?;
        let is_own = *mr.core.mrs()[0].domain() == rails.domains[0];
        require(is_own, FI_EINVAL, "the region belongs to another group").map(|()| mr)
    }
}

fid_class!(RailsMr, FI_EFA_CLASS_RAILS_MR);

impl Object for RailsMr {}

pub unsafe extern "C" fn desc(
    rails: Ref<Rails>,
    mr: Fid<RailsMr>,
    desc: ArrayMut<u8>,
    len: Option<&mut usize>,
) -> i32 {
    c_call_int(|| {
        let bytes = RailsMr::of(&rails, mr)?.core.desc().to_bytes();
        // SAFETY: the header makes `*len` the size of `desc`.
        unsafe { text::put_name(desc.0, len, &bytes) }
    })
}
