//! The mode of registration that a program gets, and what that leaves of its capabilities.

use super::prov_info::{ProvInfo, TARGET_MR_MODE};
use crate::abi::*;
use crate::caps::HintResult;
use crate::caps::TARGET_CAPS;
use crate::ep_type::EpType;

/// What `FI_MR_LOCAL` was before API 1.5: a bit of `mode`. Newer headers have no name for it.
const LOCAL_MR: u64 = 1 << 55;

fn is_legacy(mr_mode: u32) -> bool {
    mr_mode == FI_MR_BASIC || mr_mode == FI_MR_SCALABLE
}

/// The mode that `hints` agree to, where the two from before API 1.5 stand alone.
pub fn asked(prov: ProvInfo<'_>, hints: &fi_info) -> HintResult<Option<u32>> {
    let Some(asked) = hints.domain_attr.get().map(|domain| domain.mr_mode) else { return Ok(None) };
    let is_old = prov.api_version < version(1, 5);
    let asked = if is_old && asked == 0 { FI_MR_BASIC } else { asked };
    if is_old && !is_legacy(asked) {
        return Err("before API 1.5, mr_mode is FI_MR_BASIC or FI_MR_SCALABLE".into());
    }
    let has_local = is_legacy(asked) && hints.mode & LOCAL_MR != 0 && prov.ep_type != EpType::Rdm;
    Ok(Some(asked | if has_local { FI_MR_LOCAL } else { 0 }))
}

/// Puts an entry's mode in the words that a program from before API 1.5 knows.
pub fn translate(prov: ProvInfo<'_>, info: &mut fi_info) {
    let Some(domain) = info.domain_attr.get_mut() else { return };
    if prov.api_version < version(1, 5) && !is_legacy(domain.mr_mode) {
        domain.mr_mode = FI_MR_BASIC;
    }
    if is_legacy(domain.mr_mode) && prov.ep_type != EpType::Rdm {
        info.mode |= LOCAL_MR;
    }
}

/// `hint` has the bits that the program can live with. `chose_caps` is false if it asked for none.
pub fn narrow(
    prov: ProvInfo<'_>,
    hint: Option<u32>,
    caps: u64,
    chose_caps: bool,
) -> HintResult<(u32, u64)> {
    let needs_local = prov.ep_type != EpType::Rdm;
    // Only a descriptor says that memory is an accelerator's.
    let hmem = if prov.has_hmem { FI_MR_HMEM } else { 0 };
    let agreed = hint.unwrap_or(hmem | if needs_local { FI_MR_LOCAL } else { 0 });
    if agreed & hmem != hmem {
        return Err("FI_HMEM needs FI_MR_HMEM".into());
    }
    if needs_local && agreed & FI_MR_LOCAL == 0 {
        return Err("mr_mode lacks FI_MR_LOCAL".into());
    }
    // Only an adapter has a use for descriptors: with them it fetches a payload without a copy.
    let local = if needs_local || prov.device.adapter.is_some() { FI_MR_LOCAL } else { 0 };
    // The two modes from before 1.5 are never cleared.
    let legacy = Some(agreed & !FI_MR_LOCAL).filter(|&mode| is_legacy(mode));
    let mode = legacy.unwrap_or(agreed & (TARGET_MR_MODE | local | hmem));
    if mode == FI_MR_BASIC || agreed & TARGET_MR_MODE == TARGET_MR_MODE || caps & TARGET_CAPS == 0 {
        Ok((mode, caps))
    } else if agreed == hmem || !chose_caps {
        // As in the C provider, a program that has not said how it registers is no target.
        Ok((mode, caps & !TARGET_CAPS))
    } else {
        Err("RMA and atomics need FI_MR_VIRT_ADDR, FI_MR_ALLOCATED and FI_MR_PROV_KEY".into())
    }
}
