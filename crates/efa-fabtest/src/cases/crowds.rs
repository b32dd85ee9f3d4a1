//! Many ranks at once.

use std::io::{self, Write};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::Result;

use crate::letter::Letter;
use crate::rank::Rank;

/// Rank 0 sleeps while the others send it more than its queues hold. Each one's order survives.
pub fn flood(rank: &mut Rank) -> Result<()> {
    let lens = [[8, 100, 1000, 0].repeat(100), rank.size_classes().to_vec()].concat();
    let letters = |from| {
        Vec::from_iter(Letter::series(from, lens.clone()).iter().map(|letter| letter.with_tag(1)))
    };
    if rank.id != 0 {
        let sends = rank.post_all(&letters(rank.id), 0)?;
        rank.barrier()?;
        return rank.finish_sends(sends);
    }
    rank.barrier_without_polling()?;
    thread::sleep(Duration::from_secs(1));
    rank.recv(&Vec::from_iter(rank.others().into_iter().flat_map(letters)))
}

/// All others stream to rank 0 at once. Each says how long it took, for whoever wants to compare.
pub fn incast(rank: &mut Rank) -> Result<()> {
    let letters = |from| Letter::series(from, [256 << 10; 8]);
    if rank.id == 0 {
        let all = Vec::from_iter(rank.others().into_iter().flat_map(letters));
        let receives = rank.expect_all(&all)?;
        rank.barrier()?;
        rank.barrier()?;
        return rank.finish_receives(receives);
    }
    let source = |letter| Ok((rank.source(letter)?, letter.msg(rank.peer(0)?)));
    let sources = letters(rank.id).into_iter().map(source).collect::<Result<Vec<_>>>()?;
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
    let letters = |from, to: usize| {
        let numbers = (to as u64..).step_by(size as usize);
        Vec::from_iter(numbers.zip(lens).map(|(number, len)| Letter::new(from, number, len)))
    };
    let (mut sends, mut receives) = (Vec::new(), Vec::new());
    for other in rank.others() {
        sends.extend(rank.post_all(&letters(rank.id, other), other)?);
        receives.extend(rank.expect_all(&letters(other, rank.id))?);
    }
    rank.finish_receives(receives)?;
    rank.finish_sends(sends)
}
