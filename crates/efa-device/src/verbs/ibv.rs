//! Owners of libibverbs objects. Each keeps its parent alive, and destroys itself when dropped.
//!
//! Much of the API is inline functions in a header, which call through tables in the objects. So do we.

mod ah;
mod bare_cq;
mod channel;
mod chunk;
mod context;
mod cq;
mod efadv;
mod fork;
mod mr;
mod pd;
mod polling;
mod qp;
mod unshared;

use std::ffi::c_int;
use std::io;
use std::ptr::NonNull;

pub use ah::Ah;
pub use bare_cq::BareCq;
pub use channel::Channel;
pub use chunk::{Buffer, Chunk};
pub use context::Context;
pub use cq::{Cq, CqAttr};
pub use efadv::{EfaAttr, EfaCaps, load_libefa};
pub use fork::ForkSafety;
pub use mr::Mr;
pub use pd::Pd;
pub use polling::{Opcode, Polling};
pub use qp::{Payload, Qp, QpShape, RecvList, Target, Work};

use efa_os::process::Owner;

/// An adapter has one port.
const PORT: u8 = 1;

/// Calls a slot of an extended queue, which takes the queue as its first argument.
macro_rules! call {
    ($queue:expr, $slot:ident $(, $argument:expr)*) => {
        ((*$queue).$slot.unwrap_unchecked())($queue $(, $argument)*)
    };
}
use call;

/// The result of a call that returns null and sets `errno`.
fn created<T>(object: *mut T) -> io::Result<NonNull<T>> {
    NonNull::new(object).ok_or_else(io::Error::last_os_error)
}

/// The result of a call that returns an errno, or -1 with `errno` set.
#[inline(always)]
fn status(code: c_int) -> io::Result<()> {
    #[cold]
    #[inline(never)]
    fn failure(code: c_int) -> io::Error {
        if code == -1 {
            io::Error::last_os_error()
        } else {
            io::Error::from_raw_os_error(code.abs())
        }
    }
    if code == 0 { Ok(()) } else { Err(failure(code)) }
}

/// For a `Drop`, which has nobody to return a failure to. A forked child shares the driver's
/// objects with its parent, so it destroys only those that it made.
fn destroy(what: &str, owner: Owner, call: impl FnOnce() -> c_int) {
    if owner.is_this_process()
        && let Err(error) = status(call())
    {
        tracing::warn!("cannot destroy {what}: {error}");
    }
}

fn unsupported() -> io::Error {
    rustix::io::Errno::OPNOTSUPP.into()
}
