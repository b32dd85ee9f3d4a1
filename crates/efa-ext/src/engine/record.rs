//! What engines say to each other. Both types are encoded with postcard, and followed by a payload.

use serde::{Deserialize, Serialize};

/// The tag of every frame: `EFAENG`, and the version of this protocol.
pub(super) const TAG: u64 = 0x4546_4145_4e47_0001;

/// The header of one message between control endpoints.
#[derive(Debug, Serialize, Deserialize)]
pub(super) struct Frame {
    /// The sender's and the receiver's number for the connection. The second is 0 until it is known.
    pub(super) from: u64,
    pub(super) to: u64,
    /// Which of the channel's routes this is.
    pub(super) route: u8,
    /// The high bits of the immediates that the frame's sender counts for its receiver.
    pub(super) slot: Option<u16>,
    /// How many bytes of the other direction's stream have arrived.
    pub(super) ack: u64,
    /// How much credit the program has returned, by taking messages.
    pub(super) taken: u64,
    pub(super) kind: FrameKind,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(super) enum FrameKind {
    /// The payload is the sender's address.
    Hello,
    /// The payload is the stream from this offset. It is empty in an acknowledgement or a heartbeat.
    Data { offset: u64 },
    /// The connection ends. If its sender is drained, it has nothing in flight.
    Close { is_drained: bool },
}

/// The pages that a share adds to a count of its grant.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(super) struct Count {
    pub(super) grant: u64,
    pub(super) immediate: u64,
    pub(super) pages: u64,
}

/// An item of a channel's stream. A share has the id that its initiator gave it.
#[derive(Debug, Serialize, Deserialize)]
pub(super) enum Record {
    /// The payload is for the program.
    Message {
        uses_credit: bool,
    },
    /// This many pieces will each bring an immediate, after which the share has landed.
    Begin {
        share: u64,
        pieces: u64,
        count: Count,
    },
    /// The share has drained. It has a count only if it has succeeded.
    End {
        share: u64,
        count: Option<Count>,
        written: u64,
        read: u64,
    },
    /// A piece has failed. From now on only `End` makes the share count. With `fence`, the piece may
    /// yet land.
    Retry {
        share: u64,
        grant: u64,
        fence: bool,
    },
    /// The target has counted the share, which must not be posted again.
    Landed {
        share: u64,
    },
    /// Answers `Retry`. The payload is the grant's descriptor, with its present keys.
    Keys {
        share: u64,
    },
    /// Answers `Retry` or `End` if there is no such grant.
    Refused {
        share: u64,
    },
    Revoke {
        grant: u64,
    },
    /// No share under the grant is in flight, and none will start.
    Revoked {
        grant: u64,
    },
}

/// Appends `value` to `bytes`.
pub(super) fn encode(value: &impl Serialize, bytes: Vec<u8>) -> Vec<u8> {
    postcard::to_extend(value, bytes).expect("these types can be encoded")
}
