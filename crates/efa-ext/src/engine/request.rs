//! The description of a transfer.

use std::time::Duration;

use super::{Descriptor, Peer};
use crate::{Error, Layout, Region};

/// What a transfer moves, and how it ends. It can be [started](crate::Engine::start) any number of times.
///
/// The layout applies to each local region and the descriptor's region in the same position, as to
/// the layers of a KV cache.
#[derive(Clone, Debug)]
#[must_use]
pub struct Request {
    pub(super) is_read: bool,
    pub(super) targets: Vec<Target>,
    pub(super) immediate: Option<u64>,
    pub(super) notification: Option<Vec<u8>>,
    pub(super) timeout: Option<Duration>,
}

/// What moves under one grant.
#[derive(Clone, Debug)]
pub(super) struct Target {
    pub(super) peer: Peer,
    pub(super) regions: Vec<Region>,
    pub(super) descriptor: Descriptor,
    pub(super) layout: Layout,
}

impl Request {
    /// Describes a write from one local region or several to those that `peer` has granted.
    pub fn write(
        peer: &Peer,
        from: impl AsRef<[Region]>,
        to: &Descriptor,
        layout: &Layout,
    ) -> Self {
        let (targets, immediate, notification, timeout) = Default::default();
        Self { is_read: false, targets, immediate, notification, timeout }
            .and(peer, from, to, layout)
    }

    /// Describes a read into one local region or several, from those that `peer` has granted.
    pub fn read(
        peer: &Peer,
        into: impl AsRef<[Region]>,
        from: &Descriptor,
        layout: &Layout,
    ) -> Self {
        Self { is_read: true, ..Self::write(peer, into, from, layout) }
    }

    /// Adds more in the same direction, to scatter to many peers or to gather from them.
    pub fn and(
        mut self,
        peer: &Peer,
        local: impl AsRef<[Region]>,
        remote: &Descriptor,
        layout: &Layout,
    ) -> Self {
        let (peer, regions) = (peer.clone(), local.as_ref().to_vec());
        self.targets.push(Target {
            peer,
            regions,
            descriptor: remote.clone(),
            layout: layout.clone(),
        });
        self
    }

    /// Lets each peer [count the pages](crate::Grant::landed) under this number. It learns of a write
    /// as the last page lands.
    pub fn immediate(self, immediate: u64) -> Self {
        Self { immediate: Some(immediate), ..self }
    }

    /// Sends each peer this message once the whole transfer has succeeded.
    pub fn notify(self, message: impl Into<Vec<u8>>) -> Self {
        Self { notification: Some(message.into()), ..self }
    }

    /// Cancels the transfer this long after its start, with [`Error::TimedOut`].
    pub fn timeout(self, timeout: Duration) -> Self {
        Self { timeout: Some(timeout), ..self }
    }
}

impl Target {
    pub(super) fn check(&self, is_read: bool) -> Result<(), Error> {
        let (ours, theirs) = (&self.regions, self.descriptor.regions());
        if self.descriptor.engine() != self.peer.addr().0[0].id() {
            let why = "the descriptor is from another engine than the peer's: has that restarted?";
            return Err(Error::invalid(why));
        } else if ours.len() != theirs.len() {
            let (ours, theirs) = (ours.len(), theirs.len());
            let why = format!("there are {ours} local regions, and the descriptor has {theirs}");
            return Err(Error::invalid(why));
        }
        ours.iter().zip(theirs).try_for_each(|(ours, theirs)| {
            let (is_allowed, right) = if is_read {
                (theirs.is_readable, "reads")
            } else {
                (theirs.is_writable, "writes")
            };
            let refused =
                || Error::invalid(format!("the peer's region is not registered for {right}"));
            is_allowed.then_some(()).ok_or_else(refused)?;
            self.layout.check(ours.size(), theirs.len).map(drop)
        })
    }
}
