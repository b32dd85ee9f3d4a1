//! A hardware counter (`cntr_open_ext`).

use std::sync::Arc;

use crate::device::{AdapterCntr, CntrAttr, Count, DirectQueues};
use crate::{Cntr, Domain, Error, Flags};

/// Counts of successes and failures that an adapter updates by itself, in host or GPU memory.
///
/// It serves a [`LentEp`](crate::LentEp::open_with) or a
/// [`RawDirectEp`](crate::RawDirectEp::open_with), which keeps it alive. Reading it polls no
/// endpoint, and each request still makes a CQE. A count wraps after the adapter's
/// [`max_cntr_value`](crate::device::AdapterAttr::max_cntr_value).
#[derive(Clone, Debug)]
pub struct HwCntr(Arc<dyn AdapterCntr>);

impl HwCntr {
    /// Opens a counter at zero.
    ///
    /// # Errors
    /// [`Error::Unsupported`] if the device, its driver or rdma-core has no hardware counters, or
    /// `FI_EFA_USE_HW_CNTR` is 0. Otherwise the adapter has no more, or rejects the memory.
    pub fn open(domain: &Domain, attr: &CntrAttr) -> Result<Self, Error> {
        if !domain.settings().use_hw_cntr {
            return Err(Error::Unsupported(
                "FI_EFA_USE_HW_CNTR has turned hardware counters off".into(),
            ));
        }
        Ok(Self(domain.device().cntr_open(attr)?))
    }

    /// Closes this handle, as dropping does.
    pub fn close(self) {}

    /// Makes the counter count these `kinds` of operation, for an endpoint opened with `queues`.
    ///
    /// # Errors
    /// `kinds` is empty, is not within [`Cntr::KINDS`], or overlaps another counter's.
    pub fn add_to(&self, queues: &mut DirectQueues, kinds: Flags) -> Result<(), Error> {
        let ops = Cntr::ops_of(kinds)?;
        if ops.is_empty() || queues.cntrs.iter().any(|(_, taken)| taken.intersects(ops)) {
            return Err(Error::invalid(format!("{kinds:?} is empty, or has a counter")));
        }
        queues.cntrs.push((self.0.clone(), ops));
        Ok(())
    }

    /// Returns a count.
    ///
    /// # Errors
    /// [`Error::Unsupported`] if it is in a dmabuf that this process has not mapped.
    pub fn read(&self, count: Count) -> Result<u64, Error> {
        Ok(self.0.read(count)?)
    }

    /// Sets a count. This is a command to the adapter, and slow.
    ///
    /// # Errors
    /// The driver refuses the value.
    pub fn set(&self, count: Count, value: u64) -> Result<(), Error> {
        Ok(self.0.set(count, value)?)
    }

    /// Adds to a count. This is a command to the adapter, and slow.
    ///
    /// # Errors
    /// The driver refuses the amount.
    pub fn add(&self, count: Count, amount: u64) -> Result<(), Error> {
        Ok(self.0.add(count, amount)?)
    }
}
