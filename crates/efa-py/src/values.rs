//! The classes that are plain values. `_native.pyi` documents them.

use efa_ext::{Error, RailAddr};
use pyo3::prelude::*;
use pyo3::types::{PyBool, PyType};

use crate::errors::{invalid, raise};

/// What a name can be made from: `bytes(name)` or `str(name)`.
#[derive(FromPyObject)]
enum Form {
    Text(String),
    Bytes(pyo3::pybacked::PyBackedBytes),
}

impl Form {
    fn decode<T: std::str::FromStr<Err = Error>>(
        self,
        from_bytes: fn(&[u8]) -> Result<T, Error>,
    ) -> PyResult<T> {
        match self {
            Self::Text(text) => text.parse(),
            Self::Bytes(bytes) => from_bytes(&bytes),
        }
        .map_err(raise)
    }
}

/// Where an engine is reached.
#[pyclass(frozen, eq, hash, str = "{0}", module = "efa")]
#[derive(PartialEq, Hash)]
pub struct Address(pub RailAddr);

#[pymethods]
impl Address {
    #[new]
    fn new(form: Form) -> PyResult<Self> {
        form.decode(RailAddr::from_bytes).map(Self)
    }

    fn __bytes__(&self) -> Vec<u8> {
        self.0.to_bytes()
    }

    fn __repr__(&self) -> String {
        format!("efa.Address('{}')", self.0)
    }

    fn __reduce__<'py>(&self, py: Python<'py>) -> (Bound<'py, PyType>, (Vec<u8>,)) {
        (py.get_type::<Self>(), (self.0.to_bytes(),))
    }
}

/// The regions of a grant, as its peer names them.
#[pyclass(frozen, eq, str = "{0}", module = "efa")]
#[derive(PartialEq)]
pub struct Descriptor(pub efa_ext::Descriptor);

#[pymethods]
impl Descriptor {
    #[new]
    fn new(form: Form) -> PyResult<Self> {
        form.decode(efa_ext::Descriptor::from_bytes).map(Self)
    }

    #[getter]
    fn sizes(&self) -> Vec<u64> {
        self.0.sizes().collect()
    }

    #[pyo3(signature = (start, stop = None))]
    fn select(&self, start: usize, stop: Option<usize>) -> PyResult<Self> {
        let (range, count) = (start..stop.unwrap_or(start.saturating_add(1)), self.0.sizes().len());
        let outside =
            || invalid(format!("{range:?} are not among the descriptor's {count} regions"));
        self.0.select(range.clone()).map(Self).ok_or_else(outside)
    }

    fn __bytes__(&self) -> Vec<u8> {
        self.0.to_bytes()
    }

    fn __reduce__<'py>(&self, py: Python<'py>) -> (Bound<'py, PyType>, (Vec<u8>,)) {
        (py.get_type::<Self>(), (self.0.to_bytes(),))
    }
}

/// Which bytes of a local and a remote region a transfer moves.
#[pyclass(frozen, module = "efa")]
pub struct Layout(pub efa_ext::Layout);

#[pymethods]
impl Layout {
    #[staticmethod]
    fn whole(nbytes: usize) -> Self {
        Self(efa_ext::Layout::whole(nbytes))
    }

    #[staticmethod]
    #[pyo3(signature = (page_bytes, local, remote, *, local_stride = None, remote_stride = None))]
    fn pages(
        page_bytes: usize,
        local: &Bound<'_, PyAny>,
        remote: &Bound<'_, PyAny>,
        local_stride: Option<usize>,
        remote_stride: Option<usize>,
    ) -> PyResult<Self> {
        let (local, remote) = (indexes(local)?, indexes(remote)?);
        if local.len() != remote.len() {
            return Err(invalid(format!(
                "there are {} local pages and {} remote",
                local.len(),
                remote.len()
            )));
        }
        let strides = (local_stride.unwrap_or(page_bytes), remote_stride.unwrap_or(page_bytes));
        Ok(Self(efa_ext::Layout::strided(page_bytes, strides, local.into_iter().zip(remote))))
    }

    #[pyo3(signature = (local = 0, remote = 0))]
    fn offset(&self, local: usize, remote: usize) -> Self {
        Self(self.0.offset((local, remote)))
    }

    fn repeat(&self, count: usize, local_stride: usize, remote_stride: usize) -> Self {
        Self(self.0.repeat(count, (local_stride, remote_stride)))
    }

    #[getter]
    fn page_count(&self) -> u64 {
        self.0.page_count()
    }

    #[getter]
    fn nbytes(&self) -> usize {
        self.0.size()
    }
}

fn indexes(pages: &Bound<'_, PyAny>) -> PyResult<Vec<usize>> {
    const MOST: usize = efa_ext::Layout::MAX_PAGES;
    if pages.len()? > MOST {
        return Err(invalid(format!("a layout has at most {MOST} pages")));
    }
    // An array gives its items far faster this way, and a GPU's in one copy.
    let list =
        pages.getattr_opt("tolist")?.map_or_else(|| Ok(pages.clone()), |method| method.call0())?;
    let index = |page: PyResult<Bound<'_, PyAny>>| {
        let page = page?;
        let index = page.extract().ok().filter(|_| !page.is_instance_of::<PyBool>());
        index.ok_or_else(|| invalid(format!("{page:?} is no page's index")))
    };
    list.try_iter()?.take(MOST).map(index).collect()
}
