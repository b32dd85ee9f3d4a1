//! Full queues, limits, and endpoints that differ or start again.

use std::thread;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use efa_rdm::{Access, Ep, EpAttr, Error, Fault, Flags, Msg};

use super::one_sided::write;
use super::peer_exit::check_failed;
use crate::message::Message;
use crate::rank::Rank;

/// Rank 0 does not poll while rank 1 writes with data. The writer is held back, and loses nothing.
pub fn immediate_flood(rank: &mut Rank) -> Result<()> {
    // Ten times the most receives that an adapter is given.
    const COUNT: u64 = 81_920;
    let mut attr = EpAttr::default();
    attr.unsolicited_write_recv = Some(false);
    rank.reopen(&attr)?;
    let (_window, windows) = rank.share(&[0; 8], Access::REMOTE_WRITE)?;
    let (other, hello) = (1 - rank.id, |from| [Message::new(from, 0, 8)]);
    rank.send(&hello(rank.id), other)?;
    rank.recv(&hello(other))?;
    rank.barrier()?;
    if rank.id == 0 {
        rank.barrier_without_polling()?;
        let seen = (0..COUNT).map(|_| rank.next_unsolicited()?.data.context("a write had no data"));
        let mut seen = seen.collect::<Result<Vec<_>>>()?;
        seen.sort_unstable();
        ensure!(seen.into_iter().eq(0..COUNT), "an immediate was lost or came twice");
    } else {
        let msg = Msg::to(rank.peer(0)?);
        let post = |ep: &mut Ep, data| ep.inject_write(&[1; 8], windows[0], msg.data(data));
        let (mut sent, mut refusals) = (0, 0);
        while refusals < 100 {
            ensure!(sent < COUNT, "nothing holds the writer back");
            match post(&mut rank.ep, sent) {
                Ok(()) => (sent, refusals) = (sent + 1, 0),
                Err(Error::Again) => {
                    refusals += 1;
                    rank.ep.progress();
                    thread::sleep(Duration::from_micros(100));
                }
                Err(error) => bail!(error),
            }
        }
        rank.barrier()?;
        (sent..COUNT).try_for_each(|data| rank.start(|ep, _| post(ep, data)).map(drop))?;
    }
    rank.barrier()
}

/// With room for one operation, everyone's first act is to write to everyone, delivery complete.
pub fn first_writes(rank: &mut Rank) -> Result<()> {
    const LEN: usize = 20_000;
    let mut attr = EpAttr::default();
    (attr.tx_size, attr.rx_size) = (Some(1), Some(1));
    rank.reopen(&attr)?;
    let (window, windows) = rank.share(&vec![0; rank.size * LEN], Access::REMOTE_WRITE)?;
    let (place, message) = (|from| from * LEN..(from + 1) * LEN, |from| Message::new(from, 0, LEN));
    let mut writes = Vec::new();
    for (to, theirs) in windows.iter().enumerate() {
        let msg = Msg::to(rank.peer(to)?).delivery_complete();
        writes.push(write(
            rank,
            &message(rank.id).bytes(),
            theirs.slice(place(rank.id)).as_slice(),
            msg,
        )?);
    }
    writes
        .into_iter()
        .try_for_each(|it| rank.finish_as(Flags::RMA | Flags::WRITE, it).map(drop))?;
    rank.barrier()?;
    let bytes = window.close();
    (0..rank.size).try_for_each(|from| message(from).check_bytes(&bytes[place(from)], LEN))
}

/// Only rank 0 would use shared memory.
pub fn shm_on_one_side(rank: &mut Rank) -> Result<()> {
    let mut attr = EpAttr::default();
    attr.shm = Some(rank.id == 0);
    rank.reopen(&attr)?;
    swap(rank, &rank.size_classes())
}

/// Everyone swaps messages of these lengths with everyone.
pub fn swap(rank: &mut Rank, lens: &[usize]) -> Result<()> {
    let (messages, mut sends) = (|from| Message::series(from, lens.to_vec()), Vec::new());
    for other in rank.others() {
        sends.extend(rank.post_all(&messages(rank.id), other)?);
    }
    rank.recv(&Vec::from_iter(rank.others().into_iter().flat_map(messages)))?;
    rank.finish_sends(sends)
}

/// Rank 1 closes its endpoint and opens another, twice. Each is a new peer, and a closed one is
/// named as such.
pub fn reopening(rank: &mut Rank) -> Result<()> {
    let (av, mut names) = (rank.ep.av().clone(), Vec::new());
    for _ in 0..2 {
        swap(rank, &rank.size_classes())?;
        rank.barrier()?;
        if rank.id == 1 {
            rank.ep = Ep::open(&av, &EpAttr::default())?;
        }
        rank.barrier()?;
        if rank.id == 0 {
            let late = rank.post(Message::new(0, 0, 300_001), 1)?;
            check_failed(rank, late, &[Fault::NO_QP])?;
            names.push(rank.peer(1)?);
        }
        rank.exchange_addrs()?;
    }
    swap(rank, &rank.size_classes())?;
    names.into_iter().rev().try_for_each(|name| av.remove(name))?;
    swap(rank, &[8])
}

/// Opens endpoints until the adapter has no more, is told why, and can go on after closing them.
pub fn queue_pair_limit(rank: &mut Rank) -> Result<()> {
    let (av, mut attr, mut eps) = (rank.ep.av().clone(), EpAttr::default(), Vec::new());
    (attr.shm, attr.rx_size) = (Some(false), Some(64));
    let error = loop {
        rank.time_left()?;
        match Ep::open(&av, &attr) {
            Ok(ep) => eps.push(ep),
            Err(error) => break error.to_string(),
        }
    };
    // Another limit may come first.
    let remedies = ["open fewer endpoints", "ulimit -l", "ulimit -n"];
    ensure!(remedies.iter().any(|remedy| error.contains(remedy)), "no remedy in: {error}");
    eps.clear();
    Ok(Ep::open(&av, &attr).map(drop)?)
}
