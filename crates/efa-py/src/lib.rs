//! `efa._native`, which the Python package wraps. Each call that may wait returns an
//! `Operation`, so that the blocking form and the asyncio form share it.

mod engine;
mod errors;
mod exit;
#[allow(unsafe_code)]
mod export;
mod handles;
mod operation;
#[allow(unsafe_code)]
mod tensor;
mod values;
#[allow(unsafe_code)]
mod view;
mod wakeups;

#[pyo3::pymodule]
mod _native {
    #[pymodule_export]
    use crate::engine::Engine;
    #[pymodule_export]
    use crate::exit::prepare_to_exit;
    #[pymodule_export]
    use crate::export::{Export, cuda_array, from_buffer, from_dlpack};
    #[pymodule_export]
    use crate::handles::{Grant, Peer, Region, Transfer};
    #[pymodule_export]
    use crate::operation::Operation;
    #[pymodule_export]
    use crate::values::{Address, Descriptor, Layout};
    #[pymodule_export]
    use crate::wakeups::Wakeups;
}
