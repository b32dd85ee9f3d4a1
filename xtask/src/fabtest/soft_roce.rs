//! `cargo xtask fabtest --soft-roce`: the hardware backend's datagram path on a real libibverbs and a
//! real kernel. The device is soft-RoCE, in an emulated x86-64 machine that has no network.

use std::collections::BTreeSet;
use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use walkdir::WalkDir;

use super::adapter;
use crate::install;
use crate::process::{BUILD, MINUTE, capture};
use crate::test::count_passed;
use crate::workspace::Workspace;

/// Debian's, beside its kernel. They are unpacked, not installed: the host's QEMU stays as it is.
const PACKAGES: &str = "busybox-static qemu-system-x86 qemu-system-common qemu-system-data seabios";
/// In the order of loading.
const MODULES: &str = "crc32_generic udp_tunnel ip6_udp_tunnel ib_core ib_uverbs rdma_rxe dummy";
const RDMA: &str = "/usr/bin/rdma";
const LIBRARIES: &str = "usr/lib/x86_64-linux-gnu";

/// GID 0 is the interface's IPv6 address and GID 1 its IPv4 one, and their headers differ.
const INIT: &str = "#!/bin/busybox sh
/bin/busybox --install -s /bin
mount -t proc proc /proc; mount -t sysfs sysfs /sys; mount -t devtmpfs dev /dev
for module in $(cat /modules/order); do insmod /modules/$module.ko; done
ip link set lo up; ip addr add 192.0.2.1/24 dev dummy0; ip link set dummy0 up
/usr/bin/rdma link add rxe0 type rxe netdev dummy0; sleep 2
run() { EFA_TEST_DEVICE=rxe0:$1 /tests --color never datagram; }
run 0 && run 1 && echo ALL PASSED
poweroff -f
";

pub fn run(workspace: &Workspace) -> Result<()> {
    install::verbs()?;
    let (tests, scratch) =
        (adapter::program(workspace, "adapter")?, workspace.scratch("soft-roce")?);
    let unpacked = unpack(&scratch)
        .context("cannot fetch the virtual machine; it needs Debian 12 on x86-64")?;
    let root = tempfile::tempdir_in(&scratch)?;
    populate(root.path(), &unpacked, &tests)?;
    let initrd = scratch.join("initrd");
    let mut cpio = Command::new(unpacked.join("bin/busybox"));
    cpio.args(["sh", "-c", r#"find . | "$0" cpio -o -H newc > "$1""#]);
    capture(cpio.arg(unpacked.join("bin/busybox")).arg(&initrd).current_dir(&root), MINUTE)?;

    let console = capture(&mut qemu(&unpacked, &initrd)?, 10 * MINUTE)?;
    // The firmware's output would clear the terminal.
    println!("{}", console.find("\nrunning ").map_or(&*console, |start| &console[start..]));
    ensure!(console.contains("ALL PASSED"), "the tests failed in the virtual machine");
    count_passed(&console).map(drop)
}

/// The directory that holds the packages' files.
fn unpack(scratch: &Path) -> Result<PathBuf> {
    let unpacked = scratch.join("packages");
    if unpacked.exists() {
        return Ok(unpacked);
    }
    eprintln!("Unpacking a kernel and QEMU in {}", unpacked.display());
    let (debs, draft) = (tempfile::tempdir_in(scratch)?, tempfile::tempdir_in(scratch)?);
    capture(Command::new("apt-get").arg("download").args(wanted()?).current_dir(&debs), BUILD)?;
    for deb in fs::read_dir(&debs)? {
        capture(Command::new("dpkg").arg("-x").arg(deb?.path()).arg(draft.path()), BUILD)?;
    }
    fs::rename(draft.keep(), &unpacked)?;
    Ok(unpacked)
}

/// The install, with the kernel and with the libraries that QEMU would miss on this host.
fn wanted() -> Result<BTreeSet<String>> {
    let mut wanted: BTreeSet<_> = PACKAGES.split(' ').map(str::to_owned).collect();
    for (program, arguments, label) in [
        ("apt-cache", "depends linux-image-amd64", "Depends: "),
        ("apt-get", "install --simulate --no-install-recommends qemu-system-x86", "Inst "),
    ] {
        let mut apt = Command::new(program);
        let listing = capture(apt.args(arguments.split(' ')).env("LC_ALL", "C"), MINUTE)?;
        let lines = listing.lines().filter_map(|line| line.trim().strip_prefix(label));
        wanted.extend(lines.filter_map(|line| line.split(' ').next()).map(str::to_owned));
    }
    Ok(wanted)
}

/// Lays out the virtual machine's files. Its rdma-core is the host's.
fn populate(root: &Path, unpacked: &Path, tests: &Path) -> Result<()> {
    for directory in ["proc", "sys", "dev"] {
        fs::create_dir(root.join(directory))?;
    }
    copy(&unpacked.join("bin/busybox"), &root.join("bin/busybox"))?;
    for module in MODULES.split(' ').map(|name| format!("{name}.ko")) {
        copy(&find(&unpacked.join("lib"), &module)?, &root.join("modules").join(module))?;
    }
    fs::write(root.join("modules/order"), MODULES)?;
    fs::write(root.join("init"), INIT)?;
    fs::set_permissions(root.join("init"), fs::Permissions::from_mode(0o755))?;
    copy(tests, &root.join("tests"))?;

    let libraries = Path::new("/").join(LIBRARIES);
    let (rxe, efa) =
        (find(&libraries.join("libibverbs"), "librxe-")?, libraries.join("libefa.so.1"));
    let mut files = vec![RDMA.into(), rxe, efa];
    let mut ldd = Command::new("ldd");
    let needed = capture(ldd.args(&files).arg(tests), MINUTE).context("install iproute2")?;
    let paths =
        needed.lines().filter(|line| line.starts_with('\t')).flat_map(str::split_whitespace);
    files.extend(paths.filter(|word| word.starts_with('/')).map(PathBuf::from));
    files.push("/etc/libibverbs.d/rxe.driver".into());
    files.iter().try_for_each(|file| copy(file, &root.join(file.strip_prefix("/")?)))
}

fn qemu(unpacked: &Path, initrd: &Path) -> Result<Command> {
    let mut qemu = Command::new(unpacked.join("usr/bin/qemu-system-x86_64"));
    qemu.env("LD_LIBRARY_PATH", unpacked.join(LIBRARIES));
    qemu.args("-accel tcg -m 512 -nic none -vga none -nographic -no-reboot".split(' '));
    for firmware in ["usr/share/seabios", "usr/share/qemu"] {
        qemu.arg("-L").arg(unpacked.join(firmware));
    }
    qemu.arg("-kernel").arg(find(&unpacked.join("boot"), "vmlinuz-")?).arg("-initrd").arg(initrd);
    qemu.args(["-append", "console=ttyS0 quiet panic=-1"]);
    Ok(qemu)
}

/// The first file under `directory` whose name starts with `start`.
fn find(directory: &Path, start: &str) -> Result<PathBuf> {
    let mut entries = WalkDir::new(directory).into_iter().flatten();
    let found = entries.find(|entry| entry.file_name().to_string_lossy().starts_with(start));
    Ok(found.with_context(|| format!("{} has no {start}*", directory.display()))?.into_path())
}

fn copy(from: &Path, to: &Path) -> Result<()> {
    fs::create_dir_all(to.parent().context("a file has a directory")?)?;
    fs::copy(from, to).map(drop).with_context(|| format!("cannot copy {}", from.display()))
}
