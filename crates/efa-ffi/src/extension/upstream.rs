//! The three tables of the C provider's `rdma/fi_ext_efa.h`.

use efa_core::{DirectAttr, Error, Fabric, FiAddr, RawDirectEp};
use efa_device::{CqRing, WorkRing};
use efa_ext::{FeatureOps, GdaOps, MrOps};

use crate::abi::*;
use crate::boundary::{Out, Result, c_call, catch_panic, fail};
use crate::cq::Cq;
use crate::domain::GDA_OPS_NAME;
use crate::ep::Ep;
use crate::ep_type::RdmOrDirect;
use crate::hw_cntr::HwCntr;
use crate::mr::Mr;
use crate::object::{Extension, Fid};

pub const FEATURE_OPS: Extension =
    Extension::new("efa feature ops", &fi_efa_feature_ops { query: table!(@slot query) });
pub const DIRECT_FEATURE_OPS: Extension =
    Extension::new("efa feature ops", &fi_efa_feature_ops { query: table!(@slot query_direct) });

pub const DOMAIN_OPS: Extension =
    Extension::new("efa domain ops", &fi_efa_ops_domain { query_mr: table!(@slot query_mr) });

pub const GDA_OPS: Extension = Extension::new(
    GDA_OPS_NAME,
    &fi_efa_ops_gda {
        query_addr: table!(@slot query_addr),
        query_qp_wqs: table!(@slot query_qp_wqs),
        query_cq: table!(@slot query_cq),
        cq_open_ext: table!(@slot cq_open_ext Cq::open_with_ring),
        get_mr_lkey: table!(@slot get_mr_lkey),
        cntr_open_ext: table!(@slot cntr_open_ext HwCntr::open),
    },
);

/// The fabric `efa` takes mixed ranges too, but like the C provider it does not say so. NCCL's
/// plug-in would then send eagerly, which under manual progress gives two messages one number.
extern "C" fn query(feature: Text) -> bool {
    has_feature(feature, |feature| feature != "mixed_hmem_iov" && Fabric::query(feature))
}

extern "C" fn query_direct(feature: Text) -> bool {
    has_feature(feature, Fabric::query)
}

fn has_feature(feature: Text, query: fn(&str) -> bool) -> bool {
    catch_panic(|| Ok(feature.get().is_some_and(|feature| query(&feature)))).unwrap_or(false)
}

extern "C" fn query_mr(mr: Fid<Mr>, attr: Out<fi_efa_mr_attr>) -> isize {
    c_call(|| {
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

/// Runs `action` on an enabled direct endpoint.
fn with_direct<T>(
    ep: &Fid<Ep>,
    action: impl FnOnce(&RawDirectEp) -> std::result::Result<T, Error>,
) -> Result<T> {
    ep.get("ep")?.with(|raw| match raw {
        RdmOrDirect::Direct(raw) => Ok(action(raw)?),
        RdmOrDirect::Rdm(_) => Err(fail(FI_EINVAL, "the endpoint is not of efa-direct")),
    })?
}

extern "C" fn query_addr(
    ep: Fid<Ep>,
    peer: FiAddr,
    ahn: Out<u16>,
    qpn: Out<u16>,
    qkey: Out<u32>,
) -> isize {
    c_call(|| {
        let target = with_direct(&ep, |raw| raw.target(peer))?;
        ahn.put(|| Ok(target.ahn))?;
        qpn.put(|| Ok(target.qpn))?;
        qkey.put(|| Ok(target.qkey))
    })
}

extern "C" fn get_mr_lkey(mr: Fid<Mr>) -> u64 {
    let staged = || fail(FI_EINVAL, "the region uses bounce buffers, so it has no lkey");
    let lkey = catch_panic(|| mr.get("mr")?.core.desc().lkey().ok_or_else(staged));
    lkey.map_or(FI_KEY_NOTAVAIL, u64::from)
}

extern "C" fn query_qp_wqs(ep: Fid<Ep>, sq: Out<fi_efa_wq_attr>, rq: Out<fi_efa_wq_attr>) -> isize {
    c_call(|| {
        let (sends, receives) = with_direct(&ep, RawDirectEp::rings)?;
        let attr = |ring: WorkRing| {
            let WorkRing { buffer, entry_size, entries, doorbell, max_batch, .. } = ring;
            let caps = if ring.has_64_bit_req_id { FI_EFA_WQ_CAPS_64_BIT_REQ_ID } else { 0 };
            Ok(fi_efa_wq_attr {
                buffer,
                entry_size,
                num_entries: entries,
                doorbell,
                max_batch,
                caps,
            })
        };
        sq.put(|| attr(sends))?;
        rq.put(|| attr(receives))
    })
}

extern "C" fn query_cq(cq: Fid<Cq>, attr: Out<fi_efa_cq_attr>) -> isize {
    c_call(|| {
        let cq = cq.get("cq")?;
        cq.domain.check_gda()?;
        attr.put(|| {
            let any_endpoint = DirectAttr::default().writes_take_recv(true);
            let no_ring = || fail(FI_EOPNOTSUPP, "only an EFA adapter exposes its rings");
            let ring = cq.adapter_cq(&any_endpoint)?.ok_or_else(no_ring)?.export();
            let CqRing { buffer, entry_size, entries, .. } = ring.map_err(Error::from)?;
            Ok(fi_efa_cq_attr { buffer, entry_size, num_entries: entries })
        })
    })
}
