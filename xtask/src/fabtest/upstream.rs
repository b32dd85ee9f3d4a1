//! libfabric's own fabtests, from ready-built programs, on the emulated adapter.

use std::path::{self, Path};
use std::process::Command;

use anyhow::{Context, Result, ensure};

use super::emulated::Provider;
use super::{Case, Setting};
use crate::process::{MINUTE, capture};

const LIST: &str = include_str!("upstream.list");

/// A line of the list.
struct Entry {
    /// `one` or `two`.
    sides: &'static str,
    program: &'static str,
    arguments: Vec<&'static str>,
}

/// The list on libfabric 2.6, with these providers for the server and the client.
pub fn cases(setting: &Setting, directory: &Path, providers: [Provider; 2]) -> Result<Vec<Case>> {
    let directory = path::absolute(directory)?;
    let entries = entries().collect::<Option<Vec<_>>>().context("a line has no program")?;
    for Entry { program, .. } in &entries {
        let has_it = directory.join(program).is_file();
        ensure!(has_it, "{} has no {program}: give fabtests' bin directory", directory.display());
    }
    capture(Command::new("unshare").args([namespaces(), "ip", "link"]), MINUTE)
        .context("each case needs a network namespace, `unshare` and `ip`")?;
    Ok(entries.iter().map(|entry| case(setting, &directory, providers, entry)).collect())
}

fn entries() -> impl Iterator<Item = Option<Entry>> {
    LIST.lines().filter(|line| !line.starts_with('#')).map(|line| {
        let mut words = line.split_whitespace();
        Some(Entry { sides: words.next()?, program: words.next()?, arguments: words.collect() })
    })
}

fn case(setting: &Setting, directory: &Path, providers: [Provider; 2], entry: &Entry) -> Case {
    let Setting { workspace, dist, libfabrics: [_, libfabric] } = setting;
    let commands = libfabric.command(Path::new("unshare")).map(|mut run| {
        run.args([namespaces(), "sh"]).arg(workspace.root().join("xtask/src/fabtest/upstream.sh"));
        run.arg(entry.sides).arg(dist.tool()).args(providers.map(|it| it.assignment(dist)));
        run.arg(directory.join(entry.program)).args(&entry.arguments).args(["-p", "efa"]);
        vec![run]
    });
    let pair = providers.map(Provider::name).join("-");
    let words = [&["upstream", &pair, entry.program], &*entry.arguments].concat();
    Case { limit: 3 * MINUTE, ..Case::new(words.join(" "), commands) }
}

/// Anyone but root needs a user namespace too.
fn namespaces() -> &'static str {
    if rustix::process::geteuid().is_root() { "-n" } else { "-rn" }
}

#[test]
fn each_line_of_the_list_is_a_case() {
    let is_case = |it: Entry| ["one", "two"].contains(&it.sides) && it.program.starts_with("fi_");
    assert!(entries().count() > 0 && entries().all(|entry| entry.is_some_and(is_case)));
}
