//! What must hold under default settings: each scenario of efa-ffi's tests/defaults, in each of the
//! places that it names.

use std::fs;
use std::process::Command;

use anyhow::{Context, Result, bail, ensure};

use super::emulated::emu;
use super::{Case, Fixture};
use crate::{cc, install, process};

/// The C provider leaves files in /dev/shm when it is killed.
const PREPARE: &str = r#"ip link set lo up && mount -t tmpfs tmpfs /dev/shm && exec "$@""#;

#[derive(Clone, Copy, PartialEq, Debug)]
pub enum Place {
    /// On the emulated adapter, with a host for each rank.
    TwoHosts,
    OneHost,
    /// With no adapter.
    Shm,
    /// With no adapter, and shared memory off.
    Udp,
}

impl Place {
    fn parse(name: &str) -> Result<Self> {
        Ok(match name {
            "two-hosts" => Self::TwoHosts,
            "one-host" => Self::OneHost,
            "shm" => Self::Shm,
            "udp" => Self::Udp,
            _ => bail!("`{name}` is not two-hosts, one-host, shm or udp"),
        })
    }

    pub fn has_adapter(self) -> bool {
        matches!(self, Self::TwoHosts | Self::OneHost)
    }
}

/// One scenario in one place.
pub struct Run {
    pub name: String,
    /// The directory and the name of the program, in efa-ffi's tests.
    pub program: (&'static str, String),
    pub arguments: Vec<String>,
    pub place: Place,
}

pub fn cases(fixture: &'static Fixture) -> Result<Vec<Case>> {
    let case = |Run { name, program, arguments, place }| {
        Case::new(format!("defaults {name}"), move || {
            let mut run = launcher(fixture, place)?;
            run.arg(fixture.c_program(program.0, &program.1)?).args(arguments);
            process::test(run.envs([fixture.dist.provider_path()]))
        })
    };
    Ok(runs(fixture)?.into_iter().map(case).collect())
}

pub fn runs(fixture: &Fixture) -> Result<Vec<Run>> {
    let mut runs = Vec::new();
    for (name, source) in cc::programs(&fixture.c_tests("defaults"))? {
        let text = fs::read_to_string(source)?;
        for (scenario, place) in scenarios(&text).with_context(|| format!("in {name}.c"))? {
            runs.push(Run {
                name: format!("{name} {scenario} {place}"),
                program: ("defaults", name.clone()),
                arguments: vec![scenario.into(), place.into()],
                place: Place::parse(place)?,
            });
        }
    }
    Ok(runs)
}

/// From lines such as `SCENARIO(sends, 2, "shm udp"),`.
fn scenarios(source: &str) -> Result<Vec<(&str, &str)>> {
    let mut found = Vec::new();
    for entry in source.split("SCENARIO(").skip(1) {
        let (name, rest) = entry.split_once(',').context("a scenario has no ranks")?;
        let places = rest.split('"').nth(1).with_context(|| format!("{name} has no places"))?;
        found.extend(places.split(' ').map(|place| (name, place)));
    }
    ensure!(!found.is_empty(), "there is no scenario");
    Ok(found)
}

/// Add a program, which gets libfabric 2.6, and a network namespace and a /dev/shm of its own.
pub fn launcher(fixture: &Fixture, place: Place) -> Result<Command> {
    launcher_with(fixture, place, "")
}

/// As [`launcher`], with `options` for the emulator.
pub fn launcher_with(fixture: &Fixture, place: Place, options: &str) -> Result<Command> {
    let Fixture { dist, libfabrics, .. } = fixture;
    let mut run = libfabrics[1].choose_for(install::unshare()?)?;
    run.args(["-m", "sh", "-c", PREPARE, "sh"]);
    for (name, _) in std::env::vars_os() {
        if name.to_string_lossy().starts_with("FI_EFA_") {
            run.env_remove(name);
        }
    }
    if place == Place::Udp {
        run.envs([("FI_EFA_BACKEND", "udp"), ("FI_EFA_ENABLE_SHM_TRANSFER", "no")]);
    }
    if place.has_adapter() {
        run.arg(dist.tool());
        libfabrics[1].data_path.expect_in(&mut run, options);
        run = emu(run, &format!("{options} --"));
    }
    Ok(run)
}

#[test]
fn a_scenario_runs_in_each_of_its_places() {
    let source = "SCENARIO(a, 2, \"shm udp\"),\nSCENARIO(b, X + Y, \"one-host\"),";
    assert_eq!(scenarios(source).unwrap(), [("a", "shm"), ("a", "udp"), ("b", "one-host")]);
    assert!(scenarios("int main;").is_err() && scenarios("SCENARIO(a, 2)").is_err());
    assert!(Place::parse("two_hosts").is_err());
}
