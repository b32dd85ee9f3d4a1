//! Host memory through which an accelerator's bytes pass in one large copy.

use std::ops::Range;
use std::slice;

use efa_device::Fault;

use crate::Accelerator;
use crate::accelerator::copy_failed;
use crate::gpu::{PinnedBuf, Transfer};

/// A bounce buffer. Dropping it waits for its copies.
///
/// For CUDA it is pinned memory from the GPU's pool, and its copies run while the caller goes on.
/// For other runtimes, and when the pool is empty, it is on the heap and each copy blocks.
#[derive(Debug)]
pub struct BounceBuf {
    accelerator: &'static Accelerator,
    pinned: Option<PinnedBuf>,
    heap: Vec<u8>,
    /// The direction of the copies that have not been waited for: whether it is to the host.
    in_progress: Option<bool>,
}

impl BounceBuf {
    /// The most bytes that a buffer holds.
    pub const MAX_LEN: usize = 1 << 20;

    /// Returns a buffer of at least `len` bytes, or else of [`MAX_LEN`](Self::MAX_LEN).
    pub fn construct(accelerator: &'static Accelerator, len: usize) -> Self {
        let pinned = accelerator.gpu().and_then(|gpu| gpu.pinned_alloc());
        let heap = vec![0; if pinned.is_some() { 0 } else { len.min(Self::MAX_LEN) }];
        Self { accelerator, pinned, heap, in_progress: None }
    }

    /// Starts to fill `range` of the buffer from the accelerator's address `from`.
    ///
    /// # Errors
    /// [`Fault::COPY_FAILED`] if the runtime fails. Its error is logged.
    ///
    /// # Safety
    /// The source is the accelerator's memory until the copy has been waited for.
    pub unsafe fn start_read(&mut self, from: usize, range: Range<usize>) -> Result<(), Fault> {
        // SAFETY: the two functions have the same contract.
        unsafe { self.start(from, range, true) }
    }

    /// Starts to copy `range` of the buffer to the accelerator's address `to`.
    ///
    /// # Errors
    /// [`Fault::COPY_FAILED`] if the runtime fails. Its error is logged.
    ///
    /// # Safety
    /// The destination is the accelerator's memory, and otherwise unused, until the copy has been
    /// waited for.
    pub unsafe fn start_write(&mut self, to: usize, range: Range<usize>) -> Result<(), Fault> {
        // SAFETY: the two functions have the same contract.
        unsafe { self.start(to, range, false) }
    }

    /// # Safety
    /// The range at `device` is valid for the copy until that has been waited for.
    unsafe fn start(
        &mut self,
        device: usize,
        range: Range<usize>,
        is_to_host: bool,
    ) -> Result<(), Fault> {
        // The event follows one stream, and each direction has its own.
        if self.in_progress == Some(!is_to_host) {
            self.wait()?;
        }
        let (start, len) = self.raw();
        assert!(range.start <= range.end && range.end <= len, "{range:?} is not in the buffer");
        let host = start.wrapping_add(range.start);
        let transfer = Transfer { host, device, len: range.len(), is_to_host };
        // SAFETY: the caller keeps its range valid. `bytes` and `drop` wait before they use ours.
        unsafe {
            let Some((gpu, pinned)) = self.accelerator.gpu().zip(self.pinned.as_ref()) else {
                return self.accelerator.copy(transfer);
            };
            self.in_progress = Some(is_to_host);
            gpu.start(transfer, pinned).map_err(copy_failed)
        }
    }

    /// Waits for the copies that have been started, and returns the buffer.
    ///
    /// # Errors
    /// [`Fault::COPY_FAILED`] if one of them failed. Its error is logged.
    pub fn bytes(&mut self) -> Result<&mut [u8], Fault> {
        self.wait()?;
        let (start, len) = self.raw();
        // SAFETY: the bytes are initialised and belong to `self`, and no copy is using them.
        Ok(unsafe { slice::from_raw_parts_mut(start, len) })
    }

    fn wait(&mut self) -> Result<(), Fault> {
        match (self.in_progress.take(), self.accelerator.gpu(), &self.pinned) {
            (Some(_), Some(gpu), Some(pinned)) => gpu.wait(pinned).map_err(copy_failed),
            _ => Ok(()),
        }
    }

    fn raw(&mut self) -> (*mut u8, usize) {
        match &self.pinned {
            Some(pinned) => (pinned.bytes.0.cast(), Self::MAX_LEN),
            None => (self.heap.as_mut_ptr(), self.heap.len()),
        }
    }
}

impl Drop for BounceBuf {
    fn drop(&mut self) {
        _ = self.wait();
        if let Some((gpu, pinned)) = self.accelerator.gpu().zip(self.pinned.take()) {
            gpu.pinned_release(pinned);
        }
    }
}
