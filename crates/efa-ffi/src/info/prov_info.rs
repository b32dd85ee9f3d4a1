//! The `fi_info` of one endpoint type on one device, before any hints narrow it.

use efa_core::{IOV_LIMIT, Settings};
use efa_device::{AdapterAttr, Addr, DeviceAttr};

use crate::abi::*;
use crate::boundary::{Errno, Result};
use crate::caps::{DOMAIN_CAPS, RX_CAPS, TX_CAPS};
use crate::ep_type::EpType;
use crate::err_data::MAX_ERR_DATA;
use crate::nic::Nic;

/// The `mr_mode` bits that an application must support to be the target of RMA or atomics.
pub const TARGET_MR_MODE: u32 = FI_MR_VIRT_ADDR | FI_MR_ALLOCATED | FI_MR_PROV_KEY;

/// The `mem_tag_format` which says that any bit of a tag can be ignored separately.
const TAG_FORMAT: u64 = 0xaaaa_aaaa_aaaa_aaaa;
const RDM_ORDER: u64 = FI_ORDER_SAS
    | FI_ORDER_ATOMIC_RAR
    | FI_ORDER_ATOMIC_RAW
    | FI_ORDER_ATOMIC_WAR
    | FI_ORDER_ATOMIC_WAW;

#[derive(Clone, Copy)]
pub struct ProvInfo<'a> {
    pub ep_type: EpType,
    pub device: &'a DeviceAttr,
    pub settings: &'a Settings,
    pub api_version: u32,
    /// Whether the entry supports `FI_HMEM`, and there are no hints or they ask for it.
    pub has_hmem: bool,
}

impl<'a> ProvInfo<'a> {
    /// Returns the adapter, if this entry offers its hardware counters.
    pub fn hw_cntrs(self) -> Option<&'a AdapterAttr> {
        let is_offered = self.ep_type == EpType::Direct && self.settings.use_hw_cntr;
        self.device.adapter.as_ref().filter(|adapter| is_offered && adapter.max_cntr > 0)
    }

    pub fn domain_name(self) -> String {
        format!("{}{}", self.device.name, self.ep_type.domain_suffix())
    }

    /// Returns the adapter's GID with no queue pair number, or zeros for a software device.
    pub fn src_addr(self) -> RawAddr {
        let gid = self.device.adapter.as_ref().map(|adapter| adapter.gid).unwrap_or_default();
        super::address::raw(gid, 0)
    }

    /// Fills an empty entry. libfabric adds the provider's name and version.
    pub fn fill(self, info: &mut fi_info, dest: Option<RawAddr>) -> Result {
        let Self { ep_type, device, settings, has_hmem, .. } = self;
        let caps = ep_type.caps(&device.caps) | if has_hmem { FI_HMEM } else { 0 };
        let (limits, mode) = (ep_type.limits(&device.caps), ep_type.mode());
        (info.caps, info.mode, info.addr_format) = (caps, mode, FI_ADDR_EFA);
        (info.src_addr, info.src_addrlen) = (allocated(Ptr::malloc(self.src_addr()))?, Addr::LEN);
        if let Some(dest) = dest {
            (info.dest_addr, info.dest_addrlen) = (allocated(Ptr::malloc(dest))?, Addr::LEN);
        }
        info.nic = Some(Nic::open(device).as_any());
        let (order, version, tags) =
            if ep_type == EpType::Rdm { (RDM_ORDER, 4, TAG_FORMAT) } else { (0, 1, 0) };

        let tx = allocated(info.tx_attr.get_mut())?;
        (tx.caps, tx.mode, tx.msg_order, tx.iov_limit) = (caps & TX_CAPS, mode, order, IOV_LIMIT);
        (tx.size, tx.inject_size) = (settings.tx_size, limits.inject);
        tx.rma_iov_limit = if caps & FI_RMA == 0 { 0 } else { IOV_LIMIT };

        let rx = allocated(info.rx_attr.get_mut())?;
        (rx.caps, rx.mode, rx.msg_order, rx.iov_limit) = (caps & RX_CAPS, mode, order, IOV_LIMIT);
        rx.size = settings.rx_size;
        // We do not need this mode, but the C provider reports it, and its queue pair then works
        // only with peers that are set up in the same way.
        if ep_type == EpType::Direct && device.adapter.is_some() {
            rx.mode |= FI_RX_CQ_DATA;
            info.mode |= FI_RX_CQ_DATA;
        }

        let ep = allocated(info.ep_attr.get_mut())?;
        (ep.r#type, ep.protocol, ep.protocol_version) =
            (ep_type.fi_ep_type(), FI_PROTO_EFA, version);
        (ep.max_msg_size, ep.msg_prefix_size) = (limits.msg.max(limits.rma), limits.prefix);
        [ep.max_order_raw_size, ep.max_order_war_size, ep.max_order_waw_size] = [limits.atomic; 3];
        (ep.mem_tag_format, ep.tx_ctx_cnt, ep.rx_ctx_cnt) = (tags, 1, 1);

        allocated(info.fabric_attr.get_mut())?.name =
            allocated(Text::malloc(ep_type.fabric_name()))?;
        self.fill_domain(allocated(info.domain_attr.get_mut())?)
    }

    fn fill_domain(self, attr: &mut fi_domain_attr) -> Result {
        let (adapter, is_rdm) = (self.device.adapter.as_ref(), self.ep_type == EpType::Rdm);
        attr.name = allocated(Text::malloc(&self.domain_name()))?;
        (attr.caps, attr.threading, attr.av_type) = (DOMAIN_CAPS, FI_THREAD_SAFE, FI_AV_TABLE);
        attr.control_progress = FI_PROGRESS_AUTO;
        // Without the RDM protocol, an adapter needs no polling to move data.
        let is_auto = adapter.is_some() && !is_rdm;
        attr.data_progress = if is_auto { FI_PROGRESS_AUTO } else { FI_PROGRESS_MANUAL };
        attr.resource_mgmt =
            if self.ep_type == EpType::Dgram { FI_RM_DISABLED } else { FI_RM_ENABLED };
        let hmem = if self.has_hmem { FI_MR_HMEM } else { 0 };
        attr.mr_mode = TARGET_MR_MODE | hmem | if is_rdm { 0 } else { FI_MR_LOCAL };
        // An adapter with RDMA makes 32-bit keys, unless device memory may need bounce buffers.
        let has_device_keys =
            adapter.is_some() && self.device.caps.rdma_read && !(self.has_hmem && is_rdm);
        attr.mr_key_size = if has_device_keys { 4 } else { 8 };
        (attr.mr_iov_limit, attr.cq_data_size, attr.max_err_data) = (1, 4, MAX_ERR_DATA);
        // A software device reports an adapter's usual limits, so applications behave the same.
        (attr.ep_cnt, attr.cq_cnt, attr.mr_cnt) =
            adapter.map_or((256, 512, 262_144), |it| (it.max_qp, it.max_cq, it.max_mr));
        (attr.tx_ctx_cnt, attr.rx_ctx_cnt) = (attr.ep_cnt, attr.ep_cnt);
        attr.cntr_cnt = self.hw_cntrs().map_or(attr.cq_cnt, |adapter| adapter.max_cntr);
        (attr.max_ep_tx_ctx, attr.max_ep_rx_ctx) = (1, 1);
        Ok(())
    }
}

fn allocated<T>(value: Option<T>) -> Result<T> {
    value.ok_or(Errno(FI_ENOMEM))
}
