//! Starts the ranks of a case, serves their barriers, and checks how they end.

use std::io::{self, PipeReader, PipeWriter, Write};
use std::path::PathBuf;
use std::process::{Child, Command};
use std::sync::mpsc::{self, Receiver};
use std::time::{Duration, Instant};
use std::{env, thread};

use anyhow::{Context, Result, bail, ensure};
use efa_rdm::device::sim::SimNet;
use efa_rdm::{Fabric, Settings};

use crate::cases::Case;
use crate::channel::{self, GATHER, KILL, PASS};
use crate::device::{Device, Ranks};
use crate::rank::{self, TIME_LIMIT};

/// One run of one case.
pub struct Job {
    members: Vec<Member>,
    /// A rank's next line, or `None` when it has ended.
    events: Receiver<(usize, Option<String>)>,
    net: Option<SimNet>,
}

/// What the job knows of a rank.
struct Member {
    answers: PipeWriter,
    process: Option<Child>,
    state: State,
}

#[derive(PartialEq, Eq)]
enum State {
    Running,
    Gathering(String),
    /// The process has passed, or was killed at its own request.
    Leaving,
    Gone,
}

impl Job {
    pub fn open(device: &Device, case: &'static Case, launcher: &str) -> Result<Self> {
        let (sender, events) = mpsc::channel();
        let mut job = Self { members: Vec::new(), events, net: None };
        for id in 0..case.ranks {
            let ((input, answers), (requests, output)) = (io::pipe()?, io::pipe()?);
            let process = job.start(device, case, (id, launcher), (input, output))?;
            job.members.push(Member { answers, process, state: State::Running });
            let sender = sender.clone();
            let mut events = channel::lines(requests).map(Some).chain([None]);
            thread::spawn(move || events.try_for_each(|line| sender.send((id, line))));
        }
        Ok(job)
    }

    /// Serves the ranks until all have passed or one has failed. Dropping kills what is left.
    pub fn close(mut self) -> Result<()> {
        // Later than the ranks' own deadline, since they can say what they were waiting for.
        let deadline = Instant::now() + TIME_LIMIT + Duration::from_secs(5);
        while self.members.iter().any(|member| member.state != State::Gone) {
            let event = self.events.recv_timeout(deadline - Instant::now());
            let (id, line) = event.with_context(|| format!("ranks {:?} hang", self.running()))?;
            self.members[id].handle_line(line).with_context(|| format!("rank {id}"))?;
            self.answer_if_gathered();
        }
        let violations = self.net.as_ref().map(SimNet::violations).unwrap_or_default();
        ensure!(violations.is_empty(), "memory was misused: {violations:?}");
        Ok(())
    }

    fn start(
        &mut self,
        device: &Device,
        case: &'static Case,
        (id, launcher): (usize, &str),
        (input, output): (PipeReader, PipeWriter),
    ) -> Result<Option<Child>> {
        match device.ranks {
            Ranks::Processes(settings) => {
                let launcher = launcher.replace("{}", &id.to_string());
                let mut words = Vec::from_iter(launcher.split_whitespace().map(PathBuf::from));
                words.push(env::current_exe()?);
                let mut command = Command::new(&words[0]);
                command.args(&words[1..]);
                command.args(["rank", case.name, &id.to_string()]).envs(settings.iter().copied());
                Ok(Some(command.stdin(input).stdout(output).spawn()?))
            }
            Ranks::Threads(attr) => {
                let device = self.net.get_or_insert_with(|| SimNet::open(attr())).device();
                let fabric = Settings::from_env().map(|it| Fabric::from_device(device, it));
                thread::spawn(move || rank::run_child(case, id, fabric, input, output));
                Ok(None)
            }
        }
    }

    fn running(&self) -> Vec<usize> {
        let is_running = |member: &Member| matches!(member.state, State::Running | State::Leaving);
        (0..self.members.len()).filter(|&id| is_running(&self.members[id])).collect()
    }

    fn answer_if_gathered(&mut self) {
        let words = self.members.iter().map(|member| match &member.state {
            State::Gathering(word) => Some(word.as_str()),
            State::Gone => Some("-"),
            State::Running | State::Leaving => None,
        });
        let Some(line) = words.collect::<Option<Vec<_>>>().map(|it| it.join(" ")) else { return };
        for member in self.members.iter_mut().filter(|member| member.state != State::Gone) {
            member.state = State::Running;
            // If it has died, its next event says so.
            _ = writeln!(member.answers, "{line}");
        }
    }
}

impl Drop for Job {
    fn drop(&mut self) {
        for process in self.members.iter_mut().filter_map(|member| member.process.as_mut()) {
            _ = process.kill();
            _ = process.wait();
        }
    }
}

impl Member {
    fn handle_line(&mut self, line: Option<String>) -> Result<()> {
        self.state = match line.as_deref() {
            Some(PASS) => State::Leaving,
            Some(KILL) => {
                self.process.as_mut().context("a thread cannot be killed")?.kill()?;
                State::Leaving
            }
            Some(line) => match line.strip_prefix(GATHER) {
                Some(word) => State::Gathering(word.to_owned()),
                None => bail!("{line}"),
            },
            None => {
                let status = self.process.as_mut().map(Child::wait).transpose()?;
                let how = status.map_or("a panic".to_owned(), |status| status.to_string());
                ensure!(self.state == State::Leaving, "it ended early, with {how}");
                State::Gone
            }
        };
        Ok(())
    }
}
