//! Checks the path to another host. Both sides take the same steps, and report the same findings.

mod advice;
mod host_info;

use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, bail};
use efa_rdm::{Error, Fabric, FiAddr};
use serde::{Deserialize, Serialize};

use self::host_info::HostInfo;
use super::exchange::{Exchange, SIZES};
use super::finding::Finding;
use super::machine::Machine;
use super::report::Report;
use crate::control_channel::{ControlChannel, EXPLANATION_DELAY, Protocol};
use crate::{remote, units};

const CONTROL: &str = "control";
const PEER: &str = "peer";
const PATH: &str = "path";
/// The sleep between polls. Nothing is timed here, and a hung job may need the core.
const POLL_INTERVAL: Duration = Duration::from_micros(200);

/// Whether this side connects to a host or listens on an address.
#[derive(Clone, Copy)]
pub enum Role<'a> {
    Connect(&'a str),
    Listen(&'a str),
}

#[derive(Serialize, Deserialize)]
enum Message {
    /// The first message from each side.
    Ready(HostInfo),
    /// The peer's message of this step has arrived, and is correct.
    Arrived,
    /// This side gives up on the step, with its endpoint's error or with `None` for a timeout.
    #[serde(rename = "Stuck")]
    GaveUp(Option<String>),
}

impl Protocol for Message {
    const COMMAND: &str = "doctor";
    const VERSION: u32 = 1;
}

/// This side's endpoint, with the peer in its address vector.
struct Path {
    control: ControlChannel<Message>,
    exchange: Exchange,
    peer: FiAddr,
    timeout: Duration,
}

pub fn check(
    role: Role,
    timeout: Duration,
    machine: &Machine,
    fabric: &Result<Fabric, Error>,
    report: &mut Report,
) {
    let is_ec2 = machine.instance_type().is_some();
    let mut run = || {
        let control = connect(role, timeout, is_ec2, report)?;
        let mut path = Path::construct(control, fabric, timeout, report)?;
        SIZES.into_iter().try_for_each(|size| path.step(size, is_ec2).map(|it| report.add(it)))
    };
    if let Err(failure) = run() {
        report.add(failure);
    }
}

fn connect(
    role: Role,
    timeout: Duration,
    is_ec2: bool,
    report: &mut Report,
) -> Result<ControlChannel<Message>, Finding> {
    let (control, other) = match role {
        Role::Connect(host) => remote::connect(host, timeout)
            .map_err(|error| Finding::fail(CONTROL, &error, advice::unreachable(&error, is_ec2)))?,
        Role::Listen(address) => remote::accept(address).map_err(|error| {
            Finding::fail(CONTROL, error, "Give --listen a free port, or an address of this host.")
        })?,
    };
    report.add(Finding::ok(CONTROL, format_args!("connected to {other} over TCP")));
    Ok(control)
}

impl Path {
    fn construct(
        mut control: ControlChannel<Message>,
        fabric: &Result<Fabric, Error>,
        timeout: Duration,
        report: &mut Report,
    ) -> Result<Self, Finding> {
        let fabric = fabric.as_ref().map_err(Error::clone);
        let exchange =
            fabric.and_then(|it| Exchange::construct(it.settings())).map_err(|error| {
                control.fail(&error.into());
                // Closing with unread data would reset the connection, and the peer would miss our
                // error.
                _ = control.try_recv(EXPLANATION_DELAY);
                Finding::fail(PEER, "this host has no endpoint for it", "Fix the check `device`.")
            })?;
        let ours = HostInfo::of(&exchange);
        let theirs = exchange_info(&mut control, &ours, timeout).map_err(|error| {
            Finding::fail(PEER, error, "Run the same `efa doctor` there, and fix what it finds.")
        })?;
        let agreement = ours.compare(&theirs)?;
        let addr = theirs.addr.parse().context("its address cannot be parsed");
        let peer = addr.and_then(|addr| Ok(exchange.insert(addr)?)).map_err(|error| {
            control.fail(&error);
            Finding::fail(PEER, error, "Fix that error, on both hosts.")
        })?;
        report.add(agreement);
        Ok(Self { control, exchange, peer, timeout })
    }

    fn step(&mut self, size: usize, is_ec2: bool) -> Result<Finding, Finding> {
        let device = self.exchange.ep().av().domain().device().attr();
        let what = format!("{} over {}", units::size(size), device.name);
        let advice = advice::blocked(size, device.backend, is_ec2);
        let swapped = self.swap(size).map_err(|error| {
            self.control.fail(&error);
            Finding::fail(PATH, format_args!("{what}: {error:#}"), "Fix that error.")
        })?;
        match swapped {
            Ok(()) => Ok(Finding::ok(PATH, format_args!("{what} went each way"))),
            Err(why) => Err(Finding::fail(PATH, format_args!("{what}: {why}"), advice)),
        }
    }

    /// Exchanges one message each way. The inner error is the network's, and the outer one a
    /// host's.
    fn swap(&mut self, size: usize) -> Result<Result<(), String>> {
        self.exchange.start(self.peer, size)?;
        let (deadline, mut received, mut delivered) = (Instant::now() + self.timeout, false, false);
        while !(received && delivered) {
            let polled = self.exchange.poll();
            if matches!(polled, Ok(true)) && !received {
                self.control.send(&Message::Arrived)?;
                received = true;
                // The peer may exit as soon as it has that message, so do not read from it again.
                if delivered {
                    break;
                }
            }
            // A peer closes its endpoint when it exits, so on an error wait for its last message.
            match self.control.try_recv(if polled.is_ok() {
                POLL_INTERVAL
            } else {
                EXPLANATION_DELAY
            })? {
                Some(Message::Arrived) if !delivered => delivered = true,
                Some(Message::GaveUp(Some(why))) => {
                    return Ok(Err(format!("on the other host, {why}")));
                }
                Some(Message::GaveUp(None)) => return Ok(Err(timeout_text(received, delivered))),
                Some(_) => bail!("the other process sent an unexpected message"),
                None => {}
            }
            if !(received && delivered) && (polled.is_err() || Instant::now() > deadline) {
                let error = polled.err().map(|error| format!("{error:#}"));
                _ = self.control.send(&Message::GaveUp(error.clone()));
                return Ok(Err(error.unwrap_or_else(|| timeout_text(received, delivered))));
            }
        }
        Ok(Ok(()))
    }
}

fn exchange_info(
    control: &mut ControlChannel<Message>,
    ours: &HostInfo,
    timeout: Duration,
) -> Result<HostInfo> {
    control.send(&Message::Ready(ours.clone()))?;
    match control.recv(timeout)? {
        Message::Ready(theirs) => Ok(theirs),
        _ => Err(anyhow!("the other process did not begin with its address")),
    }
}

fn timeout_text(received: bool, delivered: bool) -> String {
    let what = match (received, delivered) {
        (true, _) => "the other host's message arrived, but ours did not reach it",
        (_, true) => "our message reached the other host, but none came back",
        _ => "nothing arrived either way",
    };
    format!("{what} in time")
}
