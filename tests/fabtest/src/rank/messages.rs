//! Sending and receiving messages. An operation is named by its context.

use anyhow::{Context, Result, ensure};
use efa_rdm::{Buf, Completion, Destination, Envelope, Error, Flags, Match, Msg, Source};

use super::Rank;
use crate::message::Message;

impl Rank<'_> {
    /// A context that no other operation has. 0 is left to failed injects.
    pub fn context(&mut self) -> u64 {
        self.last_context += 1;
        self.last_context
    }

    /// A buffer that holds `message`.
    pub fn source(&self, message: Message) -> Result<Buf> {
        Ok(Buf::copy_of(self.domain(), &message.bytes())?)
    }

    /// A zeroed buffer for `message`. Some fit exactly, and some have room that must stay zero.
    pub fn destination(&self, message: Message) -> Result<Buf> {
        Ok(Buf::new(self.domain(), message.len + (message.number % 3) as usize * 9)?)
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

    /// Starts to send `message`.
    pub fn post(&mut self, message: Message, to: usize) -> Result<u64> {
        self.post_send(self.source(message)?, message.msg(self.peer(to)?))
    }

    /// Starts to send all `messages`, in order.
    pub fn post_all(&mut self, messages: &[Message], to: usize) -> Result<Vec<u64>> {
        messages.iter().map(|&message| self.post(message, to)).collect()
    }

    /// Starts a receive that `message` is to complete.
    pub fn expect(&mut self, message: Message, wanted: Match) -> Result<(u64, Message)> {
        Ok((self.post_recv(self.destination(message)?, wanted)?, message))
    }

    /// Starts a receive for each message, from its sender alone.
    pub fn expect_all(&mut self, messages: &[Message]) -> Result<Vec<(u64, Message)>> {
        messages.iter().map(|&it| self.expect(it, it.wanted().from(self.peer(it.from)?))).collect()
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

    /// Waits for receives to complete with their messages.
    pub fn finish_receives(&mut self, all: impl IntoIterator<Item = (u64, Message)>) -> Result<()> {
        all.into_iter().try_for_each(|(context, message)| {
            let completion = self.finish(context)?;
            self.check(completion, message)
        })
    }

    /// Sends messages, all at once, to their end.
    pub fn send(&mut self, messages: &[Message], to: usize) -> Result<()> {
        self.post_all(messages, to).and_then(|sends| self.finish_sends(sends))
    }

    /// Receives messages, all at once, and checks them.
    pub fn recv(&mut self, messages: &[Message]) -> Result<()> {
        self.expect_all(messages).and_then(|receives| self.finish_receives(receives))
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

    /// Fails unless `completion` has all of `message` in one buffer.
    pub fn check(&self, completion: Completion, message: Message) -> Result<()> {
        completion.result.clone().with_context(|| format!("receiving {message:?}"))?;
        self.check_fields(&completion, message, message.len)?;
        message.check_bytes(&completion.into_buf()?, message.len)
    }

    /// Fails unless `completion` tells of `len` bytes of `message`.
    pub fn check_fields(
        &self,
        completion: &Completion,
        message: Message,
        len: usize,
    ) -> Result<()> {
        let kind = if message.tag.is_some() { Flags::TAGGED } else { Flags::MSG };
        let is_right = completion.flags - Flags::REMOTE_CQ_DATA == kind | Flags::RECV
            && (completion.len, completion.data) == (len, message.data)
            && completion.tag == message.tag.unwrap_or(0)
            && completion.source == self.ep.av().find(&self.addrs[message.from]);
        ensure!(is_right, "{message:?} arrived as {completion:?}");
        Ok(())
    }
}
