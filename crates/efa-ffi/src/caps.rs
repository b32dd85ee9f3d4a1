//! Sets of capabilities and operation flags, and how fi_getinfo(3) narrows capabilities.

use crate::abi::*;

pub const TX_CAPS: u64 =
    FI_MSG | FI_TAGGED | FI_SEND | FI_RMA | FI_ATOMIC | FI_READ | FI_WRITE | FI_HMEM;
pub const RX_CAPS: u64 =
    FI_MSG | FI_TAGGED | FI_RECV | FI_RMA | FI_ATOMIC | TARGET_CAPS | RECV_CAPS | FI_HMEM;
pub const TARGET_CAPS: u64 = FI_REMOTE_READ | FI_REMOTE_WRITE;
pub const RMA_CAPS: u64 = FI_RMA | FI_READ | FI_WRITE | TARGET_CAPS;
const RECV_CAPS: u64 = FI_DIRECTED_RECV | FI_SOURCE | FI_MULTI_RECV;
/// Every device offers both, as in the C provider: MPI asks for both even to run on one host.
pub const DOMAIN_CAPS: u64 = FI_LOCAL_COMM | FI_REMOTE_COMM;

/// A send completes when it is in the peer's receive queue, which satisfies the first two levels.
pub const COMPLETION_LEVELS: u64 = FI_INJECT_COMPLETE | FI_TRANSMIT_COMPLETE | FI_DELIVERY_COMPLETE;
/// The flags that `tx_attr->op_flags` may have.
pub const TX_OP_FLAGS: u64 = FI_COMPLETION | FI_INJECT | COMPLETION_LEVELS;
/// The flags that `rx_attr->op_flags` may have.
pub const RX_OP_FLAGS: u64 = FI_COMPLETION | FI_MULTI_RECV;

const MESSAGES: u64 = FI_MSG | FI_TAGGED;
const ONE_SIDED: u64 = FI_RMA | FI_ATOMIC;

/// The result of checking a hint. The error says why the hint cannot be met.
pub type HintResult<T = ()> = Result<T, String>;

/// Fails with `why` unless the condition `holds`.
pub fn ensure(holds: bool, why: impl ToString) -> HintResult {
    if holds { Ok(()) } else { Err(why.to_string()) }
}

/// Fails if the field `name` asks for a bit that is not offered.
pub fn subset_of(name: &str, asked: u64, offered: u64) -> HintResult {
    let extra = asked & !offered;
    ensure(extra == 0, format_args!("{name} has the bits {extra:#x}, which are not offered"))
}

/// Returns the capabilities that an application gets if it asks for `asked`, by fi_getinfo(3).
pub fn narrow_caps(asked: u64, offered: u64) -> HintResult<u64> {
    subset_of("caps", asked, offered)?;
    if asked == 0 {
        return Ok(offered);
    }
    let mut caps = asked;
    if caps & (MESSAGES | ONE_SIDED) == 0 {
        caps |= if caps & (FI_READ | FI_WRITE | TARGET_CAPS) == 0 { MESSAGES } else { ONE_SIDED };
    }
    // Asking for a family of operations without a direction gives all its directions.
    let families = [(MESSAGES, FI_SEND | FI_RECV), (ONE_SIDED, FI_READ | FI_WRITE | TARGET_CAPS)];
    for (family, directions) in families {
        if caps & family != 0 && caps & directions == 0 {
            caps |= directions;
        }
    }
    // As in the C provider, asking only for remote peers turns shared memory off.
    let comm = if asked & DOMAIN_CAPS == FI_REMOTE_COMM { FI_REMOTE_COMM } else { DOMAIN_CAPS };
    Ok((caps | comm | FI_MULTI_RECV) & offered)
}
