//! Matching as the manual describes it: two lists, searched from the front.

use efa_rdm::{FiAddr, Match};

#[derive(Clone, Copy, Debug)]
pub struct Message {
    /// The context of its send, and the seed of its bytes.
    pub id: u64,
    pub from: usize,
    pub len: usize,
    pub tag: Option<u64>,
    pub data: Option<u64>,
}

#[derive(Clone, Copy, Debug)]
pub struct Wanted {
    pub tag: Option<u64>,
    pub ignore: u64,
    pub from: Option<usize>,
}

impl Wanted {
    fn takes(&self, message: &Message) -> bool {
        let masked = |tag: Option<u64>| tag.map(|tag| tag & !self.ignore);
        masked(self.tag) == masked(message.tag) && self.from.is_none_or(|from| from == message.from)
    }

    pub fn to_match(self) -> Match {
        let wanted = self.tag.map_or(Match::untagged(), |tag| Match::tag(tag).ignore(self.ignore));
        self.from.map_or(wanted, |from| wanted.from(FiAddr(from as u64)))
    }
}

/// One endpoint's lists.
#[derive(Debug, Default)]
pub struct Model {
    /// Each with its context.
    pub posted: Vec<(u64, Wanted)>,
    pub unexpected: Vec<Message>,
}

impl Model {
    /// Returns the context of the receive that takes it.
    pub fn arrive(&mut self, message: Message) -> Option<u64> {
        let index = self.posted.iter().position(|(_, wanted)| wanted.takes(&message));
        self.unexpected.extend(index.is_none().then_some(message));
        index.map(|index| self.posted.remove(index).0)
    }

    pub fn peek(&self, wanted: Wanted) -> Option<Message> {
        self.unexpected.iter().copied().find(|message| wanted.takes(message))
    }

    pub fn take(&mut self, wanted: Wanted) -> Option<Message> {
        let index = self.unexpected.iter().position(|message| wanted.takes(message))?;
        Some(self.unexpected.remove(index))
    }

    pub fn cancel(&mut self, context: u64) -> bool {
        self.posted.extract_if(.., |posted| posted.0 == context).count() > 0
    }
}
