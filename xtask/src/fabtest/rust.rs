//! The cases of efa-fabtest, on each device.

use std::process::Command;

use anyhow::Result;

use super::emulated::emu_through;
use super::{Case, Fixture};
use crate::data_path::DataPath;
use crate::process::{self, MINUTE};
use crate::workspace::Workspace;

/// What efa-fabtest can run, each as `DEVICE CASE`.
pub fn list(workspace: &Workspace) -> Result<Vec<String>> {
    let program = workspace.debug_programs()?.join("efa-fabtest");
    let listed = process::capture(Command::new(program).arg("list"), MINUTE)?;
    Ok(listed.lines().map(str::to_owned).collect())
}

pub(super) fn cases(Fixture { workspace, .. }: &'static Fixture) -> Result<Vec<Case>> {
    cases_through(workspace, &[DataPath::Rings, DataPath::Libibverbs])
}

/// Those on an adapter take each of `paths`.
pub(super) fn cases_through(
    workspace: &'static Workspace,
    paths: &[DataPath],
) -> Result<Vec<Case>> {
    let case = |line: String, path: Option<DataPath>| {
        let name = format!("rust {line} {}", path.map_or("", DataPath::name));
        Case::new(name.trim_end(), move || {
            let mut run = match path {
                Some(path) => emu_through(path, workspace, "--reorder 1 --")?,
                None => Command::new("env"),
            };
            run.arg(workspace.debug_programs()?.join("efa-fabtest"));
            process::test(run.arg("run").args(line.split(' ')))
        })
    };
    let cases = list(workspace)?.into_iter().flat_map(|line| match line.starts_with("verbs ") {
        true => paths.iter().map(|&path| case(line.clone(), Some(path))).collect(),
        false => vec![case(line, None)],
    });
    Ok(cases.collect())
}
