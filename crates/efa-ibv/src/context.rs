//! An open RDMA device.

use std::ffi::OsStr;
use std::mem::offset_of;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::{io, slice};

use crate::handle::Handle;
use crate::library::{Efa, efa, verbs};
use crate::sys::*;
use crate::{DataPath, PORT, inlen, mmio, status, unsupported};

/// An `ibv_context`.
#[derive(Debug)]
pub struct Context(pub(crate) Handle<ibv_context>);

impl Context {
    /// Opens each RDMA device whose name is `wanted`, and returns the names with the results.
    ///
    /// # Errors
    /// libibverbs cannot be loaded, or the kernel has no RDMA support.
    pub fn construct_all(
        wanted: impl Fn(&str) -> bool,
    ) -> io::Result<Vec<(String, io::Result<Self>)>> {
        let (verbs, mut count, mut contexts) = (verbs()?, 0, Vec::new());
        // SAFETY: a non-null list has `count` devices until it is freed. A context that was opened
        // from it stays valid after that.
        unsafe {
            let list = (verbs.ibv_get_device_list)(&mut count);
            if list.is_null() {
                return Err(io::Error::last_os_error());
            }
            for &device in slice::from_raw_parts(list, count as usize) {
                let name = text(&(*device).name).to_string_lossy().into_owned();
                if wanted(&name) {
                    let raw = (verbs.ibv_open_device)(device);
                    contexts.push((name, Handle::construct(raw, verbs.ibv_close_device).map(Self)));
                }
            }
            (verbs.ibv_free_device_list)(list);
        }
        Ok(contexts)
    }

    /// Returns the `verbs_context` that ends with this context. It grows at its start, and only the
    /// fields from `create_cq_ex` on are checked to exist.
    pub(crate) fn extended(&self) -> io::Result<*const verbs_context> {
        let whole: *const verbs_context =
            self.0.raw.wrapping_byte_sub(offset_of!(verbs_context, context)).cast();
        let needed = size_of::<verbs_context>() - offset_of!(verbs_context, create_cq_ex);
        // SAFETY: an `abi_compat` of all ones says that `sz` precedes the context.
        let exists = unsafe { (*self.0.raw).abi_compat == usize::MAX && (*whole).sz >= needed };
        if exists { Ok(whole) } else { Err(unsupported()) }
    }

    /// Returns the device's directory in sysfs.
    pub fn sysfs_path(&self) -> PathBuf {
        // SAFETY: an open context holds a reference to its device.
        text(unsafe { &(*(*self.0.raw).device).ibdev_path }).into()
    }

    /// Returns the device's attributes, its port's attributes, and its firmware version as text.
    ///
    /// # Errors
    /// The error of `ibv_query_device` or `ibv_query_port`.
    pub fn query(&self) -> io::Result<(ibv_device_attr, ibv_port_attr, String)> {
        let (mut device, mut port) = (ibv_device_attr::default(), ibv_port_attr::default());
        // SAFETY: the context is open, and both structures are as long as these verbs expect.
        unsafe {
            status((verbs()?.ibv_query_device)(self.0.raw, &mut device))?;
            status((verbs()?.ibv_query_port)(self.0.raw, PORT, &mut port))?;
        }
        Ok((device, port, text(&device.fw_ver).to_string_lossy().into_owned()))
    }

    /// Returns an entry of the port's GID table.
    ///
    /// # Errors
    /// The error of `ibv_query_gid`: the table has no such entry.
    pub fn gid(&self, index: u8) -> io::Result<[u8; 16]> {
        let mut route = ibv_global_route::default();
        // SAFETY: the context is open, and `dgid` has the size and alignment of an `ibv_gid`.
        status(unsafe {
            (verbs()?.ibv_query_gid)(self.0.raw, PORT, index.into(), &mut route.dgid)
        })?;
        Ok(route.dgid)
    }

    /// Returns EFA's own attributes, or `None` without libefa or for another vendor's device.
    ///
    /// # Errors
    /// The error of `efadv_query_device`.
    pub fn efa_attr(&self) -> io::Result<Option<efadv_device_attr>> {
        let (Ok(efa), mut attr) = (efa(), efadv_device_attr::default()) else { return Ok(None) };
        // SAFETY: the context is open, and libefa writes at most `inlen` bytes.
        match unsafe { (efa.efadv_query_device)(self.0.raw, &raw mut attr, inlen(&attr)) } {
            libc::EOPNOTSUPP => Ok(None),
            code => status(code).map(|()| Some(attr)),
        }
    }

    /// Returns the data path that the device, libefa and the processor allow.
    ///
    /// # Errors
    /// The error of `efadv_query_device` or `ibv_query_device`.
    pub fn data_path(&self) -> io::Result<DataPath> {
        /// Its completion queue is several rings, and libefa describes only the first.
        const WITH_SUB_CQS: u32 = 0xefa0;
        let has_queries = |efa: &Efa| efa.efadv_query_cq.and(efa.efadv_query_qp_wqs).is_some();
        Ok(DataPath::Libibverbs(if self.efa_attr()?.is_none() {
            "the device is not an EFA adapter"
        } else if self.query()?.0.vendor_part_id == WITH_SUB_CQS {
            "the completion queues of a first-generation adapter are not single rings"
        } else if !efa().is_ok_and(has_queries) {
            "libefa is too old to describe the rings, which needs rdma-core 59"
        } else if !mmio::IS_SUPPORTED {
            "the processor is neither x86-64 nor little-endian AArch64"
        } else {
            return Ok(DataPath::Direct);
        }))
    }

    /// Returns the depth that a send queue with inline writes can have, if there can be one.
    pub fn max_wide_tx_depth(&self) -> Option<u32> {
        let (limits, query) = (self.efa_attr().ok()??, efa().ok()?.efadv_get_max_sq_depth?);
        let mut attr = efadv_sq_depth_attr {
            flags: EFADV_SQ_DEPTH_ATTR_INLINE_WRITE,
            max_inline_data: limits.inline_buf_size_ex.into(),
            ..Default::default()
        };
        // SAFETY: the context is open, and libefa reads at most `inlen` bytes.
        let depth = unsafe { query(self.0.raw, &raw mut attr, inlen(&attr)) };
        depth.try_into().ok().filter(|_| limits.inline_buf_size_ex > limits.inline_buf_size)
    }
}

/// Returns the bytes of a C character array before its first NUL.
fn text(array: &[u8]) -> &OsStr {
    OsStr::from_bytes(array.split(|&byte| byte == 0).next().unwrap_or_default())
}
