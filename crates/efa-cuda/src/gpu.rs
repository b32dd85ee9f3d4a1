//! Copying to and from a GPU's memory, and exporting it for an adapter.

use std::ffi::{c_int, c_uint};
use std::io;
use std::ops::Range;
use std::sync::{Mutex, OnceLock, PoisonError};

use crate::driver::*;
use efa_device::{Error, Fault, Reader, Writer};

/// The GPUs on which memory has been registered, by ordinal. They are never freed.
static g_gpus: [OnceLock<&'static Gpu>; 64] = [const { OnceLock::new() }; 64];

/// An NVIDIA GPU, ready for copies from any thread.
#[derive(Debug)]
pub struct Gpu {
    cuda: &'static Cuda,
    ordinal: u8,
    /// The primary context, which CUDA's runtime uses too.
    context: Handle,
    /// A non-blocking stream, since another stream's kernel may itself be waiting for the network.
    stream: Handle,
}

/// A range of a GPU's memory as a dmabuf. Dropping it closes the descriptor.
#[derive(Debug)]
#[non_exhaustive]
pub struct Dmabuf {
    /// The dmabuf's file descriptor.
    pub fd: i32,
    /// The offset of the range within the dmabuf.
    pub offset: u64,
    #[cfg(target_os = "linux")]
    _owner: std::os::fd::OwnedFd,
}

impl Gpu {
    /// Loads the driver.
    ///
    /// # Errors
    /// [`Error::NoDevice`] if there is no driver, or it has no GPU.
    pub fn check_driver() -> Result<(), Error> {
        Cuda::get().map(drop)
    }

    /// Returns the GPU that owns `range`, which is not empty, or `None` for pinned host memory.
    ///
    /// This sets `SYNC_MEMOPS`, so that the program's own `cudaMemcpy` to that allocation is
    /// complete when it returns.
    ///
    /// # Errors
    /// [`Error::NoDevice`] without a driver. [`Error::Os`] if CUDA did not allocate the range, or a
    /// driver call fails.
    pub fn prepare(range: Range<usize>) -> Result<Option<&'static Self>, Error> {
        let cuda = Cuda::get()?;
        let [first, last] = [range.start, range.end.wrapping_sub(1)].map(|at| locate(cuda, at));
        let ((memory_type, ordinal), (last_type, _)) = (first?, last?);
        if memory_type == 0 || memory_type != last_type {
            let why = format!("CUDA did not allocate {:#x} to {:#x}", range.start, range.end);
            let source = io::Error::new(io::ErrorKind::InvalidInput, why);
            return Err(Error::Os { action: "register a GPU's memory", source });
        } else if memory_type == CU_MEMORYTYPE_HOST {
            return Ok(None);
        }
        let gpu = Self::start(cuda, ordinal)?;
        let (is_on, at): (c_uint, _) = (1, range.start as u64);
        gpu.in_context("set SYNC_MEMOPS", || {
            let value = (&raw const is_on).cast();
            // SAFETY: the attribute is an `unsigned`, and `value` points to one that outlives the
            // call.
            match unsafe { (cuda.set_attribute)(value, CU_POINTER_ATTRIBUTE_SYNC_MEMOPS, at) } {
                // Memory from `cuMemMap` has no such attribute.
                CUDA_ERROR_NOT_SUPPORTED => Status::OK,
                status => status,
            }
        })?;
        Ok(Some(gpu))
    }

    fn start(cuda: &'static Cuda, ordinal: c_int) -> Result<&'static Self, Error> {
        static g_starting: Mutex<()> = Mutex::new(());
        let slot = g_gpus.get(ordinal as usize);
        let slot = slot.ok_or_else(|| Error::NoDevice(format!("GPU {ordinal} is out of range")))?;
        let _guard = g_starting.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(gpu) = slot.get() {
            return Ok(gpu);
        }
        let (mut device, mut context, mut stream) = Default::default();
        // SAFETY: each call writes only its first argument, which is a local of the right type.
        unsafe {
            cuda.check("find the GPU", (cuda.device)(&mut device, ordinal))?;
            cuda.check("get the GPU's context", (cuda.context_retain)(&mut context, device))?;
        }
        let gpu = Self { cuda, ordinal: ordinal as u8, context, stream };
        // SAFETY: the call writes only `stream`, and `in_context` runs it with a current context.
        let create = || unsafe { (cuda.stream_create)(&mut stream, CU_STREAM_NON_BLOCKING) };
        gpu.in_context("make a stream", create)?;
        Ok(slot.get_or_init(|| Box::leak(Box::new(Self { stream, ..gpu }))))
    }

    /// Returns the GPU with this ordinal, if [`prepare`](Self::prepare) has returned it.
    pub fn prepared(ordinal: u8) -> Option<&'static Self> {
        g_gpus.get(usize::from(ordinal))?.get().copied()
    }

    /// Returns CUDA's device ordinal.
    pub fn ordinal(&self) -> u8 {
        self.ordinal
    }

    /// Fills `to` from the GPU address `from`.
    ///
    /// # Errors
    /// [`Fault::COPY_FAILED`] if the driver fails. Its error is logged.
    ///
    /// # Safety
    /// The source range is this GPU's memory.
    pub unsafe fn read(&self, from: usize, to: Writer<'_>) -> Result<(), Fault> {
        let len = to.remaining();
        // SAFETY: the contract covers the source, `to` has `len` writable bytes, and `copy` waits
        // until the transfer ends.
        self.copy(len, || unsafe {
            (self.cuda.to_host)(to.as_ptr(), from as u64, len, self.stream)
        })
    }

    /// Copies `from` to the GPU address `to`. The bytes are there on return.
    ///
    /// # Errors
    /// [`Fault::COPY_FAILED`] if the driver fails. Its error is logged.
    ///
    /// # Safety
    /// The destination range is this GPU's memory, and nothing else uses it.
    pub unsafe fn write(&self, to: usize, from: Reader<'_>) -> Result<(), Fault> {
        let (from, len) = (from.as_ptr(), from.len());
        // SAFETY: the contract covers the destination, `from` has `len` readable bytes, and `copy`
        // waits until the transfer ends.
        self.copy(len, || unsafe { (self.cuda.to_device)(to as u64, from, len, self.stream) })
    }

    /// Starts a copy and waits for the stream. Even the driver's synchronous copy from pageable
    /// memory may return before it is complete.
    fn copy(&self, len: usize, start: impl FnOnce() -> Status) -> Result<(), Fault> {
        if len == 0 {
            return Ok(());
        }
        let copied = self.in_context("copy a GPU's memory", || match start() {
            // SAFETY: `Gpu::start` created the stream, and it is never destroyed.
            Status::OK => unsafe { (self.cuda.stream_wait)(self.stream) },
            failure => failure,
        });
        copied.inspect_err(|error| tracing::warn!("{error}")).or(Err(Fault::COPY_FAILED))
    }

    /// Exports the whole pages that `range` touches as a dmabuf.
    ///
    /// # Errors
    /// [`Error::Os`] if the driver or the GPU has no dmabuf support, or rejects the range.
    #[cfg(target_os = "linux")]
    pub fn export(&self, range: Range<usize>) -> Result<Dmabuf, Error> {
        const CU_MEM_RANGE_HANDLE_TYPE_DMA_BUF_FD: c_uint = 1;
        const CU_MEM_RANGE_FLAG_DMA_BUF_MAPPING_TYPE_PCIE: u64 = 1;
        let (page, mut fd) = (rustix::param::page_size(), -1);
        let offset = range.start % page;
        let (at, len) =
            ((range.start - offset) as u64, (offset + range.len()).next_multiple_of(page));
        self.in_context("export a GPU's memory as a dmabuf", || {
            let Some(export) = self.cuda.export else { return CUDA_ERROR_NOT_SUPPORTED };
            // SAFETY: the driver writes only `fd`, and checks the range.
            let mut with = |flags| unsafe {
                export(&mut fd, at, len, CU_MEM_RANGE_HANDLE_TYPE_DMA_BUF_FD, flags)
            };
            // The adapter is on PCIe. Only newer drivers, and not on every platform, take the flag.
            match with(CU_MEM_RANGE_FLAG_DMA_BUF_MAPPING_TYPE_PCIE) {
                Status::OK => Status::OK,
                _ => with(0),
            }
        })?;
        // SAFETY: the driver has just opened this descriptor, and nothing else owns it.
        let _owner = unsafe { std::os::fd::FromRawFd::from_raw_fd(fd) };
        Ok(Dmabuf { fd, offset: offset as u64, _owner })
    }

    /// Would export `range` as a dmabuf.
    ///
    /// # Errors
    /// Always, since only Linux has dmabufs.
    #[cfg(not(target_os = "linux"))]
    pub fn export(&self, _range: Range<usize>) -> Result<Dmabuf, Error> {
        Err(Error::os("export a GPU's memory as a dmabuf")(io::ErrorKind::Unsupported))
    }

    /// Runs `call` in this GPU's context, and restores the thread's state. The relaxed capture mode
    /// keeps a wait from invalidating a graph that another thread is capturing.
    fn in_context(&self, action: &'static str, call: impl FnOnce() -> Status) -> Result<(), Error> {
        let (cuda, mut mode) = (self.cuda, CU_STREAM_CAPTURE_MODE_RELAXED);
        // SAFETY: the context is retained, and each change is undone.
        let status = unsafe {
            cuda.check(action, (cuda.context_push)(self.context))?;
            let is_relaxed = (cuda.swap_capture_mode)(&mut mode) == Status::OK;
            let status = call();
            if is_relaxed {
                _ = (cuda.swap_capture_mode)(&mut mode);
            }
            _ = (cuda.context_pop)(&mut Handle::default());
            status
        };
        cuda.check(action, status)
    }
}

/// Returns the memory type at `at`, or 0 if the driver does not know it, and its GPU's ordinal.
fn locate(cuda: &Cuda, at: usize) -> Result<(c_uint, c_int), Error> {
    let (mut memory_type, mut ordinal): (c_uint, c_int) = (0, 0);
    let mut names = [CU_POINTER_ATTRIBUTE_MEMORY_TYPE, CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL];
    let mut values = [(&raw mut memory_type).cast(), (&raw mut ordinal).cast()];
    // SAFETY: each value has its attribute's type. This form of the call needs no context.
    let status =
        unsafe { (cuda.attributes)(2, names.as_mut_ptr(), values.as_mut_ptr(), at as u64) };
    cuda.check("ask CUDA about an address", status).map(|()| (memory_type, ordinal))
}
