//! The Python package: its example and its tests, from the wheel in an environment outside the checkout.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result};

use super::emulated::emu;
use super::examples::used_four_rails;
use super::{Case, Fixture, standins};
use crate::process::{self, CASE, capture};
use crate::wheel;

const PACKAGE: &str = "crates/efa-py";
const EMULATED: &str = "--adapters 4 --reorder 1";

/// The options of `efa emu`, and whether peers use shared memory.
const PLACES: [(&str, Option<&str>, bool); 5] = [
    ("shm", None, true),
    ("udp", None, false),
    ("emulated", Some(EMULATED), false),
    ("emulated one-host", Some("--adapters 2"), true),
    ("emulated without RDMA write", Some("--profile read --adapters 2 --rnr 1%"), false),
];

/// One case runs them all, since the environment is removed with it.
pub fn cases(fixture: &'static Fixture) -> Result<Vec<Case>> {
    Ok(vec![Case::new("python", move || {
        let directory = tempfile::tempdir()?;
        let python = wheel::environment(
            fixture.workspace,
            &directory.path().join("venv"),
            &["numpy", "pytest"],
        )?;
        let run = |options: Option<&str>, has_shm: bool| {
            let mut run = match options {
                Some(options) => {
                    emu(Command::new(fixture.dist.tool()), &format!("{options} -- env"))
                }
                None => Command::new("env"),
            };
            run.arg(format!("FI_EFA_ENABLE_SHM_TRANSFER={has_shm}")).arg(&python).arg("-IB");
            run.current_dir(directory.path());
            run
        };
        let package = fixture.workspace.root().join(PACKAGE);
        let example = package.join("examples/kv_cache.py");
        let pytest = ["-m", "pytest", "-q", "-p", "no:cacheprovider"];
        for (name, options, has_shm) in PLACES {
            let output = capture(run(options, has_shm).arg(&example), CASE).context(name)?;
            if options == Some(EMULATED) {
                used_four_rails(&output)?;
            }
            process::test(run(options, has_shm).args(pytest).arg(package.join("tests")))
                .context(name)?;
        }
        for (options, has_shm) in [(None, true), (Some("--profile p5"), false)] {
            let mut run = run(options, has_shm);
            standins::isolate(&mut run).env("EFA_TEST_STANDIN", "dmabuf");
            run.env("LD_LIBRARY_PATH", super::clients::driver(fixture.workspace, "gpu")?);
            process::test(run.args(pytest).arg(package.join("tests/on_gpu.py")))?;
        }
        for page in [package.join("README.md"), PathBuf::from("docs/engine.md")] {
            let text = fs::read_to_string(fixture.workspace.root().join(page))?;
            for block in text.split("```python\n").skip(1) {
                process::test(
                    run(None, true).args(["-c", block.split("```").next().unwrap_or_default()]),
                )?;
            }
        }
        Ok(())
    })])
}
