//! A thread of the library, on `std::thread`.

use std::ffi::CStr;
use std::thread::{Builder, JoinHandle};
use std::{io, mem};

use crate::process::Owner;

#[derive(Debug)]
pub struct Thread(Option<JoinHandle<()>>, Owner);

impl Thread {
    pub fn construct(name: &'static CStr, run: impl FnOnce() + Send + 'static) -> io::Result<Self> {
        let thread = Builder::new().name(name.to_string_lossy().into_owned()).spawn(run)?;
        Ok(Self(Some(thread), Owner::default()))
    }

    /// These systems know the process id without a system call.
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
