//! Capture files: one [`Record`] for each request that an emulated adapter carried out or failed.
//!
//! docs/reference/wire.md gives the format.

mod reader;
mod writer;

use std::time::Duration;

use efa_device::Addr;

pub use reader::Reader;
pub use writer::Writer;

/// How many bytes of each payload are kept.
pub const SNAP_LEN: usize = 256;

const MAGIC: [u8; 8] = *b"EFA-CAP\n";
const VERSION: u32 = 1;
/// The length of a record without its payload.
const HEAD_LEN: usize = 88;

/// What a request asked for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Op {
    /// A packet.
    Send {
        /// The immediate, as the program passed it.
        imm: Option<u32>,
    },
    /// An RDMA read.
    Read,
    /// An RDMA write.
    Write {
        /// The immediate, as the program passed it.
        imm: Option<u32>,
    },
}

impl Op {
    /// The immediate, if there is one.
    pub fn imm(self) -> Option<u32> {
        match self {
            Self::Send { imm } | Self::Write { imm } => imm,
            Self::Read => None,
        }
    }
}

/// One request.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Record {
    /// When it was carried out, since the Unix epoch.
    pub time: Duration,
    /// Who posted it, even if it is a read. `connid` is the queue key.
    pub from: Addr,
    /// Whom it was addressed to.
    pub to: Addr,
    /// What it asked for.
    pub op: Op,
    /// The length of the whole payload.
    pub len: usize,
    /// 0, or the `vendor_err` that says why it did not arrive.
    pub status: u32,
    /// The start of the payload: at most [`SNAP_LEN`] bytes.
    pub bytes: Vec<u8>,
}

impl Record {
    fn to_bytes(&self) -> Vec<u8> {
        let kept = &self.bytes[..self.bytes.len().min(SNAP_LEN)];
        let op = match self.op {
            Op::Send { .. } => 0,
            Op::Read => 1,
            Op::Write { .. } => 2,
        };
        [
            &(self.time.as_nanos() as u64).to_le_bytes()[..],
            &self.from.to_bytes(),
            &self.to.to_bytes(),
            &u32::try_from(self.len).unwrap_or(u32::MAX).to_le_bytes(),
            &self.status.to_le_bytes(),
            &self.op.imm().unwrap_or(0).to_le_bytes(),
            &[op, self.op.imm().is_some().into()],
            &(kept.len() as u16).to_le_bytes(),
            kept,
        ]
        .concat()
    }

    /// The record that `head` begins, with zeros in place of its payload.
    fn from_head(head: &[u8; HEAD_LEN]) -> Option<Self> {
        let word = |at: usize| head[at..].first_chunk().copied().map(u32::from_le_bytes);
        let addr = |at: usize| head[at..].first_chunk().copied().map(Addr::from_bytes);
        let op = match (head[84], head[85]) {
            (0, has @ 0..=1) => Op::Send { imm: word(80).filter(|_| has == 1) },
            (1, 0) => Op::Read,
            (2, has @ 0..=1) => Op::Write { imm: word(80).filter(|_| has == 1) },
            _ => return None,
        };
        let (len, kept) = (word(72)? as usize, u16::from_le_bytes(*head.last_chunk()?).into());
        (kept <= len.min(SNAP_LEN)).then_some(())?;
        Some(Self {
            time: Duration::from_nanos(u64::from_le_bytes(*head.first_chunk()?)),
            from: addr(8)?,
            to: addr(40)?,
            op,
            len,
            status: word(76)?,
            bytes: vec![0; kept],
        })
    }
}
