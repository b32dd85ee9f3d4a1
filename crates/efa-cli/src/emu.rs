//! `efa emu`: runs a command on emulated adapters.

use std::ffi::OsString;
use std::io::{self, ErrorKind, Write};
use std::path::{self, Path, PathBuf};
use std::process::Command;
use std::{env, process};

use anyhow::{Context, Result, anyhow, ensure};
use efa_emu::capture::Writer;
use efa_emu::{LIBRARIES, Options, SYSFS};
use efa_rdm::device::os;

const EXAMPLES: &str = "\
Each option but --lib can also be set as EFA_EMU_<OPTION>, such as EFA_EMU_HOST=1.

Examples:
  efa emu -- fi_info -p efa
  efa emu --host 1 --reorder 7 --capture run.cap -- ./server";

/// libibverbs keeps an adapter's sysfs path in 256 bytes, and ours begin with the directory.
const MAX_DIRECTORY_LEN: usize = 200;

/// Run a libibverbs or libfabric program as if this machine had EFA adapters
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// The adapters' RDMA: none (0xefa0), read (0xefa1) or write (0xefa2) [default: write]
    #[arg(long)]
    profile: Option<OsString>,
    /// How many adapters there are [default: 1]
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
    /// Append every request to this file
    #[arg(long, value_name = "FILE")]
    capture: Option<PathBuf>,
    /// Have each process print its counts of registrations and requests when it exits
    #[arg(long)]
    stats: bool,
    /// Reach only the processes that give the same name
    #[arg(long, value_name = "NAME")]
    world: Option<OsString>,
    /// Where the emulator's libraries are [default: ../lib/efa-emu from this program]
    #[arg(long, value_name = "DIR")]
    lib: Option<PathBuf>,
    /// The program and its arguments
    #[arg(required = true, trailing_var_arg = true)]
    command: Vec<OsString>,
}

/// Returns only if the command could not be started.
pub fn run(args: &Args) -> Result<()> {
    ensure!(
        os::HAS_PRELOAD,
        "the emulator runs only on Linux. Here, programs need no adapter: they use shm, or udp \
         with FI_EFA_BACKEND=udp"
    );
    let mut command = Command::new(&args.command[0]);
    command.args(&args.command[1..]).envs(variables(args)?);
    let directory = loadable(directory(args)?)?;
    let mut preload = env::var_os("LD_PRELOAD").unwrap_or_default();
    for library in LIBRARIES {
        preload.push(if preload.is_empty() { "" } else { ":" });
        preload.push(directory.join(library));
    }
    let error =
        os::exec(command.env("LD_PRELOAD", preload).env("SYSFS_PATH", directory.join(SYSFS)));
    _ = writeln!(io::stderr(), "error: cannot run {:?}: {error}", args.command[0]);
    // As a shell does.
    process::exit(if error.kind() == ErrorKind::NotFound { 127 } else { 126 })
}

/// The options as the emulator reads them, checked along with those that are inherited.
fn variables(args: &Args) -> Result<Vec<(String, OsString)>> {
    let mut given = vec![
        ("profile", args.profile.clone()),
        ("adapters", args.adapters.clone()),
        ("host", args.host.clone()),
        ("reorder", args.reorder.clone()),
        ("rnr", args.rnr.clone()),
        ("capture", args.capture.clone().map(Into::into)),
        ("stats", args.stats.then(|| "1".into())),
        ("world", args.world.clone()),
    ];
    let flag = |option: &str| given.iter().find(|(name, _)| *name == option)?.1.clone();
    let lookup = |option: &str| flag(option).or_else(|| env::var_os(Options::variable(option)));
    let options = Options::from_lookup(lookup).map_err(|error| match flag(error.option) {
        Some(_) => anyhow!("--{} {:?}: expected {}", error.option, error.value, error.expected),
        None => error.into(),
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

fn directory(args: &Args) -> Result<PathBuf> {
    let directory = match &args.lib {
        Some(directory) => directory.clone(),
        None => env::current_exe()?.with_file_name("../lib/efa-emu"),
    };
    for file in LIBRARIES.into_iter().chain([SYSFS]) {
        ensure!(
            directory.join(file).exists(),
            "the emulator's {file} is not in {}. `cargo xtask dist` builds it: then run \
             target/dist/bin/efa, or pass --lib target/dist/lib/efa-emu",
            directory.display()
        );
    }
    Ok(directory.canonicalize()?)
}

/// `directory`, or a link to it if its path is long or has what `LD_PRELOAD` cannot express.
fn loadable(directory: PathBuf) -> Result<PathBuf> {
    let is_plain = |path: &Path| {
        let bytes = path.as_os_str().as_encoded_bytes();
        bytes.len() <= MAX_DIRECTORY_LEN && !bytes.iter().any(|byte| b" :$".contains(byte))
    };
    if is_plain(&directory) {
        return Ok(directory);
    }
    let temporary = Some(path::absolute(env::temp_dir())?).filter(|path| is_plain(path));
    let temporary = temporary.unwrap_or("/tmp".into());
    os::link_privately(&directory, &temporary.join("efa-emu")).with_context(|| {
        format!("cannot link to {} in {}", directory.display(), temporary.display())
    })
}
