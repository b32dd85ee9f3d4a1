//! Checks which provider libfabric gives a program that asks for `efa`.
//!
//! A child process does that, because loading libfabric runs every provider's code, which may
//! crash, hang or print.

use std::ffi::OsString;
use std::io::{Read, Seek};
use std::path::{self, Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::Duration;
use std::{env, fs};

use anyhow::{Context, Result, bail};
use serde::{Deserialize, Serialize};
use wait_timeout::ChildExt;

use super::finding::Finding;
use super::loader::{self, Libfabric, Provider};
use crate::{output, prefix, provider};

const CHECK: &str = "libfabric";
const TIMEOUT: Duration = Duration::from_secs(30);
const USE_RUN: &str =
    "Start programs with `efa run -- COMMAND`; `efa run -- efa doctor` checks that.";

/// The arguments of the child process.
#[derive(clap::Args)]
pub struct ProbeArgs {
    libfabric: OsString,
}

/// The child's result.
#[derive(Serialize, Deserialize)]
struct Probe {
    libfabric: Result<Libfabric, String>,
    /// Why the provider on `FI_PROVIDER_PATH` does not load. libfabric 1.17 skips it without a
    /// message.
    unloadable: Option<String>,
}

/// Runs in the child process, and prints a [`Probe`].
pub fn probe(args: &ProbeArgs) -> Result<()> {
    let libfabric = loader::libfabric(&args.libfabric).map_err(|error| error.to_string());
    let unloadable = provider_file().and_then(|file| Some(loader::load(file).err()?.to_string()));
    output::line(serde_json::to_string(&Probe { libfabric, unloadable })?)
}

pub fn check(given: Option<&Path>) -> Finding {
    // A problem is fatal only if the user has named a libfabric, or has put efa-rs on its path.
    let is_on_path = provider_file().is_some();
    match run_probe(given) {
        Ok((Probe { libfabric: Ok(libfabric), unloadable }, log)) => {
            evaluate(&libfabric, unloadable, &log, is_on_path).fatal_if(is_on_path)
        }
        Ok((Probe { libfabric: Err(error), .. }, _)) => Finding::warn(
            CHECK,
            error,
            "Only C and MPI programs need it. Install libfabric1 (Debian, Ubuntu) or libfabric \
             (Amazon Linux, conda-forge), or name your MPI's own with --libfabric FILE.",
        )
        .fatal_if(given.is_some()),
        Err(error) => {
            Finding::warn(CHECK, error, "Run `FI_LOG_LEVEL=info fi_info` to see where it stops.")
                .fatal_if(is_on_path || given.is_some())
        }
    }
}

/// Returns the first file on `FI_PROVIDER_PATH` that has our provider's name.
fn provider_file() -> Option<PathBuf> {
    let mut files = provider::search_path().into_iter().map(|it| it.join(provider::FILE));
    files.find(|file| file.exists())
}

fn evaluate(
    libfabric: &Libfabric,
    unloadable: Option<String>,
    log: &str,
    is_on_path: bool,
) -> Finding {
    let gives = |what: &str| format!("{} ({}) {what}", libfabric.version, libfabric.file);
    let outcome = match &libfabric.efa {
        Some(Provider { file, is_ours: true }) => {
            return Finding::ok(CHECK, gives(&format!("loads efa-rs from {file}")));
        }
        Some(Provider { file, .. }) if *file == libfabric.file => {
            gives("uses its own C provider, not efa-rs")
        }
        Some(Provider { file, .. }) => gives(&format!("loads {file}, which is not efa-rs")),
        None => gives("offers no provider `efa`"),
    };
    let warn = |why: &str, advice| Finding::warn(CHECK, format_args!("{outcome}: {why}"), advice);
    if let Some(filter) = provider::hiding_filter() {
        warn(&format!("FI_PROVIDER={filter} hides it"), "Unset FI_PROVIDER, or set it to efa.")
    } else if !is_on_path {
        warn(&format!("no directory of FI_PROVIDER_PATH has {}", provider::FILE), USE_RUN)
    } else if let Some(why) = unloadable {
        warn(&why, "Install what that names, or run `cargo xtask dist` on a system like this one.")
    } else if let Some(why) = last_warning(log).filter(|_| libfabric.efa.is_none()) {
        warn(why, "Fix that error.")
    } else {
        warn("FI_PROVIDER_PATH does not begin with `@` and the directory of efa-rs", USE_RUN)
    }
}

/// Returns the last warning of a provider named `efa` in libfabric's log.
fn last_warning(log: &str) -> Option<&str> {
    let mut warnings = log.lines().filter_map(|line| line.split_once("<warn> "));
    warnings.rfind(|(place, _)| place.contains(":efa:")).map(|(_, text)| text)
}

/// Runs the child process, and returns its result and libfabric's log.
fn run_probe(given: Option<&Path>) -> Result<(Probe, String)> {
    let mut command = Command::new(prefix::program()?);
    command.args(["PROBE", "--"]).env("FI_LOG_LEVEL", "warn").env_remove("FI_LOG_LOCATION");
    // Otherwise PSM, which Debian's libfabric loads, writes a backtrace file on Ctrl-C.
    command.env("IPATH_NO_BACKTRACE", "1");
    match given.map(path::absolute).transpose()? {
        Some(file) => command.env("LD_LIBRARY_PATH", library_path(&file)?).arg(file),
        None => command.arg("libfabric.so.1"),
    };
    // Use files: a pipe that is read only at the end could fill up and block the child.
    let (out, log) = (tempfile::tempfile()?, tempfile::tempfile()?);
    command.stdin(Stdio::null()).stdout(out.try_clone()?).stderr(log.try_clone()?);
    let mut child = command.spawn().context("cannot start a second process")?;
    let Some(status) = child.wait_timeout(TIMEOUT)? else {
        child.kill()?;
        bail!("a program that asks for the provider `efa` has no answer after {TIMEOUT:?}");
    };
    let probe = text(out)?.lines().find_map(|line| serde_json::from_str(line).ok());
    let died = || format!("a program that asks for the provider `efa` ends with {status}");
    Ok((probe.with_context(died)?, text(log)?))
}

/// Puts libfabric's directory first in `LD_LIBRARY_PATH`, so that it gets the rdma-core it came
/// with.
fn library_path(libfabric: &Path) -> Result<OsString> {
    let others = env::var_os("LD_LIBRARY_PATH").filter(|others| !others.is_empty());
    let others = others.iter().flat_map(env::split_paths);
    Ok(env::join_paths(libfabric.parent().map(Path::to_owned).into_iter().chain(others))?)
}

fn text(mut file: fs::File) -> Result<String> {
    let mut bytes = Vec::new();
    file.rewind()?;
    file.read_to_end(&mut bytes)?;
    Ok(String::from_utf8_lossy(&bytes).into_owned())
}
