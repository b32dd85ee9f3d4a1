//! `efa emu`: runs a command on emulated adapters.

use std::env;
use std::ffi::OsString;
use std::path::{self, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result};
use efa_emu::capture::Writer;
use efa_emu::{DEVICE, LIBRARY, Options};

use crate::BadArgument;
use crate::launch::{Launch, Variables};
use crate::prefix::LibDir;

const EXAMPLES: &str = "\
The options up to --ptracer can also be set as EFA_EMU_<OPTION>, such as EFA_EMU_HOST=1.

Examples:
  efa emu -- fi_info -p efa              libfabric's own provider
  efa emu -- efa run -- fi_info -p efa   efa-rs
  efa emu --host 1 --reorder 7 --capture run.cap -- ./server";

const LIB_DIR: LibDir = LibDir {
    name: "the emulator",
    directory: "lib/efa-emu",
    files: &[LIBRARY, DEVICE],
    // `LD_PRELOAD` has no way to quote.
    is_valid_path: |path| !path.iter().any(|b| b" :$".contains(b)),
};

/// Run a libibverbs or libfabric program as if this machine had EFA adapters
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// An instance (p4d, p5, p5en, p6, hpc7a), or a plain machine whose adapters' RDMA is none
    /// (0xefa0), read (0xefa1) or write (0xefa2) [default: write]
    #[arg(long)]
    profile: Option<OsString>,
    /// How many adapters there are [default: as many as the instance has, or 1]
    #[arg(long, value_name = "N")]
    adapters: Option<OsString>,
    /// The emulated host to be on; a peer on another one is not local [default: 0]
    #[arg(long, value_name = "N")]
    host: Option<OsString>,
    /// Let packets, RDMA and completions overtake each other
    #[arg(long, value_name = "SEED")]
    reorder: Option<OsString>,
    /// Refuse this share of sends, such as 0.05 or 5%, as if no receive were posted
    #[arg(long, value_name = "RATE")]
    rnr: Option<OsString>,
    /// Fail requests with this completion status: all, or a share, as in 13:5%
    #[arg(long, value_name = "STATUS[:RATE]")]
    fail: Option<OsString>,
    /// When the host's last process has ended, let its adapters stop answering
    #[arg(long)]
    power_off: bool,
    /// Append every request to this file
    #[arg(long, value_name = "FILE")]
    capture: Option<PathBuf>,
    /// Have each process print its counts of registrations and requests when it exits
    #[arg(long)]
    stats: bool,
    /// Reach only the processes that give the same name
    #[arg(long, value_name = "NAME")]
    world: Option<OsString>,
    /// Who may reach the command's memory for copies within a host, under Yama: a process and its
    /// descendants, or any
    #[arg(long, value_name = "PID")]
    ptracer: Option<OsString>,
    /// Where the emulator's libraries are [default: ../lib/efa-emu from this program]
    #[arg(long, value_name = "DIR")]
    lib: Option<PathBuf>,
    #[command(flatten)]
    launch: Launch,
}

pub fn run(args: &Args) -> Result<ExitCode> {
    let mut variables = variables(args)?;
    let directory = LIB_DIR.path_or_link(&LIB_DIR.find(args.lib.as_deref())?)?;
    let mut preload = env::var_os("LD_PRELOAD").unwrap_or_default();
    preload.push(if preload.is_empty() { "" } else { ":" });
    preload.push(directory.join(LIBRARY));
    variables.insert("LD_PRELOAD".into(), preload);

    args.launch.start(&variables)
}

/// Returns the options as environment variables, after validating them with the inherited ones.
fn variables(args: &Args) -> Result<Variables> {
    let mut given = vec![
        ("profile", args.profile.clone()),
        ("adapters", args.adapters.clone()),
        ("host", args.host.clone()),
        ("reorder", args.reorder.clone()),
        ("rnr", args.rnr.clone()),
        ("fail", args.fail.clone()),
        ("power-off", args.power_off.then(|| "1".into())),
        ("capture", args.capture.clone().map(Into::into)),
        ("stats", args.stats.then(|| "1".into())),
        ("world", args.world.clone()),
        ("ptracer", args.ptracer.clone()),
    ];
    let flag = |option: &str| given.iter().find(|(name, _)| *name == option)?.1.clone();
    let lookup = |option: &str| flag(option).or_else(|| env::var_os(Options::variable(option)));
    let options = Options::from_lookup(lookup).map_err(|error| {
        BadArgument(match flag(error.option) {
            Some(_) => format!("--{} {:?}: expected {}", error.option, error.value, error.expected),
            None => error.to_string(),
        })
    })?;

    if let Some(file) = options.capture {
        Writer::open(&file).with_context(|| format!("cannot capture to {}", file.display()))?;
        // The command may change its directory.
        given.push(("capture", Some(path::absolute(file)?.into())));
    }
    Ok(given
        .into_iter()
        .filter_map(|(name, value)| Some((Options::variable(name), value?)))
        .collect())
}
