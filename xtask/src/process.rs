//! Runs a command under a deadline, in a process group of its own that does not outlive it.

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::process::CommandExt;
use std::process::{self, Command, Stdio};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, LazyLock, Mutex, OnceLock};
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, ensure};
use rustix::process::{Pid, Signal, WaitId, WaitIdOptions, kill_process_group, waitid};
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};
use tempfile::NamedTempFile;

use crate::runner::Skip;

pub const MINUTE: Duration = Duration::from_secs(60);
/// The deadline of most cases.
pub const CASE: Duration = Duration::from_mins(2);
/// The deadline of anything that compiles Rust or installs packages.
pub const BUILD: Duration = Duration::from_mins(30);
/// The exit status by which a test program says that it cannot run here, as in Automake.
const EXIT_SKIP: i32 = 77;
/// How long a command has to clean up before it is killed.
const GRACE: Duration = Duration::from_secs(2);

/// The terminal's Ctrl-C does not reach another process group, so we pass it on.
static g_interrupted: LazyLock<Arc<AtomicBool>> = LazyLock::new(|| {
    let flag = Arc::default();
    for signal in [SIGHUP, SIGINT, SIGTERM] {
        signal_hook::flag::register(signal, Arc::clone(&flag))
            .expect("these signals can be caught");
    }
    flag
});

/// Runs `command` with its output on our own.
pub fn run(command: &mut Command, limit: Duration) -> Result<()> {
    let interrupted = || g_interrupted.load(Ordering::Relaxed);
    let deadline = Instant::now() + limit;
    let must_stop = || interrupted() || Instant::now() > deadline;
    // Before the child exists, so that no signal finds it unattended.
    LazyLock::force(&g_interrupted);
    let child = command.stdin(Stdio::null()).process_group(0).spawn();
    let mut child = child.with_context(|| format!("cannot start {command:?}"))?;
    let group = Pid::from_child(&child);
    let finished = await_exit(group, must_stop);
    // Signalling fails only if the group is empty already.
    if !finished {
        let _ = kill_process_group(group, Signal::TERM);
        let asked = Instant::now();
        await_exit(group, || asked.elapsed() > GRACE);
    }
    let _ = kill_process_group(group, Signal::KILL);
    let status = child.wait()?;
    if interrupted() {
        process::exit(130);
    }
    ensure!(finished, "no end after {limit:?}: {command:?}");
    ensure!(status.code() != Some(EXIT_SKIP), Skip("the program exited with 77".into()));
    ensure!(status.success(), "{status}: {command:?}");
    Ok(())
}

/// Runs `command` and returns its standard output. An error carries both of its streams.
pub fn capture(command: &mut Command, limit: Duration) -> Result<String> {
    // Files, because a pipe that a stray grandchild holds open would never end.
    let (stdout, stderr) = (NamedTempFile::new()?, NamedTempFile::new()?);
    let result = run(command.stdout(stdout.reopen()?).stderr(stderr.reopen()?), limit);
    let read = |file| fs::read(file).map(|bytes| String::from_utf8_lossy(&bytes).into_owned());
    let (stdout, stderr) = (read(stdout)?, read(stderr)?);
    match result {
        Ok(()) => Ok(stdout),
        Err(error) if error.is::<Skip>() => Err(Skip(stderr.trim().into()).into()),
        Err(error) => Err(anyhow!("{error:#}\n{stdout}{stderr}")),
    }
}

/// Runs the command of a case, which must succeed.
pub fn test(command: &mut Command) -> Result<()> {
    capture(command, CASE).map(drop)
}

/// Runs the command of a case, which must succeed with a standard output that `check` accepts.
pub fn test_with(
    command: &mut Command,
    limit: Duration,
    check: impl FnOnce(&str) -> Result<()>,
) -> Result<()> {
    let output = capture(command, limit)?;
    check(&output).map_err(|error| anyhow!("{error:#}\n{output}"))
}

/// Runs a command that builds something, unless this process has run the same command already.
pub fn build_once(command: &mut Command) -> Result<String> {
    once(format!("{command:?}"), || capture(command, BUILD))
}

/// Does `work` for the first caller with `key`. Later callers wait for it, and get its result.
pub fn once(key: String, work: impl FnOnce() -> Result<String>) -> Result<String> {
    type Results = BTreeMap<String, Arc<OnceLock<Result<String>>>>;
    static g_results: Mutex<Results> = Mutex::new(BTreeMap::new());
    let result = Arc::clone(g_results.lock().expect("no holder panics").entry(key).or_default());
    match result.get_or_init(work) {
        Ok(output) => Ok(output.clone()),
        Err(error) if error.is::<Skip>() => Err(Skip(format!("{error:#}")).into()),
        Err(error) => Err(anyhow!("{error:#}")),
    }
}

/// Leaves the child unreaped, so that nobody else can be given its id before we signal its group.
fn await_exit(child: Pid, give_up: impl Fn() -> bool) -> bool {
    let options = WaitIdOptions::EXITED | WaitIdOptions::NOHANG | WaitIdOptions::NOWAIT;
    while let Ok(None) = waitid(WaitId::Pid(child), options) {
        if give_up() {
            return false;
        }
        sleep(Duration::from_millis(5));
    }
    true
}

#[cfg(test)]
mod tests {
    use std::io::Read;
    use std::os::fd::OwnedFd;
    use std::os::unix::net::UnixStream;

    use super::*;

    fn shell(script: &str) -> Command {
        let mut command = Command::new("sh");
        command.args(["-c", script]);
        command
    }

    #[test]
    fn a_failure_carries_the_status_and_both_streams() {
        assert_eq!(capture(&mut shell("echo a; echo b >&2"), MINUTE).unwrap(), "a\n");
        let error = capture(&mut shell("echo a; echo b >&2; exit 3"), MINUTE).unwrap_err();
        let error = error.to_string();
        assert!(error.starts_with("exit status: 3") && error.ends_with("\na\nb\n"), "{error}");
    }

    #[test]
    fn status_77_is_a_skip_for_every_caller_and_the_command_runs_once() {
        let run = || build_once(&mut shell("echo needs root $$ >&2; exit 77")).unwrap_err();
        let [first, second] = [run(), run()].map(|error| error.downcast::<Skip>().unwrap().0);
        assert!(first.starts_with("needs root") && first == second, "{first}, {second}");
    }

    #[test]
    fn the_deadline_ends_grandchildren_that_ignore_a_request_to_stop() {
        let (mut ours, theirs) = UnixStream::pair().unwrap();
        let script = "trap '' TERM; sleep 300 & wait";
        let result = run(shell(script).stdout(OwnedFd::from(theirs)), Duration::from_millis(200));
        assert!(result.unwrap_err().to_string().starts_with("no end after"));
        ours.set_read_timeout(Some(MINUTE)).unwrap();
        assert_eq!(ours.read(&mut [0]).unwrap(), 0, "the last holder of the socket is gone");
    }
}
