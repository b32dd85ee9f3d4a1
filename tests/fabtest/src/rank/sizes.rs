//! The message lengths at which the protocol changes its behaviour.

use super::Rank;

/// More than any header that a first packet has.
const HEADER_ROOM: usize = 80;

impl Rank<'_> {
    /// Empty, tiny, the longest inject, the shortest and longest medium, and two long lengths.
    pub fn size_classes(&self) -> [usize; 7] {
        let medium = self.domain().settings().max_medium_size;
        [0, 8, self.ep.inject_size(), self.packet_size(), medium, medium + 1, 300_001]
    }

    /// The classes, and each length at which a header might just fit or not fit.
    pub fn size_boundaries(&self) -> Vec<usize> {
        let (packet, medium) = (self.packet_size(), self.domain().settings().max_medium_size);
        let limits = (0..=HEADER_ROOM).step_by(4).map(|header| packet - header);
        let limits = limits.chain([self.ep.inject_size(), medium.saturating_sub(1), 2 * packet]);
        let edges = limits.flat_map(|limit| [limit, limit + 1]);
        (1..=64).chain(edges).chain(self.size_classes()).collect()
    }

    /// A length for which a receiver has to grant three times.
    pub fn size_of_many_grants(&self) -> usize {
        2 * self.domain().settings().rx_window_size * self.packet_size() + 1
    }

    fn packet_size(&self) -> usize {
        self.domain().device().attr().caps.packet_size
    }
}
