//! The processes of a soak.

use std::env;
use std::io::Write;
use std::process::{Child, Command, Stdio};
use std::sync::mpsc::{self, Receiver, Sender};
use std::thread;

use anyhow::{Context, Result, bail, ensure};

use super::{COUNTS, HELLO, LOST, SLOTS, SURVIVORS, TIMEOUT, slot_of};
use crate::channel;
use crate::footprint::Footprint;

/// A process's next line, or `None` when it has ended.
type Event = (u64, Option<String>);

pub struct Supervisor {
    processes: [Option<Process>; SLOTS],
    spawned: u64,
    settings: &'static [(&'static str, &'static str)],
    events: (Sender<Event>, Receiver<Event>),
}

struct Process {
    id: u64,
    process: Child,
    hello: String,
}

impl Supervisor {
    pub fn construct(settings: &'static [(&'static str, &'static str)]) -> Self {
        Self { processes: Default::default(), spawned: 0, settings, events: mpsc::channel() }
    }

    /// Starts the next process, kills the one whose slot it takes, and exchanges addresses.
    pub fn spawn_next(&mut self) -> Result<()> {
        let (id, slot, sender) = (self.spawned, slot_of(self.spawned), self.events.0.clone());
        self.spawned += 1;
        self.kill(slot)?;
        let mut command = Command::new(env::current_exe()?);
        command.args(["worker", &id.to_string()]).envs(self.settings.iter().copied());
        let mut process = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?;
        let lines = channel::lines(process.stdout.take().context("it has no output")?);
        thread::spawn(move || {
            lines.map(Some).chain([None]).try_for_each(|it| sender.send((id, it)))
        });
        self.processes[slot] = Some(Process { id, process, hello: String::new() });

        let hello = format!("{HELLO}{}", self.wait_for(id, HELLO)?);
        for other in (0..SLOTS).filter(|&other| other != slot) {
            if let Some(theirs) = self.processes[other].as_ref().map(|it| it.hello.clone()) {
                self.send(other, &hello)?;
                self.send(slot, &theirs)?;
            }
        }
        self.process_in(slot)?.hello = hello;
        Ok(())
    }

    pub fn kill_replaceable(&mut self) -> Result<()> {
        (SURVIVORS..SLOTS).try_for_each(|slot| self.kill(slot))
    }

    /// The lines that were written while the process lived are checked first.
    fn kill(&mut self, slot: usize) -> Result<()> {
        while let Ok(event) = self.events.1.try_recv() {
            self.check_event(event)?;
        }
        self.processes[slot].take().map_or(Ok(()), Process::kill)
    }

    /// Returns the counts with which a survivor answers.
    pub fn request(&mut self, slot: usize, line: &str) -> Result<String> {
        self.send(slot, line)?;
        self.wait_for(slot as u64, COUNTS)
    }

    pub fn footprint(&mut self, slot: usize) -> Result<Footprint> {
        Footprint::of(self.process_in(slot)?.process.id())
    }

    fn process_in(&mut self, slot: usize) -> Result<&mut Process> {
        self.processes[slot].as_mut().context("the slot is empty")
    }

    fn send(&mut self, slot: usize, line: &str) -> Result<()> {
        let input = self.process_in(slot)?.process.stdin.as_mut().context("it has no input")?;
        // If it has died, its next event says so.
        _ = input.write_all(format!("{line}\n").as_bytes());
        Ok(())
    }

    /// The rest of the next line from `id` that begins with `prefix`.
    fn wait_for(&mut self, id: u64, prefix: &str) -> Result<String> {
        loop {
            let event = self.events.1.recv_timeout(2 * TIMEOUT);
            let (from, line) = event.with_context(|| format!("process {id} hangs"))?;
            match line.as_deref().and_then(|line| line.strip_prefix(prefix)) {
                Some(rest) if from == id => return Ok(rest.to_owned()),
                _ => self.check_event((from, line))?,
            }
        }
    }

    fn check_event(&self, (id, line): Event) -> Result<()> {
        let mut living = self.processes.iter().flatten();
        match line.as_deref().map(|line| line.strip_prefix(LOST).ok_or(line)) {
            None => ensure!(living.all(|it| it.id != id), "process {id} has ended by itself"),
            Some(Err(line)) => bail!("process {id}: {line}"),
            Some(Ok(report)) => {
                let peer = report.split(' ').next().unwrap_or_default();
                let is_reported = |it: &Process| it.hello.contains(peer);
                ensure!(
                    !living.any(is_reported),
                    "process {id} reports a live peer as dead: {report}"
                );
            }
        }
        Ok(())
    }
}

impl Process {
    fn kill(mut self) -> Result<()> {
        ensure!(self.process.try_wait()?.is_none(), "process {} has ended by itself", self.id);
        self.process.kill()?;
        Ok(self.process.wait().map(drop)?)
    }
}

impl Drop for Supervisor {
    fn drop(&mut self) {
        self.processes.iter_mut().filter_map(Option::take).for_each(|process| _ = process.kill());
    }
}
