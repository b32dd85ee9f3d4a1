//! Host and accelerator memory, and copying to or from memory that may be either.

use std::{env, fmt};

use efa_device::{Reader, Writer};
use efa_hmem::{GdrMapping, Iface};

use crate::{Desc, Error};

/// Where memory is, which decides how it is copied.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum MemoryKind {
    /// Host memory, which the CPU can read and write.
    #[default]
    Host,
    /// CUDA device memory. An adapter, GDRCopy or CUDA's copy calls access it.
    Cuda,
    /// The memory of an AMD GPU. An adapter or ROCr's copy calls access it.
    Rocr,
    /// The memory of AWS Trainium or Inferentia. The Neuron runtime writes it, but only an adapter
    /// reads it.
    Neuron,
    /// A dmabuf that has no address in this process. Only an adapter accesses it.
    Dmabuf,
}

impl MemoryKind {
    /// Returns the kinds of accelerator memory that this process can use, after loading their runtimes.
    ///
    /// # Errors
    /// There is none. The error says why of each.
    pub fn accelerators() -> Result<Vec<Self>, Error> {
        let (mut kinds, mut causes) = (Vec::new(), Vec::new());
        for kind in [Self::Cuda, Self::Rocr, Self::Neuron] {
            match kind.check() {
                Ok(()) => kinds.push(kind),
                Err(why) => causes.push(why.to_string()),
            }
        }
        let none = || efa_device::Error::NoDevice(causes.join("; ")).into();
        if kinds.is_empty() { Err(none()) } else { Ok(kinds) }
    }

    /// Checks that this process can use such memory. For an accelerator, that loads its runtime.
    ///
    /// # Errors
    /// The runtime cannot be loaded or has no accelerator, or libfabric's `FI_HMEM` leaves it out.
    pub fn check(self) -> Result<(), Error> {
        let Some(iface) = self.iface() else { return Ok(()) };
        let (name, list) = (self.to_string(), env::var("FI_HMEM").unwrap_or_default());
        let is_named = |word: &str| word.trim().eq_ignore_ascii_case(&name);
        if !list.trim().is_empty() && !list.split([';', ',']).any(is_named) {
            let why = format!("{name} is not available: FI_HMEM={list} leaves it out");
            return Err(efa_device::Error::NoDevice(why).into());
        }
        Ok(iface.check()?)
    }

    /// Whether such memory can be copied to the host and back without an adapter.
    pub fn can_be_staged(self) -> bool {
        !matches!(self, Self::Neuron | Self::Dmabuf)
    }

    pub(crate) fn iface(self) -> Option<Iface> {
        match self {
            Self::Cuda => Some(Iface::Cuda),
            Self::Rocr => Some(Iface::Rocr),
            Self::Neuron => Some(Iface::Neuron),
            Self::Host | Self::Dmabuf => None,
        }
    }

    #[cold]
    #[inline(never)]
    pub(crate) fn of(desc: Desc) -> Self {
        desc.accelerator().map_or(Self::Host, |accelerator| match accelerator.iface() {
            Some(Iface::Cuda) => Self::Cuda,
            Some(Iface::Rocr) => Self::Rocr,
            Some(Iface::Neuron) => Self::Neuron,
            None => Self::Dmabuf,
        })
    }
}

impl fmt::Display for MemoryKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Host => "host",
            Self::Cuda => "CUDA",
            Self::Rocr => "ROCr",
            Self::Neuron => "Neuron",
            Self::Dmabuf => "dmabuf",
        })
    }
}

/// Copies from any kind of memory, and returns whether that succeeded. The arguments fit in
/// registers, so that this cold call makes its caller spill nothing.
///
/// # Safety
/// `desc` describes as many readable bytes at `at` as `to` takes.
#[cold]
#[inline(never)]
pub(crate) unsafe fn read_any(at: *mut u8, desc: Desc, mut to: Writer<'_>) -> bool {
    // SAFETY: the bytes are readable, and are host memory if `desc` names no accelerator.
    unsafe {
        match (desc.accelerator(), desc.mapping()) {
            _ if to.remaining() == 0 => {}
            (Some(_), Some(mapping)) => return GdrMapping::read(mapping, at.addr(), to).is_ok(),
            (Some(accelerator), None) => return accelerator.read(at.addr(), to).is_ok(),
            (None, _) => to.put_all(Reader::from_raw(at, to.remaining())),
        }
    }
    true
}

/// Copies to any kind of memory, and returns whether that succeeded.
///
/// # Safety
/// `desc` describes as many writable bytes at `at` as `from` has.
#[cold]
#[inline(never)]
pub(crate) unsafe fn write_any(at: *mut u8, desc: Desc, from: Reader<'_>) -> bool {
    // SAFETY: the bytes are writable, and are host memory if `desc` names no accelerator.
    unsafe {
        match (desc.accelerator(), desc.mapping()) {
            _ if from.is_empty() => {}
            (Some(_), Some(mapping)) => return GdrMapping::write(mapping, at.addr(), from).is_ok(),
            (Some(accelerator), None) => return accelerator.write(at.addr(), from).is_ok(),
            (None, _) => from.copy_to(at),
        }
    }
    true
}
