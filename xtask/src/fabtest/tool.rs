//! The `efa` tool, from a prefix that has been moved.

use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::{Result, ensure};

use super::emulated::emu_on;
use super::{Case, Fixture};
use crate::install;
use crate::process::{self, CASE};

/// Checks the path between two emulated hosts with the tool `$1`. The second has the options `$2`.
const TWO_HOSTS: &str = r#"ip link set lo up
    "$1" emu --host 1 -- "$1" doctor --listen 127.0.0.1 >/dev/null &
    "$1" emu --host 2 $2 -- "$1" doctor 127.0.0.1 --timeout 1min
    caller=$?; wait $!; echo "statuses $caller $?""#;

/// A script for the tool `$1`, in a directory with the broken provider of [`damage`], and what it prints.
const ON_EACH_LIBFABRIC: &[(&str, &str, &[&str])] = &[
    ("ours", r#""$1" run -- "$1" doctor"#, &["loads efa-rs from", "efa rs/lib/libfabric/"]),
    ("hidden", r#"! FI_PROVIDER=shm "$1" run -- "$1" doctor"#, &["FI_PROVIDER=shm hides it"]),
    ("damaged", r#"! "$1" run --lib . -- "$1" doctor"#, &["FAIL  libfabric", "file too short"]),
    ("refusing", r#"! FI_EFA_IFACE=absent "$1" run -- "$1" doctor"#, &["`efa`: FI_EFA_IFACE"]),
];

pub fn cases(Fixture { workspace, moved, libfabrics, .. }: &'static Fixture) -> Result<Vec<Case>> {
    damage(&workspace.scratch("tool")?)?;
    let script = |mut shell: Command, script: &str| {
        shell.args(["-c", script, "sh"]).arg(moved.tool()).current_dir(workspace.scratch("tool")?);
        Ok(shell)
    };
    let sh = move |text| script(Command::new("sh"), text);
    let perf = move || sh(r#""$1" perf --json --sizes 8,64k --time 20ms"#);
    let mut cases = vec![
        case("info", move || sh(r#""$1" info"#), &["Using "]),
        case("perf", perf, &[r#""size": 65536"#]).exclusive(),
    ];
    for libfabric in libfabrics {
        for (variant, text, says) in ON_EACH_LIBFABRIC {
            let shell = move || script(libfabric.command("sh")?, text);
            cases.push(case(&format!("doctor {} {variant}", libfabric.name), shell, says));
        }
        let stock = move || script(emu_on(libfabric, moved, "-- sh")?, r#""$1" doctor"#);
        let says =
            &["ok    permissions", "efa_0 carries messages", "its own C provider, not efa-rs"];
        cases.push(case(&format!("doctor {} stock", libfabric.name), stock, says));
    }
    for (name, options, says) in [
        ("reordered", "--reorder 1", &["2 MiB over efa_0 went each way", "statuses 0 0"][..]),
        ("older", "--profile none", &["WARN  peer", "2 MiB over efa_0 went", "statuses 0 0"]),
        (
            "cut off",
            "--world apart",
            &["ok    control", "FAIL  path           8 B", "statuses 1 1"],
        ),
    ] {
        let pair = move || {
            // Debian's rdma-core has no unsolicited write receive, in which the hosts could differ.
            let mut namespace = libfabrics[1].choose_for(install::unshare()?)?;
            namespace.arg("sh");
            let mut run = script(namespace, TWO_HOSTS)?;
            run.arg(options);
            Ok(run)
        };
        cases.push(case(&format!("doctor path {name}"), pair, says));
    }
    Ok(cases)
}

fn damage(directory: &Path) -> Result<()> {
    Ok(fs::write(directory.join("libefa-fi.so"), "")?)
}

fn case(
    name: &str,
    command: impl FnOnce() -> Result<Command> + Send + 'static,
    says: &'static [&str],
) -> Case {
    Case::new(format!("tool efa {name}"), move || {
        process::test_with(&mut command()?, CASE, |output| {
            ensure!(says.iter().all(|it| output.contains(it)), "it should say {says:?}");
            Ok(())
        })
    })
}
