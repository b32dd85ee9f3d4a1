//! The connection state of a peer.

use efa_core::Error;

use crate::wire::Features;

/// Silence makes a peer unresponsive, and any packet from it brings it back. Only proof makes it gone.
#[derive(Debug)]
#[repr(u8)]
pub(crate) enum State {
    /// No packet has come from the peer, so it has not been sent a handshake.
    Unknown,
    /// The peer's first packet has come. Only in this state may a fast path take its packets.
    Connected,
    /// A packet was lost in either direction. Only resync packets go to the peer until both ends
    /// agree on which operations have failed.
    Unresponsive(Box<Resync>),
    /// The peer has exited or closed, or has banned this endpoint. Its complete messages can still
    /// be received.
    Gone {
        error: Error,
        /// The peer's last packet has come, so the receives that wait for it have failed.
        is_drained: bool,
    },
    /// The peer has broken the protocol or a limit. Its packets are dropped.
    Banned {
        error: Error,
        /// A packet that tells the peer so is still to be posted.
        must_notify: bool,
    },
}

impl State {
    /// Whether queued packets are posted to the peer.
    pub(crate) fn is_open(&self) -> bool {
        matches!(self, Self::Unknown | Self::Connected)
    }

    /// Returns why the peer has failed for good, if it has.
    pub(crate) fn final_error(&self) -> Option<&Error> {
        match self {
            Self::Gone { error, .. } | Self::Banned { error, .. } => Some(error),
            _ => None,
        }
    }

    pub(crate) fn resync(&mut self) -> Option<&mut Resync> {
        if let Self::Unresponsive(resync) = self { Some(resync) } else { None }
    }
}

/// How far the recovery of an unresponsive peer has come.
#[derive(Debug)]
pub(crate) struct Resync {
    /// The failure that made the peer unresponsive.
    pub(crate) error: Error,
    pub(crate) step: ResyncStep,
    /// The local epoch has ended, and the peer has not yet acknowledged that.
    pub(crate) awaits_ack: bool,
    /// The peer's epoch has ended, and responses to its operations may still be queued.
    pub(crate) drops_responses: bool,
    /// How many resync packets the device has delivered since one last failed.
    pub(crate) deliveries: u32,
    /// A new operation or a packet has asked for another attempt since the failure.
    pub(crate) is_retried: bool,
}

impl Resync {
    pub(crate) fn new(error: Error) -> Self {
        let step = ResyncStep::Due;
        Self {
            error,
            step,
            awaits_ack: false,
            drops_responses: false,
            deliveries: 0,
            is_retried: false,
        }
    }

    /// Whether the latest attempt to reach the peer has failed, and no other has been asked for.
    pub(crate) fn has_failed(&self) -> bool {
        self.step == ResyncStep::Idle
            || (self.awaits_ack && self.deliveries == 0 && !self.is_retried)
    }
}

/// The state of the latest resync packet to a peer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum ResyncStep {
    /// The packet failed. A new operation, or a packet from the peer, starts the next.
    Idle,
    /// The packet is posted once the device has completed all other work requests to the peer.
    Due,
    Posted,
    Delivered,
}

/// How often each end has failed all its unfinished operations with the other.
#[derive(Debug, Default)]
pub(crate) struct Epochs {
    pub(crate) ours: u32,
    pub(crate) theirs: u32,
    /// This end has dropped part of an operation of the peer's current epoch, which must therefore end.
    pub(crate) has_lost_theirs: bool,
}

/// Which end began the operation that a packet belongs to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Initiator {
    Local,
    Remote,
}

/// What has happened with a peer since the monitor last checked it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Liveness {
    /// A packet has come from the peer.
    Heard,
    Silent,
    /// A probe is queued or posted.
    Probed,
}

/// Whether the peer's handshake has been asked for, or has come.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum HandshakeState {
    NotRequested,
    Requested,
    Received(Features),
}
