//! A held lock.

use std::sync::MutexGuard;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Release;

use super::History;

pub enum Guard<'a> {
    Pass(&'a AtomicBool),
    Mutex { _held: MutexGuard<'a, History> },
}

impl Drop for Guard<'_> {
    #[inline(always)]
    fn drop(&mut self) {
        if let Self::Pass(is_inside) = self {
            is_inside.store(false, Release);
        }
    }
}
