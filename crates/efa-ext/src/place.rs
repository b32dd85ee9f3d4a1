//! Choosing adapters by their distance from a GPU or a NUMA node.

use std::cmp::Reverse;
use std::fs;
use std::path::{Path, PathBuf};
use std::str::FromStr;

use crate::device::PciAddr;
use crate::{Domain, Error, Fabric, Memory};

/// Where a transfer's memory is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Place {
    /// The location is unknown, so every device is equally near.
    Anywhere,
    /// On this PCI function, such as a GPU.
    Pci(PciAddr),
    /// On this NUMA node.
    Numa(usize),
}

impl Place {
    /// Opens a domain on each of the fabric's nearest devices, for a rail group.
    ///
    /// The nearest are those at the least NUMA distance, and among them those that share the most
    /// PCI bridges with this place. A device with an unknown location is the farthest.
    ///
    /// # Errors
    /// sysfs does not list this PCI function or NUMA node, or a domain cannot be opened.
    pub fn nearest(self, fabric: &Fabric) -> Result<Vec<Domain>, Error> {
        let devices: Vec<_> = fabric.devices().collect();
        let functions = devices.iter().map(|device| device.adapter.as_ref()?.pci);
        let chosen = self.choose(&efa_os::host::sysfs_root(), functions)?;
        chosen.iter().map(|&index| Domain::open(fabric, Some(&devices[index].name))).collect()
    }

    /// Returns where `memory` is.
    pub fn of(memory: &Memory) -> Self {
        let numa = || memory.numa_node().map_or(Self::Anywhere, Self::Numa);
        memory.gpu().map_or_else(numa, Self::Pci)
    }

    /// Returns those of `domains` that are [nearest](Self::nearest).
    ///
    /// # Errors
    /// sysfs does not list this PCI function or NUMA node.
    pub fn nearest_among(self, domains: &[Domain]) -> Result<Vec<Domain>, Error> {
        let functions = domains.iter().map(|domain| domain.device().attr().adapter.as_ref()?.pci);
        let chosen = self.choose(&efa_os::host::sysfs_root(), functions)?;
        Ok(chosen.iter().map(|&index| domains[index].clone()).collect())
    }

    fn choose(
        self,
        sysfs: &Path,
        functions: impl Iterator<Item = Option<PciAddr>>,
    ) -> Result<Vec<usize>, Error> {
        let here = self.locate(sysfs)?;
        let distance = |function: Option<PciAddr>| {
            let there = Self::Pci(function?).locate(sysfs).ok()?;
            let common = here.path.iter().zip(&there.path).take_while(|(a, b)| a == b).count();
            Some((node_distance(sysfs, here.node, there.node), Reverse(common)))
        };
        let distances: Vec<_> = functions
            .map(|function| distance(function).filter(|_| self != Self::Anywhere))
            .collect();
        let least = distances.iter().flatten().min().copied();
        Ok((0..distances.len()).filter(|&index| distances[index] == least).collect())
    }

    fn locate(self, sysfs: &Path) -> Result<Location, Error> {
        let find = |path: String| {
            let path = sysfs.join(path);
            let missing = |why| Error::invalid(format!("cannot find {}: {why}", path.display()));
            path.canonicalize().map_err(missing)
        };
        match self {
            Self::Anywhere => Ok(Location::default()),
            Self::Numa(node) => find(format!("devices/system/node/node{node}"))
                .map(|_| Location { node: Some(node), ..Location::default() }),
            Self::Pci(function) => {
                let path = find(format!("bus/pci/devices/{function}"))?;
                // The file holds -1 on a machine with one node.
                let node = fs::read_to_string(path.join("numa_node")).ok();
                Ok(Location { node: node.and_then(|text| text.trim().parse().ok()), path })
            }
        }
    }
}

#[derive(Default)]
struct Location {
    node: Option<usize>,
    /// The sysfs path, which has a component for each PCI bridge above the function.
    path: PathBuf,
}

/// Reads the firmware's distance table, which has a column per online node. 10 is the same node.
fn node_distance(sysfs: &Path, from: Option<usize>, to: Option<usize>) -> u32 {
    let Some((from, to)) = from.zip(to).filter(|(from, to)| from != to) else { return 10 };
    let nodes = sysfs.join("devices/system/node");
    let column =
        (0..to.min(1024)).filter(|node| nodes.join(format!("node{node}")).exists()).count();
    let row = fs::read_to_string(nodes.join(format!("node{from}/distance"))).unwrap_or_default();
    row.split_whitespace().nth(column).and_then(|it| it.parse().ok()).unwrap_or(u32::MAX)
}

/// Parses a PCI address as `lspci -D` or `nvidia-smi` prints it, a NUMA node's number, or `any`.
impl FromStr for Place {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        if text.trim().eq_ignore_ascii_case("any") {
            return Ok(Self::Anywhere);
        }
        let place = text.trim().parse().map(Self::Numa).or_else(|_| text.parse().map(Self::Pci));
        place.map_err(|why| Error::invalid(format!("{why}, nor a NUMA node's number, nor `any`")))
    }
}

#[cfg(all(test, unix))]
mod tests {
    use super::*;

    /// Two GPUs on node 0 with two adapters and one beside them, one GPU alone on node 2, and
    /// an adapter on node 3, which is the nearest to that.
    const MACHINE: [(&str, &str, usize); 7] = [
        ("0000:12:00.0", "pci0000:10/0000:10:01.0/0000:11:00.0", 0),
        ("0000:13:00.0", "pci0000:10/0000:10:01.0/0000:11:01.0", 0),
        ("0000:14:00.0", "pci0000:10/0000:10:02.0", 0),
        ("0000:a0:00.0", "pci0000:a0", 3),
        ("0000:15:00.0", "pci0000:10/0000:10:01.0/0000:11:02.0", 0),
        ("0000:16:00.0", "pci0000:10/0000:10:02.0", 0),
        ("0000:9a:1c.0", "pci0000:9a", 2),
    ];

    #[test]
    fn the_nearest_adapters_are_chosen() {
        let sysfs = tempfile::tempdir().unwrap();
        let write = |path: PathBuf, text: &str| {
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, text).unwrap();
        };
        let links = sysfs.path().join("bus/pci/devices");
        fs::create_dir_all(&links).unwrap();
        for (function, bridges, node) in MACHINE {
            let path = sysfs.path().join("devices").join(bridges).join(function);
            write(path.join("numa_node"), &format!("{node}\n"));
            std::os::unix::fs::symlink(path, links.join(function)).unwrap();
        }
        for (node, row) in [(0, "10 32 32\n"), (2, "32 10 12\n"), (3, "32 12 10\n")] {
            write(sysfs.path().join(format!("devices/system/node/node{node}/distance")), row);
        }
        let choose = |place: &str| {
            let adapters = MACHINE[..4].iter().map(|(function, ..)| function.parse().ok());
            place.parse::<Place>()?.choose(sysfs.path(), adapters.chain([None]))
        };
        assert_eq!(choose("0000:15:00.0").unwrap(), [0, 1]);
        assert_eq!(choose("0000:16:00.0").unwrap(), [2]);
        assert_eq!(choose(" 00000000:9A:1C.0\n").unwrap(), [3]);
        assert_eq!(choose("0").unwrap(), [0, 1, 2]);
        assert_eq!(choose("Any").unwrap(), [0, 1, 2, 3, 4]);
        for (wrong, cause) in [("0000:17:00.0", "0000:17:00.0"), ("1", "node1"), ("gpu0", "gpu0")] {
            assert!(choose(wrong).unwrap_err().to_string().contains(cause));
        }
    }
}
