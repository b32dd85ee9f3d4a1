//! libibverbs and libefa over emulated EFA adapters. docs/devices.md says how it is used.
//!
//! | Module | Job |
//! |---|---|
//! | `verbs` | the C entry points, which check their arguments |
//! | `nic` | this process's queues, keys and address handles, behind one lock |
//! | `wire` | carries out one request, which the initiator does on the target's behalf |
//! | `shared` | what a target lays open to initiators for that |
//! | `firmware` | a thread for work that must go on while the program makes no call |
//! | `hooks` | notices that registered memory is unmapped |

#![cfg(all(target_os = "linux", target_pointer_width = "64"))]

/// Tells the user of something that an error number cannot explain.
macro_rules! report {
    ($($message:tt)*) => {{
        let line = format!("efa-emu[{}]: {}\n", std::process::id(), format_args!($($message)*));
        _ = std::io::Write::write_all(&mut std::io::stderr(), line.as_bytes());
    }};
}

#[allow(unsafe_code)]
mod firmware;
#[allow(unsafe_code)]
mod hooks;
mod limits;
#[allow(unsafe_code)]
mod memory;
mod nic;
mod node;
mod peer;
#[allow(unsafe_code)]
mod process;
#[allow(unsafe_code)]
mod shared;
mod stats;
#[allow(unsafe_code)]
mod verbs;
mod wire;
mod work;

type Result<T, E = rustix::io::Errno> = std::result::Result<T, E>;

/// Reports an error of the operating system, which the caller would take for the adapter's.
fn cannot(what: &str, error: std::io::Error) -> rustix::io::Errno {
    report!("cannot {what}: {error}");
    rustix::io::Errno::from_io_error(&error).unwrap_or(rustix::io::Errno::INVAL)
}
