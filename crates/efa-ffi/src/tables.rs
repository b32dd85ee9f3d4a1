//! The ops tables through which a fabric and a domain open their children, and the lists of each
//! class's extensions.
//!
//! A child depends on its parent, so the parent's module cannot name the child's `open`. These
//! tables are above all objects, and every [`Fabric`] is given them when it is opened.

use crate::abi::*;
use crate::av::Av;
use crate::boundary::{Out, Result, c_call, fail, non_null};
use crate::cntr::Cntr;
use crate::cq::Cq;
use crate::domain::Domain;
use crate::ep::{self, Ep};
use crate::eq::Eq;
use crate::extension::{tables, upstream};
use crate::fabric::{Fabric, Tables};
use crate::mr;
use crate::object::{FidClass, Ref};
use crate::rails::Rails;

/// Makes the C entry point that opens a `$child` from its parent and its attributes.
macro_rules! entry_point {
    ($child:ident::open($parent:ty, $attr:ty)) => {{
        extern "C" fn entry(
            parent: Ref<$parent>,
            attr: Option<$attr>,
            out: Out<Ref<$child>>,
            context: Context,
        ) -> isize {
            c_call(|| out.put(|| Ok($child::open(parent, attr, context)?.into_fid())))
        }
        entry
    }};
}

pub const TABLES: Tables = Tables {
    fabric: table!(fi_ops_fabric {
        domain: entry_point!(Domain::open(Fabric, &fi_info)),
        eq_open: entry_point!(Eq::open(Fabric, &fi_eq_attr)),
        trywait
    }),
    domain: table!(fi_ops_domain {
        av_open: entry_point!(Av::open(Domain, &mut fi_av_attr)),
        cq_open: entry_point!(Cq::open(Domain, &mut fi_cq_attr)),
        cntr_open: entry_point!(Cntr::open(Domain, &fi_cntr_attr)),
        endpoint: entry_point!(Ep::open(Domain, &fi_info)),
        query_atomic: ep::query_atomic,
    }),
    mr: table!(fi_ops_mr { reg: mr::reg, regv: mr::regv, regattr: mr::regattr }),
    fabric_extensions: &[upstream::FEATURE_OPS, tables::FI_EFA_FABRIC_OPS],
    direct_fabric_extensions: &[upstream::DIRECT_FEATURE_OPS, tables::FI_EFA_FABRIC_OPS],
    domain_extensions: &[upstream::DOMAIN_OPS, upstream::GDA_OPS],
    av_extensions: &[tables::FI_EFA_AV_OPS],
    ep_extensions: &[tables::FI_EFA_EP_OPS],
    rails_ops: tables::FI_EFA_RAILS_OPS,
};

unsafe extern "C" fn trywait(_fabric: &Fabric, fids: Array<Option<AnyRef>>, count: i32) -> isize {
    c_call(|| {
        let count = count.try_into().map_err(|_| fail(FI_EINVAL, "the count is negative"))?;
        // SAFETY: fi_poll(3) makes `count` the number of elements in `fids`.
        let fids = unsafe { fids.read(count) }?;
        fids.iter().try_for_each(|&fid| trywait_one(non_null(fid, "a fid")?))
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
