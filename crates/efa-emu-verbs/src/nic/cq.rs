//! A completion queue.

use std::collections::VecDeque;
use std::os::fd::OwnedFd;
use std::sync::Arc;

use rustix::io::Errno;

use crate::Result;
use crate::work::Completion;

/// How far back a completion can come from to overtake.
const REACH: usize = 16;

pub struct CqAttr {
    pub adapter: usize,
    pub depth: usize,
    /// The end of the completion channel to which events are written.
    pub channel: Option<Arc<OwnedFd>>,
    /// The address of the `ibv_cq`.
    pub handle: usize,
}

pub struct Cq {
    pub attr: CqAttr,
    /// Stands for this queue in its channel.
    pub token: u32,
    /// The queue pairs whose receives complete here.
    pub receivers: Vec<usize>,
    entries: VecDeque<Completion>,
    is_overrun: bool,
}

impl Cq {
    pub fn construct(attr: CqAttr, token: u32) -> Self {
        Self { attr, token, receivers: Vec::new(), entries: VecDeque::new(), is_overrun: false }
    }

    pub fn push(&mut self, completion: Completion) {
        if self.entries.len() < self.attr.depth {
            self.entries.push_back(completion);
        } else if !std::mem::replace(&mut self.is_overrun, true) {
            report!("a completion queue of {} entries was overrun", self.attr.depth);
        }
    }

    pub fn pop(&mut self, shuffle: Option<&mut fastrand::Rng>) -> Result<Completion> {
        if self.is_overrun {
            return Err(Errno::OVERFLOW);
        }
        let completion = match shuffle {
            Some(dice) if !self.entries.is_empty() => {
                self.entries.remove(dice.usize(..self.entries.len().min(REACH)))
            }
            _ => self.entries.pop_front(),
        };
        completion.ok_or(Errno::NOENT)
    }

    pub fn notify(&self) {
        if let Some(channel) = &self.attr.channel {
            // A channel that is full is readable already.
            _ = rustix::io::write(channel, &self.token.to_ne_bytes());
        }
    }
}
