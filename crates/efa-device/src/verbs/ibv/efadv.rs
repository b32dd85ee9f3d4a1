//! libefa, the part of rdma-core that is particular to EFA.
//!
//! It is looked up at run time, since its releases differ in what they export. Its structures are
//! passed with their size, so each is declared only as far as we use it.

use std::ffi::c_int;
use std::io;
use std::sync::LazyLock;

use ibverbs_sys::{
    ibv_ah, ibv_context, ibv_cq, ibv_cq_ex, ibv_cq_init_attr_ex, ibv_mr, ibv_qp,
    ibv_qp_init_attr_ex,
};
use libloading::Library;

use crate::Gid;

bitflags::bitflags! {
    /// `EFADV_DEVICE_ATTR_CAPS_*`.
    #[derive(Clone, Copy, Debug, Default)]
    #[repr(transparent)]
    pub struct EfaCaps: u32 {
        const RDMA_READ = 1;
        const RNR_RETRY = 2;
        const CQ_WITH_SGID = 4;
        const RDMA_WRITE = 8;
        const UNSOLICITED_WRITE_RECV = 16;
        const CQ_WITH_EXT_MEM_DMABUF = 32;
    }
}

/// `efadv_device_attr`.
#[derive(Clone, Copy, Debug, Default)]
#[repr(C)]
pub struct EfaAttr {
    comp_mask: u64,
    pub max_sq_wr: u32,
    pub max_rq_wr: u32,
    max_sq_sge: u16,
    max_rq_sge: u16,
    pub inline_buf_size: u16,
    inline_buf_size_ex: u16,
    pub caps: EfaCaps,
    pub max_rdma_size: u32,
}

#[derive(Default)]
#[repr(C)]
pub struct AhAttr {
    comp_mask: u64,
    pub ahn: u16,
    reserved: [u8; 6],
}

/// `efadv_mr_attr`.
#[derive(Default)]
#[repr(C)]
pub struct MrAttr {
    comp_mask: u64,
    /// A bit for each of `ic_ids`.
    pub ic_id_validity: u16,
    /// For receives, RDMA reads and peers' RDMA writes.
    pub ic_ids: [u16; 3],
}

pub const QP_DRIVER_TYPE_SRD: u32 = 0;
pub const QP_FLAGS_UNSOLICITED_WRITE_RECV: u16 = 1;

#[repr(C)]
pub struct QpInitAttr {
    pub comp_mask: u64,
    pub driver_qp_type: u32,
    pub flags: u16,
    pub reserved: [u8; 2],
}

pub const WC_EX_WITH_SGID: u64 = 1;
pub const WC_EX_WITH_IS_UNSOLICITED: u64 = 2;

#[derive(Default)]
#[repr(C)]
pub struct CqInitAttr {
    pub comp_mask: u64,
    pub wc_flags: u64,
}

pub const CQ_INIT_FLAGS_EXT_MEM_DMABUF: u64 = 1;

/// All of `efadv_cq_init_attr`. An older libefa takes it if the rest is zeros.
#[derive(Default)]
#[repr(C)]
pub struct DmabufCqInitAttr {
    pub head: CqInitAttr,
    pub flags: u64,
    pub buffer: *mut u8,
    pub length: u64,
    pub offset: u64,
    pub fd: i32,
    pub reserved: [u8; 4],
}

/// `efadv_cq_attr`.
#[derive(Default)]
#[repr(C)]
pub struct CqRingAttr {
    pub comp_mask: u64,
    pub buffer: *mut u8,
    pub entry_size: u32,
    pub num_entries: u32,
}

/// `efadv_wq_attr`.
#[derive(Default)]
#[repr(C)]
pub struct WqAttr {
    pub comp_mask: u64,
    pub buffer: *mut u8,
    pub entry_size: u32,
    pub num_entries: u32,
    pub doorbell: *mut u32,
    pub max_batch: u32,
    reserved: [u8; 4],
}

/// A bit in a ring's `comp_mask` would say something of it that its user cannot be told.
pub fn check_mask(comp_mask: u64) -> io::Result<()> {
    if comp_mask == 0 { Ok(()) } else { Err(super::unsupported()) }
}

/// `efadv_cq`. A slot exists only if its flag was asked for.
#[repr(C)]
pub struct CqOps {
    comp_mask: u64,
    pub wc_read_sgid: Option<unsafe extern "C" fn(*mut CqOps, *mut RawGid) -> c_int>,
    pub wc_is_unsolicited: Option<unsafe extern "C" fn(*mut CqOps) -> bool>,
}

/// `ibv_gid`.
#[derive(Default)]
#[repr(C, align(8))]
pub struct RawGid(pub Gid);

type Query<Object, Attr> = unsafe extern "C" fn(*mut Object, *mut Attr, u32) -> c_int;
type QueryWqs = unsafe extern "C" fn(*mut ibv_qp, *mut WqAttr, *mut WqAttr, u32) -> c_int;
type Create<Attr, EfaAttr, Object> =
    unsafe extern "C" fn(*mut ibv_context, *mut Attr, *mut EfaAttr, u32) -> *mut Object;

pub struct Libefa {
    pub query_device: Query<ibv_context, EfaAttr>,
    pub query_ah: Query<ibv_ah, AhAttr>,
    pub create_qp_ex: Create<ibv_qp_init_attr_ex, QpInitAttr, ibv_qp>,
    /// With `cq_from_ibv_cq_ex`, newer than the others.
    pub create_cq: Option<Create<ibv_cq_init_attr_ex, CqInitAttr, ibv_cq_ex>>,
    pub cq_from_ibv_cq_ex: Option<unsafe extern "C" fn(*mut ibv_cq_ex) -> *mut CqOps>,
    /// Newer still.
    pub query_mr: Option<Query<ibv_mr, MrAttr>>,
    pub query_cq: Option<Query<ibv_cq, CqRingAttr>>,
    pub query_qp_wqs: Option<QueryWqs>,
    _library: Library,
}

static g_libefa: LazyLock<Result<Libefa, libloading::Error>> = LazyLock::new(|| {
    // SAFETY: the library's constructor only registers it with libibverbs, and each symbol has the
    // type that <infiniband/efadv.h> gives it. The pointers are kept beside the library.
    unsafe {
        let library = Library::new("libefa.so.1")?;
        Ok(Libefa {
            query_device: *library.get(b"efadv_query_device\0")?,
            query_ah: *library.get(b"efadv_query_ah\0")?,
            create_qp_ex: *library.get(b"efadv_create_qp_ex\0")?,
            create_cq: library.get(b"efadv_create_cq\0").ok().map(|symbol| *symbol),
            cq_from_ibv_cq_ex: library.get(b"efadv_cq_from_ibv_cq_ex\0").ok().map(|symbol| *symbol),
            query_mr: library.get(b"efadv_query_mr\0").ok().map(|symbol| *symbol),
            query_cq: library.get(b"efadv_query_cq\0").ok().map(|symbol| *symbol),
            query_qp_wqs: library.get(b"efadv_query_qp_wqs\0").ok().map(|symbol| *symbol),
            _library: library,
        })
    }
});

pub fn libefa() -> io::Result<&'static Libefa> {
    g_libefa.as_ref().map_err(|error| io::Error::other(error.to_string()))
}

/// Loads the library, which also makes libibverbs recognise EFA adapters.
pub fn load_libefa() -> io::Result<()> {
    libefa().map(drop)
}

/// The size to pass beside `attr`.
pub fn inlen<T>(attr: &T) -> u32 {
    size_of_val(attr) as u32
}

const _: () = assert!(size_of::<EfaAttr>() == 32 && size_of::<AhAttr>() == 16);
const _: () = assert!(size_of::<MrAttr>() == 16);
const _: () = assert!(size_of::<QpInitAttr>() == 16 && size_of::<CqInitAttr>() == 16);
const _: () = assert!(size_of::<DmabufCqInitAttr>() == 56 && size_of::<CqRingAttr>() == 24);
const _: () = assert!(size_of::<WqAttr>() == 40);
