//! An endpoint on queues from `cq_open_ext`, whose rings the application drives by itself.

use efa_ext::LentEp;

use super::{Ep, Setup};
use crate::abi::*;
use crate::boundary::guard;
use crate::errno::{Result, fail};
use crate::guarded::lock;
use crate::lent_cq::LentCq;

const REFUSE: Slot = table!(@slot refuse_posting);

impl Ep {
    /// Opens the queue pair, and gives the endpoint the tables that go with it.
    pub(super) fn lend(&self, setup: &Setup, tx: &LentCq, rx: &LentCq) -> Result<LentEp> {
        let av = &setup.bound.av()?.core;
        let lent = LentEp::open(av, &tx.core, &rx.core, &setup.options.lent_attr())?;
        self.head.msg.set(const { &fi_ops_msg::filled(REFUSE) });
        self.head.rma.set(const { &fi_ops_rma::filled(REFUSE) });
        Ok(lent)
    }

    /// `None` unless it is enabled, and lent.
    pub fn with_lent<R>(&self, action: impl FnOnce(&LentEp) -> R) -> Option<R> {
        lock(&self.setup).lent.as_ref().map(action)
    }
}

extern "C" fn refuse_posting() -> isize {
    const WHY: &str = "an endpoint on queues from cq_open_ext takes requests only through its \
                       rings, which query_qp_wqs gives";
    guard(|| Err(fail(FI_EOPNOTSUPP, WHY)))
}
