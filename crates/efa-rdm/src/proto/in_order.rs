//! Writes whose aligned blocks of 128 bytes are each stored in order, and once, as NCCL's LL128
//! protocol needs. The adapter promises that within one RDMA request. A copy by the processor does
//! not, and neither do two requests, which may overtake each other.

use efa_core::Error;
use efa_core::internal::Iovs;

use crate::tx::{Op, Stage, Txe};

const BLOCK: u64 = 128;

/// Returns whether `txe` is a write of some bytes.
pub(super) fn applies_to(txe: &Txe) -> bool {
    matches!(txe.op, Op::Write(_)) && txe.len > 0
}

/// Checks a write whose method has been chosen, before any of it is posted.
pub(super) fn check(txe: &Txe) -> Result<(), Error> {
    let Op::Write(remote) = &txe.op else { return Ok(()) };
    if txe.stage != Stage::Rdma {
        return Err(Error::invalid(
            "this write cannot keep aligned 128 bytes in order, because RDMA cannot carry it: check that the peer has RDMA write, that both buffers can be registered with their adapters, and that a write with CQ data has one range on each side and 32 bits of data",
        ));
    }
    // A request ends where a local range does.
    let mut ends = (1..txe.iovs.len()).map(|count| txe.iovs[..count].total());
    let cuts_a_block = |end: usize| {
        let is_range_start = end == 0 || remote.rest(end - 1).is_some_and(|it| it.len == 1);
        !is_range_start && remote.rest(end).is_some_and(|it| !it.addr.is_multiple_of(BLOCK))
    };
    if !txe.writes_from_copy && ends.any(cuts_a_block) {
        return Err(Error::invalid(
            "this write cannot keep aligned 128 bytes in order, because one of its local ranges ends within such a block of the target",
        ));
    }
    Ok(())
}

/// Shortens a request of `len` bytes to `addr`, so that it ends with a block.
pub(super) fn whole_blocks(addr: u64, len: usize) -> usize {
    let partial = (addr.wrapping_add(len as u64) % BLOCK) as usize;
    if len > partial { len - partial } else { len }
}

#[test]
fn a_long_write_is_cut_between_blocks() {
    assert_eq!(whole_blocks(0x1000, 1 << 30), 1 << 30);
    assert_eq!(whole_blocks(0x1008, 1 << 30), (1 << 30) - 8);
    assert_eq!(whole_blocks(0x107f, 256), 129);
}
