//! Memory that was exported through the buffer protocol.

use std::ffi::{CStr, CString};

use efa_ext::DeviceMemory;
use pyo3::ffi;
use pyo3::prelude::*;

/// A buffer, which its exporter neither frees nor moves until this is dropped.
#[pyclass(frozen)]
pub struct View(Box<ffi::Py_buffer>);

// SAFETY: the buffer does not change, and Python drops the objects of a class with the GIL held.
unsafe impl Send for View {}
// SAFETY: `&self` only reads the buffer.
unsafe impl Sync for View {}

impl View {
    /// Returns `None` if `object` does not have the buffer protocol.
    pub fn construct(object: &Bound<'_, PyAny>) -> PyResult<Option<Self>> {
        let mut buffer = Box::new(ffi::Py_buffer::new());
        // SAFETY: the object is alive, and the GIL is held. The box keeps the buffer at one address.
        unsafe {
            if ffi::PyObject_CheckBuffer(object.as_ptr()) == 0 {
                Ok(None)
            } else if ffi::PyObject_GetBuffer(object.as_ptr(), &mut *buffer, ffi::PyBUF_FULL_RO)
                != 0
            {
                Err(PyErr::fetch(object.py()))
            } else {
                Ok(Some(Self(buffer)))
            }
        }
    }

    /// Returns the memory, whether its items leave no gap, and their format.
    pub fn describe(&self) -> (DeviceMemory, bool, CString) {
        let ffi::Py_buffer { buf, len, readonly, format, .. } = *self.0;
        let (addr, len, is_read_only) = (buf.expose_provenance(), len as usize, readonly != 0);
        // SAFETY: the exporter has filled the buffer, and keeps what it points to.
        let (is_contiguous, format) = unsafe {
            let format = (!format.is_null()).then(|| CStr::from_ptr(format).to_owned());
            (ffi::PyBuffer_IsContiguous(&*self.0, b'A' as _) != 0, format.unwrap_or_default())
        };
        (DeviceMemory { addr, len, is_read_only, ..Default::default() }, is_contiguous, format)
    }
}

impl Drop for View {
    fn drop(&mut self) {
        // SAFETY: the buffer was filled by `PyObject_GetBuffer`, and the GIL is held.
        unsafe { ffi::PyBuffer_Release(&mut *self.0) };
    }
}
