//! A simulated memory region.

use super::SimNet;

/// Deregisters a region when dropped.
pub(super) struct SimMr {
    net: SimNet,
    lkey: u32,
}

impl SimMr {
    pub(super) fn construct(net: SimNet, lkey: u32) -> Self {
        Self { net, lkey }
    }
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
