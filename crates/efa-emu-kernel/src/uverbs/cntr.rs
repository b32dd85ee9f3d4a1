//! Completion counters. libefa reads them from memory, without a call.

use bytemuck::{Pod, Zeroable};
use efa_emu_device::admin::{Memory, Verb};
use efa_emu_device::{ensure, limits};
use rustix::io::Errno;

use super::{Call, DRIVER, HANDLE};
use crate::{Result, memory};

/// `ib_uverbs_buffer_desc`.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Buffer {
    is_address: u32,
    fd: u32,
    flags: [u32; 2],
    at: u64,
    len: u64,
}

pub fn query_caps(call: &mut Call<'_>) -> Result<()> {
    const MAX_COUNTERS: u16 = 0;
    const MAX_VALUE: u16 = 1;
    const SUPPORTED_OPS: u16 = 2;
    ensure(call.options.profile.adapter().comp_cntr, Errno::OPNOTSUPP)?;
    call.attrs.output(MAX_COUNTERS, &limits::CNTR)?;
    call.attrs.output(MAX_VALUE, &limits::CNTR_VALUE)?;
    call.attrs.output(SUPPORTED_OPS, &0b11_1111u32)
}

pub fn create(call: &mut Call<'_>) -> Result<()> {
    const COMP_BUFFER: u16 = DRIVER;
    const ERR_BUFFER: u16 = DRIVER + 1;
    let mut fds = Vec::new();
    let mut buffer = |id| -> Result<Memory> {
        let Buffer { is_address, fd, at, len, .. } = call.attrs.input(id)?;
        match is_address {
            0 => fds.push(call.attrs.fd(fd)?),
            _ => memory::populate(at as usize, len as usize, true)?,
        }
        Ok(Memory { is_dmabuf: is_address == 0, at, len })
    };
    let memory = [buffer(COMP_BUFFER)?, buffer(ERR_BUFFER)?];
    let handle = call.verb(Verb::CntrOpen(memory), &fds)?;
    call.attrs.set_handle(HANDLE, handle)
}

pub fn modify(call: &mut Call<'_>) -> Result<()> {
    const ENTRY: u16 = 1;
    const OP: u16 = 2;
    const VALUE: u16 = 3;
    let (attrs, cntr) = (&call.attrs, call.attrs.handle(HANDLE)?);
    let (is_error, is_add) = (attrs.input::<u8>(ENTRY)? != 0, attrs.input::<u8>(OP)? != 0);
    call.verb(Verb::CntrModify { cntr, is_error, is_add, value: attrs.input(VALUE)? }, &[])
}

pub fn attach(call: &mut Call<'_>) -> Result<()> {
    const CNTR_HANDLE: u16 = 1;
    const OP_MASK: u16 = 2;
    let (qp, cntr) = (call.attrs.handle(HANDLE)?, call.attrs.handle(CNTR_HANDLE)?);
    call.verb(Verb::QpAttach { qp, cntr, ops: call.attrs.input(OP_MASK)? }, &[])
}
