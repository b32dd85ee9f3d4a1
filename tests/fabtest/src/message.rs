//! Messages whose every byte both sides can work out.

use anyhow::{Result, ensure};
use efa_rdm::{FiAddr, Match, Msg};

/// Describes a message. Messages that differ in sender, number or length have unrelated bytes.
#[derive(Clone, Copy, Debug)]
pub struct Message {
    pub from: usize,
    pub number: u64,
    pub len: usize,
    pub tag: Option<u64>,
    pub data: Option<u64>,
}

impl Message {
    /// A message whose tag is its number.
    pub fn new(from: usize, number: u64, len: usize) -> Self {
        Self { from, number, len, tag: Some(number), data: None }
    }

    /// One message of each length, numbered from 0.
    pub fn series(from: usize, lens: impl IntoIterator<Item = usize>) -> Vec<Self> {
        (0..).zip(lens).map(|(number, len)| Self::new(from, number, len)).collect()
    }

    /// A tagged and an untagged message of each length.
    pub fn both_kinds(from: usize, lens: impl IntoIterator<Item = usize>) -> Vec<Self> {
        let series = Self::series(from, lens.into_iter().flat_map(|len| [len, len]));
        series.into_iter().map(|it| it.with_tag(it.tag.filter(|tag| tag % 2 == 0))).collect()
    }

    pub fn with_tag(self, tag: impl Into<Option<u64>>) -> Self {
        Self { tag: tag.into(), ..self }
    }

    pub fn bytes(&self) -> Vec<u8> {
        let seed = (self.from as u64) << 56 ^ (self.len as u64) << 24 ^ self.number;
        let mut bytes = vec![0; self.len];
        fastrand::Rng::with_seed(seed).fill(&mut bytes);
        bytes
    }

    pub fn msg(&self, to: FiAddr) -> Msg {
        let msg = self.tag.into_iter().fold(Msg::to(to), Msg::tag);
        self.data.into_iter().fold(msg, Msg::data)
    }

    /// Matches the message's tag, or its lack of one, from any source.
    pub fn wanted(&self) -> Match {
        self.tag.map_or(Match::untagged(), Match::tag)
    }

    /// Fails unless a zeroed buffer has received its first `len` bytes, and nothing else.
    pub fn check_bytes(&self, buffer: &[u8], len: usize) -> Result<()> {
        let mut expected = self.bytes();
        expected.truncate(len);
        expected.resize(buffer.len().max(len), 0);
        let right = || buffer.iter().zip(&expected).take_while(|(got, want)| got == want).count();
        ensure!(buffer == expected, "byte {} is wrong for {self:?}", right());
        Ok(())
    }
}
