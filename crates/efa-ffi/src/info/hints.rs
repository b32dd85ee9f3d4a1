//! Checks an `fi_info` against the application's hints, and narrows it to them. By fi_getinfo(3), a
//! zero hint asks for nothing, and any other value must be met.

use std::sync::Arc;

use efa_core::Settings;

use super::mr_mode;
use super::prov_info::ProvInfo;
use crate::abi::*;
use crate::caps::*;
use crate::domain::Domain;
use crate::ep_type::{EpType, wants_wide_wqes};
use crate::fabric::Fabric;
use crate::nic;

/// Applies a rule to each of the named fields of an entry and its hints.
macro_rules! each {
    ($rule:ident($info:ident, $hint:ident): $($field:ident)*) => {
        $($rule(stringify!($field), $hint.$field, $info.$field)?;)*
    };
}

fn at_most<T: PartialOrd + std::fmt::Display>(name: &str, asked: T, most: T) -> HintResult {
    ensure(asked <= most, format_args!("{name} is {asked}, but the maximum is {most}"))
}

fn equal_or_unspec(name: &str, asked: u32, offered: u32) -> HintResult {
    ensure(asked == 0 || asked == offered, format_args!("{name} {asked} is not offered"))
}

/// Adopts a nonzero hint for an enumeration whose values up to `last` are all supported.
fn choose(name: &str, info: &mut u32, asked: u32, last: u32) -> HintResult {
    at_most(name, asked, last)?;
    *info = if asked == 0 { *info } else { asked };
    Ok(())
}

pub fn narrow(prov: ProvInfo<'_>, info: &mut fi_info, hints: &fi_info) -> HintResult {
    each!(equal_or_unspec(info, hints): addr_format);
    let declined = FI_RX_CQ_DATA & !hints.mode;
    info.mode &= !declined;
    info.rx_attr.get_mut().into_iter().for_each(|rx| rx.mode &= !declined);
    let missing = info.mode & !hints.mode;
    ensure(missing == 0, format_args!("mode lacks the bits {missing:#x}"))?;
    let caps = narrow_all_caps(prov, info.caps, hints)?;
    let asked_mr_mode = mr_mode::asked(prov, hints)?;
    let mr_mode;
    (mr_mode, info.caps) = mr_mode::narrow(prov, asked_mr_mode, caps, hints.caps != 0)?;
    let caps = info.caps;
    info.tx_attr.get_mut().into_iter().for_each(|tx| tx.caps = caps & TX_CAPS);
    info.rx_attr.get_mut().into_iter().for_each(|rx| rx.caps = caps & RX_CAPS);
    info.domain_attr.get_mut().into_iter().for_each(|domain| domain.mr_mode = mr_mode);
    if let Some(ep) = info.ep_attr.get_mut() {
        narrow_sizes(prov, ep, caps, hints);
    }
    narrow_attr("tx_attr", &mut info.tx_attr, &hints.tx_attr, narrow_tx)?;
    if let Some((tx, hint)) = info.tx_attr.get_mut().zip(hints.tx_attr.get())
        && prov.ep_type == EpType::Direct
        && wants_wide_wqes(prov.device, hint.inject_size)
        && let Some(depth) = prov.device.adapter.as_ref().map(|it| it.max_wide_tx_depth)
        // A deeper queue has WQEs of 64 bytes, and injects from packet buffers.
        && hint.size <= depth
    {
        (tx.inject_size, tx.size) = (hint.inject_size, tx.size.min(depth));
    }
    narrow_attr("rx_attr", &mut info.rx_attr, &hints.rx_attr, narrow_rx)?;
    narrow_attr("ep_attr", &mut info.ep_attr, &hints.ep_attr, narrow_ep)?;
    narrow_attr("domain_attr", &mut info.domain_attr, &hints.domain_attr, narrow_domain)?;
    narrow_attr("fabric_attr", &mut info.fabric_attr, &hints.fabric_attr, |info, hint| {
        info.fabric = hint.fabric;
        Ok(())
    })
}

fn narrow_all_caps(prov: ProvInfo<'_>, mut offered: u64, hints: &fi_info) -> HintResult<u64> {
    // The C provider skips `efa-direct` in this case, and applications rely on getting `efa`.
    let imm_consumes_recv =
        prov.device.adapter.is_some() && !prov.device.caps.unsolicited_write_recv;
    if prov.ep_type == EpType::Direct && imm_consumes_recv && hints.mode & FI_RX_CQ_DATA == 0 {
        offered &= !RMA_CAPS;
    }
    let sides = side_caps(hints);
    subset_of("the caps of tx_attr and rx_attr", sides, offered)?;
    narrow_caps(narrow_caps(hints.caps, offered)? | sides, offered)
}

/// Returns the capabilities in `tx_attr` and `rx_attr`, which count as hints for `caps` too.
pub fn side_caps(hints: &fi_info) -> u64 {
    hints.tx_attr.get().map_or(0, |tx| tx.caps) | hints.rx_attr.get().map_or(0, |rx| rx.caps)
}

/// Reports sizes only for the operations and the orderings that the hints ask for.
fn narrow_sizes(prov: ProvInfo<'_>, ep: &mut fi_ep_attr, caps: u64, hints: &fi_info) {
    if caps & hints.caps & FI_RMA == 0 {
        ep.max_msg_size = prov.ep_type.limits(&prov.device.caps).msg;
    }
    let Some((tx, asked)) = hints.tx_attr.get().zip(hints.ep_attr.get()) else { return };
    for (order, size, asked) in [
        (FI_ORDER_ATOMIC_RAW, &mut ep.max_order_raw_size, asked.max_order_raw_size),
        (FI_ORDER_ATOMIC_WAR, &mut ep.max_order_war_size, asked.max_order_war_size),
        (FI_ORDER_ATOMIC_WAW, &mut ep.max_order_waw_size, asked.max_order_waw_size),
    ] {
        if tx.msg_order & order == 0 && asked == 0 {
            *size = 0;
        }
    }
}

fn narrow_attr<T>(
    name: &str,
    info: &mut Ptr<T>,
    hint: &Ptr<T>,
    rule: fn(&mut T, &T) -> HintResult,
) -> HintResult {
    let both = info.get_mut().zip(hint.get());
    both.map_or(Ok(()), |(info, hint)| rule(info, hint)).map_err(|why| format!("{name}: {why}"))
}

fn narrow_tx(info: &mut fi_tx_attr, hint: &fi_tx_attr) -> HintResult {
    subset_of("op_flags", hint.op_flags, TX_OP_FLAGS)?;
    each!(subset_of(info, hint): msg_order comp_order);
    each!(at_most(info, hint): inject_size iov_limit rma_iov_limit);
    at_most("size", hint.size, Settings::MAX_QUEUE)?;
    (info.msg_order, info.tclass) = (hint.msg_order, offered_tclass(hint.tclass));
    (info.op_flags, info.size) = (hint.op_flags, info.size.max(hint.size));
    Ok(())
}

/// A traffic class is only a preference, so one that no adapter has is dropped.
fn offered_tclass(asked: u32) -> u32 {
    if matches!(asked, FI_TC_BEST_EFFORT | FI_TC_LOW_LATENCY) { asked } else { FI_TC_UNSPEC }
}

fn narrow_rx(info: &mut fi_rx_attr, hint: &fi_rx_attr) -> HintResult {
    subset_of("op_flags", hint.op_flags, RX_OP_FLAGS)?;
    each!(subset_of(info, hint): msg_order comp_order);
    each!(at_most(info, hint): iov_limit);
    at_most("size", hint.size, Settings::MAX_QUEUE)?;
    info.msg_order = hint.msg_order;
    (info.op_flags, info.size) = (hint.op_flags, info.size.max(hint.size));
    // Unexpected messages are limited only by memory, so any hint is met.
    info.total_buffered_recv = hint.total_buffered_recv;
    Ok(())
}

fn narrow_ep(info: &mut fi_ep_attr, hint: &fi_ep_attr) -> HintResult {
    each!(equal_or_unspec(info, hint): r#type protocol);
    each!(at_most(info, hint): protocol_version max_msg_size tx_ctx_cnt rx_ctx_cnt auth_key_size);
    each!(at_most(info, hint): max_order_raw_size max_order_war_size max_order_waw_size);
    if hint.mem_tag_format != 0 {
        info.mem_tag_format = hint.mem_tag_format;
    }
    Ok(())
}

fn narrow_domain(info: &mut fi_domain_attr, hint: &fi_domain_attr) -> HintResult {
    /// `FI_PROGRESS_CONTROL_UNIFIED`, which libfabric 1.17 lacks.
    const LAST_PROGRESS: u32 = 3;
    each!(subset_of(info, hint): caps);
    // Automatic progress also satisfies an application that makes progress manually.
    if hint.data_progress == FI_PROGRESS_MANUAL {
        info.data_progress = FI_PROGRESS_MANUAL;
    }
    each!(equal_or_unspec(info, hint): data_progress);
    each!(at_most(info, hint): cq_data_size cq_cnt ep_cnt cntr_cnt mr_cnt mr_iov_limit);
    each!(at_most(info, hint): tx_ctx_cnt rx_ctx_cnt max_ep_tx_ctx max_ep_rx_ctx);
    each!(at_most(info, hint): max_ep_stx_ctx max_ep_srx_ctx auth_key_size);
    at_most("mr_key_size", hint.mr_key_size, size_of::<u64>())?;
    choose("threading", &mut info.threading, hint.threading, FI_THREAD_ENDPOINT)?;
    choose("control_progress", &mut info.control_progress, hint.control_progress, LAST_PROGRESS)?;
    each!(at_most(info, hint): resource_mgmt);
    choose("resource_mgmt", &mut info.resource_mgmt, hint.resource_mgmt, FI_RM_ENABLED)?;
    choose("av_type", &mut info.av_type, hint.av_type, FI_AV_TABLE)?;
    (info.domain, info.tclass) = (hint.domain, offered_tclass(hint.tclass));
    Ok(())
}

/// Checks the hints that select a fabric, a domain or an adapter.
pub fn select(prov: ProvInfo<'_>, src: Option<RawAddr>, hints: Option<&fi_info>) -> HintResult {
    reject_if("source address", src.is_some_and(|src| src != prov.src_addr()))?;
    let Some(hints) = hints else { return Ok(()) };
    if let Some(attr) = hints.fabric_attr.get() {
        let name = prov.ep_type.fabric_name();
        reject_if("fabric name", attr.name.get().is_some_and(|asked| asked != name))?;
        let is_same = |fabric: Arc<Fabric>| fabric.name == name;
        let differs = attr.fabric.is_some_and(|it| !it.downcast().is_some_and(is_same));
        reject_if("open fabric", differs)?;
    }
    if let Some(attr) = hints.domain_attr.get() {
        reject_if("domain name", attr.name.get().is_some_and(|asked| asked != prov.domain_name()))?;
        let is_same = |domain: Arc<Domain>| {
            domain.ep_type == prov.ep_type && domain.core.device().attr().name == prov.device.name
        };
        let differs = attr.domain.is_some_and(|it| !it.downcast().is_some_and(is_same));
        reject_if("open domain", differs)?;
    }
    let bus = nic::pci_addr(prov.device).map(|pci| pci.bus);
    reject_if("PCI bus", hints.nic.and_then(nic::pci_bus).is_some_and(|asked| Some(asked) != bus))
}

fn reject_if(what: &str, differs: bool) -> HintResult {
    ensure(!differs, format_args!("the hints name another {what}"))
}
