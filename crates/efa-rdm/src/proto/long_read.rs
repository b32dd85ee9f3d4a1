//! Long-read (section 4.1) and runting-read (section 4.5) transfers, whose receiver reads the
//! payload by RDMA, and their fallback to long-CTS with READ_NACK (section 4.7).
//!
//! efa-rs adds a confirmation. A sender that takes its peer for dead returns the buffer, but cannot
//! revoke a region's key for one message. A peer that is in fact alive would read the buffer's next
//! contents. So that peer sends FETCHED in place of EOR, and completes its receive only on the
//! CONFIRM of a sender that still has the txe. A peer without that addition is only given a key
//! that is revoked when the send ends.

mod receiver;
mod sender;

pub(crate) use receiver::{RdmaRead, advance, on_read_completion, post_reads};
pub(super) use receiver::{on_confirm, resume_as_long_cts};
pub(crate) use sender::{ReadSource, post_confirm};
pub(super) use sender::{on_eor, on_fetched, on_read_nack};
