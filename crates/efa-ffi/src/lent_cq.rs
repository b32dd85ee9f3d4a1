//! The `fid_cq` of `cq_open_ext`, which the application polls by itself.

use std::ffi::c_char;
use std::sync::Arc;

use efa_ext::Access;
use efa_ext::device::Memory;

use crate::abi::*;
use crate::boundary::guard;
use crate::domain::Domain;
use crate::err_data::Texts;
use crate::errno::{Result, check_flags, fail, given, require};
use crate::extension::{Fid, upstream};
use crate::object::{self, Object, Ref};

/// As in the C provider.
const DEFAULT_SIZE: usize = 12288;

#[repr(C)]
pub struct LentCq {
    head: fid_cq,
    pub core: efa_ext::LentCq,
    pub domain: Arc<Domain>,
    texts: Texts,
}

static g_ops: fi_ops_cq =
    table!(fi_ops_cq { strerror, ..fi_ops_cq::filled(table!(@slot refuse_reading)) });

impl LentCq {
    /// The format in `attr` is not needed: the entries are the adapter's.
    pub unsafe extern "C" fn open(
        domain: Fid<Domain>,
        attr: Option<&fi_cq_attr>,
        efa_attr: Option<&fi_efa_cq_init_attr>,
        cq: Out<Ref<Self>>,
        context: Context,
    ) -> isize {
        guard(|| {
            let (domain, attr) = (domain.get("domain")?, given(attr, "attr")?);
            upstream::check_gda(&domain)?;
            check_flags(attr.flags, FI_AFFINITY)?;
            require(attr.wait_obj == FI_WAIT_NONE, FI_ENOSYS, "a lent queue takes FI_WAIT_NONE")?;
            let depth = if attr.size == 0 { DEFAULT_SIZE } else { attr.size };
            // SAFETY: by the caller.
            let memory = unsafe { dmabuf(given(efa_attr, "efa_cq_init_attr")?) }?;
            cq.put(|| {
                let core = match memory {
                    Some(memory) => efa_ext::LentCq::open_with(&domain.core, depth, memory),
                    None => efa_ext::LentCq::open(&domain.core, depth),
                }?;
                let head = fid_cq { fid: Self::fid(context), ops: &g_ops };
                Ok(Self { head, core, domain: domain.share(), texts: Texts::default() }.publish())
            })
        })
    }

    fn close(self: Arc<Self>) {}
}

/// # Safety
/// A dmabuf in `attr` is the adapter's to write until the queue is closed.
unsafe fn dmabuf(attr: &fi_efa_cq_init_attr) -> Result<Option<Memory>> {
    check_flags(attr.flags, FI_EFA_CQ_INIT_FLAGS_EXT_MEM_DMABUF)?;
    if attr.flags == 0 {
        return Ok(None);
    }
    let fd = attr.fd.try_into().map_err(|_| fail(FI_EINVAL, "the dmabuf's fd is negative"))?;
    // SAFETY: by the caller.
    Ok(Some(unsafe {
        Memory::new(attr.buffer, attr.length as usize, Access::LOCAL_WRITE)
            .with_dmabuf(fd, attr.offset)
    }))
}

// SAFETY: it is `repr(C)`, and `head` starts with its `fid`.
unsafe impl Object for LentCq {
    const CLASS: usize = FI_CLASS_CQ;
    const CLOSE: fn(Arc<Self>) = Self::close;

    fn ops() -> &'static fi_ops {
        static g_fid_ops: fi_ops = object::ops::<LentCq>();
        &g_fid_ops
    }
}

extern "C" fn refuse_reading() -> isize {
    const WHY: &str = "a queue from cq_open_ext is read through its ring, which query_cq gives";
    guard(|| Err(fail(FI_ENOSYS, WHY)))
}

unsafe extern "C" fn strerror(
    cq: &LentCq,
    prov_errno: i32,
    err_data: Text,
    buf: *mut c_char,
    len: usize,
) -> *const c_char {
    // SAFETY: `len` is its length.
    unsafe { cq.texts.strerror(prov_errno, &err_data, buf, len) }
}
