//! The out-of-band channel between a rank and its job, one line at a time.

use std::io::{BufRead, BufReader, Read, Write};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::thread;
use std::time::Duration;

use anyhow::{Result, bail};

/// Followed by a word. The answer, once all remaining ranks have asked, is their words in order.
pub const GATHER: &str = "gather ";
/// The rank asks to be killed.
pub const KILL: &str = "kill";
/// The rank's last line if it passed. Any line but these three says why it failed.
pub const PASS: &str = "pass";

/// A rank's end of the channel.
pub struct Channel {
    answers: Receiver<String>,
    writer: Box<dyn Write>,
}

impl Channel {
    pub fn construct(reader: impl Read + Send + 'static, writer: impl Write + 'static) -> Self {
        let (sender, answers) = mpsc::channel();
        thread::spawn(move || lines(reader).try_for_each(|line| sender.send(line)));
        Self { answers, writer: Box::new(writer) }
    }

    pub fn send(&mut self, line: &str) -> Result<()> {
        Ok(writeln!(self.writer, "{line}")?)
    }

    /// The job's answer, if it comes within `timeout`.
    pub fn answer(&self, timeout: Duration) -> Result<Option<String>> {
        match self.answers.recv_timeout(timeout) {
            Err(RecvTimeoutError::Disconnected) => bail!("the job has ended"),
            answer => Ok(answer.ok()),
        }
    }
}

pub fn lines(reader: impl Read) -> impl Iterator<Item = String> {
    BufReader::new(reader).lines().map_while(Result::ok)
}
