//! The state of a peer, and what each state admits.

use efa_core::Error;

/// Silence makes a peer unresponsive, and any sign of life brings it back. Only proof makes it gone.
#[derive(Debug)]
#[repr(u8)]
pub(crate) enum State {
    /// No packet has come from it, so it has not been sent our handshake.
    Unknown,
    /// Its first packet has come.
    Connected,
    /// A packet was lost in either direction. Nothing but a resync goes to it until both ends agree
    /// on what is void.
    Unresponsive(Box<Resync>),
    /// It has exited or closed, or has banned this endpoint. Its whole messages are still received.
    Gone {
        error: Error,
        /// Its last packet has come, so receives that wait for it have failed.
        is_drained: bool,
    },
    /// It has broken the protocol or a limit. Its packets are dropped.
    Banned {
        error: Error,
        /// A packet that says so is to be posted.
        must_tell: bool,
    },
}

/// How a peer's packets are taken.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Admission {
    /// A packet changes nothing about the peer, so a fast path may handle it.
    FastPath,
    GeneralPath,
    PostFailed,
}

impl State {
    /// The one test that every arriving packet passes.
    #[inline(always)]
    pub(crate) fn admission(&self) -> Admission {
        match self {
            Self::Connected => Admission::FastPath,
            Self::Banned { .. } => Admission::PostFailed,
            Self::Unknown | Self::Unresponsive(_) | Self::Gone { .. } => Admission::GeneralPath,
        }
    }

    /// Whether packets go to it as they are queued.
    pub(crate) fn is_open(&self) -> bool {
        matches!(self, Self::Unknown | Self::Connected)
    }

    /// Why it has failed for good, if it has.
    pub(crate) fn end(&self) -> Option<&Error> {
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
    /// What made it unresponsive.
    pub(crate) error: Error,
    pub(crate) step: ResyncStep,
    /// Our operations are void, and the peer has not yet acknowledged that.
    pub(crate) awaits_ack: bool,
    /// The peer's operations are void, and answers to them may still be queued.
    pub(crate) drops_answers: bool,
    /// How many resync packets the device has delivered since the peer was last given up.
    pub(crate) deliveries: u32,
    /// Something has asked for another attempt since the failure.
    pub(crate) is_retried: bool,
}

impl Resync {
    /// Whether the latest attempt to reach the peer has failed, with none asked for since.
    pub(crate) fn has_failed(&self) -> bool {
        self.step == ResyncStep::Idle
            || (self.awaits_ack && self.deliveries == 0 && !self.is_retried)
    }
}

/// Where our latest resync packet is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum ResyncStep {
    /// The last one failed. A new operation or a sign of life starts the next.
    Idle,
    /// It goes once the device has finished all other requests to the peer.
    Due,
    Posted,
    Delivered,
}

/// How often each end has declared its own unfinished operations void.
#[derive(Debug, Default)]
pub(crate) struct Epochs {
    pub(crate) ours: u32,
    pub(crate) theirs: u32,
    /// We have dropped part of an operation of the peer's present epoch, which must therefore end.
    pub(crate) has_lost_theirs: bool,
}

/// Which end began the operation that a packet belongs to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Initiator {
    Local,
    Remote,
}

/// What is known of a peer since the last look for silent ones.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Liveness {
    Heard,
    Silent,
    /// A probe is queued or with the device.
    Probed,
}

/// How far the peer's handshake has come.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum PeerHandshake {
    NotRequested,
    Requested,
    Received(crate::wire::Features),
}
