//! The hints that name a fabric, a domain or an adapter.

use std::sync::Arc;

use super::hints::Verdict;
use super::offer::Offer;
use crate::abi::*;
use crate::domain::Domain;
use crate::fabric::Fabric;
use crate::nic;

pub fn check(offer: Offer<'_>, src: Option<RawAddr>, hints: Option<&fi_info>) -> Verdict {
    other("source address", src.is_some_and(|src| src != offer.src_addr()))?;
    let Some(hints) = hints else { return Ok(()) };
    if let Some(attr) = hints.fabric_attr.get() {
        let name = offer.kind.fabric_name();
        other("fabric name", attr.name.get().is_some_and(|asked| asked != name))?;
        let is_same = |fabric: Arc<Fabric>| fabric.name == name;
        other("open fabric", attr.fabric.is_some_and(|it| !it.downcast().is_some_and(is_same)))?;
    }
    if let Some(attr) = hints.domain_attr.get() {
        other("domain name", attr.name.get().is_some_and(|asked| asked != offer.domain_name()))?;
        let is_same = |domain: Arc<Domain>| {
            domain.kind == offer.kind && domain.core.device().attr().name == offer.device.name
        };
        other("open domain", attr.domain.is_some_and(|it| !it.downcast().is_some_and(is_same)))?;
    }
    let bus = offer.device.adapter.as_ref().and_then(|adapter| Some(adapter.pci?.bus));
    other("PCI bus", hints.nic.and_then(nic::pci_bus).is_some_and(|asked| Some(asked) != bus))
}

fn other(what: &str, differs: bool) -> Verdict {
    if differs { Err(format!("they have another {what}")) } else { Ok(()) }
}
