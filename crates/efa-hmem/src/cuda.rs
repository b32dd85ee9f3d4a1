//! NVIDIA's driver. Signatures and constants are those of the CUDA Driver API, whose enumerations
//! are 32 bits wide.

use std::ffi::{CStr, c_char, c_int, c_uint, c_void};
use std::ops::Range;
use std::ptr;

use efa_device::{Error, PciAddr};

use crate::Dmabuf;
use crate::library::{Handle, LoadError, Status, not_allocated, pages};

const CU_POINTER_ATTRIBUTE_MEMORY_TYPE: c_uint = 2;
const CU_POINTER_ATTRIBUTE_SYNC_MEMOPS: c_uint = 6;
const CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL: c_uint = 9;
const CU_MEMORYTYPE_HOST: c_uint = 1;
const CU_CTX_SYNC_MEMOPS: c_uint = 0x80;
const CU_MEM_RANGE_HANDLE_TYPE_DMA_BUF_FD: c_uint = 1;
const CU_MEM_RANGE_FLAG_DMA_BUF_MAPPING_TYPE_PCIE: u64 = 1;
const CUDA_ERROR_NOT_SUPPORTED: Status = Status(801);

library! {
    /// The driver, initialised and with at least one device.
    struct Cuda("CUDA", if cfg!(windows) { "nvcuda.dll" } else { "libcuda.so.1" }) {
        init = cuInit(c_uint) -> Status;
        error_name = cuGetErrorName(Status, *mut *const c_char) -> Status;
        device_count = cuDeviceGetCount(*mut c_int) -> Status;
        device = cuDeviceGet(*mut c_int, c_int) -> Status;
        context_retain = cuDevicePrimaryCtxRetain(*mut Handle, c_int) -> Status;
        context_create = cuCtxCreate_v2(*mut Handle, c_uint, c_int) -> Status;
        context_destroy = cuCtxDestroy_v2(Handle) -> Status;
        context_push = cuCtxPushCurrent_v2(Handle) -> Status;
        context_pop = cuCtxPopCurrent_v2(*mut Handle) -> Status;
        swap_capture_mode = cuThreadExchangeStreamCaptureMode(*mut c_uint) -> Status;
        stream_create = cuStreamCreate(*mut Handle, c_uint) -> Status;
        stream_wait = cuStreamSynchronize(Handle) -> Status;
        event_create = cuEventCreate(*mut Handle, c_uint) -> Status;
        event_record = cuEventRecord(Handle, Handle) -> Status;
        event_wait = cuEventSynchronize(Handle) -> Status;
        alloc = cuMemAlloc_v2(*mut u64, usize) -> Status;
        host_alloc = cuMemHostAlloc(*mut Handle, usize, c_uint) -> Status;
        attributes = cuPointerGetAttributes(c_uint, *mut c_uint, *mut *mut c_void, u64) -> Status;
        set_attribute = cuPointerSetAttribute(*const c_void, c_uint, u64) -> Status;
        to_device = cuMemcpyHtoDAsync_v2(u64, *const u8, usize, Handle) -> Status;
        to_host = cuMemcpyDtoHAsync_v2(*mut u8, u64, usize, Handle) -> Status;
    }
    optional {
        range_handle = cuMemGetHandleForAddressRange(*mut c_int, u64, usize, c_uint, u64);
        context_flags = cuCtxGetFlags(*mut c_uint);
        set_context_flags = cuCtxSetFlags(c_uint);
        pci_bus_id = cuDeviceGetPCIBusId(*mut c_char, c_int, c_int);
    }
}

impl Cuda {
    fn start(&self) -> Result<(), LoadError> {
        let mut count = 0;
        // SAFETY: `cuInit` takes no pointer, and `count` is writable.
        unsafe {
            self.check("start the driver", (self.init)(0))?;
            self.check("count the GPUs", (self.device_count)(&mut count))?;
        }
        if count > 0 { Ok(()) } else { Err("the driver has no GPU".into()) }
    }

    /// Converts `status` to a result. An error carries the driver's name for the status.
    pub(crate) fn check(&self, action: &'static str, status: Status) -> Result<(), Error> {
        status.check(action, || {
            let mut name = ptr::null();
            // SAFETY: `cuGetErrorName` writes a static string, or null for an unknown status.
            let name = unsafe {
                _ = (self.error_name)(status, &mut name);
                if name.is_null() { c"CUDA error" } else { CStr::from_ptr(name) }
            };
            name.to_string_lossy().into()
        })
    }

    /// Returns the ordinal of the GPU that owns `range`, or `None` for pinned host memory.
    pub(crate) fn owner(&self, range: &Range<usize>) -> Result<Option<c_int>, Error> {
        let (memory_type, ordinal) = self.locate(range.start)?;
        if memory_type == 0 || memory_type != self.locate(range.end.wrapping_sub(1))?.0 {
            return Err(not_allocated("CUDA", range));
        }
        Ok((memory_type != CU_MEMORYTYPE_HOST).then_some(ordinal))
    }

    /// Returns the memory type at `at`, or 0 if the driver does not know it, and its GPU's ordinal.
    fn locate(&self, at: usize) -> Result<(c_uint, c_int), Error> {
        let (mut memory_type, mut ordinal): (c_uint, c_int) = (0, 0);
        let mut names = [CU_POINTER_ATTRIBUTE_MEMORY_TYPE, CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL];
        let mut values = [(&raw mut memory_type).cast(), (&raw mut ordinal).cast()];
        // SAFETY: each value has its attribute's type. This form of the call needs no context.
        let status =
            unsafe { (self.attributes)(2, names.as_mut_ptr(), values.as_mut_ptr(), at as u64) };
        self.check("ask CUDA about an address", status).map(|()| (memory_type, ordinal))
    }

    /// Returns the PCI function of a GPU.
    pub(crate) fn pci_addr(&self, ordinal: c_int) -> Option<PciAddr> {
        let (mut device, mut text) = (0, [0_u8; 32]);
        // SAFETY: each call writes only its first argument, the second at most the given length.
        let has_text = unsafe {
            (self.device)(&mut device, ordinal) == Status::OK
                && (self.pci_bus_id?)(text.as_mut_ptr().cast(), 32, device) == Status::OK
        };
        CStr::from_bytes_until_nul(&text).ok().filter(|_| has_text)?.to_str().ok()?.parse().ok()
    }

    /// Makes the program's own `cudaMemcpy` to the allocation at `at` complete before it returns.
    /// It needs a current context.
    pub(crate) fn set_sync_memops(&self, at: usize) -> Result<(), Error> {
        let (is_on, mut flags): (c_uint, c_uint) = (1, 0);
        let value = (&raw const is_on).cast();
        // SAFETY: the attribute is an `unsigned`, and both pointers are to locals of that type.
        let status = unsafe {
            let status = (self.set_attribute)(value, CU_POINTER_ATTRIBUTE_SYNC_MEMOPS, at as u64);
            // Memory from `cuMemMap` has no such attribute. From CUDA 12.1 on, the context has one.
            match (status, self.context_flags.zip(self.set_context_flags)) {
                (CUDA_ERROR_NOT_SUPPORTED, Some((get, set))) => match get(&mut flags) {
                    Status::OK if flags & CU_CTX_SYNC_MEMOPS == 0 => {
                        set(flags | CU_CTX_SYNC_MEMOPS)
                    }
                    status => status,
                },
                (CUDA_ERROR_NOT_SUPPORTED, None) => Status::OK,
                _ => status,
            }
        };
        self.check("set SYNC_MEMOPS", status)
    }

    /// Exports the whole pages that `range` touches. It needs a current context.
    pub(crate) fn export(&self, range: &Range<usize>) -> Result<Dmabuf, Error> {
        let old = || Error::Unsupported("drivers before CUDA 11.7 export no dmabuf".into());
        let export = self.range_handle.ok_or_else(old)?;
        let (pages, mut fd) = (pages(range, page_size()), -1);
        let (at, len) = (pages.start as u64, pages.len());
        // SAFETY: the driver writes only `fd`, and checks the range.
        let mut with =
            |flags| unsafe { export(&mut fd, at, len, CU_MEM_RANGE_HANDLE_TYPE_DMA_BUF_FD, flags) };
        // The adapter is on PCIe. Only newer drivers, and not on every platform, take the flag.
        if with(CU_MEM_RANGE_FLAG_DMA_BUF_MAPPING_TYPE_PCIE) != Status::OK {
            self.check("export a GPU's memory as a dmabuf", with(0))?;
        }
        // SAFETY: the driver has just opened this descriptor, and nothing else owns it.
        Ok(unsafe { Dmabuf::construct(fd, (range.start - pages.start) as u64, None) })
    }
}

fn page_size() -> usize {
    #[cfg(target_os = "linux")]
    return rustix::param::page_size();
    #[cfg(not(target_os = "linux"))]
    4096
}
