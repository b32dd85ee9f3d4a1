//! The side channel between two processes of this program: one JSON value on each line.

use std::io::{BufRead, BufReader, Read, Write};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, TryRecvError};
use std::time::Duration;
use std::{iter, thread};

use anyhow::{Error, Result, anyhow, bail};
use serde::de::{DeserializeOwned, IgnoredAny};
use serde::{Deserialize, Serialize};

/// No line is longer.
const MAX_LINE: u64 = 1 << 16;
/// How much later than its effect on the device the other side's word may come.
pub const LAG: Duration = Duration::from_millis(500);

/// What the two sides of one subcommand tell each other.
pub trait Protocol: Serialize + DeserializeOwned + Send + 'static {
    const COMMAND: &str;
    /// Of the notes, and of what they ask for.
    const VERSION: u32;
}

#[derive(Serialize, Deserialize)]
enum Line<N> {
    /// Each side's first.
    Hello {
        command: String,
        version: u32,
    },
    Note(N),
    /// Either side's last.
    Failed(String),
}

/// One end of the channel.
pub struct Link<N> {
    notes: Receiver<Result<N>>,
    /// Read by [`check`](Self::check) before its time.
    early: Option<N>,
    writer: Box<dyn Write>,
}

impl<N: Protocol> Link<N> {
    /// A thread does the reading, so that a polling loop can notice the other side's death.
    pub fn construct(reader: impl Read + Send + 'static, writer: impl Write + 'static) -> Self {
        let (sender, notes) = mpsc::sync_channel(4);
        thread::spawn(move || {
            let mut lines = lines(reader);
            match lines.next().map(|first| check_hello::<N>(&first)) {
                Some(Err(error)) => sender.send(Err(error)),
                _ => lines.try_for_each(|line| sender.send(note(&line))),
            }
        });
        let mut link = Self { notes, early: None, writer: Box::new(writer) };
        // If the other side has gone already, the next call says so.
        _ = link.write(&Line::Hello { command: N::COMMAND.into(), version: N::VERSION });
        link
    }

    pub fn send(&mut self, note: &N) -> Result<()> {
        self.write(&Line::Note(note)).map_err(|_| self.explain(gone()))
    }

    /// Tells the other side, if it is still there, why this one stops.
    pub fn fail(&mut self, error: &Error) {
        _ = self.write(&Line::Failed(format!("{error:#}")));
    }

    fn write(&mut self, line: &Line<&N>) -> Result<()> {
        self.writer.write_all((serde_json::to_string(line)? + "\n").as_bytes())?;
        Ok(self.writer.flush()?)
    }

    /// Waits for the next note.
    pub fn recv(&mut self, timeout: Duration) -> Result<N> {
        self.try_recv(timeout)?.ok_or_else(|| silent(timeout))
    }

    /// The same, where silence is no error.
    pub fn try_recv(&mut self, timeout: Duration) -> Result<Option<N>> {
        match self.early.take().map_or_else(|| self.notes.recv_timeout(timeout), |it| Ok(Ok(it))) {
            Ok(note) => note.map(Some),
            Err(RecvTimeoutError::Timeout) => Ok(None),
            Err(RecvTimeoutError::Disconnected) => Err(gone()),
        }
    }

    /// Fails if the other side has failed or gone. It never blocks.
    pub fn check(&mut self) -> Result<()> {
        match self.notes.try_recv() {
            Ok(note) => self.early = Some(note?),
            Err(TryRecvError::Empty) => {}
            Err(TryRecvError::Disconnected) => return Err(gone()),
        }
        Ok(())
    }

    /// Replaces `symptom` by the other side's failure or death, if that shows within a moment.
    pub fn explain(&mut self, symptom: Error) -> Error {
        self.early = None;
        self.try_recv(LAG).err().unwrap_or(symptom)
    }
}

fn lines(reader: impl Read) -> impl Iterator<Item = Vec<u8>> {
    let mut reader = BufReader::new(reader);
    iter::from_fn(move || {
        let mut line = Vec::new();
        let read = (&mut reader).take(MAX_LINE).read_until(b'\n', &mut line);
        read.is_ok_and(|len| len > 0).then_some(line)
    })
}

fn parse<N: DeserializeOwned>(line: &[u8]) -> Result<Line<N>> {
    serde_json::from_slice(line)
        .map_err(|why| anyhow!("the other process is not understood: {why}"))
}

fn check_hello<N: Protocol>(line: &[u8]) -> Result<()> {
    match parse::<IgnoredAny>(line)? {
        Line::Hello { command, .. } if command != N::COMMAND => {
            bail!("the other process is `efa {command}`, and this one `efa {}`", N::COMMAND)
        }
        Line::Hello { command, version } if version != N::VERSION => {
            bail!("the other `efa {command}` speaks version {version}, and this one {}", N::VERSION)
        }
        Line::Hello { .. } => Ok(()),
        _ => bail!("the other process did not say what it is"),
    }
}

fn note<N: Protocol>(line: &[u8]) -> Result<N> {
    match parse(line)? {
        Line::Note(note) => Ok(note),
        Line::Failed(why) => bail!("the other process failed: {why}"),
        Line::Hello { .. } => bail!("the other process has started again"),
    }
}

fn gone() -> Error {
    anyhow!("the other process has died")
}

pub fn silent(time: Duration) -> Error {
    anyhow!("the other process has not answered for {}", humantime::format_duration(time))
}

#[cfg(test)]
mod tests {
    use super::*;

    impl Protocol for () {
        const COMMAND: &str = "perf";
        const VERSION: u32 = 1;
    }

    #[test]
    fn another_command_or_version_is_named() {
        for (command, version, expected) in [
            ("perf", 2, "the other `efa perf` speaks version 2, and this one 1"),
            ("doctor", 1, "the other process is `efa doctor`, and this one `efa perf`"),
        ] {
            let hello = serde_json::to_vec(&Line::<()>::Hello { command: command.into(), version });
            let mut link =
                Link::<()>::construct(std::io::Cursor::new(hello.unwrap()), std::io::sink());
            assert_eq!(link.recv(Duration::from_secs(60)).unwrap_err().to_string(), expected);
        }
    }
}
