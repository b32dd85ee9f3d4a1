//! Creating an address handle.

use bytemuck::{Pod, Zeroable};
use efa_emu_device::admin::Verb;
use efa_emu_device::ensure;
use rustix::io::Errno;

use super::{CORE_IN, CORE_OUT, Call, UHW_OUT};
use crate::Result;

/// `ib_uverbs_create_ah`.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct CreateAh {
    response: u64,
    user_handle: u64,
    pd: u32,
    reserved: u32,
    dgid: [u8; 16],
    flow_label: u32,
    sgid_index: u8,
    unused: [u8; 8],
    is_global: u8,
    port_num: u8,
    reserved2: u8,
}

pub fn create(call: &mut Call<'_>) -> Result<()> {
    let CreateAh { pd, dgid: gid, sgid_index, is_global, port_num, .. } =
        call.attrs.input(CORE_IN)?;
    ensure(is_global != 0 && port_num == 1 && sgid_index == 0, Errno::INVAL)?;
    let ahn: u32 = call.verb(Verb::AhAlloc { pd, gid }, &[])?;
    call.attrs.output(CORE_OUT, &ahn)?;
    call.attrs.output(UHW_OUT, &[0, ahn])
}
