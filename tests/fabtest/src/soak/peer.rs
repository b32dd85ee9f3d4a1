//! What one process of a soak does to another: messages, and rounds of a write, a read and an atomic.

use anyhow::{Context, Result, ensure};
use efa_rdm::{AtomicOp, Buf, Completion, Ep, Error, FiAddr, Msg, RmaIov};

use super::payloads::{MAX_LEN, Payloads};

/// A window has a region for each of so many successive processes: a counter, and room for a write.
pub const REGIONS: usize = 32;
pub const REGION: usize = COUNTER + MAX_WRITE;
const COUNTER: usize = size_of::<u64>();
const MAX_WRITE: usize = 128 << 10;
const MAX_SENDS: usize = 6;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Send,
    Write,
    Read,
    Atomic,
}

pub struct Peer {
    pub fi_addr: FiAddr,
    pub sent: u64,
    pub has_failed: bool,
    /// This process's id, and its region in the peer's window.
    own_id: u64,
    region: RmaIov,
    sending: usize,
    /// The next step of the round, unless one is under way.
    step: Option<Kind>,
    rounds: u64,
    /// What the counter must hold, once that is known.
    counter: Option<u64>,
}

impl Peer {
    pub fn new(own_id: u64, fi_addr: FiAddr, window: RmaIov) -> Result<Self> {
        let region = super::index_of(own_id, REGIONS);
        let region =
            window.slice(region * REGION..(region + 1) * REGION).context("the window is short")?;
        let (step, counter) = (Some(Kind::Write), None);
        Ok(Self {
            fi_addr,
            sent: 0,
            has_failed: false,
            own_id,
            region,
            sending: 0,
            step,
            rounds: 0,
            counter,
        })
    }

    pub fn is_idle(&self) -> bool {
        self.sending == 0 && self.step.is_some()
    }

    /// Starts an operation, if there is room for one.
    pub fn start(
        &mut self,
        ep: &mut Ep,
        payloads: &Payloads,
        context: u64,
    ) -> Result<Option<Kind>> {
        let kind = self.step.or((self.sending < MAX_SENDS).then_some(Kind::Send));
        let Some(kind) = kind.filter(|_| !self.has_failed) else { return Ok(None) };
        match self.post(kind, ep, payloads, context) {
            Err(Error::Again) => return Ok(None),
            result => result?,
        }
        match kind {
            Kind::Send => (self.sent, self.sending) = (self.sent + 1, self.sending + 1),
            _ => self.step = None,
        }
        Ok(Some(kind))
    }

    fn post(
        &self,
        kind: Kind,
        ep: &mut Ep,
        payloads: &Payloads,
        context: u64,
    ) -> Result<(), Error> {
        let (msg, written) =
            (Msg::to(self.fi_addr), payloads.payload(self.own_id, self.rounds, MAX_WRITE));
        let range = |start, len| RmaIov {
            addr: self.region.addr + start as u64,
            len: len as u64,
            ..self.region
        };
        let (len, domain) = (written.len(), ep.av().domain().clone());
        match kind {
            Kind::Send => {
                let msg = if self.sent.is_multiple_of(5) { msg.delivery_complete() } else { msg };
                let payload = payloads.payload(self.own_id, self.sent, MAX_LEN);
                ep.send(payload, msg.tag(self.sent).data(self.own_id), context)?;
            }
            Kind::Write => {
                ep.write(written, range(COUNTER, len), msg.delivery_complete(), context)?
            }
            Kind::Read => ep.read(Buf::new(&domain, len)?, range(COUNTER, len), msg, context)?,
            Kind::Atomic => {
                let old = Buf::new(&domain, COUNTER)?;
                ep.fetch_atomic(AtomicOp::Sum, &[1_u64], old, range(0, COUNTER), msg, context)?;
            }
        }
        Ok(())
    }

    pub fn finish(&mut self, kind: Kind, done: Completion, payloads: &Payloads) -> Result<()> {
        self.has_failed |= done.result.is_err();
        match kind {
            Kind::Send => self.sending -= 1,
            _ if done.result.is_err() => self.step = Some(kind),
            Kind::Write => self.step = Some(Kind::Read),
            Kind::Read => {
                let is_right =
                    *done.into_buf()? == *payloads.payload(self.own_id, self.rounds, MAX_WRITE);
                ensure!(is_right, "read {} differs from what was written", self.rounds);
                self.step = Some(Kind::Atomic);
            }
            Kind::Atomic => {
                let old = u64::from_ne_bytes(done.into_buf()?[..].try_into()?);
                let due = self.counter.replace(old + 1);
                ensure!(due.is_none_or(|due| due == old), "a counter holds {old}, not {due:?}");
                (self.step, self.rounds) = (Some(Kind::Write), self.rounds + 1);
            }
        }
        Ok(())
    }
}
