//! The runtimes that allocate accelerator memory.

use efa_device::Error;

use crate::cuda::Cuda;
use crate::neuron::Neuron;
use crate::rocr::Rocr;

/// An accelerator's runtime (`fi_hmem_iface`).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Iface {
    /// NVIDIA's CUDA driver.
    Cuda,
    /// AMD's ROCm runtime.
    Rocr,
    /// The runtime of AWS Trainium and Inferentia.
    Neuron,
}

impl Iface {
    /// Loads and starts the runtime.
    ///
    /// # Errors
    /// [`Error::NoDevice`] if it is not installed, or has no accelerator.
    pub fn check(self) -> Result<(), Error> {
        match self {
            Self::Cuda => Cuda::get().map(drop),
            Self::Rocr => Rocr::get().map(drop),
            Self::Neuron => Neuron::get().map(drop),
        }
    }
}
