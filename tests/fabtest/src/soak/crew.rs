//! The processes of a soak.

use std::env;
use std::io::Write;
use std::process::{Child, Command, Stdio};
use std::sync::mpsc::{self, Receiver, Sender};
use std::thread;

use anyhow::{Context, Result, bail, ensure};

use super::{COUNTS, HELLO, LOST, PATIENCE, PLACES, SURVIVORS, place_of};
use crate::footprint::Footprint;
use crate::link;

/// A process's next line, or `None` when it has ended.
type Event = (u64, Option<String>);

pub struct Crew {
    members: [Option<Member>; PLACES],
    hired: u64,
    settings: &'static [(&'static str, &'static str)],
    events: (Sender<Event>, Receiver<Event>),
}

struct Member {
    id: u64,
    process: Child,
    hello: String,
}

impl Crew {
    pub fn construct(settings: &'static [(&'static str, &'static str)]) -> Self {
        Self { members: Default::default(), hired: 0, settings, events: mpsc::channel() }
    }

    /// Starts the next process, kills the one whose place it takes, and introduces it.
    pub fn hire(&mut self) -> Result<()> {
        let (id, place, sender) = (self.hired, place_of(self.hired), self.events.0.clone());
        self.hired += 1;
        self.kill(place)?;
        let mut command = Command::new(env::current_exe()?);
        command.args(["soaker", &id.to_string()]).envs(self.settings.iter().copied());
        let mut process = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?;
        let lines = link::lines(process.stdout.take().context("it has no output")?);
        thread::spawn(move || {
            lines.map(Some).chain([None]).try_for_each(|it| sender.send((id, it)))
        });
        self.members[place] = Some(Member { id, process, hello: String::new() });

        let hello = format!("{HELLO}{}", self.hear(id, HELLO)?);
        for other in (0..PLACES).filter(|&other| other != place) {
            if let Some(theirs) = self.members[other].as_ref().map(|it| it.hello.clone()) {
                self.tell(other, &hello)?;
                self.tell(place, &theirs)?;
            }
        }
        self.member(place)?.hello = hello;
        Ok(())
    }

    pub fn kill_victims(&mut self) -> Result<()> {
        (SURVIVORS..PLACES).try_for_each(|place| self.kill(place))
    }

    /// All that was said while it lived is judged first.
    fn kill(&mut self, place: usize) -> Result<()> {
        while let Ok(event) = self.events.1.try_recv() {
            self.judge(event)?;
        }
        self.members[place].take().map_or(Ok(()), Member::kill)
    }

    /// Returns the counts with which a survivor answers.
    pub fn ask(&mut self, place: usize, line: &str) -> Result<String> {
        self.tell(place, line)?;
        self.hear(place as u64, COUNTS)
    }

    pub fn footprint(&mut self, place: usize) -> Result<Footprint> {
        Footprint::of(self.member(place)?.process.id())
    }

    fn member(&mut self, place: usize) -> Result<&mut Member> {
        self.members[place].as_mut().context("the place is empty")
    }

    fn tell(&mut self, place: usize, line: &str) -> Result<()> {
        let input = self.member(place)?.process.stdin.as_mut().context("it has no input")?;
        // If it has died, its next event says so.
        _ = input.write_all(format!("{line}\n").as_bytes());
        Ok(())
    }

    /// The rest of the next line from `id` that begins with `prefix`.
    fn hear(&mut self, id: u64, prefix: &str) -> Result<String> {
        loop {
            let event = self.events.1.recv_timeout(2 * PATIENCE);
            let (from, line) = event.with_context(|| format!("process {id} hangs"))?;
            match line.as_deref().and_then(|line| line.strip_prefix(prefix)) {
                Some(rest) if from == id => return Ok(rest.to_owned()),
                _ => self.judge((from, line))?,
            }
        }
    }

    fn judge(&self, (id, line): Event) -> Result<()> {
        let mut living = self.members.iter().flatten();
        match line.as_deref().map(|line| line.strip_prefix(LOST).ok_or(line)) {
            None => ensure!(living.all(|it| it.id != id), "process {id} has ended by itself"),
            Some(Err(line)) => bail!("process {id}: {line}"),
            Some(Ok(news)) => {
                let peer = news.split(' ').next().unwrap_or_default();
                let is_blamed = |it: &Member| it.hello.contains(peer);
                ensure!(!living.any(is_blamed), "process {id} blames a live peer: {news}");
            }
        }
        Ok(())
    }
}

impl Member {
    fn kill(mut self) -> Result<()> {
        ensure!(self.process.try_wait()?.is_none(), "process {} has ended by itself", self.id);
        self.process.kill()?;
        Ok(self.process.wait().map(drop)?)
    }
}

impl Drop for Crew {
    fn drop(&mut self) {
        self.members.iter_mut().filter_map(Option::take).for_each(|member| _ = member.kill());
    }
}
