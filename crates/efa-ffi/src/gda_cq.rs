//! The `fid_cq` of `cq_open_ext`, which the application polls by itself.

use std::sync::Arc;

use efa_device::{Access, Memory};

use crate::abi::*;
use crate::boundary::{Out, Result, c_call, check_flags, fail, non_null, require};
use crate::domain::Domain;
use crate::err_data::{ErrData, strerror};
use crate::object::{Fid, FidClass, Object, Ref, fid_class};

/// As in the C provider.
const DEFAULT_SIZE: usize = 12288;

#[repr(C)]
pub struct GdaCq {
    base: fid_cq,
    pub core: efa_ext::LentCq,
    pub domain: Arc<Domain>,
    err_data: ErrData,
}

static g_ops: fi_ops_cq = table!(fi_ops_cq {
    strerror: strerror::<GdaCq>,
    ..fi_ops_cq::filled(table!(@slot reject_read))
});

impl GdaCq {
    /// The format in `attr` is not needed: the entries are the adapter's.
    pub unsafe extern "C" fn open(
        domain: Fid<Domain>,
        attr: Option<&fi_cq_attr>,
        efa_attr: Option<&fi_efa_cq_init_attr>,
        cq: Out<Ref<Self>>,
        context: Context,
    ) -> isize {
        c_call(|| {
            let (domain, attr) = (domain.get("domain")?, non_null(attr, "attr")?);
            domain.check_gda()?;
            check_flags(attr.flags, FI_AFFINITY)?;
            require(attr.wait_obj == FI_WAIT_NONE, FI_ENOSYS, "cq_open_ext takes FI_WAIT_NONE")?;
            let depth = if attr.size == 0 { DEFAULT_SIZE } else { attr.size };
            // SAFETY: by the caller.
            let memory = unsafe { dmabuf(non_null(efa_attr, "efa_cq_init_attr")?) }?;
            cq.put(|| {
                let core = match memory {
                    Some(memory) => efa_ext::LentCq::open_with(&domain.core, depth, memory),
                    None => efa_ext::LentCq::open(&domain.core, depth),
                }?;
                let base = fid_cq { fid: Self::fid(context), ops: &g_ops };
                let err_data = ErrData::new(domain.fabric.api_version());
                Ok(Self { base, core, domain: domain.to_arc(), err_data }.into_fid())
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

impl AsRef<ErrData> for GdaCq {
    fn as_ref(&self) -> &ErrData {
        &self.err_data
    }
}

fid_class!(GdaCq, FI_CLASS_CQ);

impl Object for GdaCq {}

extern "C" fn reject_read() -> isize {
    const WHY: &str = "a queue from cq_open_ext is read through its ring, which query_cq gives";
    c_call(|| Err(fail(FI_ENOSYS, WHY)))
}
