//! What is uncertain about the message ids of a peer that has the C provider.

use efa_core::Error;

/// The C provider starts its ids again when it removes an address, tells nobody, and cannot skip
/// an id. With efa-rs at the other end none of this is used.
#[derive(Debug, Default)]
pub(crate) struct Numbering {
    /// Why it waits for an id that will never come. No later message could be delivered.
    pub(crate) gap: Option<Error>,
    /// How many more queries it must answer, with no new handshake, to show that it still knows us.
    pub(crate) queries_left: u8,
    pub(crate) is_query_out: bool,
    /// Counts queries, so that a late answer is not taken for the latest.
    pub(crate) query_serial: u8,
    /// Its packets have shown a restart that its handshake will show once more.
    pub(crate) has_restarted_receives: bool,
    /// The next id that was expected from it before its last restart.
    pub(crate) old_next_recv_id: u32,
    /// The id that held messages waited for at the last look.
    pub(crate) missing_id: Option<u32>,
}

impl Numbering {
    /// An answer can overtake the handshake that was posted before it, so there are two rounds.
    const QUERIES: u8 = 2;

    /// Holds messages back until it is known which id the peer expects.
    pub(crate) fn start_queries(&mut self) {
        (self.queries_left, self.is_query_out) = (Self::QUERIES, false);
    }

    /// The `send_id` of the latest query. No pool grows large enough to have it.
    pub(crate) fn query_id(&self) -> u32 {
        u32::MAX - u32::from(self.query_serial)
    }

    pub(crate) fn is_query_id(send_id: u32) -> bool {
        send_id >= u32::MAX - u32::from(u8::MAX)
    }

    /// Whether the next id is the one that the peer expects.
    pub(crate) fn is_agreed(&self) -> bool {
        self.gap.is_none() && self.queries_left == 0
    }
}
