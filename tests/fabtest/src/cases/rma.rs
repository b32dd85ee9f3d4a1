//! Reads and writes of another rank's memory.

use anyhow::{Context, Result, ensure};
use efa_rdm::{Access, Buf, Error, Match, Msg, PostFailed, RmaIov, Window};

use crate::message::Message;
use crate::rank::Rank;

/// At each length, both ranks read a message from the other's window and write their own there.
pub fn read_and_write(rank: &mut Rank) -> Result<()> {
    let (other, peer) = (1 - rank.id, rank.peer(1 - rank.id)?);
    for len in rank.size_classes().into_iter().filter(|&len| len > 0) {
        let access = Access::REMOTE_READ | Access::REMOTE_WRITE;
        let ours = rank.source(Message::new(rank.id, 0, len))?;
        let window = Window::open(rank.domain(), ours, access).map_err(Error::from)?;
        let theirs = exchange(rank, window.iov(), other)?;

        let into = Buf::new(rank.domain(), len)?;
        let read = complete(rank, into, |it, buf, id| it.ep.read(buf, theirs, Msg::to(peer), id))?;
        Message::new(other, 0, len).check_bytes(&read, len).context("reading")?;

        let (from, msg) = (rank.source(Message::new(rank.id, 1, len))?, Msg::to(peer));
        complete(rank, from, |it, buf, id| it.ep.write(buf, theirs, msg.delivery_complete(), id))?;
        rank.barrier()?;
        Message::new(other, 1, len).check_bytes(&window.close(), len).context("writing")?;
    }
    Ok(())
}

fn exchange(rank: &mut Rank, ours: RmaIov, other: usize) -> Result<RmaIov> {
    let receive = rank.post_recv(Buf::new(rank.domain(), RmaIov::LEN)?, Match::untagged())?;
    let bytes = Buf::copy_of(rank.domain(), &ours.to_bytes())?;
    let send = rank.post_send(bytes, Msg::to(rank.peer(other)?))?;
    rank.finish_sends([send])?;
    let theirs = RmaIov::from_bytes(rank.finish(receive)?.into_buf()?[..].try_into()?);
    ensure!(theirs.len == ours.len, "the other window is {theirs:?}");
    Ok(theirs)
}

/// Posts an operation, and returns its buffer once it has succeeded.
fn complete(
    rank: &mut Rank,
    buf: Buf,
    post: impl Fn(&mut Rank, Buf, u64) -> Result<(), PostFailed<Buf>>,
) -> Result<Buf> {
    let context = rank.context();
    post(rank, buf, context).map_err(Error::from)?;
    let completion = rank.finish(context)?;
    completion.result.clone()?;
    Ok(completion.into_buf()?)
}
