//! AMD's ROCm runtime. Signatures and constants are those of `hsa.h` and `hsa_ext_amd.h`.

use std::ffi::{CStr, c_char, c_int, c_uint, c_void};
use std::ops::Range;
use std::ptr;

use efa_device::Error;

use crate::Dmabuf;
use crate::gpu::Transfer;
use crate::library::{LoadError, Status, not_allocated};

const HSA_AGENT_INFO_DEVICE: c_uint = 17;
const HSA_DEVICE_TYPE_GPU: c_uint = 1;
const HSA_REGION_INFO_SEGMENT: c_uint = 0;
const HSA_REGION_INFO_GLOBAL_FLAGS: c_uint = 1;
const HSA_REGION_SEGMENT_GLOBAL: c_uint = 0;
const HSA_REGION_GLOBAL_FLAG_COARSE_GRAINED: c_uint = 4;
const HSA_EXT_POINTER_TYPE_UNKNOWN: c_uint = 0;
const HSA_EXT_POINTER_TYPE_LOCKED: c_uint = 2;

/// The start of `hsa_amd_pointer_info_t`. The runtime fills only `size` bytes.
#[derive(Default)]
#[repr(C)]
pub(crate) struct PointerInfo {
    size: u32,
    r#type: c_uint,
    agent_base: usize,
    host_base: usize,
    len: usize,
    user_data: usize,
    owner: u64,
}

/// An iteration's callback, which is given an agent or a region.
type Visit = extern "system" fn(u64, &mut Vec<u64>) -> Status;
/// `hsa_agent_get_info` or `hsa_region_get_info`, for an attribute of 32 bits.
type GetInfo = unsafe extern "system" fn(u64, c_uint, *mut c_uint) -> Status;

library! {
    /// The runtime, initialised and with at least one GPU.
    struct Rocr("ROCr", "libhsa-runtime64.so.1") {
        init = hsa_init() -> Status;
        error_name = hsa_status_string(Status, *mut *const c_char) -> Status;
        agents = hsa_iterate_agents(Visit, &mut Vec<u64>) -> Status;
        agent_info = hsa_agent_get_info(u64, c_uint, *mut c_uint) -> Status;
        regions = hsa_agent_iterate_regions(u64, Visit, &mut Vec<u64>) -> Status;
        region_info = hsa_region_get_info(u64, c_uint, *mut c_uint) -> Status;
        allocate = hsa_memory_allocate(u64, usize, *mut usize) -> Status;
        free = hsa_memory_free(usize) -> Status;
        memory_copy = hsa_memory_copy(usize, usize, usize) -> Status;
        pointer_info = hsa_amd_pointer_info(
            usize, *mut PointerInfo, *const c_void, *const c_void, *const c_void
        ) -> Status;
    }
    optional {
        export_range = hsa_amd_portable_export_dmabuf(usize, usize, *mut c_int, *mut u64);
        dmabuf_close = hsa_amd_portable_close_dmabuf(c_int);
    }
}

extern "system" fn collect(handle: u64, all: &mut Vec<u64>) -> Status {
    all.push(handle);
    Status::OK
}

fn info(get: GetInfo, handle: u64, name: c_uint) -> Option<c_uint> {
    let mut value = 0;
    // SAFETY: the runtime checks the handle, and each attribute that this file names has 32 bits.
    (unsafe { get(handle, name, &mut value) } == Status::OK).then_some(value)
}

impl Rocr {
    fn start(&self) -> Result<(), LoadError> {
        // SAFETY: the call takes nothing, and the runtime counts how often it is made.
        self.check("start the runtime", unsafe { (self.init)() })?;
        Ok(self.first_gpu().map(drop)?)
    }

    fn check(&self, action: &'static str, status: Status) -> Result<(), Error> {
        status.check(action, || {
            let mut name = ptr::null();
            // SAFETY: the call writes a static string, or nothing for an unknown status.
            let name = unsafe {
                _ = (self.error_name)(status, &mut name);
                if name.is_null() { c"ROCr error" } else { CStr::from_ptr(name) }
            };
            name.to_string_lossy().into()
        })
    }

    fn is_gpu(&self, agent: u64) -> bool {
        info(self.agent_info, agent, HSA_AGENT_INFO_DEVICE) == Some(HSA_DEVICE_TYPE_GPU)
    }

    fn first_gpu(&self) -> Result<u64, Error> {
        let mut agents = Vec::new();
        // SAFETY: the runtime only passes `agents` on to `collect`.
        self.check("list the GPUs", unsafe { (self.agents)(collect, &mut agents) })?;
        let gpu = agents.into_iter().find(|&agent| self.is_gpu(agent));
        gpu.ok_or_else(|| Error::NoDevice("the runtime has no GPU".into()))
    }

    /// Allocates `len` bytes of the first GPU's own memory.
    pub(crate) fn allocate(&self, len: usize) -> Result<usize, Error> {
        let (gpu, mut regions, mut at) = (self.first_gpu()?, Vec::new(), 0);
        // SAFETY: the runtime only passes `regions` on to `collect`.
        self.check("list a GPU's memory", unsafe { (self.regions)(gpu, collect, &mut regions) })?;
        let region = regions.into_iter().find(|&region| {
            let info = |name| info(self.region_info, region, name);
            info(HSA_REGION_INFO_SEGMENT) == Some(HSA_REGION_SEGMENT_GLOBAL)
                && info(HSA_REGION_INFO_GLOBAL_FLAGS)
                    .is_some_and(|flags| flags & HSA_REGION_GLOBAL_FLAG_COARSE_GRAINED != 0)
        });
        let region = region.ok_or_else(|| Error::NoDevice("the GPU has no memory".into()))?;
        // SAFETY: the call writes only `at`.
        self.check("allocate a GPU's memory", unsafe { (self.allocate)(region, len, &mut at) })?;
        Ok(at)
    }

    /// Returns whether `range` is on a GPU, rather than host memory that the runtime knows.
    pub(crate) fn is_on_gpu(&self, range: &Range<usize>) -> Result<bool, Error> {
        let (first, last) = (self.locate(range.start)?, self.locate(range.end.wrapping_sub(1))?);
        if first.r#type == HSA_EXT_POINTER_TYPE_UNKNOWN || first.r#type != last.r#type {
            return Err(not_allocated("ROCr", range));
        }
        // Memory of another process may have no owner here. Copying by the runtime suits any memory.
        let is_cpu = |it| it != HSA_DEVICE_TYPE_GPU;
        Ok(first.r#type != HSA_EXT_POINTER_TYPE_LOCKED
            && !info(self.agent_info, first.owner, HSA_AGENT_INFO_DEVICE).is_some_and(is_cpu))
    }

    fn locate(&self, at: usize) -> Result<PointerInfo, Error> {
        let mut info = PointerInfo { size: size_of::<PointerInfo>() as u32, ..Default::default() };
        let none = ptr::null();
        // SAFETY: `info` has its size, and the other arguments may be null.
        let status = unsafe { (self.pointer_info)(at, &mut info, none, none, none) };
        self.check("ask ROCr about an address", status).map(|()| info)
    }

    /// # Safety
    /// Both ranges are valid for the transfer.
    pub(crate) unsafe fn copy(&self, transfer: Transfer) -> Result<(), Error> {
        let (host, device) = (transfer.host.expose_provenance(), transfer.device);
        let (to, from) = if transfer.is_to_host { (host, device) } else { (device, host) };
        // SAFETY: the ranges are valid, and the copy is complete on return.
        self.check("copy a GPU's memory", unsafe { (self.memory_copy)(to, from, transfer.len) })
    }

    pub(crate) fn export(&self, range: &Range<usize>) -> Result<Dmabuf, Error> {
        let old = || Error::Unsupported("this ROCr runtime exports no dmabuf".into());
        let (export, mut fd, mut offset) = (self.export_range.ok_or_else(old)?, -1, 0);
        // SAFETY: the runtime checks the range, and writes only `fd` and `offset`. If it succeeds,
        // nothing else owns the descriptor.
        unsafe {
            let status = export(range.start, range.len(), &mut fd, &mut offset);
            self.check("export a GPU's memory as a dmabuf", status)?;
            Ok(Dmabuf::construct(fd, offset, self.dmabuf_close))
        }
    }
}
