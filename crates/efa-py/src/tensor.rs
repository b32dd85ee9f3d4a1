//! A tensor that was exported through DLPack. The layouts are those of its header, version 1.

use std::ffi::c_void;
use std::ptr::NonNull;
use std::slice;

use efa_ext::{DeviceMemory, MemoryKind};
use pyo3::ffi;
use pyo3::prelude::*;
use pyo3::types::PyCapsule;

use crate::errors::invalid;
use crate::export::dense_len;

const READ_ONLY: u64 = 1;
const IS_COPIED: u64 = 2;

type Deleter = Option<unsafe extern "C" fn(*mut c_void)>;

#[repr(C)]
struct DlTensor {
    data: *mut u8,
    device_type: i32,
    device_id: i32,
    dimensions: i32,
    code: u8,
    bits: u8,
    lanes: u16,
    shape: *const i64,
    strides: *const i64,
    byte_offset: u64,
}

#[repr(C)]
struct Managed {
    tensor: DlTensor,
    context: *mut c_void,
    deleter: Deleter,
}

#[repr(C)]
struct Versioned {
    major: u32,
    minor: u32,
    context: *mut c_void,
    deleter: Deleter,
    flags: u64,
    tensor: DlTensor,
}

/// Keeps the memory of a tensor until it is dropped.
#[pyclass(frozen)]
pub struct Tensor {
    managed: NonNull<c_void>,
    deleter: Deleter,
}

// SAFETY: DLPack lets any thread call the deleter.
unsafe impl Send for Tensor {}
// SAFETY: no method takes `&self`.
unsafe impl Sync for Tensor {}

impl Tensor {
    /// Takes the tensor out of its capsule, and describes its memory.
    pub fn construct(capsule: &Bound<'_, PyCapsule>) -> PyResult<(Self, DeviceMemory)> {
        let find = |name| capsule.pointer_checked(Some(name)).ok();
        // SAFETY: a capsule of either name has that structure until it is renamed. The first two
        // fields of every version are alike.
        let (managed, used, deleter, flags, tensor) = unsafe {
            match (find(c"dltensor_versioned"), find(c"dltensor")) {
                (Some(at), _) if at.cast::<u32>().read() == 1 => {
                    let Versioned { deleter, flags, ref tensor, .. } = *at.cast().as_ref();
                    (at, c"used_dltensor_versioned", deleter, flags, tensor)
                }
                (_, Some(at)) => {
                    let Managed { deleter, ref tensor, .. } = *at.cast().as_ref();
                    (at, c"used_dltensor", deleter, 0, tensor)
                }
                _ => {
                    return Err(invalid(
                        "`__dlpack__` has given no unused tensor of version 0 or 1",
                    ));
                }
            }
        };
        let raw = describe(tensor, flags)?;
        // SAFETY: the name is static. From here on the capsule leaves the deleter to its consumer.
        unsafe { ffi::PyCapsule_SetName(capsule.as_ptr(), used.as_ptr()) };
        Ok((Self { managed, deleter }, raw))
    }
}

impl Drop for Tensor {
    fn drop(&mut self) {
        // SAFETY: this is the tensor's only consumer, and it is done with it.
        self.deleter.inspect(|delete| unsafe { delete(self.managed.as_ptr()) });
    }
}

fn describe(tensor: &DlTensor, flags: u64) -> PyResult<DeviceMemory> {
    let kind = match tensor.device_type {
        // The last two are host memory that CUDA or ROCm has pinned.
        1 | 3 | 11 => MemoryKind::Host,
        2 => MemoryKind::Cuda,
        10 => MemoryKind::Rocr,
        other => return Err(invalid(format!("DLPack's device type {other} cannot be registered"))),
    };
    let bits = usize::from(tensor.bits) * usize::from(tensor.lanes);
    if flags & IS_COPIED != 0 {
        return Err(invalid("the tensor has exported a copy of its memory"));
    } else if !bits.is_multiple_of(8) {
        return Err(invalid("the items are no whole bytes: register a view of them as bytes"));
    }
    let count = usize::try_from(tensor.dimensions).unwrap_or(0);
    // SAFETY: an array that is present has a number for each dimension.
    let list =
        |at: *const i64| (!at.is_null()).then(|| unsafe { slice::from_raw_parts(at, count) });
    let len = dense_len(bits / 8, list(tensor.shape).unwrap_or_default(), list(tensor.strides), 1)?;
    let addr = tensor.data.expose_provenance().wrapping_add(tensor.byte_offset as usize);
    Ok(DeviceMemory { kind, addr, len, is_read_only: flags & READ_ONLY != 0, dmabuf: None })
}
