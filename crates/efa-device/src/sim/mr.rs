//! A simulated memory region.

use super::SimNet;

/// Deregisters a region when dropped.
pub(super) struct SimMr {
    pub(super) net: SimNet,
    pub(super) lkey: u32,
}

impl Drop for SimMr {
    fn drop(&mut self) {
        let mut world = self.net.world();
        let users = world.regions.remove(self.lkey);
        if users > 0 {
            world.violations.push(format!(
                "the registration with lkey {} was dropped under {users} outstanding request(s)",
                self.lkey
            ));
        }
    }
}
