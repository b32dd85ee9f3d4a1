//! What a program gets that asks for some capabilities, by the rules of fi_getinfo(3).

use super::hints::{Verdict, among};
use crate::abi::*;
use crate::kind::{DOMAIN_CAPS, TARGET_CAPS};

const MESSAGES: u64 = FI_MSG | FI_TAGGED;
const ONE_SIDED: u64 = FI_RMA | FI_ATOMIC;

pub fn narrow_caps(asked: u64, offered: u64) -> Verdict<u64> {
    among("caps", asked, offered)?;
    if asked == 0 {
        return Ok(offered);
    }
    let mut caps = asked;
    if caps & (MESSAGES | ONE_SIDED) == 0 {
        caps |= if caps & (FI_READ | FI_WRITE | TARGET_CAPS) == 0 { MESSAGES } else { ONE_SIDED };
    }
    // A family of operations with no direction has them all.
    let families = [(MESSAGES, FI_SEND | FI_RECV), (ONE_SIDED, FI_READ | FI_WRITE | TARGET_CAPS)];
    for (family, directions) in families {
        if caps & family != 0 && caps & directions == 0 {
            caps |= directions;
        }
    }
    // As in the C provider, asking only for remote peers turns shared memory off.
    let reach = if asked & DOMAIN_CAPS == FI_REMOTE_COMM { FI_REMOTE_COMM } else { DOMAIN_CAPS };
    Ok((caps | reach | FI_MULTI_RECV) & offered)
}
