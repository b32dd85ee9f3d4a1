//! The engine. `_engine.py` gives it its public form.

use efa_ext::{Access, EngineAttr, Place, Request};
use pyo3::prelude::*;

use crate::errors::{duration, invalid, raise};
use crate::exit::detach;
use crate::export::Export;
use crate::handles::{Peer, Region, Transfer, regions};
use crate::operation::Operation;
use crate::values::{Address, Descriptor, Layout};

#[pyclass(frozen, module = "efa._native")]
pub struct Engine(efa_ext::Engine);

type Target<'py> =
    (PyRef<'py, Peer>, Vec<PyRef<'py, Region>>, PyRef<'py, Descriptor>, PyRef<'py, Layout>);

#[pymethods]
impl Engine {
    #[new]
    fn open(py: Python<'_>, peer_timeout: Option<f64>) -> PyResult<Self> {
        let timeout = duration(peer_timeout)?.or(peer_timeout.map(|_| std::time::Duration::MAX));
        let attr = EngineAttr::default().peer_timeout(timeout);
        detach(py, || efa_ext::Engine::open(&attr))?.map(Self).map_err(raise)
    }

    #[getter]
    fn address(&self) -> Address {
        Address(self.0.addr().clone())
    }

    fn register(
        &self,
        export: &Export,
        reads: bool,
        writes: bool,
        near: Option<&str>,
    ) -> PyResult<Operation> {
        let place = near.map(str::parse::<Place>).transpose().map_err(raise)?;
        let (engine, memory, mut access) = (self.0.clone(), export.take()?, Access::empty());
        access.set(Access::REMOTE_READ, reads);
        access.set(Access::REMOTE_WRITE, writes);
        Ok(Operation::new(async move {
            match place {
                Some(place) => engine.register_near(memory, access, place).await,
                None => engine.register(memory, access).await,
            }
            .map(Region)
            .map_err(Into::into)
        }))
    }

    fn deregister(&self, region: &Region) -> Operation {
        let (engine, region) = (self.0.clone(), region.0.clone());
        Operation::unit(
            async move { engine.deregister(region).await.map(drop).map_err(Into::into) },
        )
    }

    fn connect(&self, address: &Address) -> PyResult<Peer> {
        self.0.connect(&address.0).map(Peer).map_err(raise)
    }

    fn start(
        &self,
        is_read: bool,
        targets: Vec<Target<'_>>,
        immediate: Option<u64>,
        notify: Option<&[u8]>,
        timeout: Option<f64>,
    ) -> PyResult<Transfer> {
        let request =
            targets.iter().fold(None, |request: Option<Request>, (peer, local, remote, layout)| {
                let (peer, local, remote, layout) = (&peer.0, regions(local), &remote.0, &layout.0);
                Some(match request {
                    Some(request) => request.and(peer, local, remote, layout),
                    None if is_read => Request::read(peer, local, remote, layout),
                    None => Request::write(peer, local, remote, layout),
                })
            });
        let mut request = request.ok_or_else(|| invalid("a transfer needs a peer"))?;
        request = immediate.into_iter().fold(request, Request::immediate);
        request = notify.into_iter().fold(request, Request::notify);
        request = duration(timeout)?.into_iter().fold(request, Request::timeout);
        let mut transfer = self.0.start(&request).map_err(raise)?;
        // A Python program does not choose when an object is dropped.
        transfer.detach();
        Ok(Transfer(transfer.into()))
    }

    fn recv(&self) -> Operation {
        let engine = self.0.clone();
        Operation::new(async move { engine.recv().await.map(|it| (Peer(it.from), it.bytes)) })
    }

    /// Gives JSON.
    fn stats(&self) -> Operation {
        let engine = self.0.clone();
        Operation::new(
            async move { engine.stats().await.map(|it| serde_json::json!(it).to_string()) },
        )
    }

    fn close(&self) -> Operation {
        Operation::infallible(self.0.clone().close())
    }
}
