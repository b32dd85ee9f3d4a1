//! `efa perf`: latency, message rate and bandwidth between two processes.
//!
//! The leader gives each [`Batch`](batch::Batch) to a follower over a [`Link`], and both play it.
//! The follower is a child on this host (`partner`), or listens on another (`remote`).

mod batch;
mod follower;
mod leader;
mod note;
mod partner;
mod payload;
mod player;
mod report;

use std::io::{self, ErrorKind};
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, Error, Result, anyhow, ensure};
use core_affinity::CoreId;
use efa_rdm::Domain;
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

use self::leader::Leader;
use self::note::{Link, Note};
use self::partner::Partner;
use self::report::Report;
use crate::{fabric, output, remote, units};

const MAX_SIZE: usize = 256 << 20;
/// How much later than the leader a listener may start.
const GRACE: Duration = Duration::from_secs(5);

const EXAMPLES: &str = "\
Examples:
  efa perf
  efa perf --sizes 8,64k,4MiB --time 1s
  efa perf --sizes 8 --json | jq '.results[0].latency_ns'
  taskset -c 2,6 efa perf        Choose the cores
  efa perf --listen              On one host, and then on another:
  efa perf HOST";

/// Measure latency, message rate and bandwidth between two processes, on this host or on two
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// The host on which `efa perf --listen` runs, with :PORT unless that is 7473
    #[arg(value_parser = parse_host)]
    host: Option<String>,
    /// Be the other end of one `efa perf HOST`; on every address and port 7473 unless told
    #[arg(long, value_name = "ADDRESS:PORT", num_args = 0..=1, default_missing_value = "")]
    #[arg(conflicts_with_all = ["host", "sizes", "time", "json"], value_parser = remote::parse_place)]
    listen: Option<String>,
    /// Message sizes, from 1 to 256m, with commas or spaces between; k and m are powers of 1024
    #[arg(long, value_parser = parse_sizes, default_value = "8,64,512,4k,16k,64k,256k,1m")]
    sizes: Vec<Sizes>,
    /// How long to run each of a size's two tests, from 1ms to 1min
    #[arg(long, value_parser = units::parse_time, default_value = "200ms")]
    time: Duration,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

/// What the leader tells the process that it starts.
#[derive(clap::Args)]
pub struct PartnerArgs {
    /// The core to run on.
    #[arg(long)]
    core: Option<usize>,
}

/// What one `--sizes` lists.
#[derive(Clone)]
struct Sizes(Vec<usize>);

fn parse_sizes(text: &str) -> Result<Sizes, String> {
    let sizes = units::split_sizes(text);
    if sizes.is_empty() {
        return Err("expected sizes such as 8,64k".to_owned());
    }
    // `1,024` would be read as 1 and 24 bytes.
    let is_padded = |size: &&String| matches!(size.as_bytes(), [b'0', b'0'..=b'9', ..]);
    if let Some(digits) = sizes.iter().find(is_padded) {
        return Err(format!("expected no leading zero in {digits}: a comma separates two sizes"));
    }
    sizes.iter().map(|size| parse_size(size)).collect::<Result<_, _>>().map(Sizes)
}

/// `--sizes 8 64k` without quotes leaves the second size here.
fn parse_host(text: &str) -> Result<String> {
    let why = "expected HOST or HOST:PORT. Join sizes with commas, as in --sizes 8,64k";
    ensure!(parse_size(text).is_err(), why);
    remote::parse_host(text)
}

fn parse_size(text: &str) -> Result<usize, String> {
    let size =
        Some(efa_core::internal::parse_size(text)?).filter(|size| (1..=MAX_SIZE).contains(size));
    size.ok_or_else(|| format!("expected 1 B to {}", units::size(MAX_SIZE)))
}

/// Leads the measurement, or follows one from another host.
pub fn run(args: &Args) -> Result<()> {
    let fabric = fabric::select()?;
    let domain = Domain::open(&fabric, None)?;
    let cores = core_affinity::get_core_ids().and_then(|cores| cores.first_chunk::<2>().copied());
    let (ours, theirs) = cores.map(<(CoreId, CoreId)>::from).unzip();
    if let Some(place) = &args.listen {
        let (link, leader) = remote::accept(place)?;
        output::remark(format_args!("Following {leader}, which prints the results."));
        return follower::follow(link, pin(theirs));
    }
    // Before pinning, which a child would inherit.
    let (partner, mut link) = match &args.host {
        Some(host) => (None, connect(host)?),
        None => Partner::open(theirs).map(|(partner, link)| (Some(partner), link))?,
    };
    let measured = lead(args, &domain, fabric.reason(), &mut link, pin(ours));
    match &measured {
        Ok(()) => _ = link.send(&Note::End),
        Err(error) => link.fail(error),
    }
    partner.into_iter().for_each(Partner::close);
    measured
}

fn connect(host: &str) -> Result<Link> {
    let advise = |error: Error| match error.downcast_ref().map(io::Error::kind) {
        Some(ErrorKind::ConnectionRefused) => {
            anyhow!("{error:#}. Is `efa perf --listen` running there?")
        }
        _ => error,
    };
    Ok(remote::connect(host, GRACE).map_err(advise)?.0)
}

fn lead(
    args: &Args,
    domain: &Domain,
    reason: &str,
    link: &mut Link,
    core: Option<usize>,
) -> Result<()> {
    let mut leader = Leader::construct(domain, link, core)?;
    let mut report = Report::new(domain, reason, leader.player(), args.host.clone());
    measure(args, &mut leader, &mut report)
}

fn measure(args: &Args, leader: &mut Leader, report: &mut Report) -> Result<()> {
    let style = ProgressStyle::with_template("{msg:>10}  {bar:40} {pos}/{len}")?;
    let sizes = Vec::from_iter(args.sizes.iter().flat_map(|sizes| &sizes.0));
    let progress = ProgressBar::new(sizes.len() as u64).with_style(style);
    let progress = progress.with_finish(ProgressFinish::AndClear);
    let print = |text: &str| progress.suspend(|| output::line(text));
    if !args.json {
        print(&report.heading())?;
    }
    for &size in sizes {
        progress.set_message(units::size(size));
        let row = leader.measure(size, args.time);
        let row = row.with_context(|| format!("cannot measure {}", units::size(size)))?;
        progress.inc(1);
        if !args.json {
            print(&row.to_string())?;
        }
        report.results.push(row);
    }
    progress.finish_and_clear();
    if args.json { output::json(report) } else { print(&report.footing()) }
}

/// Follows a leader on standard input and output, and leaves it to report any failure.
pub fn serve(args: &PartnerArgs) -> ExitCode {
    let link = Link::construct(io::stdin(), io::stdout());
    let core = pin(args.core.map(|id| CoreId { id }));
    if follower::follow(link, core).is_ok() { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}

/// Returns the core if this thread now stays on it.
fn pin(core: Option<CoreId>) -> Option<usize> {
    core.filter(|core| core_affinity::set_for_current(*core)).map(|core| core.id)
}
