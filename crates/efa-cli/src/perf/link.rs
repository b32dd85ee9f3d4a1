//! The side channel between leader and follower: one JSON note per line.

use std::io::{BufRead, BufReader, Read, Write};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, TryRecvError};
use std::time::Duration;
use std::{iter, thread};

use anyhow::{Error, Result, anyhow};
use serde::{Deserialize, Serialize};

use super::batch::Batch;

/// How long the other side may be silent when it owes something.
pub const PATIENCE: Duration = Duration::from_secs(30);

/// Of the notes, and of the tests that they name.
pub const VERSION: u32 = 1;

/// No note is longer.
const MAX_LINE: u64 = 1 << 16;

/// What one side tells the other.
#[derive(Debug, Serialize, Deserialize)]
pub enum Note {
    /// The first from each side: its endpoint, and the core that it is pinned to.
    Hello { version: u32, addr: String, core: Option<usize> },
    /// From the leader.
    Play(Batch),
    /// From the follower: all that it received in the batch was right.
    Done,
    /// The leader's last, if all went well.
    End,
    /// Either side's last.
    Failed(String),
}

impl Note {
    pub fn failed(error: &Error) -> Self {
        Self::Failed(format!("{error:#}"))
    }
}

/// One end of the channel.
pub struct Link {
    notes: Receiver<serde_json::Result<Note>>,
    /// Read by [`check`](Self::check) before its time.
    early: Option<Note>,
    writer: Box<dyn Write>,
}

impl Link {
    /// A thread does the reading, so that a polling loop can notice the other side's death.
    pub fn construct(reader: impl Read + Send + 'static, writer: impl Write + 'static) -> Self {
        let (sender, notes) = mpsc::sync_channel(4);
        thread::spawn(move || {
            let mut reader = BufReader::new(reader);
            let mut lines = iter::from_fn(|| {
                let mut line = Vec::new();
                let read = (&mut reader).take(MAX_LINE).read_until(b'\n', &mut line);
                read.is_ok_and(|len| len > 0).then_some(line)
            });
            lines.try_for_each(|line| sender.send(serde_json::from_slice(&line)))
        });
        Self { notes, early: None, writer: Box::new(writer) }
    }

    pub fn send(&mut self, note: &Note) -> Result<()> {
        let line = serde_json::to_string(note)? + "\n";
        let sent = self.writer.write_all(line.as_bytes()).and_then(|()| self.writer.flush());
        sent.map_err(|_| self.explain(gone()))
    }

    /// Waits for the next note.
    pub fn recv(&mut self, timeout: Duration) -> Result<Note> {
        match self.early.take().map_or_else(|| self.notes.recv_timeout(timeout), |it| Ok(Ok(it))) {
            Ok(note) => accept(note),
            Err(RecvTimeoutError::Timeout) => Err(silent()),
            Err(RecvTimeoutError::Disconnected) => Err(gone()),
        }
    }

    /// Fails if the other side has failed or gone. It never blocks.
    pub fn check(&mut self) -> Result<()> {
        match self.notes.try_recv() {
            Ok(note) => self.early = Some(accept(note)?),
            Err(TryRecvError::Empty) => {}
            Err(TryRecvError::Disconnected) => return Err(gone()),
        }
        Ok(())
    }

    /// Replaces `symptom` by the other side's failure or death, if that shows within a moment.
    pub fn explain(&mut self, symptom: Error) -> Error {
        match self.notes.recv_timeout(Duration::from_millis(500)) {
            Ok(note) => accept(note).err().unwrap_or(symptom),
            Err(RecvTimeoutError::Timeout) => symptom,
            Err(RecvTimeoutError::Disconnected) => gone(),
        }
    }
}

fn accept(note: serde_json::Result<Note>) -> Result<Note> {
    match note {
        Ok(Note::Failed(why)) => Err(anyhow!("the other process failed: {why}")),
        Ok(Note::Hello { version, .. }) if version != VERSION => {
            Err(anyhow!("the other `efa perf` speaks version {version}, and this one {VERSION}"))
        }
        Ok(note) => Ok(note),
        Err(why) => Err(anyhow!("the other process is not understood: {why}")),
    }
}

fn gone() -> Error {
    anyhow!("the other process has died")
}

pub fn silent() -> Error {
    anyhow!("the other process has not answered for {}", humantime::format_duration(PATIENCE))
}

#[test]
fn another_version_is_named() {
    let hello = br#"{"Hello":{"version":2,"addr":"","core":null}}"#;
    let error = Link::construct(&hello[..], std::io::sink()).recv(PATIENCE).unwrap_err();
    assert_eq!(error.to_string(), "the other `efa perf` speaks version 2, and this one 1");
}
