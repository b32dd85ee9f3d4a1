//! Holding an offer against hints, by the rules of fi_getinfo(3): a zero asks for nothing, and any
//! other value must be met.

use efa_ext::Settings;

use super::caps::narrow_caps;
use super::mr_mode;
use super::offer::Offer;
use crate::abi::*;
use crate::ep::{RX_OP_FLAGS, TX_OP_FLAGS};
use crate::kind::{Kind, RMA_CAPS, RX_CAPS, TX_CAPS};

/// The error says which hint cannot be met.
pub type Verdict<T = ()> = Result<T, String>;

/// Applies a rule to each of these fields of an offer and a hint.
macro_rules! each {
    ($rule:ident($offer:ident, $hint:ident): $($field:ident)*) => {
        $($rule(stringify!($field), $hint.$field, $offer.$field)?;)*
    };
}

fn at_most<T: PartialOrd + std::fmt::Display>(name: &str, asked: T, most: T) -> Verdict {
    if asked <= most { Ok(()) } else { Err(format!("{name} is {asked}, and at most {most} works")) }
}

pub fn among(name: &str, asked: u64, offered: u64) -> Verdict {
    match asked & !offered {
        0 => Ok(()),
        extra => Err(format!("{name} has the bits {extra:#x}, which are not offered")),
    }
}

fn same(name: &str, asked: u32, offered: u32) -> Verdict {
    if asked == 0 || asked == offered {
        Ok(())
    } else {
        Err(format!("{name} {asked} is not offered"))
    }
}

/// Takes the hint, if there is one, where every value up to `last` works.
fn choose(name: &str, offer: &mut u32, asked: u32, last: u32) -> Verdict {
    at_most(name, asked, last)?;
    *offer = if asked == 0 { *offer } else { asked };
    Ok(())
}

pub fn narrow(of: Offer<'_>, offer: &mut fi_info, hints: &fi_info) -> Verdict {
    each!(same(offer, hints): addr_format);
    let declined = FI_RX_CQ_DATA & !hints.mode;
    offer.mode &= !declined;
    offer.rx_attr.get_mut().into_iter().for_each(|rx| rx.mode &= !declined);
    agrees(hints.mode, offer.mode)?;
    let caps = narrow_all_caps(of, offer.caps, hints)?;
    let asked_mr_mode = mr_mode::asked(of, hints)?;
    let mr_mode;
    (mr_mode, offer.caps) = mr_mode::narrow(of, asked_mr_mode, caps, hints.caps != 0)?;
    let caps = offer.caps;
    offer.tx_attr.get_mut().into_iter().for_each(|tx| tx.caps = caps & TX_CAPS);
    offer.rx_attr.get_mut().into_iter().for_each(|rx| rx.caps = caps & RX_CAPS);
    offer.domain_attr.get_mut().into_iter().for_each(|domain| domain.mr_mode = mr_mode);
    if let Some(ep) = offer.ep_attr.get_mut() {
        narrow_sizes(of, ep, caps, hints);
    }
    part("tx_attr", &mut offer.tx_attr, &hints.tx_attr, narrow_tx)?;
    part("rx_attr", &mut offer.rx_attr, &hints.rx_attr, narrow_rx)?;
    part("ep_attr", &mut offer.ep_attr, &hints.ep_attr, narrow_ep)?;
    part("domain_attr", &mut offer.domain_attr, &hints.domain_attr, narrow_domain)?;
    part("fabric_attr", &mut offer.fabric_attr, &hints.fabric_attr, |offer, hint| {
        offer.fabric = hint.fabric;
        Ok(())
    })
}

fn agrees(mode: u64, needed: u64) -> Verdict {
    match needed & !mode {
        0 => Ok(()),
        missing => Err(format!("mode lacks the bits {missing:#x}")),
    }
}

fn narrow_all_caps(of: Offer<'_>, mut offered: u64, hints: &fi_info) -> Verdict<u64> {
    // This is where the C provider passes over `efa-direct`, and programs rely on getting `efa`.
    let takes_recv = of.device.adapter.is_some() && !of.device.caps.unsolicited_write_recv;
    if of.kind == Kind::Direct && takes_recv && hints.mode & FI_RX_CQ_DATA == 0 {
        offered &= !RMA_CAPS;
    }
    let sides = side_caps(hints);
    among("the caps of tx_attr and rx_attr", sides, offered)?;
    narrow_caps(narrow_caps(hints.caps, offered)? | sides, offered)
}

/// What one side asks for is asked of the whole.
pub fn side_caps(hints: &fi_info) -> u64 {
    hints.tx_attr.get().map_or(0, |tx| tx.caps) | hints.rx_attr.get().map_or(0, |rx| rx.caps)
}

/// Sizes are those of the operations and orders that were asked for.
fn narrow_sizes(of: Offer<'_>, ep: &mut fi_ep_attr, caps: u64, hints: &fi_info) {
    if caps & hints.caps & FI_RMA == 0 {
        ep.max_msg_size = of.kind.limits(&of.device.caps).msg;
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

fn part<T>(
    name: &str,
    offer: &mut Ptr<T>,
    hint: &Ptr<T>,
    rule: fn(&mut T, &T) -> Verdict,
) -> Verdict {
    let both = offer.get_mut().zip(hint.get());
    both.map_or(Ok(()), |(offer, hint)| rule(offer, hint)).map_err(|why| format!("{name}: {why}"))
}

fn narrow_tx(offer: &mut fi_tx_attr, hint: &fi_tx_attr) -> Verdict {
    among("op_flags", hint.op_flags, TX_OP_FLAGS)?;
    each!(among(offer, hint): msg_order comp_order);
    each!(at_most(offer, hint): inject_size iov_limit rma_iov_limit);
    at_most("size", hint.size, Settings::MAX_QUEUE)?;
    offer.msg_order = hint.msg_order;
    (offer.op_flags, offer.size) = (hint.op_flags, offer.size.max(hint.size));
    Ok(())
}

fn narrow_rx(offer: &mut fi_rx_attr, hint: &fi_rx_attr) -> Verdict {
    among("op_flags", hint.op_flags, RX_OP_FLAGS)?;
    each!(among(offer, hint): msg_order comp_order);
    each!(at_most(offer, hint): iov_limit);
    at_most("size", hint.size, Settings::MAX_QUEUE)?;
    offer.msg_order = hint.msg_order;
    (offer.op_flags, offer.size) = (hint.op_flags, offer.size.max(hint.size));
    // Only memory limits unexpected messages.
    offer.total_buffered_recv = hint.total_buffered_recv;
    Ok(())
}

fn narrow_ep(offer: &mut fi_ep_attr, hint: &fi_ep_attr) -> Verdict {
    each!(same(offer, hint): r#type protocol);
    each!(at_most(offer, hint): protocol_version max_msg_size tx_ctx_cnt rx_ctx_cnt auth_key_size);
    each!(at_most(offer, hint): max_order_raw_size max_order_war_size max_order_waw_size);
    if hint.mem_tag_format != 0 {
        offer.mem_tag_format = hint.mem_tag_format;
    }
    Ok(())
}

fn narrow_domain(offer: &mut fi_domain_attr, hint: &fi_domain_attr) -> Verdict {
    /// `FI_PROGRESS_CONTROL_UNIFIED`, which libfabric 1.17 lacks.
    const LAST_PROGRESS: u32 = 3;
    each!(among(offer, hint): caps);
    // Whoever can live with automatic progress may also make it by hand.
    if hint.data_progress == FI_PROGRESS_MANUAL {
        offer.data_progress = FI_PROGRESS_MANUAL;
    }
    each!(same(offer, hint): data_progress);
    each!(at_most(offer, hint): cq_data_size cq_cnt ep_cnt cntr_cnt mr_cnt mr_iov_limit);
    each!(at_most(offer, hint): tx_ctx_cnt rx_ctx_cnt max_ep_tx_ctx max_ep_rx_ctx);
    each!(at_most(offer, hint): max_ep_stx_ctx max_ep_srx_ctx auth_key_size);
    at_most("mr_key_size", hint.mr_key_size, size_of::<u64>())?;
    choose("threading", &mut offer.threading, hint.threading, FI_THREAD_ENDPOINT)?;
    choose("control_progress", &mut offer.control_progress, hint.control_progress, LAST_PROGRESS)?;
    each!(at_most(offer, hint): resource_mgmt);
    choose("resource_mgmt", &mut offer.resource_mgmt, hint.resource_mgmt, FI_RM_ENABLED)?;
    choose("av_type", &mut offer.av_type, hint.av_type, FI_AV_TABLE)?;
    offer.domain = hint.domain;
    Ok(())
}
