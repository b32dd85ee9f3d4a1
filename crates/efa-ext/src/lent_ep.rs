//! A queue pair for GPUDirect Async (GDA), *lent* to the program or its GPU to post WQEs on.

use std::sync::{Mutex, PoisonError};

use crate::device::internal::DirectPort;
use crate::device::{DirectQueues, QpAttr, WorkRing};
use crate::{Addr, Av, Error, Flags, HwCntr, LentCq};

/// An adapter's queue pair, ready to send, on which this library never posts or polls. Peers see it
/// as a [`DirectEp`](crate::DirectEp). [`GdaOps`](crate::GdaOps) addresses them in WQEs.
///
/// ```no_run
/// use efa_ext::device::QpAttr;
/// use efa_ext::{Addr, Av, Error, GdaOps, LentCq, LentEp};
///
/// fn for_a_gpu(av: &Av, peer: Addr) -> Result<LentEp, Error> {
///     let attr = QpAttr::default().tx_depth(256).rx_depth(256).rnr_retry(7);
///     let cq = LentCq::open(av.domain(), 512)?;
///     let ep = LentEp::open(av, &cq, &cq, &attr)?;
///     let (sends, receives) = ep.rings()?;
///     println!("{sends:?} {receives:?} {:?} {:?}", cq.ring()?, ep.target(av.insert(peer)?)?);
///     Ok(ep)
/// }
/// ```
#[derive(Debug)]
pub struct LentEp {
    // Declared first, so that the queue pair is destroyed before its address handles.
    port: Mutex<DirectPort>,
    addr: Addr,
    av: Av,
}

impl LentEp {
    /// Opens a queue pair whose sends complete on `tx` and receives on `rx`. `av` then [holds
    /// address handles](Av::hold_handles).
    ///
    /// # Errors
    /// A queue belongs to another device, or the adapter cannot create the queue pair or a handle.
    pub fn open(av: &Av, tx: &LentCq, rx: &LentCq, attr: &QpAttr) -> Result<Self, Error> {
        Self::open_with(av, tx, rx, attr, &[])
    }

    /// Opens a queue pair with hardware counters, each of which counts its kinds of operation.
    ///
    /// # Errors
    /// Those of [`open`](Self::open), or a kind cannot be counted or has two counters.
    pub fn open_with(
        av: &Av,
        tx: &LentCq,
        rx: &LentCq,
        attr: &QpAttr,
        cntrs: &[(&HwCntr, Flags)],
    ) -> Result<Self, Error> {
        let mut queues = DirectQueues::default();
        (queues.tx_cq, queues.rx_cq) = (Some(tx.0.clone()), Some(rx.0.clone()));
        cntrs.iter().try_for_each(|(cntr, kinds)| cntr.add_to(&mut queues, *kinds))?;
        let port = av.domain().device().direct_qp_open(attr, &queues)?;
        av.hold_handles()?;
        Ok(Self { addr: port.addr(), port: Mutex::new(port), av: av.clone() })
    }

    /// Closes the queue pair, as dropping does. Its rings are unmapped, so their user must be done.
    pub fn close(self) {}

    /// Returns the address at which peers reach the queue pair.
    pub fn addr(&self) -> Addr {
        self.addr
    }

    /// Returns the address vector.
    pub fn av(&self) -> &Av {
        &self.av
    }

    /// Returns the send queue and the receive queue (`query_qp_wqs`).
    ///
    /// # Errors
    /// [`Error::Unsupported`] if libefa cannot report them.
    pub fn rings(&self) -> Result<(WorkRing, WorkRing), Error> {
        Ok(self.port.lock().unwrap_or_else(PoisonError::into_inner).export()?)
    }
}
