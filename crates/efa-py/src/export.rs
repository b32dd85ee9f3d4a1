//! Taking hold of a Python object's memory.
//!
//! The owner of each [`Memory`] is a Python object. Dropping that without the GIL is safe: PyO3 keeps
//! the reference until it next has the GIL.

use std::sync::Mutex;

use efa_ext::{DeviceMemory, Memory, MemoryKind};
use pyo3::prelude::*;
use pyo3::types::PyCapsule;

use crate::errors::invalid;
use crate::tensor::Tensor;
use crate::view::View;

/// Memory on its way to being registered.
#[pyclass(frozen, module = "efa._native")]
pub struct Export(Mutex<Option<Memory>>);

impl Export {
    /// # Safety
    /// `raw` is true of memory that `owner` keeps, or that the accelerator's runtime will check.
    unsafe fn new(raw: DeviceMemory, owner: Py<PyAny>) -> Self {
        // SAFETY: the memory stays with its owner, and this crate never borrows it as a slice.
        Self(Mutex::new(Some(unsafe { Memory::from_raw(raw, owner) })))
    }

    pub fn take(&self) -> PyResult<Memory> {
        self.0
            .try_lock()
            .ok()
            .and_then(|mut it| it.take())
            .ok_or_else(|| invalid("it is registered already"))
    }
}

/// Returns `None` if `object` does not have the buffer protocol.
#[pyfunction]
pub fn from_buffer(object: &Bound<'_, PyAny>) -> PyResult<Option<Export>> {
    let Some(view) = View::construct(object)? else { return Ok(None) };
    let (raw, is_contiguous, format) = view.describe();
    let view = Py::new(object.py(), view)?;
    // The names of a structure's fields stand between colons.
    let codes = format.to_bytes().split(|&byte| byte == b':').step_by(2);
    if codes.flatten().any(|code| b"OPzX&".contains(code)) {
        return Err(invalid("the buffer holds objects or pointers, which cannot be transferred"));
    } else if !is_contiguous {
        return Err(not_contiguous());
    }
    // SAFETY: the view keeps these bytes.
    Ok(Some(unsafe { Export::new(raw, view.into_any()) }))
}

/// Consumes the result of `__dlpack__`.
#[pyfunction]
pub fn from_dlpack(capsule: &Bound<'_, PyCapsule>) -> PyResult<Export> {
    let (tensor, raw) = Tensor::construct(capsule)?;
    // SAFETY: the tensor keeps the bytes that it describes.
    Ok(unsafe { Export::new(raw, Py::new(capsule.py(), tensor)?.into_any()) })
}

/// Takes the fields of `owner.__cuda_array_interface__`. Its strides are in bytes.
#[pyfunction]
pub fn cuda_array(
    owner: Py<PyAny>,
    data: (usize, bool),
    item_size: usize,
    shape: Vec<i64>,
    strides: Option<Vec<i64>>,
) -> PyResult<Export> {
    let (addr, is_read_only) = data;
    let len = dense_len(item_size, &shape, strides.as_deref(), item_size)?;
    let raw = DeviceMemory { kind: MemoryKind::Cuda, addr, len, is_read_only, dmabuf: None };
    // SAFETY: registration fails unless CUDA has allocated the range, and `owner` keeps that.
    Ok(unsafe { Export::new(raw, owner) })
}

/// Returns the length in bytes of an array whose items leave no gap, in any order of its axes.
/// Neighbouring items are `unit` apart, as `strides` measure it.
pub fn dense_len(
    item_size: usize,
    shape: &[i64],
    strides: Option<&[i64]>,
    unit: usize,
) -> PyResult<usize> {
    let times = |len: usize, &count: &i64| len.checked_mul(count.try_into().ok()?);
    let len = shape
        .iter()
        .try_fold(item_size, times)
        .ok_or_else(|| invalid("the shape is impossible"))?;
    let Some(strides) = strides.filter(|_| len > 0) else { return Ok(len) };
    let mut axes = Vec::from_iter(strides.iter().zip(shape).filter(|&(_, &count)| count > 1));
    axes.sort_unstable();
    let follows =
        |span: usize, (&stride, count)| times(span, count).filter(|_| stride == span as i64);
    let span = axes.into_iter().try_fold(unit, follows).filter(|_| strides.len() == shape.len());
    span.map(|_| len).ok_or_else(not_contiguous)
}

fn not_contiguous() -> PyErr {
    invalid("the array is not contiguous: register the whole, and pick its pages with a Layout")
}
