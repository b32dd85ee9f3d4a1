//! Each adapter, from the PCI bus through its driver to the file that a process opens.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::ErrorKind;

use efa_rdm::device::AdapterAttr;
use efa_rdm::{Error, Fabric};

use super::finding::Finding;
use super::machine::Machine;
use crate::units;

/// The first thing that keeps a process from an adapter.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Obstacle {
    NoDriver,
    OtherDriver(String),
    NoVerbs,
    Unopened(ErrorKind),
}

pub fn check(machine: &Machine, fabric: &Result<Fabric, Error>) -> Vec<Finding> {
    let devices = fabric.iter().flat_map(Fabric::devices);
    let opened: Vec<_> = devices.filter_map(|it| Some((&it.name, it.adapter.as_ref()?))).collect();
    let places: Vec<_> = opened.iter().filter_map(|(name, _)| machine.place_of(name)).collect();
    let mut findings = vec![presence(machine)];
    // The first is the one that a program gets, unless it chooses.
    let links = opened.iter().enumerate().map(|(at, (name, it))| link(name, it, at == 0));
    findings.extend(links.flatten());
    if !machine.adapters.is_empty() {
        // A container is often given only some of the adapters, and then a job does run.
        findings.extend(access(machine, &places).map(|it| it.fatal_if(fabric.is_err())));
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

/// One finding for all adapters with the same obstacle. Those at `opened` have shown to have none.
fn access(machine: &Machine, opened: &[String]) -> impl Iterator<Item = Finding> {
    let mut blocked = BTreeMap::<_, Vec<&str>>::new();
    for place in machine.adapters.iter().filter(|place| !opened.contains(place)) {
        if let Err(obstacle) = reach(machine, place) {
            blocked.entry(obstacle).or_default().push(place);
        }
    }
    let (drivers, files): (Vec<_>, Vec<_>) =
        blocked.iter().partition(|(obstacle, _)| !matches!(obstacle, Obstacle::Unopened(_)));
    let explain = |(obstacle, places): (&Obstacle, &Vec<_>)| obstacle.finding(&places.join(", "));
    let version = machine.attribute("module/efa/version").map(|it| format!(" {it}"));
    let driver = Finding::ok("driver", format_args!("efa{}", version.unwrap_or_default()));
    let usable = units::count(machine.adapters.len(), "adapter");
    let permissions = Finding::ok("permissions", format_args!("this user can open {usable}"));
    let mut findings = Vec::from_iter(drivers.is_empty().then_some(driver));
    findings.extend(drivers.into_iter().chain(files).map(explain));
    findings.into_iter().chain(blocked.is_empty().then_some(permissions))
}

fn reach(machine: &Machine, place: &str) -> Result<(), Obstacle> {
    let function = machine.sysfs.join("bus/pci/devices").join(place);
    let driver = function.join("driver").canonicalize().map_err(|_| Obstacle::NoDriver)?;
    let driver = driver.file_name().unwrap_or_default().to_string_lossy();
    if driver != "efa" {
        return Err(Obstacle::OtherDriver(driver.into()));
    }
    let mut nodes = fs::read_dir(function.join("infiniband_verbs")).into_iter().flatten().flatten();
    let node = nodes.next().ok_or(Obstacle::NoVerbs)?.file_name();
    // Only trying shows what ACLs and a container's list of devices allow.
    let file =
        File::options().read(true).write(true).open(machine.dev.join("infiniband").join(node));
    file.map(drop).map_err(|error| Obstacle::Unopened(error.kind()))
}

impl Obstacle {
    fn finding(&self, places: &str) -> Finding {
        let (check, detail, advice) = match self {
            Self::NoDriver => (
                "driver",
                format!("no driver has claimed {places}"),
                "As root, run `modprobe efa`. If there is no such module, install your kernel's \
                 extra modules or AWS's EFA driver.",
            ),
            Self::OtherDriver(name) => (
                "driver",
                format!("the driver {name} has claimed {places}"),
                "Unbind it, and then run `modprobe efa`.",
            ),
            Self::NoVerbs => (
                "driver",
                format!("there is no verbs interface to {places}"),
                "As root, run `modprobe ib_uverbs`.",
            ),
            Self::Unopened(ErrorKind::NotFound) => (
                "permissions",
                format!("/dev/infiniband has no file for {places}"),
                "Start a container with `--device /dev/infiniband`; on a host, run `udevadm trigger`.",
            ),
            Self::Unopened(why) => (
                "permissions",
                format!("cannot open the file in /dev/infiniband for {places}: {why}"),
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
    fn plug(root: &Path, place: &str, driver: Option<&str>) -> PathBuf {
        let function = root.join("sys/bus/pci/devices").join(place);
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
    fn an_adapter_is_followed_to_its_first_obstacle() {
        let root = tempfile::tempdir().unwrap();
        let (root, place) = (root.path(), "0000:00:06.0");
        let last = || access(&machine(root), &[]).last().unwrap();
        let function = plug(root, place, None);
        last().assert(Status::Warn, "modprobe efa");
        plug(root, place, Some("efa"));
        last().assert(Status::Warn, "modprobe ib_uverbs");
        write(&function, "infiniband_verbs/uverbs3/dev", "");
        last().assert(Status::Warn, "has no file for 0000:00:06.0");
        // No mode would stop root.
        fs::create_dir_all(root.join("dev/infiniband/uverbs3")).unwrap();
        last().assert(Status::Warn, "Let this user read and write");
        fs::remove_dir(root.join("dev/infiniband/uverbs3")).unwrap();
        write(root, "dev/infiniband/uverbs3", "");
        write(root, "sys/module/efa/version", "2.15.0g\n");
        last().assert(Status::Ok, "can open 1 adapter");
        access(&machine(root), &[]).next().unwrap().assert(Status::Ok, "efa 2.15.0g");
    }

    #[test]
    fn adapters_with_one_obstacle_share_a_finding() {
        let root = tempfile::tempdir().unwrap();
        for (place, driver) in [("a", None), ("b", Some("vfio-pci")), ("c", None), ("d", None)] {
            plug(root.path(), place, driver);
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
