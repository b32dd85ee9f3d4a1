//! What a process lays open, so that initiators can act for its adapter while it makes no call.

mod inbox;
mod lock;
mod tables;

pub use inbox::{Cursor, Header, Inbox, Kind, Phase, Room};
pub use tables::{Denial, Region, Tables};
