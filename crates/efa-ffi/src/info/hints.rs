//! Holding an offer against hints, by the rules of fi_getinfo(3): a zero asks for nothing, and any
//! other value must be met. No mode bit is needed, so the hints' modes do not matter.

use efa_ext::Settings;

use super::offer::{CAPS, DOMAIN_CAPS, RX_CAPS, TX_CAPS};
use crate::abi::*;
use crate::ep::{RX_OP_FLAGS, TX_OP_FLAGS};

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

fn among(name: &str, asked: u64, offered: u64) -> Verdict {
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

fn same_name(asked: &Text, offered: &Text) -> Verdict {
    match asked.get() {
        Some(name) if asked.get() != offered.get() => Err(format!("its name is not {name:?}")),
        _ => Ok(()),
    }
}

/// Takes the hint, if there is one, where every value up to `last` works.
fn choose(name: &str, offer: &mut u32, asked: u32, last: u32) -> Verdict {
    at_most(name, asked, last)?;
    *offer = if asked == 0 { *offer } else { asked };
    Ok(())
}

/// What a caller gets that asks for these capabilities.
pub fn narrow_caps(asked: u64) -> Verdict<u64> {
    among("caps", asked, CAPS)?;
    let all_if_none = |group: u64| if asked & group == 0 { group } else { 0 };
    let implied = all_if_none(FI_MSG | FI_TAGGED) | all_if_none(FI_SEND | FI_RECV);
    Ok(asked | all_if_none(CAPS) | implied | DOMAIN_CAPS)
}

pub fn narrow(offer: &mut fi_info, hints: &fi_info) -> Verdict {
    each!(same(offer, hints): addr_format);
    // What one side asks for is asked of the whole.
    let sides =
        hints.tx_attr.get().map_or(0, |tx| tx.caps) | hints.rx_attr.get().map_or(0, |rx| rx.caps);
    offer.caps = narrow_caps(hints.caps)? | sides & CAPS;
    let caps = offer.caps;
    offer.tx_attr.get_mut().into_iter().for_each(|tx| tx.caps = caps & TX_CAPS);
    offer.rx_attr.get_mut().into_iter().for_each(|rx| rx.caps = caps & RX_CAPS);
    // Without a hint, the caller has agreed to no mode of registration.
    if let (Some(domain), None) = (offer.domain_attr.get_mut(), hints.domain_attr.get()) {
        domain.mr_mode = 0;
    }
    part("tx_attr", &mut offer.tx_attr, &hints.tx_attr, narrow_tx)?;
    part("rx_attr", &mut offer.rx_attr, &hints.rx_attr, narrow_rx)?;
    part("ep_attr", &mut offer.ep_attr, &hints.ep_attr, narrow_ep)?;
    part("domain_attr", &mut offer.domain_attr, &hints.domain_attr, narrow_domain)?;
    part("fabric_attr", &mut offer.fabric_attr, &hints.fabric_attr, |offer, hint| {
        offer.fabric = hint.fabric;
        same_name(&hint.name, &offer.name)
    })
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
    among("caps", hint.caps, CAPS)?;
    among("op_flags", hint.op_flags, TX_OP_FLAGS)?;
    each!(among(offer, hint): msg_order comp_order);
    each!(at_most(offer, hint): inject_size iov_limit rma_iov_limit);
    at_most("size", hint.size, Settings::MAX_QUEUE)?;
    (offer.op_flags, offer.size) = (hint.op_flags, offer.size.max(hint.size));
    Ok(())
}

fn narrow_rx(offer: &mut fi_rx_attr, hint: &fi_rx_attr) -> Verdict {
    among("caps", hint.caps, CAPS)?;
    among("op_flags", hint.op_flags, RX_OP_FLAGS)?;
    each!(among(offer, hint): msg_order comp_order);
    each!(at_most(offer, hint): iov_limit);
    at_most("size", hint.size, Settings::MAX_QUEUE)?;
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
    same_name(&hint.name, &offer.name)?;
    each!(among(offer, hint): caps);
    each!(same(offer, hint): data_progress);
    each!(at_most(offer, hint): cq_data_size cq_cnt ep_cnt cntr_cnt mr_cnt mr_iov_limit);
    each!(at_most(offer, hint): tx_ctx_cnt rx_ctx_cnt max_ep_tx_ctx max_ep_rx_ctx);
    each!(at_most(offer, hint): max_ep_stx_ctx max_ep_srx_ctx auth_key_size mr_key_size);
    choose("threading", &mut offer.threading, hint.threading, FI_THREAD_ENDPOINT)?;
    choose("control_progress", &mut offer.control_progress, hint.control_progress, LAST_PROGRESS)?;
    choose("resource_mgmt", &mut offer.resource_mgmt, hint.resource_mgmt, FI_RM_ENABLED)?;
    choose("av_type", &mut offer.av_type, hint.av_type, FI_AV_TABLE)?;
    offer.domain = hint.domain;
    // The two modes from before 1.5 stand alone, and are never cleared.
    let legacy = hint.mr_mode & (FI_MR_BASIC | FI_MR_SCALABLE);
    let is_legacy = legacy == hint.mr_mode && legacy.is_power_of_two();
    offer.mr_mode = if is_legacy { legacy } else { offer.mr_mode & hint.mr_mode };
    Ok(())
}
