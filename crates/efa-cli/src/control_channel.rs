//! The out-of-band control channel between two `efa` processes: one JSON value on each line.

use std::io::{BufRead, BufReader, Read, Write};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, TryRecvError};
use std::time::Duration;
use std::{iter, thread};

use anyhow::{Error, Result, anyhow, bail};
use serde::de::{DeserializeOwned, IgnoredAny};
use serde::{Deserialize, Serialize};

/// The longest line that is read, in bytes.
const MAX_LINE: u64 = 1 << 16;
/// How long to wait for the peer's explanation after its failure has shown on the device.
pub const EXPLANATION_DELAY: Duration = Duration::from_millis(500);

/// The control messages of one subcommand.
pub trait Protocol: Serialize + DeserializeOwned + Send + 'static {
    const COMMAND: &str;
    /// The version of the messages and their meaning. Both sides must have the same.
    const VERSION: u32;
}

#[derive(Serialize, Deserialize)]
enum Line<N> {
    /// The first line from each side.
    Hello { command: String, version: u32 },
    #[serde(rename = "Note")]
    Message(N),
    /// The last line from a side that has failed, with the reason.
    Failed(String),
}

/// One end of the channel.
pub struct ControlChannel<N> {
    messages: Receiver<Result<N>>,
    /// A message that [`check`](Self::check) has read, and that `recv` has not yet returned.
    early: Option<N>,
    writer: Box<dyn Write>,
}

impl<N: Protocol> ControlChannel<N> {
    /// Starts a reader thread, so that a polling loop can notice the peer's death without blocking.
    pub fn construct(reader: impl Read + Send + 'static, writer: impl Write + 'static) -> Self {
        let (sender, messages) = mpsc::sync_channel(4);
        thread::spawn(move || {
            let mut lines = lines(reader);
            match lines.next().map(|first| check_hello::<N>(&first)) {
                Some(Err(error)) => sender.send(Err(error)),
                _ => lines.try_for_each(|line| sender.send(message(&line))),
            }
        });
        let mut control = Self { messages, early: None, writer: Box::new(writer) };
        // If the peer is already gone, the next call reports it.
        _ = control.write(&Line::Hello { command: N::COMMAND.into(), version: N::VERSION });
        control
    }

    pub fn send(&mut self, message: &N) -> Result<()> {
        self.write(&Line::Message(message)).map_err(|_| self.explain(gone()))
    }

    /// Tells the peer, if it is still there, why this side stops.
    pub fn fail(&mut self, error: &Error) {
        _ = self.write(&Line::Failed(format!("{error:#}")));
    }

    fn write(&mut self, line: &Line<&N>) -> Result<()> {
        self.writer.write_all((serde_json::to_string(line)? + "\n").as_bytes())?;
        Ok(self.writer.flush()?)
    }

    /// Waits for the next message, and fails after `timeout`.
    pub fn recv(&mut self, timeout: Duration) -> Result<N> {
        self.try_recv(timeout)?.ok_or_else(|| timed_out(timeout))
    }

    /// Waits for the next message, and returns `None` after `timeout`.
    pub fn try_recv(&mut self, timeout: Duration) -> Result<Option<N>> {
        match self.early.take().map_or_else(|| self.messages.recv_timeout(timeout), |it| Ok(Ok(it)))
        {
            Ok(message) => message.map(Some),
            Err(RecvTimeoutError::Timeout) => Ok(None),
            Err(RecvTimeoutError::Disconnected) => Err(gone()),
        }
    }

    /// Fails if the peer has failed or exited. It never blocks.
    pub fn check(&mut self) -> Result<()> {
        match self.messages.try_recv() {
            Ok(message) => self.early = Some(message?),
            Err(TryRecvError::Empty) => {}
            Err(TryRecvError::Disconnected) => return Err(gone()),
        }
        Ok(())
    }

    /// Returns the peer's failure or death if that is reported soon, and otherwise `symptom`.
    pub fn explain(&mut self, symptom: Error) -> Error {
        self.early = None;
        self.try_recv(EXPLANATION_DELAY).err().unwrap_or(symptom)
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
        .map_err(|why| anyhow!("the other process's message cannot be parsed: {why}"))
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
        _ => bail!("the other process did not identify itself"),
    }
}

fn message<N: Protocol>(line: &[u8]) -> Result<N> {
    match parse(line)? {
        Line::Message(message) => Ok(message),
        Line::Failed(why) => bail!("the other process failed: {why}"),
        Line::Hello { .. } => bail!("the other process has started again"),
    }
}

fn gone() -> Error {
    anyhow!("the other process has died")
}

pub fn timed_out(time: Duration) -> Error {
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
            let mut control = ControlChannel::<()>::construct(
                std::io::Cursor::new(hello.unwrap()),
                std::io::sink(),
            );
            assert_eq!(control.recv(Duration::from_secs(60)).unwrap_err().to_string(), expected);
        }
    }
}
