//! Registered memory for checks.

use std::ops::Range;
use std::sync::Mutex;
use std::sync::atomic::AtomicU8;
use std::sync::atomic::Ordering::Relaxed;

use efa_device::{Access, Device, Memory, Registration, Remote, Sge};

/// Unregistered bytes after a buffer, so that a request may overshoot and still be in bounds.
const SLACK: usize = 64;

/// A buffer that its node keeps until the queue pair is gone, so that it outlasts all requests.
pub(super) struct Buffer {
    registration: Mutex<Option<Registration>>,
    lkey: u32,
    rkey: u32,
    bytes: Box<[AtomicU8]>,
}

impl Buffer {
    pub(super) fn construct(device: &dyn Device, content: &[u8], access: Access) -> Self {
        let bytes: Box<[AtomicU8]> =
            content.iter().chain(&[0; SLACK]).map(|&byte| byte.into()).collect();
        // SAFETY: the registration is dropped before the bytes, and atomics may change at any time.
        let memory =
            unsafe { Memory::new(bytes.as_ptr().cast_mut().cast(), content.len(), access) };
        let registration = device.register(memory).expect("memory can be registered");
        let (lkey, rkey) = (registration.lkey(), registration.rkey());
        Self { registration: Mutex::new(Some(registration)), lkey, rkey, bytes }
    }

    /// Drops the registration, and keeps the memory.
    pub(super) fn revoke(&self) {
        self.registration.lock().unwrap().take();
    }

    pub(super) fn content(&self) -> Vec<u8> {
        self.bytes[..self.bytes.len() - SLACK].iter().map(|byte| byte.load(Relaxed)).collect()
    }

    pub(super) fn sge(&self, range: Range<usize>) -> Sge {
        let bytes = &self.bytes[range];
        // SAFETY: the buffer outlasts the queue pair, and checks leave a range in flight alone.
        unsafe { Sge::new(bytes.as_ptr().cast_mut().cast(), bytes.len() as u32, self.lkey) }
    }

    pub(super) fn remote(&self, offset: isize) -> Remote {
        let addr = self.bytes.as_ptr().addr().wrapping_add_signed(offset);
        Remote { addr: addr as u64, key: self.rkey }
    }
}
