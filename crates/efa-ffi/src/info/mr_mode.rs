//! The `mr_mode` that an application gets, and the capabilities that this leaves it.

use super::prov_info::{ProvInfo, TARGET_MR_MODE};
use crate::abi::*;
use crate::caps::{HintResult, TARGET_CAPS, ensure};
use crate::ep_type::EpType;

/// `FI_LOCAL_MR`, the `mode` bit that API 1.5 replaced by `FI_MR_LOCAL`. Newer headers lack it.
const LOCAL_MR: u64 = 1 << 55;

fn is_legacy(mr_mode: u32) -> bool {
    mr_mode == FI_MR_BASIC || mr_mode == FI_MR_SCALABLE
}

/// Returns the `mr_mode` of `hints`, with `FI_LOCAL_MR` translated to `FI_MR_LOCAL`.
pub fn asked(prov: ProvInfo<'_>, hints: &fi_info) -> HintResult<Option<u32>> {
    let Some(asked) = hints.domain_attr.get().map(|domain| domain.mr_mode) else { return Ok(None) };
    let is_old = prov.api_version < version(1, 5);
    let asked = if is_old && asked == 0 { FI_MR_BASIC } else { asked };
    ensure(
        !is_old || is_legacy(asked),
        "before API 1.5, mr_mode is FI_MR_BASIC or FI_MR_SCALABLE",
    )?;
    let has_local = is_legacy(asked) && hints.mode & LOCAL_MR != 0 && prov.ep_type != EpType::Rdm;
    Ok(Some(asked | if has_local { FI_MR_LOCAL } else { 0 }))
}

/// Translates an entry's `mr_mode` for an application that uses the modes from before API 1.5.
pub fn translate(prov: ProvInfo<'_>, info: &mut fi_info) {
    let Some(domain) = info.domain_attr.get_mut() else { return };
    if prov.api_version < version(1, 5) && !is_legacy(domain.mr_mode) {
        domain.mr_mode = FI_MR_BASIC;
    }
    if is_legacy(domain.mr_mode) && prov.ep_type != EpType::Rdm {
        info.mode |= LOCAL_MR;
    }
}

/// Returns the `mr_mode` and the capabilities to report. `hint` has the mode bits that the
/// application supports, and `chose_caps` is whether its hints have any `caps`.
pub fn narrow(
    prov: ProvInfo<'_>,
    hint: Option<u32>,
    caps: u64,
    chose_caps: bool,
) -> HintResult<(u32, u64)> {
    let needs_local = prov.ep_type != EpType::Rdm;
    // Device memory is recognised only by its memory descriptor.
    let hmem = if prov.has_hmem { FI_MR_HMEM } else { 0 };
    let agreed = hint.unwrap_or(hmem | if needs_local { FI_MR_LOCAL } else { 0 });
    ensure(agreed & hmem == hmem, "FI_HMEM needs FI_MR_HMEM")?;
    ensure(!needs_local || agreed & FI_MR_LOCAL != 0, "mr_mode lacks FI_MR_LOCAL")?;
    // Descriptors help only on an adapter, where they let a peer RDMA-read the payload.
    let local = if needs_local || prov.device.adapter.is_some() { FI_MR_LOCAL } else { 0 };
    // `FI_MR_BASIC` and `FI_MR_SCALABLE` are never cleared.
    let legacy = Some(agreed & !FI_MR_LOCAL).filter(|&mode| is_legacy(mode));
    let mode = legacy.unwrap_or(agreed & (TARGET_MR_MODE | local | hmem));
    if mode == FI_MR_BASIC || agreed & TARGET_MR_MODE == TARGET_MR_MODE || caps & TARGET_CAPS == 0 {
        Ok((mode, caps))
    } else if agreed == hmem || !chose_caps {
        // As in the C provider, an application without these mode bits cannot be an RMA target.
        Ok((mode, caps & !TARGET_CAPS))
    } else {
        Err("RMA and atomics need FI_MR_VIRT_ADDR, FI_MR_ALLOCATED and FI_MR_PROV_KEY".into())
    }
}
