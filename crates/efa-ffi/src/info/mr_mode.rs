//! The mode of registration that a program gets, and what that leaves of its capabilities.

use super::hints::Verdict;
use super::offer::{Offer, TARGET_MR_MODE};
use crate::abi::*;
use crate::kind::{Kind, TARGET_CAPS};

/// `hint` has the bits that the program can live with. `chose_caps` is false if it asked for none.
pub fn narrow(
    of: Offer<'_>,
    hint: Option<u32>,
    caps: u64,
    chose_caps: bool,
) -> Verdict<(u32, u64)> {
    let needs_local = of.kind != Kind::Rdm;
    // Only a descriptor says that memory is an accelerator's.
    let hmem = if of.has_hmem { FI_MR_HMEM } else { 0 };
    let agreed = hint.unwrap_or(hmem | if needs_local { FI_MR_LOCAL } else { 0 });
    if agreed & hmem != hmem {
        return Err("FI_HMEM needs FI_MR_HMEM".into());
    }
    if needs_local && agreed & FI_MR_LOCAL == 0 {
        return Err("mr_mode lacks FI_MR_LOCAL".into());
    }
    // Only an adapter has a use for descriptors: with them it fetches a payload without a copy.
    let local = if needs_local || of.device.adapter.is_some() { FI_MR_LOCAL } else { 0 };
    // The two modes from before 1.5 stand alone, and are never cleared.
    let is_legacy = agreed == FI_MR_BASIC || agreed == FI_MR_SCALABLE;
    let mode = if is_legacy { agreed } else { agreed & (TARGET_MR_MODE | local | hmem) };
    if agreed == FI_MR_BASIC || agreed & TARGET_MR_MODE == TARGET_MR_MODE || caps & TARGET_CAPS == 0
    {
        Ok((mode, caps))
    } else if agreed == hmem || !chose_caps {
        // As in the C provider, a program that has not said how it registers is no target.
        Ok((mode, caps & !TARGET_CAPS))
    } else {
        Err("RMA and atomics need FI_MR_VIRT_ADDR, FI_MR_ALLOCATED and FI_MR_PROV_KEY".into())
    }
}
