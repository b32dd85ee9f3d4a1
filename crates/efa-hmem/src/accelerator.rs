//! The owner of a range of accelerator memory, which copies and exports it.

use std::ops::Range;
use std::sync::{Mutex, OnceLock, PoisonError};

use efa_device::{Error, Fault, PciAddr, Reader, Writer};

use crate::cuda::Cuda;
use crate::gpu::{Gpu, Transfer};
use crate::neuron::Neuron;
use crate::rocr::Rocr;
use crate::{Dmabuf, Iface};

/// Lower ids are CUDA's device ordinals.
const ROCR: u8 = 64;
const NEURON: u8 = 65;
const NO_RUNTIME: u8 = 66;

/// The accelerators on which memory has been registered, by id. They are never freed.
static g_accelerators: [OnceLock<&'static Accelerator>; NO_RUNTIME as usize + 1] =
    [const { OnceLock::new() }; _];

/// An NVIDIA GPU, or all the accelerators of a runtime whose calls name none.
#[derive(Debug)]
pub struct Accelerator {
    id: u8,
    runtime: Runtime,
}

#[derive(Debug)]
enum Runtime {
    Cuda(Gpu),
    Rocr(&'static Rocr),
    Neuron(&'static Neuron),
    None,
}

impl Accelerator {
    /// Returns the accelerator that owns `range`, which is not empty, or `None` for host memory
    /// that the runtime has pinned.
    ///
    /// For CUDA this sets `SYNC_MEMOPS`, so that the program's own `cudaMemcpy` to that allocation
    /// is complete when it returns.
    ///
    /// # Errors
    /// [`Error::NoDevice`] without the runtime. [`Error::Os`] if the runtime did not allocate the
    /// range, or one of its calls fails.
    pub fn prepare(iface: Iface, range: &Range<usize>) -> Result<Option<&'static Self>, Error> {
        match iface {
            Iface::Cuda => {
                let cuda = Cuda::get()?;
                let Some(ordinal) = cuda.owner(range)? else { return Ok(None) };
                let id = u8::try_from(ordinal).ok().filter(|&id| id < ROCR);
                let id =
                    id.ok_or_else(|| Error::NoDevice(format!("GPU {ordinal} is out of range")))?;
                let accelerator =
                    Self::start(id, || Gpu::construct(cuda, ordinal).map(Runtime::Cuda))?;
                if let Some(gpu) = accelerator.gpu() {
                    gpu.in_context(|| cuda.set_sync_memops(range.start))??;
                }
                Ok(Some(accelerator))
            }
            Iface::Rocr => {
                let rocr = Rocr::get()?;
                rocr.is_on_gpu(range)?
                    .then(|| Self::start(ROCR, || Ok(Runtime::Rocr(rocr))))
                    .transpose()
            }
            Iface::Neuron => Self::start(NEURON, || Neuron::get().map(Runtime::Neuron)).map(Some),
        }
    }

    /// Returns the owner of memory that has no address in this process. Its copies fail.
    pub fn without_runtime() -> &'static Self {
        static g_none: Accelerator = Accelerator { id: NO_RUNTIME, runtime: Runtime::None };
        g_accelerators[usize::from(NO_RUNTIME)].get_or_init(|| &g_none)
    }

    fn start(
        id: u8,
        runtime: impl FnOnce() -> Result<Runtime, Error>,
    ) -> Result<&'static Self, Error> {
        static g_starting: Mutex<()> = Mutex::new(());
        let _guard = g_starting.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(accelerator) = Self::by_id(id) {
            return Ok(accelerator);
        }
        let accelerator = Box::leak(Box::new(Self { id, runtime: runtime()? }));
        Ok(g_accelerators[usize::from(id)].get_or_init(|| accelerator))
    }

    /// Returns the accelerator with this [`id`](Self::id), if it has been returned before.
    pub fn by_id(id: u8) -> Option<&'static Self> {
        g_accelerators.get(usize::from(id))?.get().copied()
    }

    /// Returns a number that names the accelerator in this process.
    pub fn id(&self) -> u8 {
        self.id
    }

    /// Returns its runtime, unless it is [`without_runtime`](Self::without_runtime).
    pub fn iface(&self) -> Option<Iface> {
        match self.runtime {
            Runtime::Cuda(_) => Some(Iface::Cuda),
            Runtime::Rocr(_) => Some(Iface::Rocr),
            Runtime::Neuron(_) => Some(Iface::Neuron),
            Runtime::None => None,
        }
    }

    /// Returns its PCI function, if it is an NVIDIA GPU.
    pub fn pci_addr(&self) -> Option<PciAddr> {
        self.gpu()?.cuda.pci_addr(self.id.into())
    }

    pub(crate) fn gpu(&self) -> Option<&Gpu> {
        if let Runtime::Cuda(gpu) = &self.runtime { Some(gpu) } else { None }
    }

    /// Fills `to` from the accelerator's address `from`.
    ///
    /// # Errors
    /// [`Fault::COPY_FAILED`] if the runtime fails. Its error is logged.
    ///
    /// # Safety
    /// The source range is this accelerator's memory.
    pub unsafe fn read(&self, from: usize, to: Writer<'_>) -> Result<(), Fault> {
        let (host, len) = (to.as_ptr(), to.remaining());
        // SAFETY: the contract covers the source, and `to` has `len` writable bytes.
        unsafe { self.copy(Transfer { host, device: from, len, is_to_host: true }) }
    }

    /// Copies `from` to the accelerator's address `to`. The bytes are there on return.
    ///
    /// # Errors
    /// [`Fault::COPY_FAILED`] if the runtime fails. Its error is logged.
    ///
    /// # Safety
    /// The destination range is this accelerator's memory, and nothing else uses it.
    pub unsafe fn write(&self, to: usize, from: Reader<'_>) -> Result<(), Fault> {
        let (host, len) = (from.as_ptr().cast_mut(), from.len());
        // SAFETY: the contract covers the destination, and `from` has `len` readable bytes.
        unsafe { self.copy(Transfer { host, device: to, len, is_to_host: false }) }
    }

    /// # Safety
    /// Both ranges are valid for the transfer.
    pub(crate) unsafe fn copy(&self, transfer: Transfer) -> Result<(), Fault> {
        // SAFETY: the ranges are valid, and each of these copies is complete on return.
        let copied = unsafe {
            match &self.runtime {
                _ if transfer.len == 0 => Ok(()),
                Runtime::Cuda(gpu) => gpu.copy(transfer),
                Runtime::Rocr(rocr) => rocr.copy(transfer),
                Runtime::Neuron(neuron) => neuron.copy(transfer),
                Runtime::None => Err(no_address()),
            }
        };
        copied.map_err(copy_failed)
    }

    /// Waits for the copies that any [`BounceBuf`](crate::BounceBuf) has started. If there is no
    /// such buffer, the runtime is not called.
    pub fn wait_for_copies(&self) {
        if let Some(gpu) = self.gpu() {
            gpu.wait_for_all();
        }
    }

    /// Exports `range` as a dmabuf.
    ///
    /// # Errors
    /// The runtime or the accelerator has no dmabuf support, or rejects the range.
    pub fn export(&self, range: &Range<usize>) -> Result<Dmabuf, Error> {
        match &self.runtime {
            Runtime::Cuda(gpu) => gpu.in_context(|| gpu.cuda.export(range))?,
            Runtime::Rocr(rocr) => rocr.export(range),
            Runtime::Neuron(neuron) => neuron.export(range),
            Runtime::None => Err(no_address()),
        }
    }
}

fn no_address() -> Error {
    Error::Unsupported("only an adapter can reach a dmabuf that has no address".into())
}

/// Logs why a copy failed, which its fault cannot say.
pub(crate) fn copy_failed(error: Error) -> Fault {
    tracing::warn!("{error}");
    Fault::COPY_FAILED
}
