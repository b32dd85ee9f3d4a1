//! The kernel's interface to emulated EFA adapters. `efa emu` preloads it, under the real rdma-core.
//!
//! | Module | Job |
//! |---|---|
//! | `hooks` | the libc functions that this library stands in front of |
//! | `netlink` | lists the adapters |
//! | `process` | the connection to the device, `efa-emu-device` |
//! | `memory` | does to pages what pinning would |
//! | `peer_memory` | asks a stand-in for an accelerator's driver about an address |
//! | `sysfs` | the files that describe the adapters and the PCI tree |
//! | `uverbs` | the commands on an adapter's character device |

#![cfg(all(target_os = "linux", target_pointer_width = "64"))]

use std::sync::LazyLock;

use efa_emu::{OptionError, Options};
use rustix::io::Errno;

/// Tells the user of something that an error number cannot explain.
macro_rules! report {
    ($($message:tt)*) => {{
        let line = format!("efa-emu[{}]: {}\n", std::process::id(), format_args!($($message)*));
        _ = std::io::Write::write_all(&mut std::io::stderr(), line.as_bytes());
    }};
}

#[allow(unsafe_code)]
mod hooks;
#[allow(unsafe_code)]
mod memory;
mod netlink;
#[allow(unsafe_code)]
mod peer_memory;
#[allow(unsafe_code)]
mod process;
mod sysfs;
mod uverbs;

type Result<T, E = Errno> = std::result::Result<T, E>;

/// Reads the environment at first use, so that a program may still change it in `main`.
fn options() -> Result<&'static Options> {
    static g_options: LazyLock<Result<Options, OptionError>> =
        LazyLock::new(|| Options::from_env().inspect_err(|error| report!("{error}")));
    g_options.as_ref().map_err(|_| Errno::INVAL)
}

/// Reports an error of the operating system, which the caller would take for the adapter's.
fn cannot(what: &str, error: std::io::Error) -> Errno {
    report!("cannot {what}: {error}");
    efa_emu_device::errno(error)
}
