//! Checks which path accelerator memory takes, by registering a small allocation.

use efa_rdm::{Domain, Error, Fabric, HmemPath, MemoryKind, Mr};

use super::finding::Finding;

const CHECK: &str = "accelerator";

pub fn check(fabric: &Result<Fabric, Error>) -> Vec<Finding> {
    let kinds = match MemoryKind::accelerators() {
        Ok(kinds) => kinds,
        Err(why) => return vec![Finding::ok(CHECK, format_args!("none: {why}"))],
    };
    // The check of the device reports why there is no domain.
    let domain = fabric.as_ref().ok().and_then(|fabric| Domain::open(fabric, None).ok());
    let paths = domain.iter().flat_map(|domain| kinds.iter().map(|&kind| path(kind, domain)));
    paths.chain(kinds.contains(&MemoryKind::Cuda).then(gdrcopy)).collect()
}

fn path(kind: MemoryKind, domain: &Domain) -> Finding {
    let device = domain.device().attr();
    let reaches =
        |how: &str| Finding::ok(CHECK, format_args!("{} reaches {kind} memory {how}", device.name));
    let why = match kind.probe(domain) {
        Ok(HmemPath::Dmabuf) => return reaches("by dmabuf"),
        Ok(HmemPath::PeerMemory { no_dmabuf }) => {
            return reaches(&format!("as peer memory, not by dmabuf: {no_dmabuf}"));
        }
        Ok(_) => {
            let untried =
                "by dmabuf or else as peer memory; trying that would claim the accelerator";
            return Finding::ok(CHECK, format_args!("{kind} memory will be registered {untried}"));
        }
        Err(Error::Unsupported(why)) => why,
        Err(error) => {
            let advice =
                "Look for a process that has the accelerator to itself, or all its memory.";
            return Finding::warn(CHECK, format_args!("cannot try {kind} memory: {error}"), advice);
        }
    };
    let outcome =
        if kind.can_be_staged() { "is staged through the host" } else { "cannot be used" };
    let detail = format!("{kind} memory {outcome}: {why}");
    if Mr::may_reach_accelerators(device) {
        let advice = "For dmabuf, use Linux 5.12 or later, and with CUDA NVIDIA's open kernel \
                      modules. For peer memory, install AWS's EFA driver.";
        Finding::warn(CHECK, detail, advice)
    } else if device.adapter.is_some() || !kind.can_be_staged() {
        let advice = "Use an adapter with RDMA read, and leave FI_HMEM_DISABLE_P2P unset.";
        Finding::warn(CHECK, detail, advice)
    } else {
        Finding::ok(CHECK, detail)
    }
}

/// Nothing needs GDRCopy, so its absence is no warning.
fn gdrcopy() -> Finding {
    match MemoryKind::Cuda.probe_gdrcopy() {
        Ok(()) => Finding::ok("GDRCopy", "maps CUDA memory, so short copies need no CUDA call"),
        Err(why) => Finding::ok("GDRCopy", format_args!("not used: {why}")),
    }
}
