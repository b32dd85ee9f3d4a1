//! The file in which Hydra, MPICH's launcher, describes its machine to the ranks.
//!
//! The launcher may be outside the emulator, and a rank crashes on an adapter that is not in the
//! file. If the file cannot be opened, the rank reads sysfs itself.

use std::fs::File;

use rustix::fs::{Mode, OFlags};

use super::pci::{self, Role};

const STEM: &[u8] = b"/tmp/hydra_hwloc_xmlfile_";

/// Returns whether `path` is such a file, and lacks one of our adapters.
pub fn is_of_another_machine(path: &[u8]) -> bool {
    let lacks_adapter = || {
        // libc's `open` would come back here.
        let file = rustix::fs::open(path, OFlags::CLOEXEC, Mode::empty()).ok()?;
        let (xml, options) =
            (std::io::read_to_string(File::from(file)).ok()?, crate::options().ok()?);
        let functions = pci::functions(options.profile, options.adapters);
        let mut adapters = functions.iter().filter(|it| matches!(it.part.role, Role::Adapter(_)));
        Some(adapters.any(|adapter| !xml.contains(&adapter.address())))
    };
    path.starts_with(STEM) && lacks_adapter() == Some(true)
}
