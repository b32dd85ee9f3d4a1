//! The hints that name a fabric, a domain or an adapter.

use std::sync::Arc;

use super::prov_info::ProvInfo;
use crate::abi::*;
use crate::caps::HintResult;
use crate::domain::Domain;
use crate::fabric::Fabric;
use crate::nic;

pub fn check(prov: ProvInfo<'_>, src: Option<RawAddr>, hints: Option<&fi_info>) -> HintResult {
    reject_if("source address", src.is_some_and(|src| src != prov.src_addr()))?;
    let Some(hints) = hints else { return Ok(()) };
    if let Some(attr) = hints.fabric_attr.get() {
        let name = prov.ep_type.fabric_name();
        reject_if("fabric name", attr.name.get().is_some_and(|asked| asked != name))?;
        let is_same = |fabric: Arc<Fabric>| fabric.name == name;
        reject_if(
            "open fabric",
            attr.fabric.is_some_and(|it| !it.downcast().is_some_and(is_same)),
        )?;
    }
    if let Some(attr) = hints.domain_attr.get() {
        reject_if("domain name", attr.name.get().is_some_and(|asked| asked != prov.domain_name()))?;
        let is_same = |domain: Arc<Domain>| {
            domain.ep_type == prov.ep_type && domain.core.device().attr().name == prov.device.name
        };
        reject_if(
            "open domain",
            attr.domain.is_some_and(|it| !it.downcast().is_some_and(is_same)),
        )?;
    }
    let bus = prov.device.adapter.as_ref().and_then(|adapter| Some(adapter.pci?.bus));
    reject_if("PCI bus", hints.nic.and_then(nic::pci_bus).is_some_and(|asked| Some(asked) != bus))
}

fn reject_if(what: &str, differs: bool) -> HintResult {
    if differs { Err(format!("the hints name another {what}")) } else { Ok(()) }
}
