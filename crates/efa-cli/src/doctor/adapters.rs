//! Checks each adapter: its PCI function, its driver, and its file in `/dev/infiniband`.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::ErrorKind;

use efa_rdm::device::AdapterAttr;
use efa_rdm::{Error, Fabric};

use super::finding::Finding;
use super::machine::Machine;
use crate::units;

/// The first reason why a process cannot open an adapter.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Problem {
    NoDriver,
    OtherDriver(String),
    NoVerbs,
    Unopened(ErrorKind),
}

pub fn check(machine: &Machine, fabric: &Result<Fabric, Error>) -> Vec<Finding> {
    let devices = fabric.iter().flat_map(Fabric::devices);
    let opened: Vec<_> = devices.filter_map(|it| Some((&it.name, it.adapter.as_ref()?))).collect();
    let pci_addrs: Vec<_> = opened.iter().filter_map(|(name, _)| machine.pci_addr(name)).collect();
    let mut findings = vec![presence(machine)];
    // A program gets the first adapter unless it names another.
    let links = opened.iter().enumerate().map(|(at, (name, it))| link(name, it, at == 0));
    findings.extend(links.flatten());
    if !machine.adapters.is_empty() {
        // A container is often given only some of the adapters, and then a job does run.
        findings.extend(access(machine, &pci_addrs).map(|it| it.fatal_if(fabric.is_err())));
    }
    findings
}

fn presence(machine: &Machine) -> Finding {
    const CHECK: &str = "adapter";
    match (&machine.adapters[..], machine.instance_type()) {
        ([], None) => {
            Finding::ok(CHECK, "none, so no driver, rdma-core or locked memory is needed")
        }
        ([], Some(kind)) => Finding::warn(
            CHECK,
            format_args!("this {kind} instance has none"),
            "Choose an instance type that has EFA, and attach a network interface of type `efa`.",
        ),
        (all, _) => Finding::ok(CHECK, format_args!("on the PCI bus at {}", all.join(", "))),
    }
}

fn link(name: &str, adapter: &AdapterAttr, is_default: bool) -> Option<Finding> {
    let advice = "Look for the cause in `dmesg`, or leave it out of FI_EFA_IFACE.";
    let down = Finding::warn("adapter", format_args!("the link of {name} is down"), advice);
    (!adapter.is_link_up).then(|| down.fatal_if(is_default))
}

/// Makes one finding for all adapters with the same problem. Those in `opened` are known to work.
fn access(machine: &Machine, opened: &[String]) -> impl Iterator<Item = Finding> {
    let mut blocked = BTreeMap::<_, Vec<&str>>::new();
    for pci_addr in machine.adapters.iter().filter(|pci_addr| !opened.contains(pci_addr)) {
        if let Err(problem) = try_open(machine, pci_addr) {
            blocked.entry(problem).or_default().push(pci_addr);
        }
    }
    let (drivers, files): (Vec<_>, Vec<_>) =
        blocked.iter().partition(|(problem, _)| !matches!(problem, Problem::Unopened(_)));
    let explain =
        |(problem, pci_addrs): (&Problem, &Vec<_>)| problem.finding(&pci_addrs.join(", "));
    let version = machine.attribute("module/efa/version").map(|it| format!(" {it}"));
    let driver = Finding::ok("driver", format_args!("efa{}", version.unwrap_or_default()));
    let usable = units::count(machine.adapters.len(), "adapter");
    let permissions = Finding::ok("permissions", format_args!("this user can open {usable}"));
    let mut findings = Vec::from_iter(drivers.is_empty().then_some(driver));
    findings.extend(drivers.into_iter().chain(files).map(explain));
    findings.into_iter().chain(blocked.is_empty().then_some(permissions))
}

fn try_open(machine: &Machine, pci_addr: &str) -> Result<(), Problem> {
    let function = machine.sysfs.join("bus/pci/devices").join(pci_addr);
    let driver = function.join("driver").canonicalize().map_err(|_| Problem::NoDriver)?;
    let driver = driver.file_name().unwrap_or_default().to_string_lossy();
    if driver != "efa" {
        return Err(Problem::OtherDriver(driver.into()));
    }
    let mut nodes = fs::read_dir(function.join("infiniband_verbs")).into_iter().flatten().flatten();
    let node = nodes.next().ok_or(Problem::NoVerbs)?.file_name();
    // Only opening the file shows what ACLs and a container's device cgroup allow.
    let file =
        File::options().read(true).write(true).open(machine.dev.join("infiniband").join(node));
    file.map(drop).map_err(|error| Problem::Unopened(error.kind()))
}

impl Problem {
    fn finding(&self, pci_addrs: &str) -> Finding {
        let (check, detail, advice) = match self {
            Self::NoDriver => (
                "driver",
                format!("no driver has claimed {pci_addrs}"),
                "As root, run `modprobe efa`. If there is no such module, install your kernel's \
                 extra modules or AWS's EFA driver.",
            ),
            Self::OtherDriver(name) => (
                "driver",
                format!("the driver {name} has claimed {pci_addrs}"),
                "Unbind it, and then run `modprobe efa`.",
            ),
            Self::NoVerbs => (
                "driver",
                format!("there is no verbs interface to {pci_addrs}"),
                "As root, run `modprobe ib_uverbs`.",
            ),
            Self::Unopened(ErrorKind::NotFound) => (
                "permissions",
                format!("/dev/infiniband has no file for {pci_addrs}"),
                "Start a container with `--device /dev/infiniband`; on a host, run `udevadm trigger`.",
            ),
            Self::Unopened(why) => (
                "permissions",
                format!("cannot open the file in /dev/infiniband for {pci_addrs}: {why}"),
                "Let this user read and write /dev/infiniband/uverbs*, as rdma-core's udev rules \
                 do. A container needs `--device /dev/infiniband`: a mount is not enough.",
            ),
        };
        Finding::warn(check, detail, advice)
    }
}

#[cfg(all(test, unix))]
mod tests {
    use std::os::unix::fs::symlink;
    use std::path::{Path, PathBuf};

    use super::super::finding::Status;
    use super::*;

    fn write(root: &Path, path: &str, text: &str) {
        fs::create_dir_all(root.join(path).parent().unwrap()).unwrap();
        fs::write(root.join(path), text).unwrap();
    }

    /// Adds an adapter that `driver` has claimed, and returns its directory.
    fn plug(root: &Path, pci_addr: &str, driver: Option<&str>) -> PathBuf {
        let function = root.join("sys/bus/pci/devices").join(pci_addr);
        write(&function, "vendor", "0x1d0f\n");
        write(&function, "device", "0xefa1\n");
        if let Some(driver) = driver {
            write(root, &format!("sys/drivers/{driver}/uevent"), "");
            symlink(root.join("sys/drivers").join(driver), function.join("driver")).unwrap();
        }
        function
    }

    fn machine(root: &Path) -> Machine {
        Machine::at(root.join("sys"), root.join("dev"))
    }

    #[test]
    fn an_adapter_is_followed_to_its_first_problem() {
        let root = tempfile::tempdir().unwrap();
        let (root, pci_addr) = (root.path(), "0000:00:06.0");
        let last = || access(&machine(root), &[]).last().unwrap();
        let function = plug(root, pci_addr, None);
        last().assert(Status::Warn, "modprobe efa");
        plug(root, pci_addr, Some("efa"));
        last().assert(Status::Warn, "modprobe ib_uverbs");
        write(&function, "infiniband_verbs/uverbs3/dev", "");
        last().assert(Status::Warn, "has no file for 0000:00:06.0");
        // File modes do not stop root, but a directory cannot be opened for writing.
        fs::create_dir_all(root.join("dev/infiniband/uverbs3")).unwrap();
        last().assert(Status::Warn, "Let this user read and write");
        fs::remove_dir(root.join("dev/infiniband/uverbs3")).unwrap();
        write(root, "dev/infiniband/uverbs3", "");
        write(root, "sys/module/efa/version", "2.15.0g\n");
        last().assert(Status::Ok, "can open 1 adapter");
        access(&machine(root), &[]).next().unwrap().assert(Status::Ok, "efa 2.15.0g");
    }

    #[test]
    fn adapters_with_one_problem_share_a_finding() {
        let root = tempfile::tempdir().unwrap();
        for (pci_addr, driver) in [("a", None), ("b", Some("vfio-pci")), ("c", None), ("d", None)] {
            plug(root.path(), pci_addr, driver);
        }
        let findings: Vec<_> = access(&machine(root.path()), &["d".into()]).collect();
        assert_eq!(findings.len(), 2);
        findings[0].assert(Status::Warn, "no driver has claimed a, c\n");
        findings[1].assert(Status::Warn, "the driver vfio-pci has claimed b\n");
    }

    #[test]
    fn having_none_is_worth_a_warning_only_on_ec2() {
        let root = tempfile::tempdir().unwrap();
        write(root.path(), "sys/class/dmi/id/product_name", "t3.micro\n");
        write(root.path(), "sys/class/dmi/id/sys_vendor", "QEMU\n");
        presence(&machine(root.path())).assert(Status::Ok, "none");
        write(root.path(), "sys/class/dmi/id/sys_vendor", "Amazon EC2\n");
        presence(&machine(root.path())).assert(Status::Warn, "this t3.micro instance");
    }
}
