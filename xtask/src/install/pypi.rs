//! Packages from PyPI, at exact versions and without their dependencies.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::Result;

use super::{Conda, OPEN_MPI};
use crate::process::{BUILD, capture, once};
use crate::runner::Skip;
use crate::workspace::Workspace;

/// A conda-forge environment with wheels on top.
pub struct Wheels {
    conda: Conda<'static>,
    wheels: &'static [&'static str],
}

pub const NIXL_AND_MOONCAKE: Wheels = Wheels {
    conda: Conda {
        name: "nixl-and-mooncake",
        packages: &[
            "libfabric=2.6.0",
            "rdma-core",
            "python=3.11",
            "pip",
            "numpy",
            "libhwloc",
            "libnuma",
            "libcurl",
        ],
    },
    wheels: &[
        "nixl-cu12==1.5.2",
        "nvidia-cuda-runtime-cu12==12.9.79",
        "mooncake-transfer-engine-efa-non-cuda==0.3.13.post1",
    ],
};

/// `modified-libfabric` is Intel's own build, which has the C provider as a separate library.
pub const INTEL_MPI: Wheels = Wheels {
    conda: Conda { name: "intel-mpi", packages: &["rdma-core", "python=3.11", "pip"] },
    wheels: &["impi-rt==2021.19.3", "modified-libfabric==2.6.14", "mpi4py==4.1.2"],
};

impl Wheels {
    /// The environment's directory.
    pub fn prefix(&self, workspace: &Workspace) -> Result<PathBuf> {
        let prefix = self.conda.prefix(workspace)?;
        fetch(&prefix.join("xtask-wheels"), &self.wheels.join(" "), || {
            capture(pip(&prefix, "install --only-binary :all:").args(self.wheels), BUILD)
        })?;
        Ok(prefix)
    }
}

/// The directory of mpi4py's tests, which only its source archive has.
pub fn mpi4py_tests(workspace: &Workspace) -> Result<PathBuf> {
    const VERSION: &str = "4.1.2";
    let (prefix, directory) = (OPEN_MPI.prefix(workspace)?, workspace.scratch("mpi4py")?);
    let (wanted, source) = (format!("mpi4py=={VERSION}"), format!("mpi4py-{VERSION}"));
    fetch(&directory.join("xtask-source"), &wanted, || {
        let mut download = pip(&prefix, "download --no-binary mpi4py");
        capture(download.arg(&wanted).current_dir(&directory), BUILD)?;
        let mut tar = Command::new("tar");
        capture(tar.args(["-xf", &format!("{source}.tar.gz")]).current_dir(&directory), BUILD)
    })?;
    Ok(directory.join(source).join("test"))
}

fn pip(prefix: &Path, arguments: &str) -> Command {
    let mut pip = Command::new(prefix.join("bin/python"));
    pip.args(["-I", "-m", "pip"]).args(arguments.split(' ')).args(["--quiet", "--no-deps"]);
    pip
}

/// Calls `get`, unless the file `stamp` says that `wanted` is there already.
fn fetch(stamp: &Path, wanted: &str, get: impl FnOnce() -> Result<String>) -> Result<()> {
    let fetched = once(stamp.display().to_string(), || {
        if !fs::read_to_string(stamp).is_ok_and(|present| present == wanted) {
            eprintln!("Fetching {wanted}");
            get().map_err(|error| Skip(format!("needs {wanted} from PyPI\n{error:#}")))?;
            fs::write(stamp, wanted)?;
        }
        Ok(String::new())
    });
    fetched.map(drop)
}
