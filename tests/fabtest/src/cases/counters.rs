//! Counting operations.

use anyhow::{Context, Result, ensure};
use efa_rdm::{AtomicOp, Cntr, Flags, Msg, RmaIov};

use super::one_sided::{ALL_ACCESS, check_refused, fetch, read, write};
use crate::message::Message;
use crate::rank::Rank;

const KINDS: [Flags; 4] = [Flags::SEND, Flags::RECV, Flags::WRITE, Flags::READ];

/// Each operation counts once, in the counter of its kind, however many packets it takes.
pub fn each_kind(rank: &mut Rank) -> Result<()> {
    let (lens, other) = (rank.size_classes(), 1 - rank.id);
    let (cntrs, msg) = (KINDS.map(|_| Cntr::open()), Msg::to(rank.peer(other)?));
    cntrs.iter().zip(KINDS).try_for_each(|(cntr, kind)| rank.ep.bind_cntr(cntr, kind))?;
    let (_window, windows) = rank.share(&vec![0; lens[lens.len() - 1]], ALL_ACCESS)?;
    let head = |len| windows[other].slice(0..len).context("the window is short");

    let receives = rank.expect_all(&Message::series(other, lens))?;
    let mut posted = rank.post_all(&Message::series(rank.id, lens), other)?;
    for len in lens {
        posted.push(write(rank, &vec![0; len], &[head(len)?], msg.delivery_complete())?);
        posted.push(read(rank, &[head(len)?], msg)?);
    }
    posted.push(fetch(rank, AtomicOp::Sum, (1, None), head(8)?, msg)?);
    let refused = read(rank, &[RmaIov { addr: 8, ..head(8)? }], msg)?;
    check_refused(rank, refused)?;
    rank.finish_receives(receives)?;
    posted.into_iter().try_for_each(|context| anyhow::Ok(rank.finish(context)?.result?))?;
    rank.barrier()?;

    let (each, got) = (lens.len() as u64, cntrs.map(|it| (it.value(), it.errors())));
    ensure!(got == [(each, 0), (each, 0), (each, 0), (each + 1, 1)], "{KINDS:?} counted {got:?}");
    Ok(())
}

/// Rank 0 learns from a counter alone that the others' atomics have all landed.
pub fn of_the_target(rank: &mut Rank) -> Result<()> {
    const EACH: u64 = 100;
    let (cntr, all) = (Cntr::open(), EACH * (rank.size as u64 - 1));
    rank.ep.bind_cntr(&cntr, Flags::REMOTE_WRITE)?;
    let (window, windows) = rank.share(&[0; 8], ALL_ACCESS)?;
    if rank.id == 0 {
        ensure!(rank.sleep(|ep, left| ep.wait_cntr(&cntr, all, left))?, "an atomic failed");
        let got = (cntr.value(), u64::from_ne_bytes(window.close()[..].try_into()?));
        ensure!(got == (all, 3 * all), "the counter and the sum are {got:?}");
        return Ok(());
    }
    let msg = Msg::to(rank.peer(0)?);
    for _ in 0..EACH {
        let sum = rank.start(|ep, it| ep.atomic(AtomicOp::Sum, &[3_u64], windows[0], msg, it))?;
        rank.finish(sum)?.result?;
    }
    Ok(())
}
