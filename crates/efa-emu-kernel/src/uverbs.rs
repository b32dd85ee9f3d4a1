//! The uverbs ioctl, as the kernel's RDMA core and its EFA driver answer it.
//!
//! Each method is translated into a command for the device, which has all the state. The numbers
//! and layouts are those of the kernel's `ib_user_ioctl_cmds.h`, `ib_user_verbs.h` and `efa-abi.h`.
//! The older commands arrive through the method `INVOKE_WRITE`, so `write` needs no hook. Nor does
//! `mmap`: the descriptor is a file of shared memory, and each mmap key an offset in it.

mod ah;
#[allow(unsafe_code)]
mod attrs;
mod cntr;
mod cq;
mod device;
mod mr;
mod qp;

use std::ffi::c_int;
use std::os::fd::{BorrowedFd, IntoRawFd, OwnedFd};

use efa_emu::Options;
use efa_emu_device::admin::{CONTEXT_MAGIC, Command, Verb};
use rustix::io::{Errno, FdFlags, fcntl_setfd};
use serde::de::DeserializeOwned;

pub use self::attrs::Attrs;
use crate::process::Process;
use crate::{Result, options};

const DEVICE: u16 = 0;
const PD: u16 = 1;
const CQ: u16 = 3;
const QP: u16 = 4;
const AH: u16 = 6;
const MR: u16 = 7;
const ASYNC_EVENT: u16 = 16;
const COMP_CNTR: u16 = 19;

/// The first id of the methods and attributes that a driver adds.
const DRIVER: u16 = 0x1000;
/// The driver's part of a command, and of its response.
const UHW_IN: u16 = DRIVER;
const UHW_OUT: u16 = DRIVER + 1;
/// The core's part of an `INVOKE_WRITE`, and of its response.
const CORE_IN: u16 = 0;
const CORE_OUT: u16 = 1;
/// The attribute that names a method's object.
const HANDLE: u16 = 0;

/// Opens `/dev/infiniband/uverbsN`.
// lint-naming: allow(half-pair) the program closes the descriptor
pub fn open(adapter: u8, flags: c_int) -> Result<OwnedFd> {
    let file = Process::get()?.call::<()>(&Command::Open(adapter), &[])?.1.ok_or(Errno::PROTO)?;
    if flags & libc::O_CLOEXEC == 0 {
        fcntl_setfd(&file, FdFlags::empty())?;
    }
    Ok(file)
}

/// Returns the adapter that `fd` is open on, if it is from [`open`]. It is async-signal-safe.
pub fn adapter_of(fd: BorrowedFd<'_>) -> Option<u8> {
    let mut start = [0; CONTEXT_MAGIC.len() + 1];
    rustix::io::pread(fd, &mut start, 0).ok()?;
    let [magic @ .., adapter] = start;
    (magic == CONTEXT_MAGIC).then_some(adapter)
}

/// One ioctl on an open adapter.
struct Call<'a> {
    attrs: Attrs<'a>,
    context: u64,
    adapter: u8,
    options: &'static Options,
}

pub fn ioctl(fd: BorrowedFd<'_>, attrs: Attrs<'_>) -> Result<()> {
    let (context, adapter) = (rustix::fs::fstat(fd)?.st_ino, adapter_of(fd).ok_or(Errno::NOTTY)?);
    let call = &mut Call { attrs, context, adapter, options: options()? };
    match call.attrs.method() {
        (DEVICE, 0) => invoke_write(call),
        (DEVICE, 2) => device::query_port(call),
        (DEVICE, 3) => device::get_context(call),
        (DEVICE, 5) => device::query_gid_table(call),
        (DEVICE, 6) => device::query_gid_entry(call),
        (DEVICE, 7) => device::query_port_speed(call),
        (DEVICE, 8) => cntr::query_caps(call),
        (PD, 0) => call.verb(Verb::PdRelease(call.attrs.handle(HANDLE)?), &[]),
        (CQ, 0) => cq::create(call),
        (CQ, 1) => cq::destroy(call),
        (QP, 0) => qp::create(call),
        (QP, 1) => qp::destroy(call),
        (QP, 2) => cntr::attach(call),
        (AH, 0) => call.verb(Verb::AhRelease(call.attrs.handle(HANDLE)?), &[]),
        (MR, 1) => call.verb(Verb::MrRelease(call.attrs.handle(HANDLE)?), &[]),
        (MR, 4) => mr::register_dmabuf(call),
        (MR, DRIVER) => mr::query(call),
        (ASYNC_EVENT, 0) => {
            let fd = call.process()?.call::<()>(&Command::AsyncEventAlloc(context), &[])?.1;
            call.attrs.set_handle(HANDLE, fd.ok_or(Errno::PROTO)?.into_raw_fd() as u32)
        }
        (COMP_CNTR, 0) => cntr::create(call),
        (COMP_CNTR, 1) => call.verb(Verb::CntrClose(call.attrs.handle(HANDLE)?), &[]),
        (COMP_CNTR, 2) => cntr::modify(call),
        _ => Err(Errno::PROTONOSUPPORT),
    }
}

fn invoke_write(call: &mut Call<'_>) -> Result<()> {
    const WRITE_CMD: u16 = 2;
    const EX_QUERY_DEVICE: u32 = 1 << 31 | 1;
    match call.attrs.input(WRITE_CMD)? {
        1 | EX_QUERY_DEVICE => device::query_device(call),
        3 => {
            let pd: u32 = call.verb(Verb::PdAlloc, &[])?;
            call.attrs.output(CORE_OUT, &pd)?;
            call.attrs.output(UHW_OUT, &[0, pd])
        }
        5 => ah::create(call),
        9 => mr::register(call),
        17 => cq::channel_create(call),
        25 => qp::query(call),
        26 => qp::modify(call),
        _ => Err(Errno::OPNOTSUPP),
    }
}

impl Call<'_> {
    /// A forked child has no connection until it opens an adapter of its own.
    fn process(&self) -> Result<&'static Process> {
        Process::current().ok_or(Errno::ACCESS)
    }

    fn verb<T: DeserializeOwned>(&self, verb: Verb, fds: &[BorrowedFd<'_>]) -> Result<T> {
        Ok(self.process()?.call(&Command::Verb(self.context, verb), fds)?.0)
    }
}
