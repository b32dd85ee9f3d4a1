//! Completion queues and their channels.

use std::fs::File;
use std::os::fd::{AsFd, AsRawFd, IntoRawFd};
use std::os::unix::fs::OpenOptionsExt;

use bytemuck::{Pod, Zeroable};
use efa_emu_device::admin::{CqAttr, CqInfo, Memory, Verb};
use efa_emu_device::{ensure, errno, limits};
use rustix::io::Errno;

use super::{CORE_OUT, Call, HANDLE, UHW_IN, UHW_OUT};
use crate::Result;

/// `efa_ibv_create_cq`.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct EfaCreateCq {
    comp_mask: u32,
    entry_size: u32,
    num_sub_cqs: u16,
    flags: u8,
    reserved: [u8; 5],
}

/// `efa_ibv_create_cq_resp`.
#[derive(Clone, Copy, Default, Pod, Zeroable)]
#[repr(C)]
struct EfaCq {
    /// Its first bit says that there is a doorbell.
    comp_mask: u32,
    reserved: u32,
    q_mmap_key: u64,
    q_mmap_size: u64,
    cq_idx: u16,
    reserved2: u16,
    db_off: u32,
    db_mmap_key: u64,
}

/// Opens a pipe again, for both directions, so that it never reports an end or raises `SIGPIPE`.
fn reopen(pipe: impl AsFd, flags: i32) -> Result<File> {
    let path = format!("/proc/self/fd/{}", pipe.as_fd().as_raw_fd());
    File::options().read(true).write(true).custom_flags(flags).open(path).map_err(errno)
}

pub fn channel_create(call: &mut Call<'_>) -> Result<()> {
    let (reader, _writer) = std::io::pipe().map_err(errno)?;
    call.attrs.output(CORE_OUT, &reopen(reader, 0)?.into_raw_fd())
}

pub fn create(call: &mut Call<'_>) -> Result<()> {
    const CQE: u16 = 1;
    const USER_HANDLE: u16 = 2;
    const COMP_CHANNEL: u16 = 3;
    const FLAGS: u16 = 5;
    const RESP_CQE: u16 = 6;
    const BUFFER_VA: u16 = 8;
    const BUFFER_LENGTH: u16 = 9;
    const BUFFER_FD: u16 = 10;
    const BUFFER_OFFSET: u16 = 11;
    const WITH_SGID: u8 = 2;
    let (attrs, efa) = (&call.attrs, call.attrs.input::<EfaCreateCq>(UHW_IN)?);
    ensure(!attrs.has(FLAGS) && !attrs.has(BUFFER_VA), Errno::OPNOTSUPP)?;
    let sub_cqs = limits::sub_cqs(&call.options.profile.adapter());
    ensure((efa.comp_mask, efa.num_sub_cqs) == (0, sub_cqs), Errno::INVAL)?;
    let fd = |id| attrs.handle(id).ok().map(|number| attrs.fd(number)).transpose();
    let dmabuf = fd(BUFFER_FD)?;
    let pipe = fd(COMP_CHANNEL)?.map(|channel| reopen(channel, libc::O_NONBLOCK)).transpose()?;
    let memory = |_| -> Result<_> {
        Ok(Memory {
            is_dmabuf: true,
            at: attrs.input(BUFFER_OFFSET)?,
            len: attrs.input(BUFFER_LENGTH)?,
        })
    };
    let entries: u32 = attrs.input(CQE)?;
    let attr = CqAttr {
        entries,
        entry_len: efa.entry_size,
        with_sgid: efa.flags & WITH_SGID != 0,
        event: pipe.as_ref().map(|_| attrs.input(USER_HANDLE)).transpose()?,
        memory: dmabuf.map(memory).transpose()?,
    };
    let fds = Vec::from_iter(dmabuf.into_iter().chain(pipe.as_ref().map(File::as_fd)));
    let info: CqInfo = call.verb(Verb::CqOpen(attr), &fds)?;
    let efa = EfaCq {
        comp_mask: info.doorbell_offset.is_some().into(),
        q_mmap_key: info.ring_offset,
        q_mmap_size: info.ring_len,
        cq_idx: info.handle as u16,
        db_mmap_key: info.doorbell_offset.unwrap_or(0),
        ..Default::default()
    };
    call.attrs.set_handle(HANDLE, info.handle)?;
    call.attrs.output(RESP_CQE, &entries)?;
    call.attrs.output(UHW_OUT, &efa)
}

/// libibverbs then waits until the events that were read have been acknowledged.
pub fn destroy(call: &mut Call<'_>) -> Result<()> {
    const RESP: u16 = 1;
    let events: u32 = call.verb(Verb::CqClose(call.attrs.handle(HANDLE)?), &[])?;
    call.attrs.output(RESP, &events)
}
