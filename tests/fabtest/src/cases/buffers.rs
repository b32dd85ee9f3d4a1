//! Buffers that are scattered, shared or too short.

use anyhow::{Context, Result, bail, ensure};
use efa_rdm::{Buf, Completion, Error, Flags, IOV_LIMIT, Match, Payload};

use crate::message::Message;
use crate::rank::{MULTI_RECV_CONTEXT, Rank};

/// Every number of source buffers meets every number of destinations, cut at other places.
pub fn iovs(rank: &mut Rank) -> Result<()> {
    let lens = rank.size_classes().into_iter().flat_map(|len| [len; IOV_LIMIT * IOV_LIMIT]);
    for message in Message::series(0, lens) {
        let shape = message.number as usize;
        if rank.id == 0 {
            let pieces = scatter(rank, &message.bytes(), shape % IOV_LIMIT + 1, message.number)?;
            let send = rank.post_send(pieces, message.msg(rank.peer(1)?))?;
            rank.finish_sends([send])?;
        } else {
            let count = shape / IOV_LIMIT % IOV_LIMIT + 1;
            let pieces = scatter(rank, &vec![0; message.len], count, !message.number)?;
            let recv = rank.post_recv(pieces, message.wanted())?;
            let completion = rank.finish(recv)?;
            rank.check_fields(&completion, message, message.len)?;
            completion.result?;
            let Payload::Bufs(pieces) = completion.payload else { bail!("the buffers are lost") };
            let pieces: Vec<&[u8]> = pieces.iter().map(|piece| &piece[..]).collect();
            message.check_bytes(&pieces.concat(), message.len)?;
        }
    }
    let too_many = scatter(rank, &[0; 64], IOV_LIMIT + 1, 0)?;
    let refusal = rank.ep.send(too_many, Message::new(0, 0, 64).msg(rank.peer(1)?), 0);
    ensure!(refusal.is_err_and(|it| it.buf.len() == IOV_LIMIT + 1), "five buffers were accepted");
    Ok(())
}

/// Copies `bytes` into `count` separate buffers of random lengths.
fn scatter(rank: &Rank, bytes: &[u8], count: usize, seed: u64) -> Result<Vec<Buf>> {
    let mut rng = fastrand::Rng::with_seed(seed);
    let mut cuts = vec![0, bytes.len()];
    cuts.extend((1..count).map(|_| rng.usize(..=bytes.len())));
    cuts.sort_unstable();
    cuts.windows(2).map(|cut| Ok(Buf::copy_of(rank.domain(), &bytes[cut[0]..cut[1]])?)).collect()
}

/// One buffer is in flight to all ranks at once, whole and as two slices, and then comes back.
pub fn shared_fan_out(rank: &mut Rank) -> Result<()> {
    for message in Message::series(0, rank.size_classes()) {
        if rank.id != 0 {
            rank.recv(&[message, message])?;
            continue;
        }
        let (shared, mut sends) = (rank.source(message)?.share(), Vec::new());
        for to in rank.others() {
            let (msg, cut) = (message.msg(rank.peer(to)?), message.len / 3);
            let slices = Vec::from_iter(
                shared.slice(0..cut).into_iter().chain(shared.slice(cut..message.len)),
            );
            sends.extend([rank.post_send(shared.clone(), msg)?, rank.post_send(slices, msg)?]);
        }
        rank.finish_sends(sends)?;
        let buf = shared.unshare().ok().context("the endpoint has kept a share")?;
        message.check_bytes(&buf, message.len)?;
    }
    Ok(())
}

/// A short buffer is filled and not overrun, the sender succeeds, and later messages arrive.
pub fn truncation(rank: &mut Rank) -> Result<()> {
    let messages = Message::both_kinds(0, rank.size_classes().into_iter().filter(|&len| len > 0));
    let rooms: [fn(usize) -> usize; 3] = [|_| 0, |len| len / 2, |len| len - 1];
    for (room, is_expected) in rooms.into_iter().flat_map(|room| [(room, true), (room, false)]) {
        if rank.id == 0 {
            rank.barrier()?;
            rank.send(&messages, 1)?;
        } else {
            recv_truncated(rank, &messages, room, is_expected)?;
        }
    }
    if rank.id == 0 { rank.send(&messages, 1) } else { rank.recv(&messages) }
}

fn recv_truncated(
    rank: &mut Rank,
    messages: &[Message],
    room: fn(usize) -> usize,
    is_expected: bool,
) -> Result<()> {
    if !is_expected {
        rank.barrier()?;
        rank.await_unexpected(messages.len())?;
    }
    let mut receives = Vec::new();
    for message in messages {
        let mut buf = Buf::new(rank.domain(), message.len)?;
        buf.set_len(room(message.len))?;
        receives.push(rank.post_recv(buf, message.wanted())?);
    }
    if is_expected {
        rank.barrier()?;
    }
    receives.into_iter().zip(messages).try_for_each(|(recv, &message)| {
        let completion = rank.finish(recv)?;
        check_truncated(rank, completion, message, room(message.len))
    })
}

fn check_truncated(
    rank: &Rank,
    completion: Completion,
    message: Message,
    room: usize,
) -> Result<()> {
    rank.check_fields(&completion, message, room)?;
    match (completion.result, completion.payload) {
        (Err(Error::Truncated { overflow }), Payload::Buf(mut buf)) => {
            ensure!(overflow == message.len - room, "{message:?} lost {overflow} bytes to {room}");
            buf.set_len(message.len)?;
            message.check_bytes(&buf, room)
        }
        other => bail!("{message:?} in {room} bytes gave {other:?}"),
    }
}

/// Three ranks fill one buffer of rank 0's, some before it is posted. The last gives it back.
pub fn multi_recv(rank: &mut Rank) -> Result<()> {
    let lens = rank.size_classes();
    let messages = |from| {
        let numbered = Message::series(from, lens[1..].repeat(2)).into_iter();
        Vec::from_iter(numbered.map(|it| Message { data: Some(it.number), ..it.with_tag(None) }))
    };
    if rank.id != 0 {
        let messages = messages(rank.id);
        let (early, late) = messages.split_at(lens.len());
        let sends = rank.post_all(early, 0)?;
        rank.barrier()?;
        rank.send(late, 0)?;
        return rank.finish_sends(sends);
    }
    let mut missing = Vec::from_iter(rank.others().into_iter().flat_map(messages));
    let size = missing.iter().map(|message| message.len).sum();
    rank.await_unexpected(rank.size - 1)?;
    rank.ep.set_min_multi_recv(1);
    let buf = Buf::new(rank.domain(), size)?;
    rank.ep.recv_multi(buf, Match::untagged(), MULTI_RECV_CONTEXT).map_err(Error::from)?;
    rank.barrier()?;
    loop {
        let completion = rank.next_unsolicited()?;
        let is_it = |it: &Message| {
            (rank.peer(it.from).ok(), it.data) == (completion.source, completion.data)
        };
        let index = missing.iter().position(is_it).context("a stray message")?;
        let (message, is_last) =
            (missing.remove(index), completion.flags.contains(Flags::MULTI_RECV));
        ensure!(is_last == missing.is_empty(), "{} are missing at {completion:?}", missing.len());
        completion.result?;
        let Payload::Shared(bytes) = completion.payload else { bail!("{message:?} has no bytes") };
        message.check_bytes(&bytes, message.len)?;
        if is_last {
            ensure!(bytes.unshare().is_ok_and(|buf| buf.len() == size), "the buffer is lost");
            return Ok(());
        }
    }
}
