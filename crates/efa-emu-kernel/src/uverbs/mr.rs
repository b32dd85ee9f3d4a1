//! Registering memory.

use std::os::fd::AsFd;

use bytemuck::{Pod, Zeroable};
use efa_emu_device::admin::{ACCESS_LOCAL_WRITE, Memory, Verb};

use super::{CORE_IN, CORE_OUT, Call, DRIVER, HANDLE};
use crate::{Result, memory, peer_memory};

/// `ib_uverbs_reg_mr`.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct RegMr {
    response: u64,
    at: u64,
    len: u64,
    iova: u64,
    pd: u32,
    access: u32,
}

pub fn register(call: &mut Call<'_>) -> Result<()> {
    let RegMr { at, len, iova, pd, access, .. } = call.attrs.input(CORE_IN)?;
    let peer = peer_memory::find(at, len);
    if len > 0 && peer.is_none() {
        memory::populate(at as usize, len as usize, access & ACCESS_LOCAL_WRITE != 0)?;
    }
    // The device reaches peer memory as it does a dmabuf.
    let (fd, at) = peer.as_ref().map_or((None, at), |(fd, offset)| (Some(fd.as_fd()), *offset));
    let memory = Memory { is_dmabuf: fd.is_some(), at, len };
    let key: u32 = call.verb(Verb::MrAlloc { pd, access, iova, memory }, fd.as_slice())?;
    call.attrs.output(CORE_OUT, &[key; 3])
}

pub fn register_dmabuf(call: &mut Call<'_>) -> Result<()> {
    const PD_HANDLE: u16 = 1;
    const OFFSET: u16 = 2;
    const LENGTH: u16 = 3;
    const IOVA: u16 = 4;
    const FD: u16 = 5;
    const ACCESS_FLAGS: u16 = 6;
    const RESP_LKEY: u16 = 7;
    const RESP_RKEY: u16 = 8;
    let attrs = &call.attrs;
    let verb = Verb::MrAlloc {
        pd: attrs.handle(PD_HANDLE)?,
        access: attrs.input(ACCESS_FLAGS)?,
        iova: attrs.input(IOVA)?,
        memory: Memory { is_dmabuf: true, at: attrs.input(OFFSET)?, len: attrs.input(LENGTH)? },
    };
    let key: u32 = call.verb(verb, &[attrs.fd(attrs.input(FD)?)?])?;
    call.attrs.set_handle(HANDLE, key)?;
    call.attrs.output(RESP_LKEY, &key)?;
    call.attrs.output(RESP_RKEY, &key)
}

/// Host memory has no interconnects. A dmabuf's differ, so that a caller who mixes them up sees it.
pub fn query(call: &mut Call<'_>) -> Result<()> {
    let is_dmabuf = call.verb(Verb::MrQuery(call.attrs.handle(DRIVER)?), &[])?;
    // The mask of valid ids, then the ids for receives, reads, and incoming RDMA.
    let values: [u16; 4] = if is_dmabuf { [0b111, 1, 2, 3] } else { [0; 4] };
    (DRIVER + 1..).zip(values).try_for_each(|(id, value)| call.attrs.output(id, &value))
}
