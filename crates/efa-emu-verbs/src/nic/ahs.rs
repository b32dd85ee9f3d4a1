//! Address handles. There is one number for each GID and protection domain.

use rustix::io::Errno;

use super::Nic;
use crate::node::Node;
use crate::{Result, limits};

impl Nic {
    pub fn ah_alloc(&mut self, adapter: usize, pd: u32, node: Node) -> Result<u16> {
        let users = &mut self.ahs[adapter];
        if let Some(ahn) = self.tables.ah_find(adapter, pd, node) {
            users[ahn.into()] += 1;
            return Ok(ahn);
        }
        if users.len() == limits::AH {
            return Err(Errno::NOMEM);
        }
        let ahn = users.insert(1);
        self.tables.ah_set(adapter, ahn, pd, node);
        self.stats.address_handles += 1;
        Ok(ahn as u16)
    }

    pub fn ah_release(&mut self, adapter: usize, ahn: u16) {
        let (users, ahn) = (&mut self.ahs[adapter], usize::from(ahn));
        users[ahn] -= 1;
        if users[ahn] == 0 {
            users.remove(ahn);
            self.tables.ah_set(adapter, ahn, 0, Node::default());
        }
    }
}
