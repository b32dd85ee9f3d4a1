//! How each profile's adapters and GPUs are wired. docs/reference/cli.md gives the sources.

use efa_emu::Profile;

/// A PCIe link: gigatransfers a second, and lanes.
#[derive(Clone, Copy)]
pub struct Link(pub u8, pub u8);

const GEN4_X8: Link = Link(16, 8);
const GEN4_X16: Link = Link(16, 16);
const GEN5_X16: Link = Link(32, 16);

#[derive(Clone, Copy)]
pub struct Gpus {
    pub per_host_bridge: u8,
    pub device: u16,
    pub subsystem: u16,
    pub link: Link,
}

pub struct Instance {
    /// What the firmware calls an EC2 instance.
    pub product: Option<&'static str>,
    /// The bus of each host bridge. The first half are on one NUMA node, the rest on another.
    pub root_buses: &'static [u8],
    /// The link of the switch under each host bridge. Without one, functions are on the root bus.
    pub switch: Option<Link>,
    pub adapter_link: Option<Link>,
    pub gpus: Option<Gpus>,
}

impl Instance {
    pub fn of(profile: Profile) -> Self {
        let gpus = |per_host_bridge, device, subsystem, link| {
            Some(Gpus { per_host_bridge, device, subsystem, link })
        };
        match profile {
            // NIXL takes several adapters only if they are on a switch.
            Profile::None | Profile::Read | Profile::Write => Self {
                product: None,
                root_buses: &[0x00],
                switch: Some(GEN5_X16),
                adapter_link: Some(GEN4_X8),
                gpus: None,
            },
            Profile::P4d => Self {
                product: Some("p4d.24xlarge"),
                root_buses: &[0x10, 0x20, 0x90, 0xa0],
                switch: None,
                adapter_link: None,
                gpus: gpus(2, 0x20b0, 0x134f, GEN4_X16),
            },
            Profile::P5 => Self {
                product: Some("p5.48xlarge"),
                root_buses: &[0x44, 0x55, 0x66, 0x77, 0x88, 0x99, 0xaa, 0xbb],
                switch: Some(GEN4_X8),
                adapter_link: Some(GEN4_X8),
                gpus: gpus(1, 0x2330, 0x16c1, GEN5_X16),
            },
            Profile::P5en => Self {
                product: Some("p5en.48xlarge"),
                root_buses: &[0x44, 0x5d, 0x76, 0x8f],
                switch: Some(GEN5_X16),
                adapter_link: Some(GEN4_X16),
                gpus: gpus(2, 0x2335, 0x18be, GEN5_X16),
            },
            Profile::P6 => Self {
                product: Some("p6-b200.48xlarge"),
                root_buses: &[0x44, 0x55, 0x66, 0x79],
                switch: Some(GEN5_X16),
                adapter_link: Some(GEN5_X16),
                gpus: gpus(2, 0x2901, 0x1999, GEN5_X16),
            },
            Profile::Hpc7a => Self {
                product: Some("hpc7a.96xlarge"),
                root_buses: &[0x10, 0x90],
                switch: None,
                adapter_link: None,
                gpus: None,
            },
        }
    }
}
