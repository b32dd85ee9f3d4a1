//! The side that decides what to play, and holds the clock.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use efa_rdm::Domain;

use super::batch::{Batch, Test};
use super::note::{Link, Note, PATIENCE};
use super::payload::Check;
use super::player::Player;
use super::report::Row;

/// A batch is made to last at least this share of a test's time.
const BATCHES: u32 = 40;
/// A test makes this many timed batches even if its time is up.
const MIN_BATCHES: usize = 3;

/// Measures against a follower.
pub struct Leader<'a>(Player<'a>);

impl<'a> Leader<'a> {
    pub fn construct(domain: &Domain, link: &'a mut Link, core: Option<usize>) -> Result<Self> {
        Player::construct(domain, link, core).map(Self)
    }

    pub fn player(&self) -> &Player<'a> {
        &self.0
    }

    /// Runs each test for about `time`.
    pub fn measure(&mut self, size: usize, time: Duration) -> Result<Row> {
        let [ping_pong, stream] = [Test::PingPong, Test::Stream].map(|test| Batch {
            test,
            size,
            rounds: 1,
            check: Check::Whole,
        });
        let latency = self.seconds_per_message(ping_pong, time)?;
        let gap = self.seconds_per_message(stream, time)?;
        Ok(Row {
            size,
            window: stream.window(),
            latency_ns: latency * 1e9,
            messages_per_second: 1.0 / gap,
            bytes_per_second: size as f64 / gap,
        })
    }

    /// The median over batches of stamped messages, with the batch `whole` before and after.
    fn seconds_per_message(&mut self, whole: Batch, time: Duration) -> Result<f64> {
        self.play(&whole)?;
        let (mut batch, start) = (Batch { check: Check::Stamp, ..whole }, Instant::now());
        let mut samples = Vec::new();
        while samples.len() < MIN_BATCHES || start.elapsed() < time {
            let took = self.play(&batch)?;
            if took < time / BATCHES {
                // Too short. So were those before it, which only a busy machine made look long.
                batch.rounds *= 2;
                samples.clear();
            } else {
                samples.push(took.as_secs_f64() / batch.messages() as f64);
            }
        }
        self.play(&whole)?;
        samples.sort_by(f64::total_cmp);
        Ok(samples[samples.len() / 2])
    }

    /// Returns the time from the follower being ready to the end of the last round.
    fn play(&mut self, batch: &Batch) -> Result<Duration> {
        let (player, window) = (&mut self.0, batch.window());
        player.link.send(&Note::Play(*batch))?;
        player.prepare(batch, window, usize::from(batch.test == Test::PingPong))?;
        player.await_signal()?;
        let start = Instant::now();
        for _ in 0..batch.rounds {
            (0..window).try_for_each(|_| player.send())?;
            match batch.test {
                Test::PingPong => player.post_receives().and_then(|()| player.await_receives())?,
                Test::Stream => player.await_signal()?,
            }
        }
        let took = start.elapsed();
        player.await_sends()?;
        ensure!(matches!(player.link.recv(PATIENCE)?, Note::Done), "expected the batch to end");
        Ok(took)
    }
}
