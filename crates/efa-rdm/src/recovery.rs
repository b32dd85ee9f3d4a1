//! What happens when a peer, or the path to it, fails. Protocol v4 leaves this to implementations
//! (chapter 5). `docs/reliability.md` says what a program sees.

pub(crate) mod monitor;
pub(crate) mod msg_id_sync;
pub(crate) mod resync;
pub(crate) mod teardown;
