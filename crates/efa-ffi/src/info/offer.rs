//! All that a device offers, before any hints narrow it.

use efa_ext::device::DeviceAttr;
use efa_ext::{Addr, Backend, IOV_LIMIT, Settings, inject_size};

use crate::abi::*;
use crate::cq::MAX_ERR_DATA;
use crate::errno::{Errno, Result};
use crate::nic::Nic;
use crate::{domain, provider};

pub const MAX_MSG_SIZE: usize = usize::MAX;

pub const TX_CAPS: u64 = FI_MSG | FI_TAGGED | FI_SEND;
pub const RX_CAPS: u64 = FI_MSG | FI_TAGGED | FI_RECV | FI_DIRECTED_RECV | FI_SOURCE;
/// Both on every device, as in the C provider: MPI asks for both even to run on one host.
pub const DOMAIN_CAPS: u64 = FI_LOCAL_COMM | FI_REMOTE_COMM;
pub const CAPS: u64 = TX_CAPS | RX_CAPS | DOMAIN_CAPS;

/// Any bit of a tag can be ignored on its own.
const TAG_FORMAT: u64 = 0xaaaa_aaaa_aaaa_aaaa;

/// Fills an empty entry. libfabric adds the provider's name and version.
pub fn fill(
    info: &mut fi_info,
    device: &DeviceAttr,
    settings: &Settings,
    dest: Option<RawAddr>,
) -> Result {
    (info.caps, info.addr_format) = (CAPS, FI_ADDR_EFA);
    if let Some(dest) = dest {
        (info.dest_addr, info.dest_addrlen) = (Ptr::malloc(dest)?, Addr::LEN);
    }
    info.nic = Nic::open(device).as_ptr();

    let tx = part(&mut info.tx_attr)?;
    (tx.caps, tx.msg_order, tx.iov_limit) = (TX_CAPS, FI_ORDER_SAS, IOV_LIMIT);
    (tx.size, tx.inject_size) = (settings.tx_size, inject_size(&device.caps));

    let rx = part(&mut info.rx_attr)?;
    (rx.caps, rx.msg_order, rx.iov_limit) = (RX_CAPS, FI_ORDER_SAS, IOV_LIMIT);
    rx.size = settings.rx_size;

    let ep = part(&mut info.ep_attr)?;
    (ep.r#type, ep.protocol, ep.protocol_version) = (FI_EP_RDM, FI_PROTO_EFA, 4);
    (ep.max_msg_size, ep.mem_tag_format) = (MAX_MSG_SIZE, TAG_FORMAT);
    (ep.tx_ctx_cnt, ep.rx_ctx_cnt) = (1, 1);

    part(&mut info.fabric_attr)?.name = Text::malloc(provider::NAME)?;
    fill_domain(part(&mut info.domain_attr)?, device)
}

fn fill_domain(attr: &mut fi_domain_attr, device: &DeviceAttr) -> Result {
    attr.name = Text::malloc(&format!("{}{}", device.name, domain::SUFFIX))?;
    (attr.caps, attr.threading) = (DOMAIN_CAPS, FI_THREAD_SAFE);
    (attr.control_progress, attr.data_progress) = (FI_PROGRESS_AUTO, FI_PROGRESS_MANUAL);
    (attr.resource_mgmt, attr.av_type) = (FI_RM_ENABLED, FI_AV_TABLE);
    // Only an adapter has a use for descriptors: with them it fetches a payload without a copy.
    let local = if device.backend == Backend::Verbs { FI_MR_LOCAL } else { 0 };
    attr.mr_mode = local | FI_MR_VIRT_ADDR | FI_MR_ALLOCATED | FI_MR_PROV_KEY;
    (attr.mr_key_size, attr.mr_iov_limit) = (size_of::<u64>(), 1);
    (attr.cq_data_size, attr.max_err_data) = (4, MAX_ERR_DATA);
    // A software device has an adapter's usual limits, so that a program sized by them runs on any.
    (attr.ep_cnt, attr.cq_cnt, attr.mr_cnt) =
        device.adapter.as_ref().map_or((256, 512, 262_144), |it| (it.max_qp, it.max_cq, it.max_mr));
    (attr.tx_ctx_cnt, attr.rx_ctx_cnt) = (attr.ep_cnt, attr.ep_cnt);
    (attr.max_ep_tx_ctx, attr.max_ep_rx_ctx) = (1, 1);
    Ok(())
}

fn part<T>(attr: &mut Ptr<T>) -> Result<&mut T> {
    attr.get_mut().ok_or(Errno(FI_ENOMEM))
}
