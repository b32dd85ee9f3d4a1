//! `fid_mr`: the memory region. The provider chooses every key, and ignores `requested_key`.

use std::sync::Arc;

use efa_core::MemoryKind;
use efa_device::Access;

use crate::abi::*;
use crate::boundary::{Out, Result, c_call, check_flags, fail, non_null, require};
use crate::caps::RMA_CAPS;
use crate::domain::Domain;
use crate::ep_type::EpType;
use crate::object::{FidClass, Object, Ref, fid_class};

const ACCESS: u64 = FI_SEND | FI_RECV | FI_READ | FI_WRITE | FI_REMOTE_READ | FI_REMOTE_WRITE;

#[repr(C)]
pub struct Mr {
    base: fid_mr,
    pub core: efa_core::Mr,
    _domain: Arc<Domain>,
}

impl Mr {
    /// # Safety
    /// `attr` is valid by fi_mr(3), and its range stays mapped until the region is closed.
    unsafe fn open(domain: Ref<Domain>, attr: &fi_mr_attr, flags: u64) -> Result<Ref<Self>> {
        // NVSHMEM asks for API 1.5, which had no `iface`, and for `FI_HMEM`, which needs it.
        let has_iface = domain.has_hmem() || domain.fabric.api_version() >= version(1, 10);
        let mut kind = kind_of(if has_iface { attr.iface } else { FI_HMEM_SYSTEM })?;
        let has_auth_key = domain.fabric.api_version() >= version(1, 5) && attr.auth_key_size != 0;
        require(!has_auth_key, FI_EINVAL, "there are no authorization keys")?;
        let is_dmabuf = flags & FI_MR_DMABUF != 0;

        require(attr.iov_count == 1, FI_EINVAL, "iov_count must be 1")?;
        let (at, len, dmabuf) = if is_dmabuf {
            let dmabufs = attr.mr_iov.cast();
            // SAFETY: with `FI_MR_DMABUF`, the union holds `iov_count` of `fi_mr_dmabuf`.
            let fi_mr_dmabuf { fd, offset, len, base_addr } = unsafe { dmabufs.read(1) }?[0];
            kind = if base_addr.is_null() { MemoryKind::Dmabuf } else { kind };
            (base_addr.wrapping_add(offset as usize).cast_mut(), len, Some((fd, offset)))
        } else {
            // SAFETY: without `FI_MR_DMABUF`, the union holds `iov_count` iovecs.
            let iovec { iov_base, iov_len } = unsafe { attr.mr_iov.read(1) }?[0];
            (iov_base.cast_mut(), iov_len, None)
        };
        check_flags(flags, FI_MR_DMABUF | FI_HMEM_DEVICE_ONLY | FI_HMEM_HOST_ALLOC)?;
        require(attr.offset == 0, FI_EINVAL, "the offset must be 0")?;
        // As in the C provider, unknown bits stand for `FI_SEND | FI_RECV`.
        let unknown = if attr.access & !ACCESS == 0 { 0 } else { FI_SEND | FI_RECV };
        let access = access_of(attr.access & ACCESS | unknown, &domain.core)?;
        // SAFETY: the caller keeps the range mapped until the region, which owns `core`, is closed.
        let open = |kind| unsafe {
            efa_core::Mr::open_with_dmabuf(&domain.core, at, len, kind, access, dmabuf)
        };
        // Without `FI_HMEM`, `iface` may be uninitialised. It counts only if the runtime confirms it.
        let core = match kind {
            MemoryKind::Cuda | MemoryKind::Rocr if !domain.has_hmem() => {
                open(kind).or_else(|_| open(MemoryKind::Host))
            }
            MemoryKind::Neuron if !domain.has_hmem() => open(MemoryKind::Host),
            _ => open(kind),
        }?;
        let is_rma = domain.caps & FI_RMA != 0 && attr.access & RMA_CAPS != 0;
        if is_rma && domain.ep_type == EpType::Direct && core.is_staged() {
            let why = "the adapter cannot reach this memory, and efa-direct has no bounce buffers";
            return Err(fail(FI_EOPNOTSUPP, why));
        }
        let (mem_desc, key) = (core.desc().to_bits(), core.key());
        let base = fid_mr { fid: Self::fid(attr.context), mem_desc, key };
        Ok(Self { base, core, _domain: domain.to_arc() }.into_fid())
    }

    fn close(self: Arc<Self>) {}
}

fid_class!(Mr, FI_CLASS_MR);

impl Object for Mr {}

pub fn access_of(bits: u64, domain: &efa_core::Domain) -> Result<Access> {
    require(bits & !ACCESS == 0, FI_EINVAL, "the access has unknown bits")?;
    // As in the C provider, no access flags mean `FI_SEND | FI_RECV`.
    let asked = if bits == 0 { FI_SEND | FI_RECV } else { bits };
    let mut access = Access::empty();
    access.set(Access::LOCAL_WRITE, asked & (FI_RECV | FI_READ) != 0);
    // Without RDMA write, the target of a long write RDMA-reads the source, as for a long send.
    let fetched = if domain.device().attr().caps.rdma_write { 0 } else { FI_WRITE };
    access.set(Access::SEND, asked & (FI_SEND | fetched) != 0);
    access.set(Access::REMOTE_READ, asked & FI_REMOTE_READ != 0);
    access.set(Access::REMOTE_WRITE, asked & FI_REMOTE_WRITE != 0);
    Ok(access)
}

pub unsafe extern "C" fn reg(
    domain: Ref<Domain>,
    buf: *const u8,
    len: usize,
    access: u64,
    offset: u64,
    key: u64,
    flags: u64,
    mr: Out<Ref<Mr>>,
    context: Context,
) -> isize {
    let mut iov = iovec { iov_base: buf, iov_len: len };
    // SAFETY: the array has the one element that is passed, and fi_mr(3) keeps `buf` mapped.
    unsafe { regv(domain, Array(&raw mut iov), 1, access, offset, key, flags, mr, context) }
}

pub unsafe extern "C" fn regv(
    domain: Ref<Domain>,
    mr_iov: Array<iovec>,
    iov_count: usize,
    access: u64,
    offset: u64,
    requested_key: u64,
    flags: u64,
    mr: Out<Ref<Mr>>,
    context: Context,
) -> isize {
    let attr = fi_mr_attr {
        mr_iov,
        iov_count,
        access,
        offset,
        requested_key,
        context,
        auth_key_size: 0,
        auth_key: 0,
        iface: FI_HMEM_SYSTEM,
    };
    c_call(|| {
        check_flags(flags, !FI_MR_DMABUF)?;
        // SAFETY: fi_mr(3) gives `mr_iov` its count, and keeps the memory mapped until `fi_close`.
        mr.put(|| unsafe { Mr::open(domain, &attr, flags) })
    })
}

pub unsafe extern "C" fn regattr(
    domain: Ref<Domain>,
    attr: Option<&fi_mr_attr>,
    flags: u64,
    mr: Out<Ref<Mr>>,
) -> isize {
    // SAFETY: fi_mr(3) requires a valid `attr`, and memory that stays mapped until `fi_close`.
    c_call(|| mr.put(|| unsafe { Mr::open(domain, non_null(attr, "attr")?, flags) }))
}

pub fn kind_of(iface: u32) -> Result<MemoryKind> {
    let kind = match iface {
        FI_HMEM_SYSTEM => MemoryKind::Host,
        FI_HMEM_CUDA => MemoryKind::Cuda,
        FI_HMEM_ROCR => MemoryKind::Rocr,
        FI_HMEM_NEURON => MemoryKind::Neuron,
        FI_HMEM_ZE => return Err(fail(FI_ENOSYS, "FI_HMEM_ZE is not supported")),
        FI_HMEM_SYNAPSEAI => return Err(fail(FI_ENOSYS, "FI_HMEM_SYNAPSEAI is not supported")),
        _ => return Err(fail(FI_EINVAL, format_args!("there is no iface {iface}"))),
    };
    kind.check().map(|()| kind).map_err(|why| fail(FI_ENOSYS, why))
}
