//! The attributes of an ioctl, and the caller's memory that they point to.

use std::ffi::c_void;
use std::os::fd::BorrowedFd;
use std::{ptr, slice};

use bytemuck::Pod;
use efa_emu_device::ensure;
use rustix::io::Errno;

use crate::Result;

/// Tells libibverbs that an output has been written.
const VALID_OUTPUT: u16 = 2;

/// `ib_uverbs_ioctl_hdr`, which the attributes follow.
#[repr(C)]
struct Header {
    length: u16,
    object_id: u16,
    method_id: u16,
    num_attrs: u16,
    reserved: [u64; 2],
}

/// `ib_uverbs_attr`. `data` is a handle, an input of up to 8 bytes, or a pointer.
#[repr(C)]
struct Attr {
    id: u16,
    len: u16,
    flags: u16,
    reserved: u16,
    data: u64,
}

pub struct Attrs<'a> {
    header: &'a Header,
    attrs: &'a mut [Attr],
}

impl<'a> Attrs<'a> {
    /// # Safety
    /// `argument` is that of an `RDMA_VERBS_IOCTL`, and its pointers are valid for `'a`.
    pub unsafe fn new(argument: *mut c_void) -> Result<Self> {
        // SAFETY: the argument starts with a header.
        let header = unsafe { argument.cast::<Header>().as_ref() }.ok_or(Errno::FAULT)?;
        let count = usize::from(header.num_attrs);
        let length = size_of::<Header>() + count * size_of::<Attr>();
        ensure(usize::from(header.length) == length, Errno::INVAL)?;
        // SAFETY: that many attributes follow the header, and the caller waits for the ioctl.
        let attrs =
            unsafe { slice::from_raw_parts_mut(argument.cast::<Header>().add(1).cast(), count) };
        Ok(Self { header, attrs })
    }

    /// Returns the object's id and the method's.
    pub fn method(&self) -> (u16, u16) {
        (self.header.object_id, self.header.method_id)
    }

    pub fn has(&self, id: u16) -> bool {
        self.find(id).is_ok()
    }

    /// Returns an object's handle, or a descriptor's number.
    pub fn handle(&self, id: u16) -> Result<u32> {
        Ok(self.attrs[self.find(id)?].data as u32)
    }

    pub fn set_handle(&mut self, id: u16, handle: u32) -> Result<()> {
        self.attrs[self.find(id)?].data = handle.into();
        Ok(())
    }

    /// Returns a descriptor that the caller has named.
    pub fn fd(&self, number: u32) -> Result<BorrowedFd<'a>> {
        ensure(number.cast_signed() >= 0, Errno::BADF)?;
        // SAFETY: it is only passed to the kernel, which checks that it is open.
        Ok(unsafe { BorrowedFd::borrow_raw(number.cast_signed()) })
    }

    /// Reads an input. Structures grow at their ends, so an older, shorter one ends in zeros.
    pub fn input<T: Pod>(&self, id: u16) -> Result<T> {
        let (attr, mut value) = (&self.attrs[self.find(id)?], T::zeroed());
        let len = usize::from(attr.len);
        let from: *const u8 = match len {
            ..=8 => (&raw const attr.data).cast(),
            _ => ptr::with_exposed_provenance(attr.data as usize),
        };
        // SAFETY: the input has `len` bytes, and any bytes are a `T`.
        unsafe { from.copy_to((&raw mut value).cast(), len.min(size_of::<T>())) };
        Ok(value)
    }

    /// Writes as much of `value` as the output has room for, and zeros after it.
    pub fn output<T: Pod>(&mut self, id: u16, value: &T) -> Result<()> {
        let attr = &mut self.attrs[self.find(id)?];
        let (to, len) =
            (ptr::with_exposed_provenance_mut::<u8>(attr.data as usize), attr.len.into());
        ensure(!to.is_null(), Errno::FAULT)?;
        // SAFETY: the output has room for `len` bytes.
        unsafe {
            to.write_bytes(0, len);
            to.copy_from(bytemuck::bytes_of(value).as_ptr(), size_of::<T>().min(len));
        }
        attr.flags |= VALID_OUTPUT;
        Ok(())
    }

    fn find(&self, id: u16) -> Result<usize> {
        self.attrs.iter().position(|attr| attr.id == id).ok_or(Errno::INVAL)
    }
}
