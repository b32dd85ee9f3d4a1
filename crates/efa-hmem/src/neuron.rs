//! The AWS Neuron runtime. It can neither say which addresses are its own, nor copy from them.

use std::ffi::c_int;
use std::ops::Range;

use efa_device::Error;

use crate::Dmabuf;
use crate::gpu::Transfer;
use crate::library::{LoadError, Status};

library! {
    /// The runtime, with at least one core. Only the program calls `nrt_init`, which claims cores.
    struct Neuron("Neuron", "libnrt.so.1") {
        core_count = nrt_get_total_nc_count(*mut u32) -> Status;
        to_device = nrt_memcpy_to_device(usize, *const u8, usize) -> Status;
    }
    optional {
        export_range = nrt_get_dmabuf_fd_v2(u64, u64, *mut c_int, *mut u64);
        export_allocation = nrt_get_dmabuf_fd(u64, u64, *mut c_int);
    }
}

fn check(action: &'static str, status: Status) -> Result<(), Error> {
    status.check(action, || "Neuron error".into())
}

impl Neuron {
    fn start(&self) -> Result<(), LoadError> {
        let mut count = 0;
        // SAFETY: `count` is writable, and this call may come before `nrt_init`.
        check("count the cores", unsafe { (self.core_count)(&mut count) })?;
        if count > 0 { Ok(()) } else { Err("the runtime has no core".into()) }
    }

    /// # Safety
    /// Both ranges are valid for the transfer.
    pub(crate) unsafe fn copy(&self, transfer: Transfer) -> Result<(), Error> {
        let Transfer { host, device, len, is_to_host: false } = transfer else {
            return Err(Error::Unsupported("only an adapter can read Neuron memory".into()));
        };
        // SAFETY: the ranges are valid, and the copy is complete on return.
        check("copy to Neuron memory", unsafe { (self.to_device)(device, host, len) })
    }

    pub(crate) fn export(&self, range: &Range<usize>) -> Result<Dmabuf, Error> {
        let (at, len, mut fd, mut offset) = (range.start as u64, range.len() as u64, -1, 0);
        // SAFETY: the runtime checks the range, and writes only `fd` and `offset`. If it succeeds,
        // nothing else owns the descriptor.
        unsafe {
            let status = match (self.export_range, self.export_allocation) {
                (Some(export), _) => export(at, len, &mut fd, &mut offset),
                (None, Some(export)) => export(at, len, &mut fd),
                _ => {
                    return Err(Error::Unsupported("this Neuron runtime exports no dmabuf".into()));
                }
            };
            check("export Neuron memory as a dmabuf", status)?;
            Ok(Dmabuf::construct(fd, offset, None))
        }
    }
}
