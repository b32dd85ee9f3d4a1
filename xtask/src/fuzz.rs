//! `cargo xtask fuzz`: each target of efa-fuzz under libFuzzer, built as cargo-fuzz builds it.

use std::process::Command;
use std::time::Duration;

use anyhow::Result;

use crate::process::{self, BUILD, MINUTE};
use crate::runner::select;
use crate::sanitize::Sanitized;
use crate::workspace::Workspace;

const TARGETS: [&str; 4] = ["packet", "endpoint", "udp", "ring"];
const COVERAGE: [&str; 4] = ["level=4", "inline-8bit-counters", "pc-table", "trace-compares"];

#[derive(clap::Args)]
pub struct Options {
    /// Run only the targets whose name contains this: packet, endpoint, udp or ring
    filter: Option<String>,
    /// For how long each target runs
    #[arg(long, default_value_t = 10.0)]
    minutes: f64,
}

/// Corpora and findings stay under the target directory, so a run goes on from the last.
pub fn run(workspace: &Workspace, Options { filter, minutes }: &Options) -> Result<()> {
    let targets = select(TARGETS.into(), filter.as_slice(), |it| it.to_string())?;
    let coverage = COVERAGE.map(|it| format!("-Cllvm-args=-sanitizer-coverage-{it}")).join(" ");
    let flags = format!("--cfg fuzzing -Zsanitizer=address -Cpasses=sancov-module {coverage}");
    let build = Sanitized::new(workspace, "fuzz", &flags)?;
    process::run(build.cargo("build -p efa-fuzz").env("CARGO_PROFILE_DEV_OPT_LEVEL", "1"), BUILD)?;
    // libFuzzer takes 0 seconds for no limit.
    let time = Duration::try_from_secs_f64((minutes * 60.0).max(1.0))?;
    for target in targets {
        let mut fuzz = Command::new(build.artifact(target));
        fuzz.arg(workspace.scratch(&format!("fuzz/corpus/{target}"))?);
        fuzz.args([
            "-max_len=1024",
            "-len_control=0",
            "-timeout=120",
            "-print_final_stats=1",
            "-print_funcs=0",
        ]);
        fuzz.arg(format!("-max_total_time={}", time.as_secs()));
        fuzz.arg(format!("-artifact_prefix={}/{target}-", workspace.scratch("fuzz")?.display()));
        process::run(&mut fuzz, time + 10 * MINUTE)?;
    }
    Ok(())
}
