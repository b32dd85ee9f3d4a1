//! What each host tells the other about itself.

use serde::{Deserialize, Serialize};

use super::PEER;
use crate::doctor::exchange::Exchange;
use crate::doctor::finding::Finding;

/// A host's endpoint address, and the properties that both hosts must share.
#[derive(Clone, Serialize, Deserialize)]
pub struct HostInfo {
    pub addr: String,
    device: String,
    backend: String,
    unsolicited_writes: bool,
}

impl HostInfo {
    pub fn of(exchange: &Exchange) -> Self {
        let domain = exchange.ep().av().domain();
        let (attr, settings) = (domain.device().attr(), domain.settings());
        Self {
            addr: exchange.ep().addr().to_string(),
            device: attr.name.clone(),
            backend: attr.backend.to_string(),
            unsolicited_writes: attr.caps.unsolicited_write_recv
                && settings.use_unsolicited_write_recv,
        }
    }

    /// Compares the two hosts. An error means that they cannot communicate at all.
    pub fn compare(&self, theirs: &Self) -> Result<Finding, Finding> {
        if self.backend != theirs.backend {
            return Err(Finding::fail(
                PEER,
                format_args!("it uses {}, and this host {}", theirs.backend, self.backend),
                "Both need one kind of device: see their checks `device`, and FI_EFA_BACKEND.",
            ));
        }
        if self.unsolicited_writes != theirs.unsolicited_writes {
            return Ok(Finding::warn(
                PEER,
                "only one side has unsolicited write receive, so writes with data go in packets, and fail on efa-direct",
                "Set FI_EFA_USE_UNSOLICITED_WRITE_RECV=no on both.",
            ));
        }
        Ok(Finding::ok(PEER, format_args!("{} on its {}", theirs.addr, theirs.device)))
    }
}
