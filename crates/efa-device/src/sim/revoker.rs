//! The end of a simulated registration.

use super::SimNet;

/// Takes a region off the network when dropped.
pub(super) struct Revoker {
    net: SimNet,
    lkey: u32,
}

impl Revoker {
    pub(super) fn construct(net: SimNet, lkey: u32) -> Self {
        Self { net, lkey }
    }
}

impl Drop for Revoker {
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
