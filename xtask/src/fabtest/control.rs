//! The control: each C scenario on the C provider, over the emulator. What it does there must be
//! what docs/reference/differences.md says.

mod outcome;
mod table;

use std::fs;

use anyhow::{Context, Result, ensure};

use self::outcome::Outcome;
use self::table::Table;
use super::defaults::{self, Place, Run};
use super::emulated::Provider;
use super::{Case, Fixture};
use crate::cc;
use crate::process::{self, CASE};
use crate::workspace::Workspace;

const TABLE: &str = "docs/reference/differences.md";
/// For a scenario that the table expects to hang. The others have their usual deadlines.
const HANG_SECONDS: &str = "2";

/// The scenarios that hang take as long as all the others, so only the full tier runs them.
pub fn hanging_cases(workspace: &'static Workspace) -> Result<Vec<Case>> {
    cases(Fixture::get(workspace)?, true)
}

/// The scenarios that may hang if `hanging` is set, and otherwise the rest.
pub(super) fn cases(fixture: &'static Fixture, hanging: bool) -> Result<Vec<Case>> {
    let text = fs::read_to_string(fixture.workspace.root().join(TABLE)).context(TABLE)?;
    let table = Table::parse(&text).context(TABLE)?;
    let mut runs = defaults::runs(fixture)?;
    runs.retain(|run| run.place.has_adapter());
    let mut scenarios: Vec<_> = runs.into_iter().map(|run| (run, None)).collect();
    scenarios.extend(c_scenarios(fixture)?);
    for name in table.names() {
        let exists = scenarios.iter().any(|(run, _)| run.name == name);
        ensure!(exists, "{TABLE} lists `{name}`, which is no scenario");
    }
    let cases = scenarios.into_iter().filter_map(|(run, part)| {
        let expected = table.outcomes(&run.name);
        let is_run = !expected.is_empty() && expected.contains(&Outcome::Hangs) == hanging;
        is_run.then(|| case(fixture, run, part, expected))
    });
    Ok(cases.collect())
}

/// Each part of each program of tests/c. A program with no parts has one with an empty name.
fn c_scenarios(fixture: &Fixture) -> Result<Vec<(Run, Option<String>)>> {
    let mut scenarios = Vec::new();
    for (program, source) in cc::programs(&fixture.c_tests("c"))? {
        for part in parts(&fs::read_to_string(source)?) {
            let name = format!("{program} {part}").trim_end().into();
            let program = ("c", program.clone());
            let run = Run { name, program, arguments: vec![], place: Place::OneHost };
            scenarios.push((run, Some(part.into())));
        }
    }
    Ok(scenarios)
}

/// The functions of lines such as `PART(sizes(rig));`.
fn parts(source: &str) -> Vec<&str> {
    let calls = source.split("\tPART(").skip(1);
    let mut parts: Vec<_> = calls.filter_map(|call| call.split('(').next()).collect();
    parts.dedup();
    if parts.is_empty() { vec![""] } else { parts }
}

fn case(fixture: &'static Fixture, run: Run, part: Option<String>, expected: Vec<Outcome>) -> Case {
    Case::new(format!("control {}", run.name), move || {
        let mut command = defaults::launcher(fixture, run.place)?;
        command.args(["sh", "-c", outcome::REPORT, "sh", "env"]);
        command.arg(Provider::Stock.assignment(fixture.dist));
        command.arg(fixture.c_program(run.program.0, &run.program.1)?).args(&run.arguments);
        if let Some(part) = part {
            // Our own runs of these programs on the emulator have these settings too.
            command.envs([("FI_EFA_ENABLE_SHM_TRANSFER", "0"), ("FI_EFA_USE_DEVICE_RDMA", "1")]);
            command.env("EFA_TEST_PART", part);
        }
        if expected.contains(&Outcome::Hangs) {
            command.env("EFA_TEST_DEADLINE", HANG_SECONDS);
        }
        process::test_with(&mut command, CASE, |output| {
            let found = Outcome::of(output)?;
            let listed = expected.iter().map(Outcome::to_string).collect::<Vec<_>>().join(" or ");
            let is_listed = expected.iter().any(|it| it.allows(found));
            ensure!(is_listed, "the C provider: {found}; by {TABLE}: {listed}");
            Ok(())
        })
    })
}

#[test]
fn a_program_is_its_parts_or_else_one() {
    assert_eq!(parts("\tPART(a());\n\tPART(a(1));\n\t\tPART(b(c(2)));"), ["a", "b"]);
    assert_eq!(parts("int main;"), [""]);
}
