//! A small allocation on an accelerator, for finding out what can be done with such memory.

use std::marker::PhantomData;
use std::ops::Range;

use efa_device::Error;

use crate::cuda::Cuda;
use crate::library::Handle;
use crate::neuron::Neuron;
use crate::rocr::Rocr;
use crate::{Dmabuf, Iface};

/// The size of a GPU page. An allocation of twice that holds a whole one.
const LEN: usize = 64 << 10;

/// Memory of a runtime's first accelerator. Dropping it frees the memory.
#[derive(Debug)]
pub struct Sample {
    at: usize,
    owner: Owner,
    /// A CUDA context is current on the thread that created it.
    _thread: PhantomData<*const ()>,
}

#[derive(Debug)]
enum Owner {
    /// A context of its own. The primary one would keep hundreds of megabytes of a GPU that this
    /// process may never use.
    Cuda(&'static Cuda, Handle),
    Rocr(&'static Rocr),
}

impl Sample {
    /// Allocates the memory. It returns `None` for Neuron, where that would claim the cores.
    ///
    /// # Errors
    /// [`Error::NoDevice`] without the runtime, or [`Error::Os`] if one of its calls fails.
    pub fn construct(iface: Iface) -> Result<Option<Self>, Error> {
        let _thread = PhantomData;
        match iface {
            Iface::Cuda => {
                let (cuda, (mut device, mut context, mut at)) = (Cuda::get()?, Default::default());
                // SAFETY: each call writes only its first argument, a local of the right type.
                unsafe {
                    cuda.check("find the GPU", (cuda.device)(&mut device, 0))?;
                    cuda.check("make a context", (cuda.context_create)(&mut context, 0, device))?;
                    let mut sample = Self { at: 0, owner: Owner::Cuda(cuda, context), _thread };
                    cuda.check("allocate a GPU's memory", (cuda.alloc)(&mut at, 2 * LEN))?;
                    sample.at = at as usize;
                    Ok(Some(sample))
                }
            }
            Iface::Rocr => {
                let rocr = Rocr::get()?;
                Ok(Some(Self { at: rocr.allocate(2 * LEN)?, owner: Owner::Rocr(rocr), _thread }))
            }
            Iface::Neuron => Neuron::get().map(|_| None),
        }
    }

    /// Returns the addresses of one GPU page.
    pub fn range(&self) -> Range<usize> {
        let start = self.at.next_multiple_of(LEN);
        start..start + LEN
    }

    /// Exports [`range`](Self::range) as a dmabuf.
    ///
    /// # Errors
    /// The runtime or the accelerator has no dmabuf support.
    pub fn export(&self) -> Result<Dmabuf, Error> {
        match self.owner {
            Owner::Cuda(cuda, _) => cuda.export(&self.range()),
            Owner::Rocr(rocr) => rocr.export(&self.range()),
        }
    }
}

impl Drop for Sample {
    fn drop(&mut self) {
        // SAFETY: `self` owns both. Destroying a context frees its memory, and pops it.
        _ = unsafe {
            match self.owner {
                Owner::Cuda(cuda, context) => (cuda.context_destroy)(context),
                Owner::Rocr(rocr) => (rocr.free)(self.at),
            }
        };
    }
}
