//! Sending and receiving letters. An operation is named by its context.

use anyhow::{Context, Result, ensure};
use efa_rdm::{Buf, Completion, Destination, Envelope, Error, Flags, Match, Msg, Source};

use super::Rank;
use crate::letter::Letter;

impl Rank<'_> {
    /// A context that no other operation has. 0 is left to failed injects.
    pub fn context(&mut self) -> u64 {
        self.last_context += 1;
        self.last_context
    }

    /// A buffer that holds `letter`.
    pub fn source(&self, letter: Letter) -> Result<Buf> {
        Ok(Buf::copy_of(self.domain(), &letter.bytes())?)
    }

    /// A zeroed buffer for `letter`. Some fit exactly, and some have room that must stay zero.
    pub fn destination(&self, letter: Letter) -> Result<Buf> {
        Ok(Buf::new(self.domain(), letter.len + (letter.number % 3) as usize * 9)?)
    }

    /// Starts a send, polling for as long as it is refused.
    pub fn post_send<B: Source>(&mut self, buf: B, msg: Msg) -> Result<u64> {
        let (context, mut unsent) = (self.context(), Some(buf));
        self.until("room to send", |rank| {
            match unsent.take().map(|buf| rank.ep.send(buf, msg, context)) {
                Some(Err(refused)) if matches!(refused.error, Error::Again) => {
                    unsent = Some(refused.buf);
                    Ok(None)
                }
                Some(Err(refused)) => Err(refused.error.into()),
                _ => Ok(Some(context)),
            }
        })
    }

    /// Starts a receive.
    pub fn post_recv(&mut self, buf: impl Destination, wanted: Match) -> Result<u64> {
        let context = self.context();
        self.ep.recv(buf, wanted, context).map_err(Error::from)?;
        Ok(context)
    }

    /// Starts to send `letter`.
    pub fn post(&mut self, letter: Letter, to: usize) -> Result<u64> {
        self.post_send(self.source(letter)?, letter.msg(self.peer(to)?))
    }

    /// Starts to send all `letters`, in order.
    pub fn post_all(&mut self, letters: &[Letter], to: usize) -> Result<Vec<u64>> {
        letters.iter().map(|&letter| self.post(letter, to)).collect()
    }

    /// Starts a receive that `letter` is to complete.
    pub fn expect(&mut self, letter: Letter, wanted: Match) -> Result<(u64, Letter)> {
        Ok((self.post_recv(self.destination(letter)?, wanted)?, letter))
    }

    /// Starts a receive for each letter, from its sender alone.
    pub fn expect_all(&mut self, letters: &[Letter]) -> Result<Vec<(u64, Letter)>> {
        letters.iter().map(|&it| self.expect(it, it.wanted().from(self.peer(it.from)?))).collect()
    }

    /// Waits for an operation to end, well or badly.
    pub fn finish(&mut self, context: u64) -> Result<Completion> {
        self.until(&format!("operation {context}"), |rank| Ok(rank.completions.remove(&context)))
    }

    /// Waits for sends to succeed.
    pub fn finish_sends(&mut self, sends: impl IntoIterator<Item = u64>) -> Result<()> {
        sends.into_iter().try_for_each(|context| {
            let completion = self.finish(context)?;
            ensure!(completion.flags.contains(Flags::SEND), "a send ended as {completion:?}");
            completion.result.context("a send failed")
        })
    }

    /// Waits for receives to complete with their letters.
    pub fn finish_receives(&mut self, all: impl IntoIterator<Item = (u64, Letter)>) -> Result<()> {
        all.into_iter().try_for_each(|(context, letter)| {
            let completion = self.finish(context)?;
            self.check(completion, letter)
        })
    }

    /// Sends letters, all at once, to their end.
    pub fn send(&mut self, letters: &[Letter], to: usize) -> Result<()> {
        self.post_all(letters, to).and_then(|sends| self.finish_sends(sends))
    }

    /// Receives letters, all at once, and checks them.
    pub fn recv(&mut self, letters: &[Letter]) -> Result<()> {
        self.expect_all(letters).and_then(|receives| self.finish_receives(receives))
    }

    /// Waits until a message that `wanted` takes has arrived unexpected.
    pub fn arrival(&mut self, wanted: Match) -> Result<Envelope> {
        self.until("an unexpected message", |rank| Ok(rank.ep.peek(wanted)?))
    }

    /// Waits until `count` messages are unexpected.
    pub fn await_unexpected(&mut self, count: usize) -> Result<()> {
        self.until(
            "unexpected messages",
            |it| Ok((it.ep.usage().unexpected >= count).then_some(())),
        )
    }

    /// Fails if an operation completes, although it is given many polls in which to.
    pub fn check_pending(&mut self, context: u64) -> Result<()> {
        (0..300).try_for_each(|_| self.poll())?;
        let early = self.completions.get(&context);
        ensure!(early.is_none(), "an operation completed too soon: {early:?}");
        Ok(())
    }

    /// Fails unless `completion` has all of `letter` in one buffer.
    pub fn check(&self, completion: Completion, letter: Letter) -> Result<()> {
        completion.result.clone().with_context(|| format!("receiving {letter:?}"))?;
        self.check_fields(&completion, letter, letter.len)?;
        letter.check_bytes(&completion.into_buf()?, letter.len)
    }

    /// Fails unless `completion` tells of `len` bytes of `letter`.
    pub fn check_fields(&self, completion: &Completion, letter: Letter, len: usize) -> Result<()> {
        let kind = if letter.tag.is_some() { Flags::TAGGED } else { Flags::MSG };
        let is_right = completion.flags - Flags::REMOTE_CQ_DATA == kind | Flags::RECV
            && (completion.len, completion.data) == (len, letter.data)
            && completion.tag == letter.tag.unwrap_or(0)
            && completion.source == self.ep.av().find(&self.addrs[letter.from]);
        ensure!(is_right, "{letter:?} arrived as {completion:?}");
        Ok(())
    }
}
