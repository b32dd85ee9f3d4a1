//! `cargo xtask dist`: the tool, the provider, its headers and the emulator, laid out as a prefix.

use std::ffi::OsString;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};
use tempfile::NamedTempFile;
use walkdir::WalkDir;

use crate::process::{self, BUILD, MINUTE};
use crate::workspace::Workspace;

const PROVIDERS: &str = "lib/libfabric";
pub const PKG_CONFIG: &str = "lib/pkgconfig";

#[derive(Clone)]
pub struct Dist(PathBuf);

impl Dist {
    pub fn root(&self) -> &Path {
        &self.0
    }

    pub fn tool(&self) -> PathBuf {
        self.0.join("bin/efa")
    }

    pub fn include(&self) -> PathBuf {
        self.0.join("include")
    }

    /// A copy, as a user would make it, at a path with a space.
    pub fn moved(&self, workspace: &Workspace) -> Result<Self> {
        let copy = workspace.scratch("moved")?.join("efa rs");
        if copy.exists() {
            fs::remove_dir_all(&copy)?;
        }
        process::capture(Command::new("cp").arg("-R").arg(&self.0).arg(&copy), MINUTE)?;
        Ok(Self(copy))
    }

    /// The variable that makes libfabric load our provider; `@` prefers it to the built-in `efa`.
    pub fn provider_path(&self) -> (&'static str, OsString) {
        let mut value = OsString::from("@");
        value.push(self.0.join(PROVIDERS));
        ("FI_PROVIDER_PATH", value)
    }
}

/// Builds with the default features, as `cargo install` does.
pub fn build(workspace: &Workspace) -> Result<Dist> {
    let mut build = workspace
        .cargo("build --release -p efa-cli -p efa-ffi -p efa-emu-kernel -p efa-emu-device");
    // Users do not have the CMAKE=true of .cargo/config.toml, so nothing here may rely on it.
    process::run(build.env("CMAKE", "false"), BUILD)?;
    let (release, dist) =
        (workspace.target().join("release"), Dist(workspace.target().join("dist")));
    install(&release.join("efa"), &dist.tool())?;
    install(&release.join("libefa_fi.so"), &dist.0.join(PROVIDERS).join("libefa-fi.so"))?;
    mirror(&workspace.root().join("crates/efa-ffi/include/rdma"), &dist.include().join("rdma"))?;
    pkg_config(workspace, &dist.0.join(PKG_CONFIG))?;
    let emulator = dist.0.join("lib/efa-emu");
    install(&release.join("libefa_emu_kernel.so"), &emulator.join(efa_emu::LIBRARY))?;
    install(&release.join(efa_emu::DEVICE), &emulator.join(efa_emu::DEVICE))?;
    Ok(dist)
}

fn pkg_config(workspace: &Workspace, directory: &Path) -> Result<()> {
    let template = fs::read_to_string(workspace.root().join("crates/efa-ffi/efa-rs.pc.in"))?;
    let provider = workspace.packages().iter().find(|package| *package.name == "efa-ffi");
    let version = provider.context("the workspace has no efa-ffi")?.version.to_string();
    fs::create_dir_all(directory)?;
    Ok(fs::write(directory.join("efa-rs.pc"), template.replace("@VERSION@", &version))?)
}

/// Replaces by renaming: a running program keeps the old file, where overwriting would crash it.
fn install(from: &Path, to: &Path) -> Result<()> {
    let replace = || -> Result<()> {
        let directory = to.parent().context("it has no directory")?;
        fs::create_dir_all(directory)?;
        let draft = NamedTempFile::new_in(directory)?.into_temp_path();
        fs::copy(from, &draft)?;
        Ok(draft.persist(to)?)
    };
    replace().with_context(|| format!("cannot copy {} to {}", from.display(), to.display()))
}

fn mirror(from: &Path, to: &Path) -> Result<()> {
    if to.exists() {
        fs::remove_dir_all(to)?;
    }
    for entry in WalkDir::new(from) {
        let path = entry?.into_path();
        if path.is_file() {
            install(&path, &to.join(path.strip_prefix(from)?))?;
        }
    }
    Ok(())
}

#[test]
fn a_file_in_use_keeps_its_bytes() {
    let directory = tempfile::tempdir().unwrap();
    let (from, to) = (directory.path().join("from"), directory.path().join("to"));
    fs::write(&from, "new").unwrap();
    fs::write(&to, "old").unwrap();
    let in_use = fs::File::open(&to).unwrap();
    install(&from, &to).unwrap();
    assert_eq!(std::io::read_to_string(in_use).unwrap(), "old");
    assert_eq!(fs::read_to_string(to).unwrap(), "new");
}
