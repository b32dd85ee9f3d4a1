//! A held lock.

use std::sync::MutexGuard;
use std::sync::atomic::Ordering::Release;
use std::sync::atomic::{AtomicBool, AtomicUsize};

use super::History;

pub enum Guard<'a> {
    Pass(&'a AtomicBool),
    Mutex { _held: MutexGuard<'a, History>, holder: &'a AtomicUsize },
}

impl Drop for Guard<'_> {
    #[inline(always)]
    fn drop(&mut self) {
        match self {
            Self::Pass(is_inside) => is_inside.store(false, Release),
            Self::Mutex { holder, .. } => holder.store(0, Release),
        }
    }
}
