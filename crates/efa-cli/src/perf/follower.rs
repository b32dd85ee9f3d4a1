//! The side that does as it is told.

use std::time::Duration;

use anyhow::{Result, bail};
use efa_rdm::Domain;

use super::MAX_SIZE;
use super::batch::{Batch, Test};
use super::note::{Link, Note};
use super::player::Player;
use crate::fabric;

/// Plays batches until the leader ends the run. If anything else stops it, the leader is told what.
pub fn follow(mut link: Link, core: Option<usize>) -> Result<()> {
    let outcome = obey(&mut link, core);
    outcome.inspect_err(|error| link.fail(error))
}

fn obey(link: &mut Link, core: Option<usize>) -> Result<()> {
    let mut player = Player::construct(&Domain::open(&fabric::select()?, None)?, link, core)?;
    loop {
        // No limit: the leader may be waiting for whoever reads its output.
        let batch = match player.link.recv(Duration::MAX)? {
            Note::Play(batch) if (1..=MAX_SIZE).contains(&batch.size) => batch,
            Note::End => return Ok(()),
            _ => bail!("expected a batch to play"),
        };
        match batch.test {
            Test::PingPong => echo(&mut player, &batch)?,
            Test::Stream => absorb(&mut player, &batch)?,
        }
        player.await_sends()?;
        player.link.send(&Note::Done)?;
    }
}

fn echo(player: &mut Player, batch: &Batch) -> Result<()> {
    player.prepare(batch, 1, 1)?;
    player.signal()?;
    for _ in 0..batch.rounds {
        player.post_receives()?;
        player.await_receives()?;
        player.send()?;
    }
    Ok(())
}

/// Each signal says that the last window has arrived, and that the next has its receives.
fn absorb(player: &mut Player, batch: &Batch) -> Result<()> {
    player.prepare(batch, 0, batch.window())?;
    player.post_receives()?;
    for _ in 1..batch.rounds {
        player.signal()?;
        player.renew_receives()?;
    }
    player.signal()?;
    player.await_receives()?;
    player.signal()
}
