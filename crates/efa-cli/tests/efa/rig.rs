//! Runs `efa`, with a deadline on every wait.

use std::io::{self, BufRead, BufReader, Read};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::mpsc;
use std::time::Duration;
use std::{env, thread};

use serde_json::Value;
use wait_timeout::ChildExt;

pub const DEADLINE: Duration = Duration::from_secs(120);

/// On shared memory, and with none of libfabric's variables from whoever runs the tests.
pub fn efa(args: &[&str], variables: &[(&str, &str)]) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_efa"));
    for (name, _) in env::vars_os().filter(|(name, _)| name.as_encoded_bytes().starts_with(b"FI_"))
    {
        command.env_remove(name);
    }
    command.args(args).env("FI_EFA_BACKEND", "shm").env("RUST_BACKTRACE", "1");
    command.envs(variables.iter().copied()).stdout(Stdio::piped()).stderr(Stdio::piped());
    command
}

#[derive(Debug)]
pub struct Ended {
    pub status: ExitStatus,
    pub out: String,
    pub errors: String,
}

impl Ended {
    #[track_caller]
    pub fn code(&self) -> i32 {
        self.status.code().expect("no signal ends it")
    }

    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.out).unwrap_or_else(|error| panic!("{error}: {self:?}"))
    }

    /// Asserts that it succeeded and printed nothing on standard error.
    #[track_caller]
    pub fn quietly(self) -> Self {
        assert!(self.status.success() && self.errors.is_empty(), "{self:?}");
        self
    }
}

pub fn run(args: &[&str], variables: &[(&str, &str)]) -> Ended {
    complete(&mut efa(args, variables))
}

pub fn complete(command: &mut Command) -> Ended {
    finish(command.spawn().unwrap())
}

/// Waits for `child` and its children, which all hold its error output open until they exit.
pub fn finish(mut child: Child) -> Ended {
    let (out, errors) = (drain(child.stdout.take()), drain(child.stderr.take()));
    let status = child.wait_timeout(DEADLINE).unwrap();
    _ = child.kill();
    Ended { status: status.expect("it ends in time"), out: out(), errors: errors() }
}

fn drain(pipe: Option<impl Read + Send + 'static>) -> impl FnOnce() -> String {
    aside(|| pipe.map(|pipe| io::read_to_string(pipe).unwrap()).unwrap_or_default())
}

/// Starts `work`. Calling the result waits for it.
fn aside<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> impl FnOnce() -> T {
    let (sender, receiver) = mpsc::channel();
    thread::spawn(move || sender.send(work()));
    move || receiver.recv_timeout(DEADLINE).expect("it ends in time")
}

/// Takes one line from a child's pipe, and leaves the rest.
pub fn first_line(pipe: &mut Option<impl Read + Send + 'static>) -> String {
    let (mut reader, mut line) = (BufReader::with_capacity(1, pipe.take().unwrap()), String::new());
    let (reader, line) =
        aside(move || reader.read_line(&mut line).map(|_| (reader, line)))().unwrap();
    *pipe = Some(reader.into_inner());
    line
}

/// Starts `efa ARGS --listen` on loopback, and returns where it listens.
pub fn listen(args: &[&str], variables: &[(&str, &str)]) -> (Child, String) {
    let mut listener = efa(args, variables).args(["--listen", "127.0.0.1:0"]).spawn().unwrap();
    let place = first_line(&mut listener.stderr).split(' ').nth(2).unwrap().to_owned();
    (listener, place)
}

/// A pipe that nobody reads any more.
pub fn closed_pipe() -> io::PipeWriter {
    io::pipe().unwrap().1
}
