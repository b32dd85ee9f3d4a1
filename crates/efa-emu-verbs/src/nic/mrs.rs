//! Registrations.

use efa_emu::Profile;
use memmap2::MmapRaw;
use rustix::io::Errno;

use super::Nic;
use crate::shared::Region;
use crate::{Result, limits, memory};
use efa_ibv::sys::{
    IBV_ACCESS_LOCAL_WRITE, IBV_ACCESS_OPTIONAL_RANGE, IBV_ACCESS_REMOTE_READ,
    IBV_ACCESS_REMOTE_WRITE,
};

impl Nic {
    /// The key for `region`. A `mapping` lives as long as the registration.
    pub fn mr_alloc(&mut self, region: Region, mapping: Option<MmapRaw>) -> Result<u32> {
        let has = |access| region.access & access != 0;
        let remote = match self.options.profile {
            Profile::None => 0,
            Profile::Read | Profile::P4d => IBV_ACCESS_REMOTE_READ,
            _ => IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE,
        };
        let is_range = region.len > 0 && region.base.checked_add(region.len).is_some();
        if !is_range || has(IBV_ACCESS_REMOTE_WRITE) && !has(IBV_ACCESS_LOCAL_WRITE) {
            return Err(Errno::INVAL);
        }
        if has(!(IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_OPTIONAL_RANGE | remote)) {
            return Err(Errno::OPNOTSUPP);
        }
        if self.mrs.len() == limits::MR {
            return Err(Errno::NOMEM);
        }
        memory::populate(region.base, region.len, has(IBV_ACCESS_LOCAL_WRITE))?;
        let index = self.mrs.insert(mapping);
        let key = self.next_key(index);
        self.tables.mr_insert(key, region);
        self.stats.registrations += 1;
        self.stats.registered_bytes += region.len as u64;
        Ok(key)
    }

    pub fn mr_release(&mut self, key: u32) {
        self.tables.mr_remove(key, self.pid);
        self.mrs.remove(key as usize % limits::MR);
        self.stats.deregistrations += 1;
    }
}
