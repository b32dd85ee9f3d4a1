//! `efa perf`: latency, message rate and bandwidth between two processes.
//!
//! The client sends each [`Batch`](batch::Batch) to the server over the control channel, and both
//! run it. The server is a child process, or `efa perf --listen` on another host.

mod batch;
mod client;
mod local_server;
mod payload;
mod report;
mod server;
mod test_ep;

use std::io::{self, ErrorKind};
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, Error, Result, anyhow, ensure};
use core_affinity::CoreId;
use efa_rdm::Domain;
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

use self::batch::{ControlChannel, Message};
use self::client::Client;
use self::local_server::LocalServer;
use self::report::Report;
use crate::{fabric, output, remote, units};

const MAX_SIZE: usize = 256 << 20;
/// How long the client retries its connection, so that the server may start later.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);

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
    /// Be the server of one `efa perf HOST`; on every address and port 7473 by default
    #[arg(long, value_name = "ADDRESS:PORT", num_args = 0..=1, default_missing_value = "")]
    #[arg(conflicts_with_all = ["host", "sizes", "time", "json"], value_parser = remote::parse_listen)]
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

/// The arguments of the server that the client starts on this host.
#[derive(clap::Args)]
pub struct ServerArgs {
    /// The core to run on.
    #[arg(long)]
    core: Option<usize>,
}

/// The sizes in one `--sizes` argument.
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

/// Rejects a size as the host, which is where `--sizes 8 64k` without quotes puts the second.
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

/// Runs the client, or with `--listen` the server.
pub fn run(args: &Args) -> Result<()> {
    let fabric = fabric::select()?;
    let domain = Domain::open(&fabric, None)?;
    let cores = core_affinity::get_core_ids().and_then(|cores| cores.first_chunk::<2>().copied());
    let (ours, theirs) = cores.map(<(CoreId, CoreId)>::from).unzip();
    if let Some(address) = &args.listen {
        let (control, client) = remote::accept(address)?;
        output::stderr(format_args!("Serving {client}, which prints the results."));
        return server::serve(control, pin(theirs));
    }
    // Start the child before pinning this thread, or it would inherit the affinity.
    let (child, mut control) = match &args.host {
        Some(host) => (None, connect(host)?),
        None => LocalServer::open(theirs).map(|(child, control)| (Some(child), control))?,
    };
    let measured = run_client(args, &domain, fabric.reason(), &mut control, pin(ours));
    match &measured {
        Ok(()) => _ = control.send(&Message::End),
        Err(error) => control.fail(error),
    }
    child.into_iter().for_each(LocalServer::close);
    measured
}

fn connect(host: &str) -> Result<ControlChannel> {
    let advise = |error: Error| match error.downcast_ref().map(io::Error::kind) {
        Some(ErrorKind::ConnectionRefused) => {
            anyhow!("{error:#}. Is `efa perf --listen` running there?")
        }
        _ => error,
    };
    Ok(remote::connect(host, CONNECT_TIMEOUT).map_err(advise)?.0)
}

fn run_client(
    args: &Args,
    domain: &Domain,
    reason: &str,
    control: &mut ControlChannel,
    core: Option<usize>,
) -> Result<()> {
    let mut client = Client::construct(domain, control, core)?;
    let mut report = Report::new(domain, reason, client.side(), args.host.clone())?;
    measure(args, &mut client, &mut report)
}

fn measure(args: &Args, client: &mut Client, report: &mut Report) -> Result<()> {
    let style = ProgressStyle::with_template("{msg:>10}  {bar:40} {pos}/{len}")?;
    let sizes = Vec::from_iter(args.sizes.iter().flat_map(|sizes| &sizes.0));
    let progress = ProgressBar::new(sizes.len() as u64).with_style(style);
    let progress = progress.with_finish(ProgressFinish::AndClear);
    let print = |text: &str| progress.suspend(|| output::line(text));
    if !args.json {
        print(&report.header())?;
    }
    for &size in sizes {
        progress.set_message(units::size(size));
        let row = client.measure(size, args.time);
        let row = row.with_context(|| format!("cannot measure {}", units::size(size)))?;
        progress.inc(1);
        if !args.json {
            print(&row.to_string())?;
        }
        report.results.push(row);
    }
    progress.finish_and_clear();
    if args.json { output::json(report) } else { print(&report.footer()) }
}

/// Runs the server on standard input and output. The client reports any failure.
pub fn run_server(args: &ServerArgs) -> ExitCode {
    let control = ControlChannel::construct(io::stdin(), io::stdout());
    let core = pin(args.core.map(|id| CoreId { id }));
    if server::serve(control, core).is_ok() { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}

/// Pins this thread to `core`, and returns its number if that worked.
fn pin(core: Option<CoreId>) -> Option<usize> {
    core.filter(|core| core_affinity::set_for_current(*core)).map(|core| core.id)
}
