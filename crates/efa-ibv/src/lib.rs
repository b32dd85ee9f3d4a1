#![cfg_attr(not(target_os = "linux"), doc = "libibverbs exists only on Linux, so this is empty.")]
#![cfg(target_os = "linux")]
#![doc = include_str!("../README.md")]
#![allow(unsafe_code)]
#![warn(clippy::missing_errors_doc)]

/// Calls a function pointer of an extended queue, as rdma-core's inline functions do. The queue is
/// the first argument, and the pointer must not be null.
#[collapse_debuginfo(yes)]
macro_rules! call {
    ($queue:expr, $function:ident $(, $argument:expr)*) => {
        ((*$queue).$function.unwrap_unchecked())($queue $(, $argument)*)
    };
}

mod ah;
mod comp_channel;
mod comp_cntr;
mod context;
mod cq;
mod cq_ring;
mod cqe;
mod data_path;
mod fork;
mod handle;
mod library;
mod mmio;
mod mr;
mod pd;
mod qp;
mod recv_ring;
mod send_ring;
pub mod sys;
mod wqe;

use std::ffi::c_int;
use std::io;

pub use ah::Ah;
pub use comp_channel::CompChannel;
pub use comp_cntr::CompCntr;
pub use context::Context;
pub use cq::{Cq, CqInit};
pub use cqe::{Cqe, NO_AHN, Opcode};
pub use data_path::DataPath;
pub use fork::ForkSafety;
pub use library::load;
pub use mr::{Mr, Region};
pub use pd::Pd;

pub use qp::{Qp, QpInit};
pub use wqe::{Dest, Hint, NARROW_INLINE, Operation, Payload, RecvWqe, Refused, WIDE_INLINE};

/// The number of an EFA adapter's only port.
const PORT: u8 = 1;

/// Converts the result of a verb, which is 0, an error number, or -1 with `errno` set.
fn status(code: c_int) -> io::Result<()> {
    if code == 0 { Ok(()) } else { Err(failure(code)) }
}

#[cold]
#[inline(never)]
fn failure(code: c_int) -> io::Error {
    if code == -1 { io::Error::last_os_error() } else { io::Error::from_raw_os_error(code.abs()) }
}

fn unsupported() -> io::Error {
    io::Error::from_raw_os_error(libc::EOPNOTSUPP)
}

/// Returns the size that efadv takes beside each structure, which lets its structures grow.
fn inlen<T>(attr: &T) -> u32 {
    size_of_val(attr) as u32
}
