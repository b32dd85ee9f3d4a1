//! What the checks need beyond Rust. It is installed where we may, and otherwise named.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use anyhow::Result;

use crate::process::{BUILD, MINUTE, capture};
use crate::report::Skip;
use crate::workspace::Workspace;

/// Debian's packages, each with a command that succeeds on any system that has the like.
type Packages = &'static [(&'static str, &'static [&'static str])];

const DEBIAN: Packages = &[
    ("gcc", &["cc", "--version"]),
    ("libc6-dev", &["cc", "-E", "-include", "stdio.h", "-xc", "/dev/null"]),
    ("libfabric-dev", &["cc", "-E", "-include", "rdma/fabric.h", "-xc", "/dev/null"]),
    ("libfabric-bin", &["fi_info", "--version"]),
];

const VERBS: Packages = &[
    ("libibverbs-dev", &["cc", "-E", "-include", "infiniband/efadv.h", "-xc", "/dev/null"]),
    (
        "libclang-dev",
        &["sh", "-c", r#"[ "$LIBCLANG_PATH" ] || /sbin/ldconfig -p | grep 'libclang[-.0-9]*so'"#],
    ),
];

/// A conda-forge environment, kept under the target directory.
pub struct Conda {
    name: &'static str,
    packages: &'static [&'static str],
}

pub const PEERS: Conda = Conda { name: "peers", packages: &["libfabric=2.6.0", "rdma-core"] };
pub const PYTHON: Conda = Conda { name: "python", packages: &["ruff", "mypy"] };
pub const OPEN_MPI: Conda =
    Conda { name: "openmpi", packages: &["libfabric=2.6.0", "openmpi=5", "mpi4py", "python=3.12"] };
pub const MPICH: Conda =
    Conda { name: "mpich", packages: &["libfabric=2.6.0", "mpich=5", "mpi4py", "python=3.12"] };

pub fn debian() -> Result<(), Skip> {
    install(DEBIAN)
}

pub fn nftables() -> Result<(), Skip> {
    install(&[("nftables", &["nft", "--version"])])
}

/// What the cargo feature `verbs` needs.
pub fn verbs() -> Result<(), Skip> {
    install(VERBS)
}

/// `unshare`, to which add a program that is to have a network namespace of its own, and `ip` in it.
pub fn unshare() -> Result<Command, Skip> {
    install(&[("util-linux", &["unshare", "--version"]), ("iproute2", &["ip", "-V"])])?;
    let unshare = || {
        let mut unshare = Command::new("unshare");
        // Anyone but root needs a user namespace too.
        unshare.arg(if rustix::process::geteuid().is_root() { "-n" } else { "-rn" });
        unshare
    };
    let probe = capture(unshare().arg("true"), MINUTE);
    probe.map(|_| unshare()).map_err(|error| Skip(format!("no network namespace: {error:#}")))
}

fn install(packages: Packages) -> Result<(), Skip> {
    let fails = |probe: &[&str]| capture(Command::new(probe[0]).args(&probe[1..]), MINUTE).is_err();
    let missing: Vec<_> = packages.iter().filter(|(_, probe)| fails(probe)).map(|p| p.0).collect();
    if missing.is_empty() {
        return Ok(());
    }
    let advice = format!("as root, run `apt-get install {}`", missing.join(" "));
    if !rustix::process::geteuid().is_root() {
        return Err(Skip(format!("packages are missing: {advice}")));
    }
    eprintln!("Installing {}", missing.join(" "));
    let apt = |arguments: &[&str]| {
        let mut apt = Command::new("apt-get");
        capture(apt.args(arguments).env("DEBIAN_FRONTEND", "noninteractive"), BUILD)
    };
    let install = [&["install", "--yes", "--no-install-recommends"], &*missing].concat();
    let installed = apt(&install).or_else(|_| apt(&["update"]).and_then(|_| apt(&install)));
    installed.map(drop).map_err(|error| Skip(format!("packages are missing: {advice}\n{error:#}")))
}

impl Conda {
    /// The environment's directory.
    pub fn prefix(&self, workspace: &Workspace) -> Result<PathBuf, Skip> {
        self.install(workspace).map_err(|error| {
            let packages = self.packages.join(" ");
            Skip(format!(
                "conda-forge's {packages}: put micromamba on PATH and run again\n{error:#}"
            ))
        })
    }

    fn install(&self, workspace: &Workspace) -> Result<PathBuf> {
        let prefix = workspace.scratch("conda")?.join(self.name);
        let (stamp, wanted) = (prefix.join("xtask-packages"), self.packages.join(" "));
        if fs::read_to_string(&stamp).is_ok_and(|installed| installed == wanted) {
            return Ok(prefix);
        }
        eprintln!("Installing {wanted} in {}", prefix.display());
        if prefix.exists() {
            fs::remove_dir_all(&prefix)?;
        }
        let mut micromamba = Command::new("micromamba");
        micromamba.args(["create", "--yes", "--quiet", "--override-channels", "-c", "conda-forge"]);
        capture(micromamba.arg("--prefix").arg(&prefix).args(self.packages), BUILD)?;
        fs::write(stamp, wanted)?;
        Ok(prefix)
    }
}
