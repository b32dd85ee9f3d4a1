//! `lib/efa-emu`: the emulator, the two files by whose names programs load it, and its sysfs.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::Path;
use std::process::Command;

use anyhow::Result;
use efa_emu::{LIBRARIES, Options, SYSFS, adapter_name};

use super::install;
use crate::process::{MINUTE, capture};
use crate::workspace::Workspace;

/// Every adapter claims the host bridge's address, because MPICH crashes on one that is not there.
const FUNCTION: &str = "bus/pci/devices/0000:00:00.0";

pub fn build(workspace: &Workspace, emulator: &Path, to: &Path) -> Result<()> {
    let [name, shims @ ..] = LIBRARIES;
    install(emulator, &to.join(name))?;
    for soname in shims {
        let stem = soname.trim_end_matches(".so.1");
        let source = workspace.root().join("crates/efa-emu-verbs/shim").join(stem);
        let draft = workspace.scratch("shim")?.join(soname);
        let mut cc = Command::new("cc");
        cc.args(["-shared", "-fPIC", "-O1", "-Wall", "-Wextra", "-Werror", "-o"]).arg(&draft);
        cc.arg(source.with_extension("c")).arg(format!("-Wl,-soname,{soname},-rpath,$ORIGIN"));
        cc.args(["-Xlinker", "--version-script", "-Xlinker"]).arg(source.with_extension("map"));
        capture(cc.arg("-L").arg(to).arg("-Wl,--no-as-needed").arg(format!("-l:{name}")), MINUTE)?;
        install(&draft, &to.join(soname))?;
    }
    sysfs(&to.join(SYSFS))
}

/// What libfabric reads about an adapter. It is left alone if it is right, as it may be in use.
fn sysfs(root: &Path) -> Result<()> {
    let file = |path: &str, text: &str| -> Result<()> {
        let path = root.join(path);
        path.parent().map(fs::create_dir_all).transpose()?;
        let is_right = fs::read_to_string(&path).is_ok_and(|found| found == text);
        Ok(if is_right { Ok(()) } else { fs::write(path, text) }?)
    };
    let link = |path: &str, target: &str| -> Result<()> {
        let (path, up) = (root.join(path), "../".repeat(path.matches('/').count()));
        path.parent().map(fs::create_dir_all).transpose()?;
        Ok(if path.is_symlink() { Ok(()) } else { symlink(up + target, path) }?)
    };
    file("class/infiniband_verbs/abi_version", "6\n")?;
    file("bus/pci/drivers/efa/uevent", "")?;
    for (name, text) in [("vendor", "0x1d0f\n"), ("device", "0xefa2\n"), ("numa_node", "-1\n")] {
        file(&format!("{FUNCTION}/{name}"), text)?;
    }
    link(&format!("{FUNCTION}/driver"), "bus/pci/drivers/efa")?;
    let adapter =
        |number| link(&format!("class/infiniband/{}/device", adapter_name(number)), FUNCTION);
    (0..Options::MAX_ADAPTERS).try_for_each(adapter)
}
