//! One NVIDIA GPU: its context, and copies on its streams.

use std::ffi::{c_int, c_uint};
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Mutex, MutexGuard, PoisonError};

use efa_device::Error;

use crate::BounceBuf;
use crate::cuda::Cuda;
use crate::library::{Handle, Status};

const CU_STREAM_NON_BLOCKING: c_uint = 1;
const CU_STREAM_CAPTURE_MODE_RELAXED: c_uint = 2;
const CU_EVENT_DISABLE_TIMING: c_uint = 2;

const COPY: &str = "copy a GPU's memory";
/// The most pinned buffers of one GPU. They are never freed, since that waits for every kernel.
const MAX_PINNED: usize = 48;

/// A copy between the host and an accelerator.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Transfer {
    pub(crate) host: *mut u8,
    pub(crate) device: usize,
    pub(crate) len: usize,
    pub(crate) is_to_host: bool,
}

/// [`BounceBuf::MAX_LEN`] initialised bytes of pinned host memory, and an event for their copies.
#[derive(Debug)]
pub(crate) struct PinnedBuf {
    pub(crate) bytes: Handle,
    event: Handle,
}

#[derive(Debug, Default)]
struct PinnedBufs {
    idle: Vec<PinnedBuf>,
    count: usize,
}

/// An NVIDIA GPU, ready for copies from any thread.
#[derive(Debug)]
pub(crate) struct Gpu {
    pub(crate) cuda: &'static Cuda,
    /// The primary context, which CUDA's runtime uses too.
    context: Handle,
    /// One for each direction. They are non-blocking, since another stream's kernel may itself be
    /// waiting for the network.
    streams: [Handle; 2],
    pinned: Mutex<PinnedBufs>,
    /// How many pinned buffers are in use, and so may have a copy in progress.
    lent: AtomicUsize,
}

impl Gpu {
    pub(crate) fn construct(cuda: &'static Cuda, ordinal: c_int) -> Result<Self, Error> {
        let (mut device, mut context, mut streams, pinned, lent) = Default::default();
        // SAFETY: each call writes only its first argument, which is a local of the right type.
        unsafe {
            cuda.check("find the GPU", (cuda.device)(&mut device, ordinal))?;
            cuda.check("get the GPU's context", (cuda.context_retain)(&mut context, device))?;
        }
        let gpu = Self { cuda, context, streams, pinned, lent };
        for stream in &mut streams {
            // SAFETY: the call writes only `stream`, and runs with a current context.
            let create = || unsafe { (cuda.stream_create)(stream, CU_STREAM_NON_BLOCKING) };
            gpu.call("make a stream", create)?;
        }
        Ok(Self { streams, ..gpu })
    }

    /// Copies, and waits for the stream. Even the driver's synchronous copy from pageable memory
    /// may return before it is complete.
    ///
    /// # Safety
    /// Both ranges are valid for the transfer.
    pub(crate) unsafe fn copy(&self, transfer: Transfer) -> Result<(), Error> {
        // SAFETY: the ranges are valid until the wait ends, and the stream is never destroyed.
        self.call(COPY, || unsafe {
            match self.enqueue(transfer) {
                Status::OK => (self.cuda.stream_wait)(self.stream(transfer)),
                failure => failure,
            }
        })
    }

    /// Starts a copy to or from `buf`.
    ///
    /// # Safety
    /// Both ranges are valid for the transfer until [`wait`](Self::wait) has returned.
    pub(crate) unsafe fn start(&self, transfer: Transfer, buf: &PinnedBuf) -> Result<(), Error> {
        let (cuda, stream) = (self.cuda, self.stream(transfer));
        // SAFETY: the caller keeps the ranges valid. Streams and events are never destroyed.
        self.call(COPY, || unsafe {
            match self.enqueue(transfer) {
                Status::OK if (cuda.event_record)(buf.event, stream) == Status::OK => Status::OK,
                // Without the event, this is the only way to learn that the copy has ended.
                Status::OK => (cuda.stream_wait)(stream),
                failure => failure,
            }
        })
    }

    /// Waits for the copies that were started with `buf`, which all had one direction.
    pub(crate) fn wait(&self, buf: &PinnedBuf) -> Result<(), Error> {
        // SAFETY: events are never destroyed.
        self.call(COPY, || unsafe { (self.cuda.event_wait)(buf.event) })
    }

    /// Waits for every copy that has been started. Each one's own wait reports its failure.
    pub(crate) fn wait_for_all(&self) {
        for stream in self.streams.into_iter().filter(|_| self.lent.load(SeqCst) > 0) {
            // SAFETY: streams are never destroyed.
            _ = self.call(COPY, || unsafe { (self.cuda.stream_wait)(stream) });
        }
    }

    fn stream(&self, transfer: Transfer) -> Handle {
        self.streams[usize::from(transfer.is_to_host)]
    }

    /// # Safety
    /// The context is current, and both ranges are valid until the copy has ended.
    unsafe fn enqueue(&self, transfer: Transfer) -> Status {
        let (Transfer { host, device, len, .. }, stream) = (transfer, self.stream(transfer));
        // SAFETY: that is this function's contract.
        unsafe {
            match transfer.is_to_host {
                true => (self.cuda.to_host)(host, device as u64, len, stream),
                false => (self.cuda.to_device)(device as u64, host, len, stream),
            }
        }
    }

    /// Returns an idle pinned buffer or a new one, unless there can be no more.
    pub(crate) fn pinned_alloc(&self) -> Option<PinnedBuf> {
        let mut pinned = self.pinned();
        let buf = pinned.idle.pop().or_else(|| {
            // A failure counts too, so that it is not repeated for ever.
            pinned.count = Some(pinned.count + 1).filter(|&count| count <= MAX_PINNED)?;
            self.pin().inspect_err(|error| tracing::debug!("{error}")).ok()
        })?;
        self.lent.fetch_add(1, SeqCst);
        Some(buf)
    }

    /// Takes back a buffer whose copies have ended.
    pub(crate) fn pinned_release(&self, buf: PinnedBuf) {
        self.pinned().idle.push(buf);
        self.lent.fetch_sub(1, SeqCst);
    }

    fn pin(&self) -> Result<PinnedBuf, Error> {
        let (cuda, (mut bytes, mut event)) = (self.cuda, Default::default());
        // SAFETY: each call writes only its first argument, and the allocation has `MAX_LEN` bytes.
        unsafe {
            self.call("make an event", || {
                (cuda.event_create)(&mut event, CU_EVENT_DISABLE_TIMING)
            })?;
            self.call("pin host memory", || (cuda.host_alloc)(&mut bytes, BounceBuf::MAX_LEN, 0))?;
            bytes.0.cast::<u8>().write_bytes(0, BounceBuf::MAX_LEN);
        }
        Ok(PinnedBuf { bytes, event })
    }

    fn pinned(&self) -> MutexGuard<'_, PinnedBufs> {
        self.pinned.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn call(&self, action: &'static str, call: impl FnOnce() -> Status) -> Result<(), Error> {
        self.cuda.check(action, self.in_context(call)?)
    }

    /// Runs `work` in this GPU's context, and restores the thread's state. The relaxed capture mode
    /// keeps a wait from invalidating a graph that another thread is capturing.
    pub(crate) fn in_context<T>(&self, work: impl FnOnce() -> T) -> Result<T, Error> {
        let (cuda, mut mode) = (self.cuda, CU_STREAM_CAPTURE_MODE_RELAXED);
        // SAFETY: the context is retained, and each change is undone.
        unsafe {
            cuda.check("enter the GPU's context", (cuda.context_push)(self.context))?;
            let is_relaxed = (cuda.swap_capture_mode)(&mut mode) == Status::OK;
            let result = work();
            if is_relaxed {
                _ = (cuda.swap_capture_mode)(&mut mode);
            }
            _ = (cuda.context_pop)(&mut Handle::default());
            Ok(result)
        }
    }
}
