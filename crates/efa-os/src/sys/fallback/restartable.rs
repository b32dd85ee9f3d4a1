//! A stub. These systems have no restartable sequences.

#![allow(unsafe_code, clippy::missing_safety_doc)]

use std::sync::atomic::AtomicU64;

#[derive(Clone, Copy, Debug)]
pub enum Restartable {}

type Guard<'a> = (&'a AtomicU64, u64);

impl Restartable {
    pub fn of_this_thread() -> Option<Self> {
        None
    }

    pub unsafe fn copy(self, _: Guard<'_>, _: *const u8, _: *mut u8, _len: usize) -> bool {
        match self {}
    }

    pub unsafe fn fetch_add(self, _: Guard<'_>, _: *mut u64, _: u64) -> Option<u64> {
        match self {}
    }

    pub unsafe fn compare_exchange(self, _: Guard<'_>, _: *mut u64, _: u64, _: u64) -> Option<u64> {
        match self {}
    }
}
