//! Many ranks at once.

use std::io::{self, Write};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use efa_rdm::{Buf, Match, Msg};

use crate::footprint::Footprint;
use crate::message::Message;
use crate::rank::Rank;

/// Rank 0 sleeps while the others send it more than its queues hold. Each one's order survives.
pub fn flood(rank: &mut Rank) -> Result<()> {
    let lens = [[8, 100, 1000, 0].repeat(100), rank.size_classes().to_vec()].concat();
    let messages = |from| {
        Vec::from_iter(
            Message::series(from, lens.clone()).iter().map(|message| message.with_tag(1)),
        )
    };
    if rank.id != 0 {
        let sends = rank.post_all(&messages(rank.id), 0)?;
        rank.barrier()?;
        return rank.finish_sends(sends);
    }
    rank.barrier_without_polling()?;
    thread::sleep(Duration::from_secs(1));
    rank.recv(&Vec::from_iter(rank.others().into_iter().flat_map(messages)))
}

/// All others stream to rank 0 at once. Each says how long it took, for whoever wants to compare.
pub fn incast(rank: &mut Rank) -> Result<()> {
    // Whoever is scheduled first has a start of about 1 MiB, which must not decide the comparison.
    let messages = |from| Message::series(from, [256 << 10; 24]);
    if rank.id == 0 {
        let all = Vec::from_iter(rank.others().into_iter().flat_map(messages));
        let receives = rank.expect_all(&all)?;
        rank.barrier()?;
        rank.barrier()?;
        return rank.finish_receives(receives);
    }
    let source = |message| Ok((rank.source(message)?, message.msg(rank.peer(0)?)));
    let sources = messages(rank.id).into_iter().map(source).collect::<Result<Vec<_>>>()?;
    rank.barrier()?;
    let start = Instant::now();
    let sends = sources.into_iter().map(|(buf, msg)| rank.post_send(buf, msg));
    let sends = sends.collect::<Result<Vec<_>>>()?;
    rank.finish_sends(sends)?;
    // In one write, since the others share the stream.
    io::stderr().write_all(format!("seconds: {}\n", start.elapsed().as_secs_f64()).as_bytes())?;
    rank.barrier()
}

/// Everyone makes first contact with everyone at once.
pub fn all_to_all(rank: &mut Rank) -> Result<()> {
    let (lens, size) = (rank.size_classes(), rank.size as u64);
    let messages = |from, to: usize| {
        let numbers = (to as u64..).step_by(size as usize);
        Vec::from_iter(numbers.zip(lens).map(|(number, len)| Message::new(from, number, len)))
    };
    let (mut sends, mut receives) = (Vec::new(), Vec::new());
    for other in rank.others() {
        sends.extend(rank.post_all(&messages(rank.id, other), other)?);
        receives.extend(rank.expect_all(&messages(other, rank.id))?);
    }
    rank.finish_receives(receives)?;
    rank.finish_sends(sends)
}

/// All-to-all with few buffers, and at no moment does a process have more than 16 MiB.
pub fn all_to_all_in_little_memory(rank: &mut Rank) -> Result<()> {
    const LENS: [usize; 4] = [8, 1000, 20_000, 200_000];
    let source = rank.source(Message::new(0, 0, LENS[3] + rank.size))?.share();
    let part = |from: usize, len| source.slice(from..from + len).expect("it is long enough");
    let (id, size) = (rank.id, rank.size);
    let mut sends = Vec::new();
    for to in (1..size).map(|step| (id + step) % size) {
        for len in LENS {
            // One range would be mapped by each receiver, and then count as its memory too.
            let ranges = vec![part(id, 1), part(id + 1, len - 1)];
            sends.push(rank.post_send(ranges, Msg::to(rank.peer(to)?))?);
        }
    }
    for senders in Vec::from_iter((1..size).map(|step| (id + size - step) % size)).chunks(8) {
        let mut receives = Vec::new();
        for (&from, len) in senders.iter().flat_map(|from| LENS.map(|len| (from, len))) {
            let wanted = Match::untagged().from(rank.peer(from)?);
            receives.push((rank.post_recv(Buf::new(rank.domain(), len)?, wanted)?, from, len));
        }
        for (receive, from, len) in receives {
            let is_right = *rank.finish(receive)?.into_buf()? == *part(from, len);
            ensure!(is_right, "the {len} bytes from rank {from} are wrong");
        }
    }
    rank.finish_sends(sends)?;
    let peak = Footprint::of("self")?.peak_kib;
    eprintln!("rank {id}: at most {peak} KiB");
    ensure!(peak <= 16 << 10, "it had {peak} KiB");
    Ok(())
}
