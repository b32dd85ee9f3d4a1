//! `cargo xtask bench --udp`: ours with shared memory off, beside libfabric's `tcp` and bare UDP.

use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result};

use super::comparison::Comparison;
use super::point::Point;
use super::rig::{Contender, Rig};
use super::sample::Sample;
use super::{Options, page};
use crate::process::{MINUTE, capture};
use crate::workspace::Workspace;
use crate::{cc, packages};

const HEADER: &str = "\
| MTU | Test | efa-rs | libfabric tcp | Times faster | Bare UDP | Hop, ns | Pairs |
| ---: | --- | ---: | ---: | ---: | ---: | ---: | ---: |";
const POINTS: [(&str, usize); 5] =
    [("lat", 8), ("lat", 64 << 10), ("bw", 8), ("bw", 64 << 10), ("bw", 1 << 20)];

pub fn run(workspace: &Workspace, options: &Options) -> Result<()> {
    let points = Vec::from(POINTS.map(|(test, size)| Point { test, size }));
    let points = options.filter.clone().unwrap_or_default().select(points, Point::name)?;
    let (rig, limits) = (Rig::build(workspace)?, workspace.scratch("bench")?.join("limits"));
    capture(&mut cc::compile_benchmark(workspace, &limits), MINUTE)?;
    let (mut rows, mut table) = (Vec::new(), HEADER.to_owned());
    println!("{HEADER}");
    for (mtu, &point) in
        [65536, 1500].into_iter().flat_map(|mtu| points.iter().map(move |it| (mtu, it)))
    {
        let run = |contender| match contender {
            Contender::Ring => floor(&limits, mtu, point),
            _ => Sample::parse(&on_loopback(mtu, &contestant(&rig, contender, point)?)?),
        };
        let mut row =
            Comparison::measure(point, options.rounds.get(), run).context(point.name())?;
        row.ring.take_if(|floor| floor.ns == 0.0);
        let line = format!("| {mtu} {}", page::row(&row));
        println!("{line}");
        table = format!("{table}\n{line}");
        rows.push(row);
    }
    let caption = page::caption(&rows, options.rounds.get());
    let caption = caption.replace("`shm`", "`tcp`").replace("xtask bench", "xtask bench --udp");
    println!("\n{caption}");
    if !options.dry_run && options.filter.is_none() {
        let path = workspace.root().join("docs/udp.md");
        let text = page::replace(&fs::read_to_string(&path)?, &format!("{table}\n\n{caption}"))?;
        fs::write(&path, text)?;
    }
    Ok(())
}

fn contestant(rig: &Rig, contender: Contender, point: Point) -> Result<Command> {
    let mut command = rig.command(contender, point)?;
    match contender {
        Contender::Ours => {
            command.envs([("FI_EFA_BACKEND", "udp"), ("FI_EFA_ENABLE_SHM_TRANSFER", "no")])
        }
        // The last `-p` counts.
        _ => command.args(["-p", "tcp"]),
    };
    command.env_remove("FI_EFA_UDP_IFACE");
    Ok(command)
}

/// Sockets without a protocol, where `limits` has a test that is comparable.
fn floor(limits: &Path, mtu: u32, point: Point) -> Result<Sample> {
    let (test, size) = match (point.test, point.size, mtu) {
        ("lat", 8, _) => ("udp_lat", 8),
        ("bw", 65536.., 65536) => ("udp_bw", 65507),
        _ => return Ok(Sample::default()),
    };
    let output = on_loopback(65536, Command::new(limits).args(["-T", "50", test]))?;
    let line = output.lines().find(|line| line.contains(&format!("\"size\":{size},")));
    let mut sample = Sample::parse(line.context("limits lacks a test")?)?;
    sample.ns *= point.size as f64 / f64::from(size);
    Ok(sample)
}

/// Runs `command` in a network namespace of its own, whose loopback has this MTU.
fn on_loopback(mtu: u32, command: &Command) -> Result<String> {
    let mut outer = packages::unshare()?;
    outer.args(["sh", "-c", &format!(r#"ip link set lo up mtu {mtu} && exec "$@""#), "sh"]);
    outer.arg(command.get_program()).args(command.get_args());
    for (name, value) in command.get_envs() {
        match value {
            Some(value) => outer.env(name, value),
            None => outer.env_remove(name),
        };
    }
    capture(&mut outer, MINUTE)
}
