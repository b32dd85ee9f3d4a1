//! The client of `efa perf`: it chooses the batches and times them.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use efa_rdm::Domain;

use super::batch::{Batch, ControlChannel, Message, TIMEOUT, Test};
use super::payload::Check;
use super::report::Row;
use super::test_ep::TestEp;

/// Batches grow until one takes at least a test's time divided by this.
const BATCHES: u32 = 40;
/// A test makes this many timed batches even if its time is up.
const MIN_BATCHES: usize = 3;

/// The measuring side.
pub struct Client<'a>(TestEp<'a>);

impl<'a> Client<'a> {
    pub fn construct(
        domain: &Domain,
        control: &'a mut ControlChannel,
        core: Option<usize>,
    ) -> Result<Self> {
        let mut client = Self(TestEp::construct(domain, control, core)?);
        // The endpoint chooses its route to a peer at the first send.
        client.run(&Batch { test: Test::PingPong, size: 1, rounds: 1, check: Check::Whole })?;
        Ok(client)
    }

    pub fn side(&self) -> &TestEp<'a> {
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

    /// Returns the median over timed batches. A fully verified batch, `whole`, runs before and
    /// after.
    fn seconds_per_message(&mut self, whole: Batch, time: Duration) -> Result<f64> {
        self.run(&whole)?;
        let (mut batch, start) = (Batch { check: Check::Stamp, ..whole }, Instant::now());
        let mut samples = Vec::new();
        while samples.len() < MIN_BATCHES || start.elapsed() < time {
            let took = self.run(&batch)?;
            if took < time / BATCHES {
                // The batch is too short. Earlier samples were too, and passed only under load.
                batch.rounds *= 2;
                samples.clear();
            } else {
                samples.push(took.as_secs_f64() / batch.messages() as f64);
            }
        }
        self.run(&whole)?;
        samples.sort_by(f64::total_cmp);
        Ok(samples[samples.len() / 2])
    }

    /// Runs a batch, and returns the time from the server's being ready to the end of the last
    /// round.
    fn run(&mut self, batch: &Batch) -> Result<Duration> {
        let (side, window) = (&mut self.0, batch.window());
        side.control.send(&Message::Run(*batch))?;
        side.prepare(batch, window, usize::from(batch.test == Test::PingPong))?;
        side.await_ack()?;
        let start = Instant::now();
        for _ in 0..batch.rounds {
            (0..window).try_for_each(|_| side.send())?;
            match batch.test {
                Test::PingPong => side.post_receives().and_then(|()| side.await_receives())?,
                Test::Stream => side.await_ack()?,
            }
        }
        let took = start.elapsed();
        side.await_sends()?;
        ensure!(matches!(side.control.recv(TIMEOUT)?, Message::Done), "expected the batch to end");
        Ok(took)
    }
}
