//! A build with the default features needs no rdma-core to build or start, and uses an adapter.

use std::fs;
use std::process::Command;

use anyhow::{Result, ensure};

use super::emulated::emu;
use super::{Case, Fixture};
use crate::process::{MINUTE, capture};

type Check = fn(&Fixture) -> Result<()>;

const CHECKS: [(&str, Check); 4] = [
    ("depends on no bindings", depends_on_no_bindings),
    ("links no rdma-core", links_no_rdma_core),
    ("uses the adapter", uses_the_adapter),
    ("without libibverbs", without_libibverbs),
];

pub fn cases(fixture: &'static Fixture) -> Result<Vec<Case>> {
    let case = |(name, check): (_, Check)| {
        Case::new(format!("plain install {name}"), move || check(fixture))
    };
    Ok(CHECKS.map(case).into())
}

fn depends_on_no_bindings(Fixture { workspace, .. }: &Fixture) -> Result<()> {
    let tree = "tree -p efa-rdm -p efa-cli -p efa-ffi --edges normal,build --prefix none";
    let tree = capture(&mut workspace.cargo(tree), MINUTE)?;
    let has = |name| tree.lines().any(|line| line.split(' ').next() == Some(name));
    let unwanted = ["ibverbs", "ibverbs-sys", "bindgen", "cmake"];
    ensure!(has("efa-ibv") && !unwanted.into_iter().any(has), "{tree}");
    Ok(())
}

fn links_no_rdma_core(Fixture { dist, .. }: &Fixture) -> Result<()> {
    for file in [dist.tool(), dist.root().join("lib/libfabric/libefa-fi.so")] {
        let section = capture(Command::new("readelf").arg("--dynamic").arg(file), MINUTE)?;
        let needs = |name| section.lines().any(|it| it.contains("(NEEDED)") && it.contains(name));
        ensure!(needs("libc.so") && !needs("libibverbs") && !needs("libefa"), "{section}");
    }
    Ok(())
}

fn uses_the_adapter(Fixture { dist, .. }: &Fixture) -> Result<()> {
    let mut run = emu(Command::new(dist.tool()), "--");
    let output = capture(run.arg(dist.tool()).arg("doctor").env_remove("FI_EFA_BACKEND"), MINUTE)?;
    ensure!(output.contains("efa_0 carries messages"), "{output}");
    Ok(())
}

/// Without an adapter the tool uses udp. With one in sysfs it must fail, and say what to install.
fn without_libibverbs(Fixture { workspace, dist, .. }: &Fixture) -> Result<()> {
    let directory = workspace.scratch("plain-install")?;
    fs::write(directory.join("libibverbs.so.1"), "")?;
    let info = |script, sysfs| {
        let mut run = Command::new("sh");
        run.args(["-c", script]).arg(dist.tool()).env_remove("FI_EFA_BACKEND");
        capture(run.env("LD_LIBRARY_PATH", &directory).env("SYSFS_PATH", sysfs), MINUTE)
    };
    let output = info(r#""$0" info"#, directory.clone())?;
    ensure!(output.contains("udp") && output.contains("no EFA adapter"), "{output}");
    let output = info(r#"! "$0" emu -- "$0" info 2>&1"#, "/sys".into())?;
    let says = ["cannot be used", "libibverbs.so.1: file too short", "install rdma-core"];
    ensure!(says.iter().all(|it| output.contains(it)), "{output}");
    Ok(())
}
