//! Each profile of the emulator, as other people's programs see it.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::process::Command;

use anyhow::{Result, ensure};

use super::emulated::{Provider, emu, emu_on};
use super::{Case, Fixture};
use crate::install::{self, Conda};
use crate::process::{CASE, capture, test_with};

/// What a profile must look like. It repeats the emulator's tables on purpose.
struct Machine {
    profile: &'static str,
    product: Option<&'static str>,
    part_id: u32,
    /// The lanes of a link and the speed of each, as `ibv_devinfo` prints them.
    link: [&'static str; 2],
    host_bridges: usize,
    /// The adapters and the GPUs under each host bridge, and the bridges between it and them.
    adapters: usize,
    gpus: &'static [&'static str],
    bridges: usize,
}

const PLAIN: Machine = Machine {
    profile: "write",
    product: None,
    part_id: 0xefa2,
    link: ["4X", "25.0 Gbps"],
    host_bridges: 1,
    adapters: 1,
    gpus: &[],
    bridges: 3,
};

const MACHINES: &[Machine] = &[
    Machine { profile: "none", part_id: 0xefa0, ..PLAIN },
    Machine { profile: "read --adapters 12", part_id: 0xefa1, adapters: 12, ..PLAIN },
    PLAIN,
    Machine {
        profile: "p4d",
        product: Some("p4d.24xlarge"),
        part_id: 0xefa0,
        host_bridges: 4,
        gpus: &["10de:20b0"; 2],
        bridges: 0,
        ..PLAIN
    },
    Machine {
        profile: "p5",
        product: Some("p5.48xlarge"),
        part_id: 0xefa1,
        host_bridges: 8,
        adapters: 4,
        gpus: &["10de:2330"],
        ..PLAIN
    },
    Machine {
        profile: "p5en",
        product: Some("p5en.48xlarge"),
        link: ["4X", "50.0 Gbps"],
        host_bridges: 4,
        adapters: 4,
        gpus: &["10de:2335"; 2],
        ..PLAIN
    },
    Machine {
        profile: "p6",
        product: Some("p6-b200.48xlarge"),
        part_id: 0xefa3,
        link: ["8X", "50.0 Gbps"],
        host_bridges: 4,
        adapters: 2,
        gpus: &["10de:2901"; 2],
        ..PLAIN
    },
    Machine {
        profile: "hpc7a",
        product: Some("hpc7a.96xlarge"),
        part_id: 0xefa1,
        link: ["12X", "10.0 Gbps"],
        host_bridges: 2,
        bridges: 0,
        ..PLAIN
    },
];

/// Reads the machine as a shell script or a client library would. `$1` is the tool.
const FILES: &str = r#"set -e
    test "$(ls /sys/class/infiniband | wc -l)" = 8
    test -c /dev/infiniband/uverbs7 -a ! -e /dev/infiniband/uverbs8
    cd /sys/class/infiniband/efa_2
    cat ports/1/rate /sys/class/infiniband/efa_2/node_guid /sys/class/dmi/id/board_asset_tag
    "$1" emu --host 6 -- cat /sys/class/infiniband/efa_2/ports/1/gids/0
    realpath /sys/class/infiniband/efa_2/device/driver /sys/class/pci_bus/0efa:58/../../0efa:58:00.0
    (echo 0 > /sys/module/efa/version) 2>/dev/null || cat /sys/module/efa/version"#;

const FILES_SAY: &str = "\
400 Gb/sec (8X HDR)
0000:0005:0efa:0200
i-00efa000000000005
fe80:0000:0000:0000:0efa:0000:0006:0002
/sys/bus/pci/drivers/efa
/sys/devices/pci0efa:55/0efa:55:00.0/0efa:56:00.0/0efa:57:00.0/0efa:58:00.0
3.1.0g
";

pub fn cases(fixture: &'static Fixture) -> Result<Vec<Case>> {
    let checks: [(_, fn(_, _) -> _); _] =
        [("ibv_devinfo", devinfo), ("hwloc", hwloc), ("fi_info", fi_info)];
    let mut cases = vec![
        Case::new("profiles files", || files(fixture)),
        Case::new("profiles ucx_info", || ucx_info(fixture)),
    ];
    for machine in MACHINES {
        cases.extend(checks.map(|(program, check)| {
            let name = format!("profiles {program} --profile {}", machine.profile);
            Case::new(name, move || check(fixture, machine))
        }));
    }
    Ok(cases)
}

impl Machine {
    fn options(&self) -> String {
        format!("--profile {} --host 5 --", self.profile)
    }

    fn command(&self, fixture: &Fixture) -> Command {
        let mut command = emu(Command::new(fixture.dist.tool()), &self.options());
        command.env_remove("LD_LIBRARY_PATH");
        command
    }

    fn names(&self) -> impl Iterator<Item = String> {
        (0..self.host_bridges * self.adapters).map(|adapter| format!("efa_{adapter}"))
    }
}

/// The system's build of a program, and the newer one of a conda environment.
fn builds(fixture: &Fixture, conda: Conda, program: &str) -> Result<[PathBuf; 2]> {
    install::adapter_tools()?;
    Ok([program.into(), conda.prefix(fixture.workspace)?.join("bin").join(program)])
}

fn files(Fixture { dist, .. }: &Fixture) -> Result<()> {
    let mut shell = emu(Command::new(dist.tool()), "--profile p6 --host 5 -- sh -c");
    shell.args([FILES, "sh"]).arg(dist.tool()).env("TMPDIR", "/nonexistent");
    test_with(&mut shell, CASE, |output| {
        ensure!(output == FILES_SAY, "it should say\n{FILES_SAY}");
        Ok(())
    })
}

/// UCX asks RDMA netlink about each adapter, in another way than libibverbs does.
fn ucx_info(Fixture { workspace, dist, .. }: &Fixture) -> Result<()> {
    // It opens listening sockets.
    let mut namespace = install::unshare()?;
    namespace.arg(dist.tool());
    let mut run = emu(namespace, "--profile hpc7a --");
    run.arg(install::OPEN_MPI.prefix(workspace)?.join("bin/ucx_info")).arg("-d");
    test_with(run.env_remove("LD_LIBRARY_PATH"), CASE, |output| {
        ensure!(!output.contains("UCX  ERROR"), "UCX reports an error");
        ensure!(
            output.matches("Transport: srd").count() == 2,
            "it should have SRD on two adapters"
        );
        Ok(())
    })
}

fn devinfo(fixture: &Fixture, machine: &Machine) -> Result<()> {
    let check = |output: &str| {
        let words = Vec::from_iter(output.split_whitespace()).join(" ");
        let devices = Vec::from_iter(words.split("hca_id: ").skip(1));
        let names = devices.iter().filter_map(|device| device.split(' ').next());
        ensure!(names.eq(machine.names()), "the adapters are wrong, or out of order");
        for (adapter, device) in devices.iter().enumerate() {
            for line in [
                "transport: unspecified (4)",
                "vendor_id: 0x1d0f",
                "state: PORT_ACTIVE (4)",
                "max_msg_sz: 0x22e0",
                "max_qp: 256",
                &format!("vendor_part_id: {}", machine.part_id),
                &format!("node_guid: 0000:0005:0efa:{adapter:02x}00"),
                &format!("GID[ 0]: fe80:0000:0000:0000:0efa:0000:0005:{adapter:04x}"),
                &format!("active_width: {}", machine.link[0]),
                &format!("active_speed: {}", machine.link[1]),
            ] {
                ensure!(device.contains(line), "efa_{adapter} should say {line}");
            }
        }
        Ok(())
    };
    let run = |program| test_with(machine.command(fixture).arg(program).arg("-v"), CASE, check);
    builds(fixture, install::PEERS, "ibv_devinfo")?.into_iter().try_for_each(run)
}

fn hwloc(fixture: &Fixture, machine: &Machine) -> Result<()> {
    let mut names = machine.names();
    let mut expected = Vec::new();
    for _ in 0..machine.host_bridges {
        let function = |id: &str| format!("{id} behind {} bridges", machine.bridges);
        expected.push("host bridge".to_owned());
        for name in names.by_ref().take(machine.adapters) {
            expected.extend([function(&format!("1d0f:{:04x}", machine.part_id)), name]);
        }
        expected.extend(machine.gpus.iter().copied().map(function));
    }
    let check = |xml: &str| {
        let found = emulated_objects(xml);
        ensure!(found == expected, "it shows {found:?}, not {expected:?}");
        if let Some(product) = machine.product {
            let line = format!(r#""DMIProductName" value="{product}""#);
            ensure!(xml.contains(&line), "it should say {line}");
        }
        Ok(())
    };
    for program in builds(fixture, install::OPEN_MPI, "lstopo-no-graphics")? {
        test_with(machine.command(fixture).arg(program).args(["--of", "xml"]), CASE, check)?;
    }
    Ok(())
}

/// Describes what hwloc's XML has under the emulated host bridges, in its order.
fn emulated_objects(xml: &str) -> Vec<String> {
    let (mut objects, mut host_bridge) = (Vec::new(), None);
    for line in xml.lines() {
        let value =
            |name: &str| Some(line.split_once(&format!(" {name}=\""))?.1.split_once('"')?.0);
        let depth = (line.len() - line.trim_start().len()) / 2;
        host_bridge = host_bridge.filter(|&above| depth > above);
        match (value("type"), host_bridge) {
            (Some("Bridge"), None)
                if value("bridge_pci").is_some_and(|it| it.starts_with("0efa:")) =>
            {
                host_bridge = Some(depth);
                objects.push("host bridge".into());
            }
            (Some("PCIDev"), Some(above)) => {
                let id = value("pci_type").and_then(|it| it.split(['[', ']']).nth(1));
                objects.push(format!("{} behind {} bridges", id.unwrap_or("?"), depth - above - 1));
            }
            (Some("OSDev"), Some(_)) => objects.extend(value("name").map(String::from)),
            _ => {}
        }
    }
    objects
}

/// Both providers must place each adapter where sysfs has it, and describe it in the same words.
fn fi_info(Fixture { dist, libfabrics, .. }: &Fixture, machine: &Machine) -> Result<()> {
    let command = || emu_on(&libfabrics[1], dist, &machine.options());
    let links = machine.names().map(|name| format!("/sys/class/infiniband/{name}/device"));
    let links = capture(command()?.arg("readlink").args(links), CASE)?;
    let addresses = links.lines().filter_map(|link| link.rsplit('/').next().map(String::from));
    let expected = BTreeSet::from_iter(machine.names().zip(addresses));
    let mut nics = Vec::new();
    for provider in [Provider::Ours, Provider::Stock] {
        let mut run = command()?;
        run.arg("env").arg(provider.assignment(dist)).args(["fi_info", "-v", "-p", "efa"]);
        test_with(&mut run, CASE, |output| {
            let found = output.split("fi_device_attr:").skip(1).map(name_and_address);
            let found = BTreeSet::from_iter(found.map(Option::unwrap_or_default));
            ensure!(found == expected, "{} has {found:?}, not {expected:?}", provider.name());
            let lines =
                |nic: &str| Vec::from_iter(nic.lines().take_while(|it| *it != "---")).join("\n");
            nics.push(BTreeSet::from_iter(output.split("    nic:\n").skip(1).map(lines)));
            Ok(())
        })?;
    }
    let different = Vec::from_iter(nics[0].symmetric_difference(&nics[1]).cloned());
    ensure!(different.is_empty(), "only one provider has each of\n{}", different.join("\n\n"));
    Ok(())
}

fn name_and_address(nic: &str) -> Option<(String, String)> {
    let value = |text: &str, name: &str| Some(text.split_once(name)?.1.lines().next()?.to_owned());
    let pci = nic.split_once("fi_pci_attr:")?.1;
    let number = |name| value(pci, name)?.parse::<u16>().ok();
    let [domain, bus, device, function] =
        ["domain_id: ", "bus_id: ", "device_id: ", "function_id: "].map(number);
    let address = format!("{:04x}:{:02x}:{:02x}.{}", domain?, bus?, device?, function?);
    Some((value(nic, "name: ")?, address))
}
