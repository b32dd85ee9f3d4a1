//! A thread of the library.

use std::ffi::CStr;
use std::thread::{Builder, JoinHandle};
use std::{io, mem};

use crate::process::{Owner};

/// Dropping joins it, except in a forked child, which lacks it.
#[derive(Debug)]
pub struct Thread(Option<JoinHandle<()>>, Owner);

impl Thread {
    pub fn construct(
        name: &'static CStr,
        run: impl FnOnce() + Send + 'static,
    ) -> io::Result<Self> {
        let thread = Builder::new().name(name.to_string_lossy().into_owned()).spawn(run)?;
        Ok(Self(Some(thread), Owner::default()))
    }

    /// Whether this is a forked child's copy. These systems know a process's id without a system call.
    #[inline]
    pub fn is_inherited(&self) -> bool {
        !self.1.is_this_process()
    }
}

impl Drop for Thread {
    fn drop(&mut self) {
        match self.0.take() {
            Some(thread) if !self.is_inherited() => _ = thread.join(),
            inherited => mem::forget(inherited),
        }
    }
}
