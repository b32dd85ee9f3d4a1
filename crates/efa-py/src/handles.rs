//! The engine's handles, one for one. `_engine.py` gives them their public form.

use std::sync::Arc;

use pyo3::prelude::*;

use crate::errors::raise;
use crate::operation::Operation;
use crate::values::{Address, Descriptor};

#[pyclass(frozen, module = "efa._native")]
pub struct Region(pub efa_ext::Region);

#[pyclass(frozen, eq, hash, module = "efa._native")]
#[derive(PartialEq, Hash)]
pub struct Peer(pub efa_ext::Peer);

#[pyclass(frozen, module = "efa._native")]
pub struct Grant(Arc<efa_ext::Grant>);

#[pyclass(frozen, module = "efa._native")]
pub struct Transfer(pub Arc<efa_ext::Transfer>);

pub fn regions(all: &[PyRef<'_, Region>]) -> Vec<efa_ext::Region> {
    all.iter().map(|region| region.0.clone()).collect()
}

#[pymethods]
impl Region {
    #[getter]
    fn nbytes(&self) -> usize {
        self.0.size()
    }

    #[getter]
    fn rails(&self) -> Vec<String> {
        self.0.domains().iter().map(|domain| domain.device().attr().name.clone()).collect()
    }
}

#[pymethods]
impl Peer {
    #[getter]
    fn address(&self) -> Address {
        Address(self.0.addr().clone())
    }

    fn send(&self, message: &[u8]) -> Operation {
        let (peer, message) = (self.0.clone(), message.to_vec());
        Operation::unit(async move { peer.send(message).await })
    }

    fn recv(&self) -> Operation {
        let peer = self.0.clone();
        Operation::new(async move { peer.recv().await })
    }

    fn grant(&self, granted: Vec<PyRef<'_, Region>>) -> PyResult<Grant> {
        self.0.grant(regions(&granted)).map(|grant| Grant(grant.into())).map_err(raise)
    }

    fn revoke_all(&self) -> Operation {
        let peer = self.0.clone();
        Operation::infallible(async move { peer.revoke_all().await })
    }

    fn evict(&self) -> Operation {
        Operation::infallible(self.0.evict())
    }

    fn failure(&self) -> Option<PyErr> {
        self.0.failure().map(raise)
    }

    fn dead(&self) -> Operation {
        let peer = self.0.clone();
        Operation::new(async move { Ok(raise(peer.dead().await)) })
    }
}

#[pymethods]
impl Grant {
    #[getter]
    fn descriptor(&self) -> Descriptor {
        Descriptor(self.0.descriptor().clone())
    }

    fn landed(&self, immediate: u64, pages: u64) -> Operation {
        let grant = Arc::clone(&self.0);
        Operation::unit(async move { grant.landed(immediate, pages, None).await })
    }

    fn revoke(&self) -> Operation {
        Operation::infallible(self.0.revoke())
    }
}

#[pymethods]
impl Transfer {
    fn done(&self) -> bool {
        self.0.result().is_some()
    }

    fn wait(&self) -> Operation {
        let transfer = Arc::clone(&self.0);
        Operation::unit(async move { transfer.wait().await })
    }

    fn cancel(&self) {
        self.0.cancel();
    }

    fn drained(&self) -> Operation {
        let transfer = Arc::clone(&self.0);
        Operation::infallible(async move { transfer.drained().await })
    }
}
