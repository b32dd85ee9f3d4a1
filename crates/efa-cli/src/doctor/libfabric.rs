//! Which provider libfabric gives a program that asks for `efa`.
//!
//! A second process finds that out, because loading libfabric runs every provider's code, which may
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
const PATIENCE: Duration = Duration::from_secs(30);
const USE_RUN: &str =
    "Start programs with `efa run -- COMMAND`; `efa run -- efa doctor` checks that.";

/// What the second process is told.
#[derive(clap::Args)]
pub struct ProbeArgs {
    libfabric: OsString,
}

/// What it answers.
#[derive(Serialize, Deserialize)]
struct Probe {
    libfabric: Result<Libfabric, String>,
    /// Why the provider on `FI_PROVIDER_PATH` does not load. libfabric 1.17 passes it over in silence.
    unloadable: Option<String>,
}

/// The second process.
pub fn probe(args: &ProbeArgs) -> Result<()> {
    let libfabric = loader::libfabric(&args.libfabric).map_err(|error| error.to_string());
    let unloadable = offered().and_then(|file| Some(loader::load(file).err()?.to_string()));
    output::line(serde_json::to_string(&Probe { libfabric, unloadable })?)
}

pub fn check(given: Option<&Path>) -> Finding {
    // Only a user who has asked for a libfabric, or for efa-rs in it, is known to need it.
    let is_offered = offered().is_some();
    match ask(given) {
        Ok((Probe { libfabric: Ok(libfabric), unloadable }, log)) => {
            judge(&libfabric, unloadable, &log, is_offered).fatal_if(is_offered)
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
                .fatal_if(is_offered || given.is_some())
        }
    }
}

/// The first file on `FI_PROVIDER_PATH` that has our provider's name.
fn offered() -> Option<PathBuf> {
    let mut files = provider::search_path().into_iter().map(|it| it.join(provider::FILE));
    files.find(|file| file.exists())
}

fn judge(
    libfabric: &Libfabric,
    unloadable: Option<String>,
    log: &str,
    is_offered: bool,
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
    } else if !is_offered {
        warn(&format!("no directory of FI_PROVIDER_PATH has {}", provider::FILE), USE_RUN)
    } else if let Some(why) = unloadable {
        warn(&why, "Install what that names, or run `cargo xtask dist` on a system like this one.")
    } else if let Some(why) = complaint(log).filter(|_| libfabric.efa.is_none()) {
        warn(why, "Mend what that names.")
    } else {
        warn("FI_PROVIDER_PATH does not begin with `@` and the directory of efa-rs", USE_RUN)
    }
}

/// The last warning of a provider `efa` in libfabric's log.
fn complaint(log: &str) -> Option<&str> {
    let mut warnings = log.lines().filter_map(|line| line.split_once("<warn> "));
    warnings.rfind(|(place, _)| place.contains(":efa:")).map(|(_, text)| text)
}

/// Returns the answer, and libfabric's log.
fn ask(given: Option<&Path>) -> Result<(Probe, String)> {
    let mut command = Command::new(prefix::program()?);
    command.args(["PROBE", "--"]).env("FI_LOG_LEVEL", "warn").env_remove("FI_LOG_LOCATION");
    // Or a library that Debian's libfabric brings would answer Ctrl-C with a file in this directory.
    command.env("IPATH_NO_BACKTRACE", "1");
    match given.map(path::absolute).transpose()? {
        Some(file) => command.env("LD_LIBRARY_PATH", beside(&file)?).arg(file),
        None => command.arg("libfabric.so.1"),
    };
    // Files, since a pipe that nobody reads until the end could fill.
    let (out, log) = (tempfile::tempfile()?, tempfile::tempfile()?);
    command.stdin(Stdio::null()).stdout(out.try_clone()?).stderr(log.try_clone()?);
    let mut child = command.spawn().context("cannot start a second process")?;
    let Some(status) = child.wait_timeout(PATIENCE)? else {
        child.kill()?;
        bail!("a program that asks for the provider `efa` has no answer after {PATIENCE:?}");
    };
    let probe = text(out)?.lines().find_map(|line| serde_json::from_str(line).ok());
    let died = || format!("a program that asks for the provider `efa` ends with {status}");
    Ok((probe.with_context(died)?, text(log)?))
}

/// A libfabric that comes with its own rdma-core must not be given the system's, as we have been.
fn beside(libfabric: &Path) -> Result<OsString> {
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
