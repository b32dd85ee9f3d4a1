//! The three tables of the C provider's `rdma/fi_ext_efa.h`.

use efa_ext::device::{CqRing, WorkRing};
use efa_ext::{Fabric, FeatureOps, FiAddr, GdaOps, LentEp, MrOps};

use super::{Extension, Fid};
use crate::abi::*;
use crate::boundary::{catch, guard};
use crate::cq::Cq;
use crate::domain::Domain;
use crate::ep::{ByKind, Ep};
use crate::errno::{Result, fail, require};
use crate::kind::Kind;
use crate::lent_cq::LentCq;
use crate::mr::Mr;

pub const FEATURE_OPS: Extension =
    Extension::new("efa feature ops", &fi_efa_feature_ops { query: table!(@slot query) });

pub const DOMAIN_OPS: Extension =
    Extension::new("efa domain ops", &fi_efa_ops_domain { query_mr: table!(@slot query_mr) });

pub const GDA_OPS: Extension = Extension::new(
    "efa gda ops",
    &fi_efa_ops_gda {
        query_addr: table!(@slot query_addr),
        query_qp_wqs: table!(@slot query_qp_wqs),
        query_cq: table!(@slot query_cq),
        cq_open_ext: table!(@slot cq_open_ext LentCq::open),
        get_mr_lkey: table!(@slot get_mr_lkey),
        cntr_open_ext: table!(@slot refuse_counters),
    },
);

/// Fails unless `domain` has [`GDA_OPS`].
pub fn check_gda(domain: &Domain) -> Result {
    require(domain.kind == Kind::Direct, FI_EOPNOTSUPP, "only efa-direct has the GDA operations")?;
    let is_adapter = domain.core.device().attr().adapter.is_some();
    require(is_adapter, FI_EOPNOTSUPP, "a software device has no GDA operations")
}

extern "C" fn query(feature: Text) -> bool {
    catch(|| Ok(feature.get().is_some_and(|feature| Fabric::query(&feature)))).unwrap_or(false)
}

extern "C" fn query_mr(mr: Fid<Mr>, attr: Out<fi_efa_mr_attr>) -> isize {
    guard(|| {
        let ids = mr.get("mr")?.core.interconnects()?;
        let valid = |id: Option<u16>, bit| id.map_or(0, |_| bit);
        let found = fi_efa_mr_attr {
            ic_id_validity: valid(ids.recv, FI_EFA_MR_ATTR_RECV_IC_ID)
                | valid(ids.rdma_read, FI_EFA_MR_ATTR_RDMA_READ_IC_ID)
                | valid(ids.rdma_recv, FI_EFA_MR_ATTR_RDMA_RECV_IC_ID),
            recv_ic_id: ids.recv.unwrap_or(0),
            rdma_read_ic_id: ids.rdma_read.unwrap_or(0),
            rdma_recv_ic_id: ids.rdma_recv.unwrap_or(0),
        };
        attr.put(|| Ok(found))
    })
}

extern "C" fn query_addr(
    ep: Fid<Ep>,
    peer: FiAddr,
    ahn: Out<u16>,
    qpn: Out<u16>,
    qkey: Out<u32>,
) -> isize {
    guard(|| {
        let ep = ep.get("ep")?;
        let target = match ep.with_lent(|lent| lent.target(peer)) {
            Some(target) => target?,
            None => ep.with(|raw| match raw {
                ByKind::Direct(raw) => Ok(raw.target(peer)?),
                ByKind::Rdm(_) => Err(fail(FI_EINVAL, "the endpoint is not of efa-direct")),
            })??,
        };
        ahn.put(|| Ok(target.ahn))?;
        qpn.put(|| Ok(target.qpn))?;
        qkey.put(|| Ok(target.qkey))
    })
}

extern "C" fn get_mr_lkey(mr: Fid<Mr>) -> u64 {
    let staged = || fail(FI_EINVAL, "the region is staged, so the adapter has no key for it");
    let lkey = catch(|| mr.get("mr")?.core.desc().lkey().ok_or_else(staged));
    lkey.map_or(FI_KEY_NOTAVAIL, u64::from)
}

extern "C" fn query_qp_wqs(ep: Fid<Ep>, sq: Out<fi_efa_wq_attr>, rq: Out<fi_efa_wq_attr>) -> isize {
    const WHY: &str = "the library posts on this endpoint: for rings of your own, bind one to \
                       queues from cq_open_ext";
    guard(|| {
        let ep = ep.get("ep")?;
        let Some(rings) = ep.with_lent(LentEp::rings) else {
            return ep.with(|_| Err(fail(FI_EOPNOTSUPP, WHY)))?;
        };
        let (sends, receives) = rings?;
        let attr = |WorkRing { buffer, entry_size, entries, doorbell, max_batch, .. }| {
            Ok(fi_efa_wq_attr { buffer, entry_size, num_entries: entries, doorbell, max_batch })
        };
        sq.put(|| attr(sends))?;
        rq.put(|| attr(receives))
    })
}

extern "C" fn query_cq(cq: Fid<LentCq>, attr: Out<fi_efa_cq_attr>) -> isize {
    const WHY: &str = "a queue from fi_cq_open has no ring: open it with cq_open_ext, whose flags \
                       are 0 for host memory";
    guard(|| {
        require(!cq.is::<Cq>(), FI_EOPNOTSUPP, WHY)?;
        let CqRing { buffer, entry_size, entries, .. } = cq.get("cq")?.core.ring()?;
        attr.put(|| Ok(fi_efa_cq_attr { buffer, entry_size, num_entries: entries }))
    })
}

/// As [`Slot::refusing`], with a reason.
extern "C" fn refuse_counters() -> isize {
    guard(|| Err(fail(FI_EOPNOTSUPP, "counters are the library's, never the adapter's")))
}
