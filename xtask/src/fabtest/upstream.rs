//! libfabric's own fabtests, from ready-built programs.

use std::path::{self, Path, PathBuf};

use anyhow::{Context, Result, ensure};

use super::emulated::Provider::{self, Ours, Stock};
use super::{Case, Fixture};
use crate::install;
use crate::process::{MINUTE, capture};
use crate::workspace::Workspace;

const LIST: &str = include_str!("upstream.list");

/// Who runs a case.
#[derive(Clone, Copy)]
enum Pairing {
    /// The providers of the server and the client, each on an emulated adapter.
    Emulated([Provider; 2]),
    /// Ours, on what it finds by itself.
    NoAdapter,
    /// Ours, on `udp` with shared memory off.
    Udp,
}

const PAIRINGS: [Pairing; 6] = [
    Pairing::Emulated([Ours, Ours]),
    Pairing::Emulated([Ours, Stock]),
    Pairing::Emulated([Stock, Ours]),
    Pairing::NoAdapter,
    Pairing::Udp,
    // This pairing checks the emulator, and tells a fault of ours from one of a program.
    Pairing::Emulated([Stock, Stock]),
];

/// A line of the list.
struct Entry {
    /// `one` or `two`.
    sides: &'static str,
    program: &'static str,
    arguments: Vec<&'static str>,
    needs_adapter: bool,
}

impl Entry {
    fn suits(&self, pairing: Pairing) -> bool {
        match pairing {
            Pairing::Emulated([Ours, Stock] | [Stock, Ours]) => self.sides == "two",
            Pairing::Emulated(_) => true,
            Pairing::NoAdapter | Pairing::Udp => !self.needs_adapter,
        }
    }
}

/// The list on libfabric 2.6, in every pairing.
pub fn cases(workspace: &'static Workspace, directory: &Path) -> Result<Vec<Case>> {
    let directory = path::absolute(directory)?;
    let entries = entries().collect::<Option<Vec<_>>>().context("a line has no program")?;
    for Entry { program, .. } in &entries {
        let has_it = directory.join(program).is_file();
        ensure!(has_it, "{} has no {program}: give fabtests' bin directory", directory.display());
    }
    let fixture = Fixture::get(workspace)?;
    let all = PAIRINGS.iter().flat_map(|&pairing| entries.iter().map(move |it| (pairing, it)));
    let suited = all.filter(|(pairing, entry)| entry.suits(*pairing));
    Ok(suited.map(|(pairing, entry)| case(fixture, &directory, pairing, entry)).collect())
}

fn entries() -> impl Iterator<Item = Option<Entry>> {
    LIST.lines().filter(|line| !line.starts_with('#')).map(|line| {
        let (command, reason) = line.split_once("# needs an adapter:").unwrap_or((line, ""));
        let mut words = command.split_whitespace();
        let (sides, program) = (words.next()?, words.next()?);
        Some(Entry {
            sides,
            program,
            arguments: words.collect(),
            needs_adapter: !reason.is_empty(),
        })
    })
}

fn case(fixture: &'static Fixture, directory: &Path, pairing: Pairing, entry: &Entry) -> Case {
    let Fixture { workspace, dist, libfabrics: [_, libfabric], .. } = fixture;
    let (name, tool, providers) = match pairing {
        Pairing::Emulated(pair) => (pair.map(Provider::name).join("-"), dist.tool(), pair),
        Pairing::NoAdapter => ("no-adapter".into(), PathBuf::new(), [Ours; 2]),
        Pairing::Udp => ("udp".into(), PathBuf::new(), [Ours; 2]),
    };
    let words = [&["upstream", &name, entry.program], &*entry.arguments].concat();
    let (sides, program) = (entry.sides, directory.join(entry.program));
    let arguments = entry.arguments.clone();
    // The programs spin while they wait for each other.
    Case::exclusive(Case::new(words.join(" "), move || {
        let mut run = libfabric.choose_for(install::unshare()?)?;
        run.arg("sh").arg(workspace.root().join("xtask/src/fabtest/upstream.sh"));
        run.arg(sides).arg(tool).args(providers.map(|it| it.assignment(dist)));
        run.arg(program).args(arguments).args(["-p", "efa"]);
        if matches!(pairing, Pairing::Udp) {
            run.envs([("FI_EFA_BACKEND", "udp"), ("FI_EFA_ENABLE_SHM_TRANSFER", "no")]);
        }
        capture(&mut run, 3 * MINUTE).map(drop)
    }))
}

#[test]
fn each_line_of_the_list_is_a_case() {
    let is_case = |it: Entry| {
        ["one", "two"].contains(&it.sides)
            && it.program.starts_with("fi_")
            && !it.arguments.contains(&"#")
    };
    assert!(entries().count() > 0 && entries().all(|entry| entry.is_some_and(is_case)));
}
