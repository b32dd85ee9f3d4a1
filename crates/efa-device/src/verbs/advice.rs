//! Adds the likely cause and its remedy to the driver's errors.

use std::path::Path;
use std::{fs, io};

use rustix::io::Errno;
use rustix::process::{Resource, getrlimit};

use crate::{AdapterAttr, Error};

pub const INSTALL: &str = "install rdma-core's EFA provider (ibverbs-providers on Debian and \
                           Ubuntu, libibverbs on Amazon Linux)";

fn advise(
    action: &'static str,
    source: io::Error,
    remedy: impl FnOnce(Errno) -> Option<String>,
) -> Error {
    match Errno::from_io_error(&source).and_then(remedy) {
        Some(remedy) => Error::Driver { action, source, remedy },
        None => Error::Os { action, source },
    }
}

pub fn is_exhausted(errno: Errno) -> bool {
    matches!(errno, Errno::NOMEM | Errno::NOSPC)
}

pub fn device(source: io::Error) -> Error {
    advise("open the adapter", source, |errno| match errno {
        Errno::ACCESS | Errno::PERM => Some(
            "this user needs to read and write /dev/infiniband/uverbs*, and a container needs \
             `--device /dev/infiniband`"
                .into(),
        ),
        Errno::NOMEM => Some("too many processes have it open".into()),
        _ => None,
    })
}

pub fn domain(source: io::Error) -> Error {
    advise("allocate a protection domain", source, |errno| {
        is_exhausted(errno).then(|| "the adapter has no more, so open fewer fabrics".into())
    })
}

pub fn fork(source: io::Error) -> Error {
    advise("honour FI_EFA_FORK_SAFE", source, |errno| {
        let remedy = "this process has registered memory already; set RDMAV_FORK_SAFE=1 instead";
        (errno == Errno::INVAL).then(|| remedy.into())
    })
}

pub fn memory(source: io::Error) -> Error {
    memory_within(getrlimit(Resource::Memlock).current, source)
}

fn memory_within(memlock: Option<u64>, source: io::Error) -> Error {
    advise("register memory", source, |errno| match (errno, memlock) {
        (Errno::NOMEM | Errno::PERM, Some(limit)) => Some(format!(
            "this process may lock only {} KiB (RLIMIT_MEMLOCK); raise that with `ulimit -l \
             unlimited`, or `--ulimit memlock=-1` for a container",
            limit / 1024
        )),
        (Errno::NOMEM | Errno::NOSPC, _) => {
            Some("the adapter is at its limit of regions or pages; register less".into())
        }
        (Errno::FAULT, _) => {
            Some("the range must be mapped, and writable if it is to be written".into())
        }
        (Errno::OPNOTSUPP | Errno::PROTONOSUPPORT, _) => {
            Some("the driver does not take this kind of memory; dmabuf needs Linux 5.16".into())
        }
        _ => None,
    })
}

/// Explains a failure to create a CQ or a QP, of which the adapter has `limit`.
pub fn queue(action: &'static str, limit: usize, source: io::Error) -> Error {
    advise(action, source, |errno| match errno {
        Errno::NOMEM | Errno::NOSPC => Some(format!(
            "the adapter has {limit} for all processes together, and each endpoint takes one; \
             open fewer endpoints, or spread them over adapters with FI_EFA_IFACE"
        )),
        Errno::OPNOTSUPP => Some("update the efa driver and rdma-core".into()),
        _ => None,
    })
}

/// Explains a failure to create a hardware counter, of which the adapter has `limit`.
pub fn cntr(action: &'static str, limit: usize, source: io::Error) -> Error {
    advise(action, source, |errno| match errno {
        Errno::NOMEM | Errno::NOSPC => {
            Some(format!("the adapter has {limit} for all processes together"))
        }
        Errno::FAULT | Errno::BADF | Errno::INVAL => {
            Some("a count must be in writable memory, or within an open dmabuf".into())
        }
        _ => None,
    })
}

/// Tells "unsupported" from "failed" in a GDA call, because its caller may have a fallback.
pub fn gda(action: &str, source: io::Error, failed: impl FnOnce(io::Error) -> Error) -> Error {
    match Errno::from_io_error(&source) {
        Some(Errno::OPNOTSUPP | Errno::NOSYS) => Error::Unsupported(format!(
            "cannot {action}: the adapter, the efa driver or rdma-core does not expose its rings"
        )),
        _ => failed(source),
    }
}

pub fn rings(source: io::Error) -> Error {
    const ACTION: &str = "ask libefa where a ring is";
    gda(ACTION, source, Error::os(ACTION))
}

/// Explains an argument that the driver would reject with a bare `EINVAL`.
pub fn invalid(action: &'static str, why: impl Into<String>) -> Error {
    Error::Os { action, source: io::Error::new(io::ErrorKind::InvalidInput, why.into()) }
}

pub fn address_handle(adapter: &AdapterAttr, source: io::Error) -> Error {
    advise("make an address handle", source, |errno| {
        is_exhausted(errno).then(|| {
            let limit = adapter.max_ah;
            format!("the adapter has {limit}, one for each remote adapter; remove unused addresses")
        })
    })
}

/// Explains why libibverbs does not list the adapter whose sysfs directory is `function`.
pub fn unlisted(function: &Path, dev: &Path) -> String {
    if !function.join("driver").exists() {
        return "no driver has claimed it; run `modprobe efa`".into();
    }
    let mut nodes = fs::read_dir(function.join("infiniband_verbs")).into_iter().flatten().flatten();
    match nodes.next().map(|node| dev.join("infiniband").join(node.file_name())) {
        None => "it has no verbs interface; run `modprobe ib_uverbs`".into(),
        Some(node) if !node.exists() => {
            format!("{} is missing; a container needs `--device /dev/infiniband`", node.display())
        }
        Some(_) => format!("libibverbs does not recognise it; {INSTALL}"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_error_names_its_likely_cause() {
        let says = |error: Error, text| assert!(error.to_string().contains(text), "{error}");
        says(memory_within(Some(65536), Errno::NOMEM.into()), "only 64 KiB");
        says(memory_within(None, Errno::NOMEM.into()), "limit of regions");
        says(device(Errno::ACCESS.into()), "/dev/infiniband");
        says(device(Errno::MFILE.into()), "ulimit -n");
        says(queue("open a queue pair", 256, Errno::NOMEM.into()), "has 256");
    }

    #[test]
    fn an_unlisted_adapter_is_traced_to_the_first_missing_piece() {
        let root = tempfile::tempdir().unwrap();
        for (cause, piece) in [
            ("modprobe efa", "function/driver"),
            ("modprobe ib_uverbs", "function/infiniband_verbs/uverbs3"),
            ("uverbs3 is missing", "dev/infiniband/uverbs3"),
            ("ibverbs-providers", ""),
        ] {
            let why = unlisted(&root.path().join("function"), &root.path().join("dev"));
            assert!(why.contains(cause), "{why}");
            fs::create_dir_all(root.path().join(piece)).unwrap();
        }
    }
}
