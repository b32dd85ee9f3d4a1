//! The control: each C scenario on the C provider, over the emulator. What it does there must be
//! what docs/reference/differences.md says.

mod outcome;
mod table;

use std::fs;
use std::rc::Rc;

use anyhow::{Context, Result, ensure};

use self::outcome::Outcome;
use self::table::Table;
use super::defaults::{self, Place, Run};
use super::emulated::Provider;
use super::{Case, Setting};

const TABLE: &str = "docs/reference/differences.md";
/// For a scenario that the table expects to hang. The others have their usual deadlines.
const HANG_SECONDS: &str = "2";

/// The scenarios that hang take as long as all the others, so they run only `with_hangs`.
pub fn cases(setting: &Setting, with_hangs: bool) -> Result<Vec<Case>> {
    let text = fs::read_to_string(setting.workspace.root().join(TABLE)).context(TABLE)?;
    let table = Table::parse(&text).context(TABLE)?;
    let mut runs = defaults::runs(setting)?;
    runs.retain(|run| run.place.has_adapter());
    let mut scenarios: Vec<_> = runs.into_iter().map(|run| (run, None)).collect();
    scenarios.extend(c_scenarios(setting)?);
    for name in table.names() {
        let exists = scenarios.iter().any(|(run, _)| run.name == name);
        ensure!(exists, "{TABLE} lists `{name}`, which is no scenario");
    }
    let cases = scenarios.into_iter().filter_map(|(run, part)| {
        let expected = table.outcomes(&run.name);
        let is_run = !expected.is_empty() && (with_hangs || !expected.contains(&Outcome::Hangs));
        is_run.then(|| case(setting, run, part, expected))
    });
    Ok(cases.collect())
}

/// Each part of each program of tests/c. A program with no parts has one with an empty name.
fn c_scenarios(setting: &Setting) -> Result<Vec<(Run, Option<String>)>> {
    let mut scenarios = Vec::new();
    for (name, program) in &setting.c_programs {
        for part in parts(&fs::read_to_string(&program.source)?) {
            let name = format!("{name} {part}").trim_end().into();
            let run =
                Run { name, program: Rc::clone(program), arguments: vec![], place: Place::OneHost };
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

fn case(setting: &Setting, run: Run, part: Option<String>, expected: Vec<Outcome>) -> Case {
    let command = defaults::launcher(setting, run.place).map(|mut command| {
        command.args(["sh", "-c", outcome::REPORT, "sh", "env"]);
        command.arg(Provider::Stock.assignment(&setting.dist));
        command.arg(&run.program.path).args(&run.arguments);
        if let Some(part) = part {
            // As for our own runs of these programs on the emulator.
            command.envs([("FI_EFA_ENABLE_SHM_TRANSFER", "0"), ("FI_EFA_USE_DEVICE_RDMA", "1")]);
            command.env("EFA_TEST_PART", part);
        }
        if expected.contains(&Outcome::Hangs) {
            command.env("EFA_TEST_DEADLINE", HANG_SECONDS);
        }
        command
    });
    Case::of(&run.program, format!("control {}", run.name), command).checked(move |output| {
        let found = Outcome::of(output)?;
        let listed = expected.iter().map(Outcome::to_string).collect::<Vec<_>>().join(" or ");
        let is_listed = expected.iter().any(|it| it.allows(found));
        ensure!(is_listed, "the C provider: {found}; by {TABLE}: {listed}");
        Ok(())
    })
}

#[test]
fn a_program_is_its_parts_or_else_one() {
    assert_eq!(parts("\tPART(a());\n\tPART(a(1));\n\t\tPART(b(c(2)));"), ["a", "b"]);
    assert_eq!(parts("int main;"), [""]);
}
