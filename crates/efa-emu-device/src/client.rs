//! A process that uses emulated adapters.

use std::cell::{Cell, RefCell};
use std::fmt;
use std::fs::File;
use std::io::Write;
use std::os::fd::OwnedFd;
use std::rc::Rc;

use efa_emu::capture::{Record, Writer};
use efa_os::ipc::Shared;
use rustix::io::Errno;
use slab::Slab;

use crate::admin::{Memory, ProcessAttr};
use crate::span::Span;
use crate::stats::Stats;
use crate::{Pins, Result, ensure, errno};

/// The descriptors that came with a command, in their order.
pub type Fds = std::vec::IntoIter<OwnedFd>;

pub struct Client {
    pub attr: ProcessAttr,
    /// Its `/proc/self/mem`, for which the device needs no right to trace it.
    memory: Rc<File>,
    stderr: File,
    pub pins: Shared<Pins>,
    /// The entries of `pins` that are in use.
    pub pin_slots: RefCell<Slab<()>>,
    capture: Option<Writer>,
    has_lost_records: Cell<bool>,
    pub stats: RefCell<Stats>,
    /// Decides which of its requests are delayed or refused.
    pub dice: RefCell<fastrand::Rng>,
}

impl Client {
    pub fn construct(attr: ProcessAttr, fds: &mut Fds) -> Result<Self> {
        let mut next = || fds.next().ok_or(Errno::BADF);
        Ok(Self {
            memory: Rc::new(next()?.into()),
            stderr: next()?.into(),
            pins: Shared::map(&next()?).map_err(errno)?,
            pin_slots: RefCell::default(),
            capture: next().ok().map(|fd| File::from(fd).into()),
            has_lost_records: false.into(),
            stats: RefCell::default(),
            dice: fastrand::Rng::with_seed(attr.reorder.unwrap_or(0)).into(),
            attr,
        })
    }

    /// Returns the span of `memory`. A dmabuf is the next of `fds`.
    pub fn span(&self, memory: Memory, fds: &mut Fds) -> Result<Span> {
        let Memory { is_dmabuf, at, len } = memory;
        let end = at.checked_add(len).filter(|_| len > 0).ok_or(Errno::INVAL)?;
        if !is_dmabuf {
            return Ok(Span { file: self.memory.clone(), at, len });
        }
        let file = File::from(fds.next().ok_or(Errno::BADF)?);
        // A dmabuf starts at its descriptor's position, so that one file can stand for many.
        let start = rustix::fs::tell(&file)?;
        ensure(end <= file.metadata().map_err(errno)?.len().saturating_sub(start), Errno::INVAL)?;
        Ok(Span { file: Rc::new(file), at: start + at, len })
    }

    /// Tells the user of something that a completion's status cannot explain.
    pub fn report(&self, message: fmt::Arguments<'_>) {
        _ = (&self.stderr).write_all(format!("efa-emu[{}]: {message}\n", self.attr.pid).as_bytes());
    }

    /// Returns true for this share of the calls.
    pub fn chance(&self, share: f64) -> bool {
        share > 0.0 && self.dice.borrow_mut().f64() < share
    }

    pub fn capture(&self, record: impl FnOnce() -> Record) {
        if let Some(Err(error)) = self.capture.as_ref().map(|capture| capture.write(&record()))
            && !self.has_lost_records.replace(true)
        {
            self.report(format_args!("the capture file lacks records: {error}"));
        }
    }
}
