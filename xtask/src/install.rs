//! What the checks need beyond Rust. It is installed where we may, and otherwise named.

pub mod pypi;

use std::fs;
use std::path::PathBuf;
use std::process::Command;
use std::sync::Mutex;

use anyhow::Result;

use crate::process::{BUILD, MINUTE, build_once, capture, once};
use crate::runner::Skip;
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
pub struct Conda<'a> {
    name: &'a str,
    packages: &'a [&'a str],
}

pub const PEERS: Conda = Conda { name: "peers", packages: &["libfabric=2.6.0", "rdma-core"] };
pub const PYTHON: Conda =
    Conda { name: "python", packages: &["python=3.11", "pip", "numpy", "ruff", "mypy"] };
pub const OPEN_MPI: Conda = Conda {
    name: "openmpi",
    packages: &["libfabric=2.6.0", "openmpi=5", "ucx", "mpi4py", "python=3.12"],
};
pub const MPICH: Conda =
    Conda { name: "mpich", packages: &["libfabric=2.6.0", "mpich=5", "mpi4py", "python=3.12"] };

/// Installs ahead of time what the cases of `cargo xtask fabtest` would install one by one.
pub fn for_fabtest(workspace: &Workspace) -> Result<()> {
    let conda = [PEERS, OPEN_MPI].map(|conda| conda.prefix(workspace).map(drop));
    let system = [debian(), autoconf(), valgrind(), adapter_tools(), unshare().map(drop)];
    system.into_iter().chain(conda).collect()
}

pub fn debian() -> Result<()> {
    install(DEBIAN)
}

/// What a C or C++ project finds our header with.
pub fn autoconf() -> Result<()> {
    install(&[
        ("autoconf", &["autoconf", "--version"]),
        ("pkgconf", &["pkg-config", "--version"]),
        ("make", &["make", "--version"]),
        ("g++", &["c++", "--version"]),
    ])
}

/// What people inspect and measure an adapter with.
pub fn adapter_tools() -> Result<()> {
    install(&[
        ("ibverbs-utils", &["sh", "-c", "command -v ibv_devinfo"]),
        ("ibverbs-providers", &["sh", "-c", "/sbin/ldconfig -p | grep libefa.so"]),
        ("hwloc-nox", &["lstopo-no-graphics", "--version"]),
        ("perftest", &["sh", "-c", "command -v ib_send_bw"]),
    ])
}

pub fn nftables() -> Result<()> {
    install(&[("nftables", &["nft", "--version"])])
}

pub fn valgrind() -> Result<()> {
    install(&[("valgrind", &["valgrind", "--version"]), ("python3", &["python3", "--version"])])
}

/// What compiles libFuzzer, and what names the places in a sanitizer's report.
pub fn sanitizers() -> Result<()> {
    install(&[("g++", &["c++", "--version"]), ("llvm", &["llvm-symbolizer", "--version"])])
}

/// What the cargo feature `verbs` needs.
pub fn verbs() -> Result<()> {
    install(VERBS)
}

/// `unshare`, to which add a program that is to have a network namespace of its own, and `ip` in it.
pub fn unshare() -> Result<Command> {
    install(&[("util-linux", &["unshare", "--version"]), ("iproute2", &["ip", "-V"])])?;
    let unshare = || {
        let mut unshare = Command::new("unshare");
        // Anyone but root needs a user namespace too.
        unshare.arg(if rustix::process::geteuid().is_root() { "-n" } else { "-rn" });
        unshare
    };
    build_once(unshare().arg("true"))
        .map_err(|it| Skip(format!("no network namespace: {it:#}")))?;
    Ok(unshare())
}

/// Two threads may want the same thing, and `apt-get` runs once at a time.
static g_apt: Mutex<()> = Mutex::new(());
static g_conda: Mutex<()> = Mutex::new(());

fn install(packages: Packages) -> Result<()> {
    once(format!("{packages:?}"), || install_missing(packages)).map(drop)
}

fn install_missing(packages: Packages) -> Result<String> {
    let fails = |probe: &[&str]| capture(Command::new(probe[0]).args(&probe[1..]), MINUTE).is_err();
    let missing: Vec<_> = packages.iter().filter(|(_, probe)| fails(probe)).map(|p| p.0).collect();
    if missing.is_empty() {
        return Ok(String::new());
    }
    let advice = format!("as root, run `apt-get install {}`", missing.join(" "));
    if !rustix::process::geteuid().is_root() {
        return Err(Skip(format!("packages are missing: {advice}")).into());
    }
    let _turn = g_apt.lock();
    eprintln!("Installing {}", missing.join(" "));
    let apt = |arguments: &[&str]| {
        let mut apt = Command::new("apt-get");
        capture(apt.args(arguments).env("DEBIAN_FRONTEND", "noninteractive"), BUILD)
    };
    let install = [&["install", "--yes", "--no-install-recommends"], &*missing].concat();
    let installed = apt(&install).or_else(|_| apt(&["update"]).and_then(|_| apt(&install)));
    Ok(installed.map_err(|error| Skip(format!("packages are missing: {advice}\n{error:#}")))?)
}

impl Conda<'_> {
    /// The environment's directory.
    pub fn prefix(&self, workspace: &Workspace) -> Result<PathBuf> {
        let packages = self.packages.join(" ");
        let advice = format!("conda-forge's {packages}: put micromamba on PATH and run again");
        Ok(self.install(workspace).map_err(|error| Skip(format!("{advice}\n{error:#}")))?)
    }

    fn install(&self, workspace: &Workspace) -> Result<PathBuf> {
        let _turn = g_conda.lock();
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

/// What builds and runs Windows programs.
pub fn wine() -> Result<()> {
    install(&[
        ("wine", &["wine", "--version"]),
        ("wine64", &["wineserver", "--version"]),
        ("gcc-mingw-w64-x86-64-win32", &["x86_64-w64-mingw32-gcc", "--version"]),
    ])
}

/// What builds and runs programs for Linux on aarch64.
pub fn aarch64() -> Result<()> {
    install(&[
        ("gcc-aarch64-linux-gnu", &["aarch64-linux-gnu-gcc", "--version"]),
        ("libc6-dev-arm64-cross", &["test", "-e", "/usr/aarch64-linux-gnu/lib/crt1.o"]),
        ("qemu-user", &["qemu-aarch64", "--version"]),
    ])
}

/// The directory in which `path` of the toolchain is: rustup's, or else that of conda-forge's `package`.
pub fn rust(workspace: &Workspace, package: &str, path: &str) -> Result<PathBuf> {
    let rustc = |question| build_once(Command::new("rustc").arg(question));
    let own = PathBuf::from(rustc("--print=sysroot")?.trim());
    if own.join(path).is_dir() {
        return Ok(own);
    }
    let exact = format!("{package}={}", rustc("--version")?.split(' ').nth(1).unwrap_or_default());
    Conda { name: package, packages: &["--no-deps", &exact] }.prefix(workspace)
}

/// The source of the standard library.
pub fn rust_source(workspace: &Workspace) -> Result<PathBuf> {
    const SOURCE: &str = "lib/rustlib/src/rust/library";
    Ok(rust(workspace, "rust-src", SOURCE)?.join(SOURCE))
}
