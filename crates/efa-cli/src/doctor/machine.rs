//! What sysfs and `/dev` say about this machine.

use std::fs;
use std::path::PathBuf;

pub struct Machine {
    pub sysfs: PathBuf,
    pub dev: PathBuf,
    /// The PCI addresses of its EFA adapters, in order.
    pub adapters: Vec<String>,
}

impl Machine {
    pub fn this() -> Self {
        Self::at(efa_os::host::sysfs_root(), "/dev".into())
    }

    pub fn at(sysfs: PathBuf, dev: PathBuf) -> Self {
        let mut adapters = efa_os::host::pci_adapters(&sysfs);
        adapters.sort();
        Self { sysfs, dev, adapters }
    }

    /// Reads a sysfs attribute.
    pub fn attribute(&self, path: &str) -> Option<String> {
        fs::read_to_string(self.sysfs.join(path)).ok().map(|text| text.trim().to_owned())
    }

    /// Returns the PCI address of the RDMA device `name`.
    pub fn pci_addr(&self, name: &str) -> Option<String> {
        let link = self.sysfs.join("class/infiniband").join(name).join("device");
        Some(link.read_link().ok()?.file_name()?.to_str()?.to_owned())
    }

    /// Returns the EC2 instance type from the firmware's DMI data, not from the metadata service.
    pub fn instance_type(&self) -> Option<String> {
        let dmi = |name| self.attribute(&format!("class/dmi/id/{name}"));
        let is_ec2 = dmi("sys_vendor").is_some_and(|vendor| vendor == "Amazon EC2");
        is_ec2.then(|| dmi("product_name").unwrap_or("EC2".into()))
    }
}
