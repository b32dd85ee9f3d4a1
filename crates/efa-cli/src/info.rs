//! `efa info`: the devices, which one is used, and why.

use std::env;
use std::io::{self, Write};
use std::net::Ipv6Addr;

use anyhow::Result;
use efa_rdm::device::{AdapterAttr, Caps, DeviceAttr};
use efa_rdm::{Error, Fabric, Settings};
use serde::Serialize;

use crate::{fabric, output, units};

const EXAMPLES: &str = "\
Examples:
  efa info
  efa info --json | jq -r .selected
  FI_EFA_BACKEND=shm efa info";

/// List the devices, and say which one would be used and why
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// Print JSON
    #[arg(long)]
    json: bool,
}

#[derive(Serialize)]
struct Info {
    selected: Option<String>,
    /// Whether peers on this host are reached through shared memory, and not that device.
    #[serde(skip)]
    has_local_shm: bool,
    /// Why that device is selected, or why none is.
    reason: String,
    devices: Vec<Device>,
    settings: Vec<Setting>,
}

#[derive(Serialize)]
struct Device {
    name: String,
    backend: String,
    packet_size: usize,
    inject_size: usize,
    ordered: bool,
    rdma_read: bool,
    rdma_write: bool,
    max_rdma_size: usize,
    adapter: Option<Adapter>,
}

#[derive(Serialize)]
struct Adapter {
    gid: Ipv6Addr,
    /// The PCI vendor and device.
    id: String,
    firmware: String,
    pci_address: Option<String>,
    link_up: bool,
    /// In bits per second.
    link_speed: u64,
    /// `direct`, or `libibverbs`.
    data_path: &'static str,
    /// Why the data path is not direct.
    data_path_reason: Option<&'static str>,
    max_queue_pairs: usize,
    max_regions: usize,
    max_address_handles: usize,
}

#[derive(Serialize)]
struct Setting {
    variable: &'static str,
    value: String,
    help: &'static str,
}

/// Fails if no device can be used, after printing what is known.
pub fn run(args: &Args) -> Result<()> {
    let fabric = fabric::select();
    let info = Info::new(&fabric);
    let printed = if args.json {
        output::json(&info)
    } else {
        info.print(&mut io::stdout()).map_err(Into::into)
    };
    fabric?;
    printed
}

impl Info {
    fn new(fabric: &Result<Fabric, Error>) -> Self {
        let wants_direct = fabric.as_ref().is_ok_and(|it| it.settings().use_data_path_direct);
        let devices = fabric.iter().flat_map(Fabric::devices);
        let devices: Vec<_> = devices.map(|attr| Device::new(attr, wants_direct)).collect();
        Self {
            selected: devices.first().map(|device| device.name.clone()),
            has_local_shm: fabric.as_ref().is_ok_and(|it| it.settings().enable_shm_transfer),
            reason: fabric.as_ref().map_or_else(Error::to_string, |it| it.reason().to_owned()),
            devices,
            settings: Settings::ALL.iter().filter_map(Setting::from_env).collect(),
        }
    }

    fn print(&self, out: &mut impl Write) -> io::Result<()> {
        match &self.selected {
            Some(name) if self.has_local_shm && name != "shm" => writeln!(
                out,
                "Using shm within this host, and {name} between hosts: {}.\n",
                self.reason
            )?,
            Some(name) => writeln!(out, "Using {name}: {}.\n", self.reason)?,
            None => writeln!(out, "No device can be used.\n")?,
        }
        self.devices.iter().try_for_each(|device| device.print(out))?;
        if self.settings.is_empty() {
            return writeln!(out, "All settings have their defaults.");
        }
        writeln!(out, "Settings")?;
        self.settings.iter().try_for_each(|Setting { variable, value, help }| {
            writeln!(out, "  {variable}={value}\n      {help}")
        })
    }
}

impl Device {
    fn new(
        DeviceAttr { name, backend, caps, adapter, .. }: &DeviceAttr,
        wants_direct: bool,
    ) -> Self {
        Self {
            name: name.clone(),
            backend: backend.to_string(),
            packet_size: caps.packet_size,
            inject_size: efa_rdm::inject_size(caps),
            ordered: caps.ordered,
            rdma_read: caps.rdma_read,
            rdma_write: caps.rdma_write,
            max_rdma_size: caps.max_rdma_size,
            adapter: adapter.as_ref().map(|adapter| Adapter::new(adapter, caps, wants_direct)),
        }
    }

    fn print(&self, out: &mut impl Write) -> io::Result<()> {
        let limit = format!("up to {}", units::size(self.max_rdma_size));
        let rdma = |works| if works { limit.as_str() } else { "no" };
        writeln!(out, "Device {}", self.name)?;
        for (label, value) in [
            ("backend", self.backend.as_str()),
            ("packet size", &units::size(self.packet_size)),
            ("inject size", &units::size(self.inject_size)),
            ("packet order", if self.ordered { "as sent" } else { "any" }),
            ("RDMA read", rdma(self.rdma_read)),
            ("RDMA write", rdma(self.rdma_write)),
        ] {
            writeln!(out, "  {label:14}{value}")?;
        }
        self.adapter.iter().try_for_each(|adapter| adapter.print(out))?;
        writeln!(out)
    }
}

impl Adapter {
    fn new(attr: &AdapterAttr, caps: &Caps, wants_direct: bool) -> Self {
        let why = if wants_direct {
            attr.why_not_direct
        } else {
            Some("FI_EFA_USE_DATA_PATH_DIRECT is off")
        };
        Self {
            gid: attr.gid.into(),
            id: format!("{:04x}:{:04x}", attr.vendor_id, caps.version),
            firmware: attr.firmware.clone(),
            pci_address: attr.pci.map(|pci| pci.to_string()),
            link_up: attr.is_link_up,
            link_speed: attr.link_speed,
            data_path: if why.is_none() { "direct" } else { "libibverbs" },
            data_path_reason: why,
            max_queue_pairs: attr.max_qp,
            max_regions: attr.max_mr,
            max_address_handles: attr.max_ah,
        }
    }

    fn print(&self, out: &mut impl Write) -> io::Result<()> {
        let pci = self.pci_address.as_deref().unwrap_or("no PCI address");
        let state = if self.link_up { "up" } else { "down" };
        let because =
            self.data_path_reason.map(|why| format!(", because {why}")).unwrap_or_default();
        let limits = format!(
            "{} queue pairs, {} regions, {} address handles",
            self.max_queue_pairs, self.max_regions, self.max_address_handles
        );
        for (label, value) in [
            ("GID", self.gid.to_string()),
            ("hardware", format!("{} at {pci}, firmware {}", self.id, self.firmware)),
            ("link", format!("{state}, {} Gb/s", self.link_speed as f64 / 1e9)),
            ("data path", format!("{}{because}", self.data_path)),
            ("limits", limits),
        ] {
            writeln!(out, "  {label:14}{value}")?;
        }
        Ok(())
    }
}

impl Setting {
    fn from_env(&efa_rdm::Setting { variable, help, .. }: &efa_rdm::Setting) -> Option<Self> {
        let value = env::var_os(variable)?.to_string_lossy().trim().to_owned();
        (!value.is_empty()).then_some(Self { variable, value, help })
    }
}
