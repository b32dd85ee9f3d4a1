//! The ops tables through which a fabric and a domain open their children, and the lists of each
//! class's extensions.
//!
//! A child depends on its parent, so the parent's module cannot name the child's `open`. These
//! tables are above all objects, and every [`Fabric`] is given them when it is opened.

use crate::abi::*;
use crate::av::Av;
use crate::boundary::{Result, c_call, fail, non_null};
use crate::cntr::Cntr;
use crate::cq::Cq;
use crate::domain::Domain;
use crate::ep::{self, Ep};
use crate::eq::Eq;
use crate::extension::{tables, upstream};
use crate::fabric::{Fabric, Tables};
use crate::mr;
use crate::rails::Rails;

pub const TABLES: Tables = Tables {
    fabric: table!(fi_ops_fabric { domain: Domain::open, eq_open: Eq::open, trywait }),
    domain: table!(fi_ops_domain {
        av_open: Av::open,
        cq_open: Cq::open,
        cntr_open: Cntr::open,
        endpoint: Ep::open,
        query_atomic: ep::query_atomic,
    }),
    mr: table!(fi_ops_mr { reg: mr::reg, regv: mr::regv, regattr: mr::regattr }),
    fabric_extensions: &[upstream::FEATURE_OPS, tables::FI_EFA_FABRIC_OPS],
    domain_extensions: &[upstream::DOMAIN_OPS, upstream::GDA_OPS],
    av_extensions: &[tables::FI_EFA_AV_OPS],
    ep_extensions: &[tables::FI_EFA_EP_OPS],
    rails_ops: tables::FI_EFA_RAILS_OPS,
};

unsafe extern "C" fn trywait(_fabric: &Fabric, fids: Array<Option<AnyRef>>, count: i32) -> isize {
    c_call(|| {
        let count = count.try_into().map_err(|_| fail(FI_EINVAL, "the count is negative"))?;
        // SAFETY: it has `count` elements.
        unsafe { fids.read(count) }?
            .iter()
            .try_for_each(|&fid| trywait_one(non_null(fid, "a fid")?))
    })
}

fn trywait_one(object: AnyRef) -> Result {
    if let Some(cq) = object.downcast::<Cq>() {
        cq.trywait()
    } else if let Some(cntr) = object.downcast::<Cntr>() {
        cntr.trywait()
    } else if let Some(eq) = object.downcast::<Eq>() {
        eq.trywait()
    } else if let Some(rails) = object.downcast::<Rails>() {
        rails.trywait()
    } else {
        Err(fail(FI_EINVAL, "fi_trywait takes this provider's queues, counters and rail groups"))
    }
}
