//! Processors that EFA is not offered with. The scan finds nothing, so the hooks fail to install.

use super::code::Found;

pub(super) const SYSTEM_CALL: &[u8] = &[];
pub(super) const JUMP_LEN: usize = 0;
pub(super) const REACH: usize = usize::MAX;

pub(super) fn system_calls(_: &[u8]) -> impl Iterator<Item = usize> {
    std::iter::empty()
}

pub(super) fn find(_: &[u8]) -> impl Iterator<Item = Found> {
    std::iter::empty()
}

pub(super) fn is_jump(_: &[u8]) -> bool {
    false
}

pub(super) fn jump(_: usize, _: usize) -> Vec<u8> {
    Vec::new()
}

pub(super) fn stub(_: usize, _: usize, _: &[u8]) -> Vec<u8> {
    Vec::new()
}
