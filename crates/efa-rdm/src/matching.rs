//! Posted receives, and their matching with messages by tag and source (`fi_tagged(3)`).

mod chains;
mod envelope;
mod matcher;
mod multi_recv;
mod recv;
mod recv_queue;

pub use envelope::{Claim, Envelope};
pub(crate) use matcher::{Label, Pattern};
pub(crate) use recv::{PostedIovs, Recv};
pub(crate) use recv_queue::RecvQueue;
