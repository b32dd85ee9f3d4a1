//! The path to another host. Both sides take the same steps, and come to the same findings.

mod advice;
mod side;

use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, bail};
use efa_rdm::{Error, Fabric, FiAddr};
use serde::{Deserialize, Serialize};

use self::side::Side;
use super::exchange::{Exchange, SIZES};
use super::finding::Finding;
use super::machine::Machine;
use super::report::Report;
use crate::link::{LAG, Link, Protocol};
use crate::{remote, units};

const CONTROL: &str = "control";
const PEER: &str = "peer";
const PATH: &str = "path";
/// Between polls. Nothing is timed, and a hung job may need the core.
const NAP: Duration = Duration::from_micros(200);

/// How the two sides find each other.
#[derive(Clone, Copy)]
pub enum Meeting<'a> {
    Call(&'a str),
    Listen(&'a str),
}

#[derive(Serialize, Deserialize)]
enum Note {
    /// The first from each side.
    Ready(Side),
    /// The other side's message of this step has come, and is right.
    Arrived,
    /// This side gives up on the step: for its endpoint's error, or else for lack of time.
    Stuck(Option<String>),
}

impl Protocol for Note {
    const COMMAND: &str = "doctor";
    const VERSION: u32 = 1;
}

/// Two endpoints that know each other.
struct Path {
    link: Link<Note>,
    exchange: Exchange,
    peer: FiAddr,
    timeout: Duration,
}

pub fn check(
    meeting: Meeting,
    timeout: Duration,
    machine: &Machine,
    fabric: &Result<Fabric, Error>,
    report: &mut Report,
) {
    let is_ec2 = machine.instance_type().is_some();
    let mut walk = || {
        let link = connect(meeting, timeout, is_ec2, report)?;
        let mut path = Path::construct(link, fabric, timeout, report)?;
        SIZES.into_iter().try_for_each(|size| path.step(size, is_ec2).map(|it| report.add(it)))
    };
    if let Err(failure) = walk() {
        report.add(failure);
    }
}

fn connect(
    meeting: Meeting,
    timeout: Duration,
    is_ec2: bool,
    report: &mut Report,
) -> Result<Link<Note>, Finding> {
    let (link, other) = match meeting {
        Meeting::Call(host) => remote::connect(host, timeout)
            .map_err(|error| Finding::fail(CONTROL, &error, advice::uncalled(&error, is_ec2)))?,
        Meeting::Listen(place) => remote::accept(place).map_err(|error| {
            Finding::fail(CONTROL, error, "Give --listen a free port, or an address of this host.")
        })?,
    };
    report.add(Finding::ok(CONTROL, format_args!("connected to {other} over TCP")));
    Ok(link)
}

impl Path {
    fn construct(
        mut link: Link<Note>,
        fabric: &Result<Fabric, Error>,
        timeout: Duration,
        report: &mut Report,
    ) -> Result<Self, Finding> {
        let fabric = fabric.as_ref().map_err(Error::clone);
        let exchange =
            fabric.and_then(|it| Exchange::construct(it.settings())).map_err(|error| {
                link.fail(&error.into());
                // Leaving with its words unread would reset the connection, and lose ours.
                _ = link.try_recv(LAG);
                Finding::fail(PEER, "this host has no endpoint for it", "Mend the check `device`.")
            })?;
        let ours = Side::of(&exchange);
        let theirs = introduce(&mut link, &ours, timeout).map_err(|error| {
            Finding::fail(PEER, error, "Run the same `efa doctor` there, and mend what it finds.")
        })?;
        let agreement = ours.compare(&theirs)?;
        let addr = theirs.addr.parse().context("its address is not understood");
        let peer = addr.and_then(|addr| Ok(exchange.meet(addr)?)).map_err(|error| {
            link.fail(&error);
            Finding::fail(PEER, error, "Mend what that names, on both hosts.")
        })?;
        report.add(agreement);
        Ok(Self { link, exchange, peer, timeout })
    }

    fn step(&mut self, size: usize, is_ec2: bool) -> Result<Finding, Finding> {
        let device = self.exchange.ep().av().domain().device().attr();
        let what = format!("{} over {}", units::size(size), device.name);
        let advice = advice::blocked(size, device.backend, is_ec2);
        let swapped = self.swap(size).map_err(|error| {
            self.link.fail(&error);
            Finding::fail(PATH, format_args!("{what}: {error:#}"), "Mend what that names.")
        })?;
        match swapped {
            Ok(()) => Ok(Finding::ok(PATH, format_args!("{what} went each way"))),
            Err(why) => Err(Finding::fail(PATH, format_args!("{what}: {why}"), advice)),
        }
    }

    /// The inner error is the network's, and the outer one a host's.
    fn swap(&mut self, size: usize) -> Result<Result<(), String>> {
        self.exchange.start(self.peer, size)?;
        let (deadline, mut has_come, mut has_gone) = (Instant::now() + self.timeout, false, false);
        while !(has_come && has_gone) {
            let polled = self.exchange.poll();
            if matches!(polled, Ok(true)) && !has_come {
                self.link.send(&Note::Arrived)?;
                has_come = true;
            }
            // The other side closes its endpoint as it ends, and its last note says how it went.
            match self.link.try_recv(if polled.is_ok() { NAP } else { LAG })? {
                Some(Note::Arrived) if !has_gone => has_gone = true,
                Some(Note::Stuck(Some(why))) => {
                    return Ok(Err(format!("on the other host, {why}")));
                }
                Some(Note::Stuck(None)) => return Ok(Err(silence(has_come, has_gone))),
                Some(_) => bail!("the other process is out of step"),
                None => {}
            }
            if !(has_come && has_gone) && (polled.is_err() || Instant::now() > deadline) {
                let error = polled.err().map(|error| format!("{error:#}"));
                _ = self.link.send(&Note::Stuck(error.clone()));
                return Ok(Err(error.unwrap_or_else(|| silence(has_come, has_gone))));
            }
        }
        Ok(Ok(()))
    }
}

fn introduce(link: &mut Link<Note>, ours: &Side, timeout: Duration) -> Result<Side> {
    link.send(&Note::Ready(ours.clone()))?;
    match link.recv(timeout)? {
        Note::Ready(theirs) => Ok(theirs),
        _ => Err(anyhow!("the other process did not begin with its address")),
    }
}

fn silence(has_come: bool, has_gone: bool) -> String {
    let what = match (has_come, has_gone) {
        (true, _) => "it came from the other host, but did not get there",
        (_, true) => "it got to the other host, but did not come from there",
        _ => "nothing arrived either way",
    };
    format!("{what} in time")
}
