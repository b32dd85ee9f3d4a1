//! A memory region.

use std::rc::Rc;

use rustix::io::Errno;

use crate::adapter::Pd;
use crate::admin::{ACCESS_LOCAL_WRITE, ACCESS_REMOTE_READ, ACCESS_REMOTE_WRITE, Memory};
use crate::client::{Client, Fds};
use crate::span::Span;
use crate::wqe::Sge;
use crate::{Result, ensure, limits};

/// Flags that a driver may ignore, such as relaxed ordering.
const ACCESS_OPTIONAL: u32 = 0x3ff0_0000;

pub struct Mr {
    pub key: u32,
    pd: Pd,
    access: u32,
    /// The address by which requests know the start of `span`.
    iova: u64,
    span: Span,
    /// Its entry in the client's pins, unless it is in a dmabuf.
    pin: Option<usize>,
    client: Rc<Client>,
}

/// Why a request may not use some memory.
pub enum Denial {
    /// The key, the range or the access is wrong.
    Forbidden,
    /// The memory that was registered is gone.
    Unmapped,
}

impl Mr {
    pub fn construct(
        client: &Rc<Client>,
        (pd, key): (Pd, u32),
        (access, iova): (u32, u64),
        memory: Memory,
        fds: &mut Fds,
    ) -> Result<Self> {
        let (spec, has) = (&client.attr.spec, |flags| access & flags != 0);
        let supported = ACCESS_LOCAL_WRITE
            | ACCESS_OPTIONAL
            | if spec.rdma_read { ACCESS_REMOTE_READ } else { 0 }
            | if spec.rdma_write { ACCESS_REMOTE_WRITE } else { 0 };
        let is_aligned = (memory.at ^ iova).is_multiple_of(rustix::param::page_size() as u64);
        ensure(is_aligned && (has(ACCESS_LOCAL_WRITE) || !has(ACCESS_REMOTE_WRITE)), Errno::INVAL)?;
        ensure(!has(!supported), Errno::OPNOTSUPP)?;
        let (span, mut slots) = (client.span(memory, fds)?, client.pin_slots.borrow_mut());
        ensure(slots.len() < limits::MR as usize, Errno::NOMEM)?;
        let pin = (!memory.is_dmabuf).then(|| slots.insert(()));
        pin.inspect(|&pin| client.pins.insert(pin, span.at..span.at + span.len));
        let mut stats = client.stats.borrow_mut();
        stats.registrations += 1;
        stats.registered_bytes += span.len;
        Ok(Self { key, pd, access, iova, span, pin, client: client.clone() })
    }

    pub fn is_dmabuf(&self) -> bool {
        self.pin.is_none()
    }

    /// Returns the memory of `sge`, for a queue pair of `pd` that needs `access`.
    pub fn locate(&self, sge: Sge, pd: u32, access: u32) -> Result<Span, Denial> {
        let is_granted = sge.key == self.key && *self.pd == pd && self.access & access == access;
        let span = self.span.part(sge.addr.wrapping_sub(self.iova), sge.len.into());
        let span = span.filter(|_| is_granted).ok_or(Denial::Forbidden)?;
        ensure(!self.pin.is_some_and(|pin| self.client.pins.is_unmapped(pin)), Denial::Unmapped)?;
        Ok(span)
    }
}

impl Drop for Mr {
    fn drop(&mut self) {
        if let Some(pin) = self.pin {
            self.client.pins.remove(pin);
            self.client.pin_slots.borrow_mut().remove(pin);
        }
    }
}
