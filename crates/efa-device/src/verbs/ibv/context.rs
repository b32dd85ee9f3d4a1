//! An open device.

use std::ffi::{CStr, OsStr, c_char};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::ptr::NonNull;
use std::{io, slice};

use ibverbs_sys::{
    self as sys, ibv_context, ibv_cq_ex, ibv_cq_init_attr_ex, ibv_device_attr, ibv_port_attr,
    ibv_qp, ibv_qp_init_attr_ex,
};

use super::efadv::{EfaAttr, RawGid, inlen, libefa};
use super::{Owner, PORT, created, destroy, status, unsupported};
use crate::Gid;

#[derive(Debug)]
pub struct Context {
    raw: NonNull<ibv_context>,
    owner: Owner,
}

// SAFETY: libibverbs allows every call on a context from any thread.
unsafe impl Send for Context {}
// SAFETY: likewise.
unsafe impl Sync for Context {}

type Create<Attr, Object> = unsafe extern "C" fn(*mut ibv_context, *mut Attr) -> *mut Object;

/// The end of `verbs_context`, which lies just before an `ibv_context` and grows downwards.
#[repr(C)]
pub(super) struct Extension {
    pub create_cq_ex: Option<Create<ibv_cq_init_attr_ex, ibv_cq_ex>>,
    unused: [usize; 7],
    pub create_qp_ex: Option<Create<ibv_qp_init_attr_ex, ibv_qp>>,
    also_unused: [usize; 4],
    placeholder: u64,
    /// Of all of `verbs_context`, with the `ibv_context`.
    size: usize,
}

impl Context {
    /// Opens the devices with these names, each with a result of its own.
    ///
    /// It lists the devices again, because the `ibverbs` crate keeps its handles to itself.
    pub fn construct_all(names: &[String]) -> io::Result<Vec<io::Result<Self>>> {
        let mut count = 0;
        // SAFETY: the list has `count` devices, and is not used once freed. A context that was
        // opened from it stays valid.
        unsafe {
            let list = created(sys::ibv_get_device_list(&mut count))?.as_ptr();
            let devices = slice::from_raw_parts(list, count as usize);
            let open = |name: &String| {
                let found = devices.iter().find(|&&device| text(&(*device).name) == name.as_str());
                let raw = created(sys::ibv_open_device(*found.ok_or(io::ErrorKind::NotFound)?))?;
                Ok(Self { raw, owner: Owner::default() })
            };
            let contexts = names.iter().map(open).collect();
            sys::ibv_free_device_list(list);
            Ok(contexts)
        }
    }

    pub(super) fn raw(&self) -> *mut ibv_context {
        self.raw.as_ptr()
    }

    pub(super) fn extension(&self) -> io::Result<&Extension> {
        let end = self.raw();
        // SAFETY: an extended context is preceded by its size, which says what else is there.
        unsafe {
            let is_there = (*end).abi_compat.addr() == usize::MAX
                && end.cast::<usize>().sub(1).read()
                    >= size_of::<Extension>() + size_of::<ibv_context>();
            if is_there { Ok(&*end.cast::<Extension>().sub(1)) } else { Err(unsupported()) }
        }
    }

    /// The device's directory in sysfs.
    pub fn sysfs_path(&self) -> PathBuf {
        // SAFETY: a context keeps its device.
        text(unsafe { &(*(*self.raw()).device).ibdev_path }).into()
    }

    /// The device's attributes, and its firmware version as text.
    pub fn device_attr(&self) -> io::Result<(ibv_device_attr, String)> {
        let mut attr = ibv_device_attr::default();
        // SAFETY: both pointers are valid.
        status(unsafe { sys::ibv_query_device(self.raw(), &mut attr) })?;
        Ok((attr, text(&attr.fw_ver).to_string_lossy().into_owned()))
    }

    pub fn port_attr(&self) -> io::Result<ibv_port_attr> {
        let mut attr = ibv_port_attr::default();
        // SAFETY: the exported function fills the older, shorter form of the structure.
        status(unsafe { sys::ibv_query_port(self.raw(), PORT, (&raw mut attr).cast()) })?;
        Ok(attr)
    }

    pub fn gid(&self, index: u8) -> io::Result<Gid> {
        let mut gid = RawGid::default();
        // SAFETY: both pointers are valid.
        status(unsafe {
            sys::ibv_query_gid(self.raw(), PORT, index.into(), (&raw mut gid).cast())
        })?;
        Ok(gid.0)
    }

    /// `None` if the device is of another make.
    pub fn efa_attr(&self) -> io::Result<Option<EfaAttr>> {
        let (mut attr, query) = (EfaAttr::default(), libefa()?.query_device);
        // SAFETY: both pointers are valid, and the size is right.
        match status(unsafe { query(self.raw(), &raw mut attr, inlen(&attr)) }) {
            Err(error) if error.raw_os_error() == unsupported().raw_os_error() => Ok(None),
            result => result.map(|()| Some(attr)),
        }
    }
}

impl Drop for Context {
    fn drop(&mut self) {
        // SAFETY: it is ours, and all that was made on it held a reference.
        destroy("a device context", self.owner, || unsafe { sys::ibv_close_device(self.raw()) });
    }
}

fn text(array: &[c_char]) -> &OsStr {
    // SAFETY: a `c_char` is a byte.
    let bytes = unsafe { slice::from_raw_parts(array.as_ptr().cast(), array.len()) };
    OsStr::from_bytes(CStr::from_bytes_until_nul(bytes).map_or(bytes, CStr::to_bytes))
}
