//! The server of `efa perf`: it runs the batches that the client asks for.

use std::time::Duration;

use anyhow::{Result, bail};
use efa_rdm::Domain;

use super::MAX_SIZE;
use super::batch::{Batch, ControlChannel, Message, Test};
use super::test_ep::TestEp;
use crate::fabric;

/// Runs batches until the client ends the run. On a failure it sends the client the reason.
pub fn serve(mut control: ControlChannel, core: Option<usize>) -> Result<()> {
    let outcome = run_batches(&mut control, core);
    outcome.inspect_err(|error| control.fail(error))
}

fn run_batches(control: &mut ControlChannel, core: Option<usize>) -> Result<()> {
    let mut side = TestEp::construct(&Domain::open(&fabric::select()?, None)?, control, core)?;
    loop {
        // No timeout: the client may be blocked on writing its output.
        let batch = match side.control.recv(Duration::MAX)? {
            Message::Run(batch) if (1..=MAX_SIZE).contains(&batch.size) => batch,
            Message::End => return Ok(()),
            _ => bail!("expected a batch to run"),
        };
        match batch.test {
            Test::PingPong => echo(&mut side, &batch)?,
            Test::Stream => receive_stream(&mut side, &batch)?,
        }
        side.await_sends()?;
        side.control.send(&Message::Done)?;
    }
}

fn echo(side: &mut TestEp, batch: &Batch) -> Result<()> {
    side.prepare(batch, 1, 1)?;
    side.ack()?;
    for _ in 0..batch.rounds {
        side.post_receives()?;
        side.await_receives()?;
        side.send()?;
    }
    Ok(())
}

/// Receives the stream. Each acknowledgement says that the receives of the next window are posted.
fn receive_stream(side: &mut TestEp, batch: &Batch) -> Result<()> {
    side.prepare(batch, 0, batch.window())?;
    side.post_receives()?;
    for _ in 1..batch.rounds {
        side.ack()?;
        side.repost_receives()?;
    }
    side.ack()?;
    side.await_receives()?;
    side.ack()
}
