//! An endpoint on queues from `cq_open_ext`, whose rings the application drives by itself.

use efa_core::Av;
use efa_ext::LentEp;

use super::Ep;
use super::options::Options;
use crate::abi::*;
use crate::boundary::{Result, c_call, fail};
use crate::gda_cq::GdaCq;
use crate::lock::lock;

const REJECT: Slot = table!(@slot reject_post);

impl Ep {
    /// Opens the queue pair, and gives the endpoint the tables that go with it.
    pub(super) fn enable_gda(
        &self,
        av: &Av,
        options: &Options,
        tx: &GdaCq,
        rx: &GdaCq,
    ) -> Result<LentEp> {
        let gda = LentEp::open(av, &tx.core, &rx.core, &options.gda_attr())?;
        self.base.msg.set(const { &fi_ops_msg::filled(REJECT) });
        self.base.rma.set(const { &fi_ops_rma::filled(REJECT) });
        Ok(gda)
    }

    /// `None` unless it is enabled, and gda.
    pub fn with_gda<R>(&self, action: impl FnOnce(&LentEp) -> R) -> Option<R> {
        lock(&self.setup).gda.as_ref().map(action)
    }
}

extern "C" fn reject_post() -> isize {
    const WHY: &str = "an endpoint on queues from cq_open_ext takes work requests only through its \
                       work queues, which query_qp_wqs returns";
    c_call(|| Err(fail(FI_EOPNOTSUPP, WHY)))
}
