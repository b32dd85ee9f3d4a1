//! Choosing the device. An adapter that is present is never passed over silently for a slower one.

use std::path::Path;
use std::sync::{Arc, Once};

use crate::shm::ShmDevice;
use crate::udp::{UdpAttr, UdpDevice};
use crate::{Backend, Device, Error};

/// The devices to use, best first, and why.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Selection {
    /// At least one device.
    pub devices: Vec<Arc<dyn Device>>,
    /// Why these devices were chosen, as a sentence.
    pub reason: String,
}

impl Selection {
    /// Selects only `device`, such as a simulated one.
    pub fn of(device: Arc<dyn Device>, reason: &str) -> Self {
        Self { devices: vec![device], reason: reason.to_owned() }
    }
}

/// What the hardware backend finds.
pub(crate) struct Discovery {
    pub(crate) devices: Vec<Arc<dyn Device>>,
    /// RDMA devices that could not be opened: the name, and why.
    pub(crate) failures: Vec<(String, String)>,
    /// Explains why an adapter is in neither list, given the sysfs directory of its PCI function.
    pub(crate) why_unlisted: fn(&Path) -> String,
}

fn discover() -> Discovery {
    // lint-naming: allow(os-home) only Linux has the `verbs` backend
    cfg_select! {
        target_os = "linux" => crate::verbs::discover(),
        _ => Discovery {
            devices: Vec::new(),
            failures: Vec::new(),
            why_unlisted: |_| "efa-rs uses adapters only on Linux".to_owned(),
        },
    }
}

/// Chooses `backend` if given; else EFA hardware if the machine has any; else UDP.
///
/// Unless `ifaces` is empty, only the adapters that it names are used, and one must be.
///
/// # Errors
/// [`Error::NoDevice`] if an adapter is present but cannot be used (libibverbs is missing, say),
/// or if `backend` or `ifaces` asks for one that is absent. [`Error::Os`] if UDP cannot be opened.
pub fn select(
    backend: Option<Backend>,
    ifaces: &[String],
    udp: &UdpAttr,
) -> Result<Selection, Error> {
    match backend {
        Some(Backend::Udp) => self::udp(udp, "FI_EFA_BACKEND asks for udp"),
        Some(Backend::Shm) => shm("FI_EFA_BACKEND asks for shm"),
        Some(Backend::Sim) => Err(Error::NoDevice("only a program can make a simulator".into())),

        _ => choose(discover(), &efa_os::host::sysfs_root(), backend.is_some(), (ifaces, udp)),
    }
}

fn shm(reason: &str) -> Result<Selection, Error> {
    Ok(Selection::of(Arc::new(ShmDevice::open()?), reason))
}

fn udp(attr: &UdpAttr, reason: &str) -> Result<Selection, Error> {
    let device = UdpDevice::open(attr)?;
    let reach = match device.ip() {
        ip if ip.is_loopback() => "other hosts need FI_EFA_UDP_IFACE".to_owned(),
        ip => format!("other hosts reach it at {ip}"),
    };
    Ok(Selection::of(Arc::new(device), &format!("{reason}; {reach}")))
}

/// Selects UDP, or shared memory alone in a sandbox that has no loopback.
fn without_adapter(attr: &UdpAttr) -> Result<Selection, Error> {
    const REASON: &str = "this machine has no EFA adapter";
    let selection = match udp(attr, REASON) {
        Err(error) if attr.iface.is_none() => shm(&format!("{REASON}, and udp {error}")),
        result => result,
    }?;
    static g_warned: Once = Once::new();
    let name = &selection.devices[0].attr().name;
    g_warned.call_once(|| {
        tracing::warn!(
            "{name} stands in for EFA: {}. Within this host, RDM endpoints use shm unless it is \
             turned off",
            selection.reason
        );
    });
    Ok(selection)
}

fn choose(
    found: Discovery,
    sysfs: &Path,
    is_required: bool,
    (ifaces, udp): (&[String], &UdpAttr),
) -> Result<Selection, Error> {
    if !found.devices.is_empty() {
        return among(found, ifaces);
    }
    let failure = found.failures.first().map(|(name, why)| format!("{name}: {why}"));
    if let Some(function) = efa_os::host::pci_adapters(sysfs).into_iter().min() {
        let unlisted = || (found.why_unlisted)(&sysfs.join("bus/pci/devices").join(&function));
        return Err(Error::NoDevice(format!(
            "this machine has an EFA adapter ({function}) that cannot be used: {}. \
             FI_EFA_BACKEND=udp does without it, more slowly",
            failure.unwrap_or_else(unlisted)
        )));
    }
    if is_required || !ifaces.is_empty() {
        let request =
            if is_required { "FI_EFA_BACKEND asks for verbs" } else { "FI_EFA_IFACE is set" };
        let failure = failure.map(|failure| format!(" ({failure})")).unwrap_or_default();
        return Err(Error::NoDevice(format!(
            "{request}, but this machine has no EFA adapter{failure}"
        )));
    }
    without_adapter(udp)
}

/// Chooses among adapters that work. A container is often given only some of a machine's.
fn among(
    Discovery { mut devices, failures, .. }: Discovery,
    ifaces: &[String],
) -> Result<Selection, Error> {
    let is_named = |name: &str| ifaces.iter().any(|iface| iface.eq_ignore_ascii_case(name));
    for (name, why) in &failures {
        if is_named(name) {
            return Err(Error::NoDevice(format!("FI_EFA_IFACE names {name}: {why}")));
        } else if ifaces.is_empty() {
            tracing::warn!("not using {name}: {why}");
        }
    }
    let names: Vec<_> = devices.iter().map(|device| device.attr().name.clone()).collect();
    devices.retain(|device| ifaces.is_empty() || is_named(&device.attr().name));
    let reason = match (devices.len(), ifaces) {
        (0, _) => {
            let (asked, names) = (ifaces.join(","), names.join(", "));
            return Err(Error::NoDevice(format!(
                "FI_EFA_IFACE={asked} names none of this machine's EFA adapters: {names}"
            )));
        }
        (1, []) => "it is this machine's EFA adapter".to_owned(),
        (count, []) => format!("it is the first of this machine's {count} EFA adapters"),
        _ => "FI_EFA_IFACE names it".to_owned(),
    };
    Ok(Selection { devices, reason })
}

#[cfg(all(test, not(loom)))]
mod tests {
    use super::*;
    use crate::sim::{SimAttr, SimNet};

    const EFA: &str = "0xefa1\n";
    const ENA: &str = "0xec20\n";

    /// What is chosen on a machine with the Amazon PCI device `id`, `working` adapters and, if
    /// `has_broken`, one that cannot be opened.
    fn chosen(
        (id, working, has_broken): (&str, usize, bool),
        is_required: bool,
        ifaces: &[&str],
    ) -> Result<Vec<String>, String> {
        let sysfs = tempfile::tempdir().unwrap();
        let function = sysfs.path().join("bus/pci/devices/0000:00:06.0");
        std::fs::create_dir_all(&function).unwrap();
        std::fs::write(function.join("vendor"), "0x1d0f\n").unwrap();
        std::fs::write(function.join("device"), id).unwrap();
        let net = SimNet::open(SimAttr::default());
        let found = Discovery {
            devices: (0..working).map(|_| net.device()).collect(),
            failures: has_broken.then(|| ("broken".into(), "denied".into())).into_iter().collect(),
            why_unlisted: |_| "no driver".into(),
        };
        let ifaces: Vec<_> = ifaces.iter().map(|&iface| iface.to_owned()).collect();
        let selection = choose(found, sysfs.path(), is_required, (&ifaces, &UdpAttr::default()))
            .map_err(|e| e.to_string());
        Ok(selection?.devices.iter().map(|device| device.attr().name.clone()).collect())
    }

    #[track_caller]
    fn assert_says(result: Result<Vec<String>, String>, parts: &[&str]) {
        let error = result.unwrap_err();
        assert!(parts.iter().all(|part| error.contains(part)), "{error}");
    }

    #[test]
    fn an_adapter_that_cannot_be_used_is_an_error() {
        let unlisted = chosen((EFA, 0, false), false, &[]);
        assert_says(unlisted, &["0000:00:06.0", "no driver", "FI_EFA_BACKEND"]);
        assert_says(chosen((EFA, 0, true), false, &[]), &["broken: denied"]);
    }

    #[test]
    fn without_an_adapter_it_is_udp_unless_one_was_asked_for() {
        assert_eq!(chosen((ENA, 0, true), false, &[]).unwrap(), ["udp"]);
        assert_says(chosen((ENA, 0, false), true, &[]), &["FI_EFA_BACKEND", "no EFA adapter"]);
        assert_says(chosen((ENA, 0, false), false, &["efa_0"]), &["FI_EFA_IFACE"]);
    }

    #[test]
    fn ifaces_narrow_the_adapters() {
        let machine = (EFA, 3, true);
        assert_eq!(chosen(machine, false, &[]).unwrap(), ["sim_0", "sim_1", "sim_2"]);
        assert_eq!(chosen(machine, true, &["SIM_2", "gone", "sim_1"]).unwrap(), ["sim_1", "sim_2"]);
        assert_says(chosen(machine, false, &["sim"]), &["=sim ", "sim_0, sim_1, sim_2"]);
        assert_says(chosen(machine, false, &["sim_0", "broken"]), &["broken: denied"]);
    }
}
