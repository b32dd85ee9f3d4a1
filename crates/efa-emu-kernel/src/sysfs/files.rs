//! What is in the emulated machine's files.

use std::fs;

use efa_emu::{Options, Profile, adapter_name, gid, node_guid};
use rustix::fs::{Dir, Mode, OFlags};

use super::instance::{Instance, Link};
use super::pci::{self, AMAZON, DOMAIN, Function, Part, Role};
use super::tree::Tree;
use super::{ABI_VERSION, NODE_TYPE, device_numbers, uverbs_name};

const FUNCTIONS: &str = "sys/bus/pci/devices";
const DRIVER: &str = "sys/bus/pci/drivers/efa";
const DMI: &str = "sys/devices/virtual/dmi/id";

/// The files that are the same on every host. Those of [`of_host`] are there, but empty.
pub fn of_machine(profile: Profile, adapters: u8) -> Tree {
    let mut tree = Tree::default();
    tree.attributes("sys/class/infiniband_verbs", &[("abi_version", "6")]);
    tree.attributes("sys/module/efa", &[("version", "3.1.0g")]);
    tree.link(format!("{DRIVER}/module"), "sys/module/efa");
    if let Some(product) = Instance::of(profile).product {
        let vendor = "Amazon EC2";
        tree.attributes(DMI, &[("sys_vendor", vendor), ("board_vendor", vendor)]);
        tree.attributes(DMI, &[("product_name", product), ("board_asset_tag", "")]);
        tree.link("sys/class/dmi/id".into(), DMI);
    }
    let nodes = [0, 1].map(real_node);
    for function in pci::functions(profile, adapters) {
        add_function(&mut tree, &function);
        let node = nodes[function.node].as_ref().or(nodes[0].as_ref());
        let unknown = vec![("numa_node", "-1")];
        let known = node.map(|node| node.iter().map(|(name, text)| (*name, &**text)).collect());
        tree.attributes(&function.directory(), &known.unwrap_or(unknown));
        if let Role::Adapter(adapter) = function.part.role {
            add_adapter(&mut tree, &function, adapter, profile.adapter().link_gbps);
        }
    }
    for (address, directory) in real_functions() {
        tree.link_outside(format!("{FUNCTIONS}/{address}"), directory);
    }
    tree
}

/// The text of a file that differs between hosts, if the path with these names is one.
pub fn of_host(options: &Options, names: &[&[u8]]) -> Option<String> {
    let Options { host, adapters, .. } = *options;
    let adapter = |name: &[u8]| (0..adapters).find(|&it| adapter_name(it).as_bytes() == name);
    let groups = |bytes: &[u8]| {
        Vec::from_iter(bytes.chunks(2).map(|it| format!("{:02x}{:02x}", it[0], it[1]))).join(":")
    };
    let line = match names {
        [.., name, b"node_guid"] => groups(&node_guid(host, adapter(name)?).to_be_bytes()),
        [.., name, b"ports", b"1", b"gids", b"0"] => groups(&gid(host, adapter(name)?)),
        // The instance's id.
        [.., b"id", b"board_asset_tag"] => format!("i-00efa{host:012x}"),
        _ => return None,
    };
    Some(line + "\n")
}

fn add_function(tree: &mut Tree, function: &Function) {
    let Part { vendor, device, subsystem, link, .. } = function.part;
    let ((class, revision), directory) = (function.part.class(), function.directory());
    let (speed, width) = match link {
        Some(Link(speed, width)) => (format!("{speed}.0 GT/s PCIe"), width.to_string()),
        None => ("Unknown".into(), "0".into()),
    };
    let [_, base_class, subclass, _] = class.to_be_bytes();
    let ids = format!("v{vendor:08X}d{device:08X}sv{vendor:08X}sd{subsystem:08X}");
    let attributes: [(_, &str); _] = [
        ("vendor", &format!("{vendor:#06x}")),
        ("device", &format!("{device:#06x}")),
        ("subsystem_vendor", &format!("{vendor:#06x}")),
        ("subsystem_device", &format!("{subsystem:#06x}")),
        ("class", &format!("{class:#08x}")),
        ("revision", &format!("{revision:#04x}")),
        ("modalias", &format!("pci:{ids}bc{base_class:02X}sc{subclass:02X}i00")),
        ("current_link_speed", &speed),
        ("current_link_width", &width),
        ("max_link_speed", &speed),
        ("max_link_width", &width),
        ("irq", "0"),
    ];
    tree.attributes(&directory, &attributes);
    tree.file(format!("{directory}/config"), function.config());
    tree.file(format!("{directory}/resource"), Vec::new());
    tree.link(format!("{FUNCTIONS}/{}", function.address()), &directory);
    // NCCL and its plug-in find a function by way of its bus.
    let bus = format!("pci_bus/{DOMAIN}{:02x}", function.bus);
    tree.link(format!("{}/{bus}/device", function.parent), &function.parent);
    tree.link(format!("sys/class/{bus}"), &format!("{}/{bus}", function.parent));
}

fn add_adapter(tree: &mut Tree, function: &Function, adapter: u8, link_gbps: u32) {
    let (directory, name) = (function.directory(), adapter_name(adapter));
    tree.link(format!("{directory}/driver"), DRIVER);
    tree.link(format!("{DRIVER}/{}", function.address()), &directory);
    let mut add_to_class = |class: &str, name: &str, attributes: &[(&str, &str)]| {
        let member = format!("{directory}/{class}/{name}");
        tree.attributes(&member, attributes);
        tree.link(format!("{member}/device"), &directory);
        tree.link(format!("sys/class/{class}/{name}"), &member);
    };
    // The driver rounds down to a rate that InfiniBand has.
    let rate = match link_gbps {
        400.. => "400 Gb/sec (8X HDR)",
        200.. => "200 Gb/sec (4X HDR)",
        120.. => "120 Gb/sec (12X FDR10)",
        _ => "100 Gb/sec (4X EDR)",
    };
    let device: [(_, &str); _] = [
        ("node_type", &format!("{NODE_TYPE}: unspecified")),
        ("node_guid", ""),
        ("sys_image_guid", "0000:0000:0000:0000"),
        ("ports/1/state", "4: ACTIVE"),
        ("ports/1/phys_state", "5: LinkUp"),
        ("ports/1/link_layer", "Unknown"),
        ("ports/1/rate", rate),
        ("ports/1/lid", "0x0"),
        ("ports/1/lid_mask_count", "1"),
        ("ports/1/gids/0", ""),
        ("ports/1/pkeys/0", "0xffff"),
    ];
    add_to_class("infiniband", &name, &device);
    let (uverbs, (major, minor)) = (uverbs_name(adapter), device_numbers(adapter));
    let (abi_version, numbers) = (ABI_VERSION.to_string(), format!("{major}:{minor}"));
    let verbs = [("ibdev", &*name), ("abi_version", &abi_version), ("dev", &numbers)];
    add_to_class("infiniband_verbs", &uverbs, &verbs);
    // This makes it a character device to `stat`. Opening it does not come here.
    tree.link_outside(format!("dev/infiniband/{uverbs}"), "/dev/null".into());
}

/// The attributes of a function on one of the machine's NUMA nodes, if it has that node.
fn real_node(node: usize) -> Option<[(&'static str, String); 3]> {
    let read = |name| {
        let text =
            fs::read_to_string(format!("/sys/devices/system/node/node{node}/{name}")).ok()?;
        Some(text.trim().to_owned()).filter(|text| !text.is_empty())
    };
    let (mask, list) = (read("cpumap")?, read("cpulist")?);
    Some([("numa_node", node.to_string()), ("local_cpus", mask), ("local_cpulist", list)])
}

/// The addresses and directories of the machine's own PCI functions, but for its EFA adapters.
fn real_functions() -> impl Iterator<Item = (String, String)> {
    // The hooks would redirect the directory's absolute path.
    let open = |bus| rustix::fs::openat(bus, "devices", OFlags::CLOEXEC, Mode::empty());
    let list = fs::File::open("/sys/bus/pci").ok().and_then(|bus| Dir::new(open(bus).ok()?).ok());
    list.into_iter().flatten().flatten().filter_map(|entry| {
        let address = entry
            .file_name()
            .to_str()
            .ok()
            .filter(|name| !name.starts_with('.') && !name.starts_with(DOMAIN))?;
        let directory = fs::canonicalize(format!("/{FUNCTIONS}/{address}")).ok()?;
        let says = |name, id: &str| {
            fs::read_to_string(directory.join(name)).is_ok_and(|it| it.starts_with(id))
        };
        let is_adapter = says("vendor", &format!("{AMAZON:#06x}")) && says("device", "0xefa");
        (!is_adapter).then_some((address.to_owned(), directory.to_str()?.to_owned()))
    })
}
