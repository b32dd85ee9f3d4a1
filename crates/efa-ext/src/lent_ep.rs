//! An endpoint on which its owner posts.

use crate::device::{GdaQp, QpAttr, WorkRing};
use crate::{Addr, Av, Error, LentCq};

/// An adapter's queue pair, ready to send, for which this library posts and polls nothing. To its
/// peers it is a [`DirectEp`](crate::DirectEp). [`GdaOps`](crate::GdaOps) names them for its requests.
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
    // Declared first: the adapter stops before it loses an address handle.
    qp: Box<dyn GdaQp>,
    av: Av,
}

impl LentEp {
    /// Opens one on the domain of `av`, whose sends complete on `tx` and receives on `rx`. From now
    /// on `av` [holds address handles](Av::hold_handles).
    pub fn open(av: &Av, tx: &LentCq, rx: &LentCq, attr: &QpAttr) -> Result<Self, Error> {
        let qp = av.domain().device().gda_qp_open(&tx.0, &rx.0, attr)?;
        av.hold_handles()?;
        Ok(Self { qp, av: av.clone() })
    }

    /// Closes it, as dropping does. Its rings are unmapped, so their user must have stopped.
    pub fn close(self) {}

    /// The address at which peers reach it.
    pub fn addr(&self) -> Addr {
        self.qp.addr()
    }

    /// Its address vector.
    pub fn av(&self) -> &Av {
        &self.av
    }

    /// Its send queue and its receive queue (`query_qp_wqs`). [`Error::Unsupported`] if libefa does
    /// not say.
    pub fn rings(&self) -> Result<(WorkRing, WorkRing), Error> {
        Ok(self.qp.rings()?)
    }
}
