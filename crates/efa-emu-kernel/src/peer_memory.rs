//! Peer memory: addresses that an accelerator's driver pins for the adapter, as NVIDIA's and
//! Neuron's do for a plain `ibv_reg_mr`. A test's stand-in for such a driver announces itself here.

use std::os::fd::{FromRawFd, OwnedFd};
use std::sync::OnceLock;

/// Returns a new descriptor of a file that holds the `len` bytes at `at`, and sets their offset in
/// it. Returns -1 if they are not the driver's.
type Find = extern "C" fn(at: u64, len: u64, offset: &mut u64) -> i32;

static g_drivers: [OnceLock<Find>; 4] = [const { OnceLock::new() }; 4];

/// Adds a driver for the life of the process, and returns whether there was room.
#[unsafe(no_mangle)]
extern "C" fn efa_emu_peer_memory_add(find: Find) -> bool {
    g_drivers.iter().any(|slot| slot.set(find).is_ok())
}

/// Returns the file and the offset of the `len` bytes at `at`, if a driver has them.
pub fn find(at: u64, len: u64) -> Option<(OwnedFd, u64)> {
    g_drivers.iter().filter_map(OnceLock::get).find_map(|find| {
        let mut offset = 0;
        let fd = find(at, len, &mut offset);
        // SAFETY: the driver has opened this descriptor for the caller.
        (fd >= 0).then(|| (unsafe { OwnedFd::from_raw_fd(fd) }, offset))
    })
}
