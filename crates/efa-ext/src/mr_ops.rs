//! The C provider's "efa domain ops".

use crate::device::Interconnects;
use crate::{Error, Mr};

/// What the adapter knows about a region.
pub trait MrOps {
    /// Over which interconnects it reaches the region. None on a software device, or if it is staged.
    fn interconnects(&self) -> Result<Interconnects, Error>;
}

impl MrOps for Mr {
    fn interconnects(&self) -> Result<Interconnects, Error> {
        let Some(registration) = self.registration() else { return Ok(Interconnects::default()) };
        Ok(self.domain().device().interconnects(registration)?)
    }
}
