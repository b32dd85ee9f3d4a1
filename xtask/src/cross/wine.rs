//! Windows programs under Wine.

use std::path::PathBuf;
use std::process::{Command, Stdio};

use anyhow::Result;

use super::{PORTABLE, cargo};
use crate::install;
use crate::process::{MINUTE, build_once, capture};
use crate::runner::Case;
use crate::test::run_tests;
use crate::workspace::Workspace;

/// MinGW's, since only Microsoft may hand out MSVC's C runtime.
const TARGET: &str = "x86_64-pc-windows-gnu";

/// Long runs that add no kind of system call, so that Linux's results stand for them.
const SKIPPED: [&str; 5] =
    ["udp::transport::", "_sim::", "traffic::", "ring_tests::", "udp::every_size_arrives_intact"];

/// Rust's standard library needs this function of Windows 10, and Wine 8 lacks it.
const PROCESS_PRNG: &str = "char SystemFunction036(void *, unsigned);\n\
    int ProcessPrng(void *to, unsigned long long len) { return SystemFunction036(to, len); }\n";

/// An installation of Windows under the target directory, with its processes.
struct Wine(PathBuf);

impl Wine {
    /// Builds the tests and the programs too. Cases run in parallel, so each has its own `name`.
    fn construct(workspace: &Workspace, name: &str) -> Result<Self> {
        install::wine()?;
        build_once(&mut cargo(workspace, TARGET, &format!("build {PORTABLE} --bins --tests"))?)?;
        let wine = Self(workspace.scratch(&format!("wine/{name}"))?);
        std::fs::create_dir_all(wine.0.join("prefix"))?;
        std::fs::write(wine.0.join("prng.c"), PROCESS_PRNG)?;
        let mut cc = Command::new("x86_64-w64-mingw32-gcc");
        cc.args("-Wall -Wextra -shared prng.c -o bcryptprimitives.dll".split(' '));
        capture(cc.current_dir(&wine.0), MINUTE)?;
        Ok(wine)
    }

    fn enter<'a>(&self, command: &'a mut Command) -> &'a mut Command {
        command.env("WINEPREFIX", self.0.join("prefix")).env("WINEPATH", &self.0);
        command.env("WINEDEBUG", "-all").env_remove("DISPLAY");
        command.env("WINEDLLOVERRIDES", "mscoree,mshtml,winemenubuilder.exe=")
    }
}

impl Drop for Wine {
    /// Stops this installation's wineserver, which has left our process group.
    fn drop(&mut self) {
        _ = capture(self.enter(Command::new("wineserver").arg("--kill")), MINUTE);
    }
}

/// What Wine is run through. Debian's has no preloader, so a heap at a random address can cover a
/// page that Windows fixes, and that process never starts. Some containers forbid the cure.
fn launcher() -> &'static str {
    let probe = capture(Command::new("setarch").args(["-R", "true"]), MINUTE);
    if probe.is_ok() { "setarch -R" } else { "env" }
}

pub fn cases(workspace: &'static Workspace) -> Result<Vec<Case>> {
    Ok(vec![
        Case::new("wine tests", || tests(workspace)),
        Case::new("wine jobs", || jobs(workspace)),
    ])
}

fn tests(workspace: &Workspace) -> Result<()> {
    let wine = Wine::construct(workspace, "tests")?;
    // A server that ends between two programs can cut off the second as it connects.
    let mut server = Command::new("wineserver");
    wine.enter(server.arg("--persistent")).stdout(Stdio::null()).stderr(Stdio::null()).status()?;
    let test = |arguments: &[&str]| {
        let mut test =
            cargo(workspace, TARGET, &format!("test {PORTABLE} --tests --no-fail-fast"))?;
        test.env("CARGO_TARGET_X86_64_PC_WINDOWS_GNU_RUNNER", format!("{} wine", launcher()));
        run_tests(wine.enter(test.arg("--").args(arguments))).map(drop)
    };
    test(SKIPPED.map(|name| ["--skip", name]).as_flattened())?;
    // This test needs an administrator, which Wine's user is.
    test(&["--ignored", "a_pipe_of_another_owner"])
}

/// Jobs of several Windows processes, and of Windows and Linux processes together.
fn jobs(workspace: &Workspace) -> Result<()> {
    let wine = Wine::construct(workspace, "jobs")?;
    let windows = workspace.scratch("cross")?.join(TARGET).join("debug/efa-fabtest.exe");
    let linux = workspace.debug_programs()?.join("efa-fabtest");
    let mut jobs = install::unshare()?;
    jobs.args(launcher().split(' '));
    jobs.args(["sh", "wine.sh"]).current_dir(workspace.root().join("xtask/src/cross"));
    capture(wine.enter(jobs.arg(windows).arg(linux)), 15 * MINUTE).map(drop)
}
