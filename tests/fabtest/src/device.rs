//! The devices on which the cases run.

use std::time::Duration;

use efa_rdm::device::sim::SimAttr;

use crate::cases::Case;

/// Every device.
pub const DEVICES: &[Device] = &[
    Device { name: "shm", ranks: Ranks::Processes(&[("FI_EFA_BACKEND", "shm")]) },
    Device {
        name: "udp",
        ranks: Ranks::Processes(&[("FI_EFA_BACKEND", "udp"), ("FI_EFA_ENABLE_SHM_TRANSFER", "0")]),
    },
    Device { name: "sim", ranks: Ranks::Threads(faulty_network) },
    // The machine's adapter, or that of `efa emu`.
    Device {
        name: "verbs",
        ranks: Ranks::Processes(&[
            ("FI_EFA_BACKEND", "verbs"),
            ("FI_EFA_ENABLE_SHM_TRANSFER", "0"),
        ]),
    },
];

/// A name, and how to make ranks.
pub struct Device {
    pub name: &'static str,
    pub ranks: Ranks,
}

/// What the ranks are.
pub enum Ranks {
    /// Processes with these settings.
    Processes(&'static [(&'static str, &'static str)]),
    /// Threads on this simulated network.
    Threads(fn() -> SimAttr),
}

impl Device {
    pub fn named(name: &str) -> Result<&'static Self, &'static str> {
        let found = DEVICES.iter().find(|device| device.name.eq_ignore_ascii_case(name.trim()));
        found.ok_or("`efa-fabtest list` shows the devices")
    }

    pub fn can_run(&self, case: &Case) -> bool {
        case.devices.is_none_or(|devices| devices.contains(&self.name))
    }
}

/// Threads interleave differently in each run, so a fixed seed does not make runs alike.
fn faulty_network() -> SimAttr {
    SimAttr::default()
        .tx_depth(64)
        .rx_depth(64)
        .max_delay(Duration::from_micros(30))
        .refusal_rate(0.05)
        .rnr_rate(0.02)
}
