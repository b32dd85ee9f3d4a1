//! The `fid_cq` of `cq_open_ext`, for GPUDirect Async (GDA): the application polls its CQEs.

use std::sync::Arc;

use efa_device::{Access, Memory};
use efa_ext::LentCq;

use crate::abi::*;
use crate::boundary::{Out, c_call, check_flags, fail, non_null, require};
use crate::domain::Domain;
use crate::err_data::{ErrData, strerror};
use crate::object::{Fid, FidClass, Object, Ref, fid_class};

/// The depth for a size of 0, as in the C provider.
const DEFAULT_SIZE: usize = 12288;

#[repr(C)]
pub struct GdaCq {
    base: fid_cq,
    pub core: LentCq,
    pub domain: Arc<Domain>,
    err_data: ErrData,
}

static g_ops: fi_ops_cq = table!(fi_ops_cq {
    strerror: strerror::<GdaCq>,
    ..fi_ops_cq::filled(table!(@slot reject_read))
});

impl GdaCq {
    /// Implements `cq_open_ext`. It ignores `attr->format`: the entries are the adapter's CQEs.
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
            let ext = non_null(efa_attr, "efa_cq_init_attr")?;
            check_flags(ext.flags, FI_EFA_CQ_INIT_FLAGS_EXT_MEM_DMABUF)?;
            cq.put(|| {
                let core = if ext.flags == 0 {
                    LentCq::open(&domain.core, depth)?
                } else {
                    let fd =
                        ext.fd.try_into().map_err(|_| fail(FI_EINVAL, "the fd is negative"))?;
                    // SAFETY: `cq_open_ext` gives the dmabuf to the adapter until the queue is closed.
                    let memory = unsafe {
                        Memory::new(ext.buffer, ext.length as usize, Access::LOCAL_WRITE)
                            .with_dmabuf(fd, ext.offset)
                    };
                    LentCq::open_with(&domain.core, depth, memory)?
                };
                let base = fid_cq { fid: Self::fid(context), ops: &g_ops };
                let err_data = ErrData::new(domain.fabric.api_version());
                Ok(Self { base, core, domain: domain.to_arc(), err_data }.into_fid())
            })
        })
    }

    fn close(self: Arc<Self>) {}
}

impl AsRef<ErrData> for GdaCq {
    fn as_ref(&self) -> &ErrData {
        &self.err_data
    }
}

fid_class!(GdaCq, FI_CLASS_CQ);

impl Object for GdaCq {}

extern "C" fn reject_read() -> isize {
    const WHY: &str = "a queue from cq_open_ext is polled directly: query_cq returns its ring";
    c_call(|| Err(fail(FI_ENOSYS, WHY)))
}
