//! GDRCopy, which maps a GPU's memory for the processor, so that a copy needs no CUDA call.

use std::ffi::{c_ulong, c_void};
use std::io;
use std::ops::Range;
use std::sync::{Mutex, OnceLock, PoisonError, RwLock};

use efa_device::{Error, Fault, Reader, Writer};

use crate::accelerator::copy_failed;
use crate::library::{Handle, LoadError, Status, pages};

const GPU_PAGE_SIZE: usize = 64 << 10;

/// `gdr_mh_t`.
#[derive(Clone, Copy, Debug, Default)]
#[repr(C)]
pub(crate) struct Pin(c_ulong);

library! {
    /// The functions of `gdrapi.h`.
    struct Gdr("GDRCopy", "libgdrapi.so.2") {
        open = gdr_open() -> Handle;
        pin = gdr_pin_buffer(Handle, c_ulong, usize, u64, u32, *mut Pin) -> Status;
        unpin = gdr_unpin_buffer(Handle, Pin) -> Status;
        map = gdr_map(Handle, Pin, *mut Handle, usize) -> Status;
        unmap = gdr_unmap(Handle, Pin, Handle, usize) -> Status;
        to_mapping = gdr_copy_to_mapping(Pin, *mut c_void, *const u8, usize) -> Status;
        from_mapping = gdr_copy_from_mapping(Pin, *mut u8, *const c_void, usize) -> Status;
    }
    optional {}
}

/// The connection to GDRCopy's driver, which one thread may use at a time.
static g_connection: OnceLock<Mutex<Handle>> = OnceLock::new();

/// The mapping with id `n` is at `n - 1`. A copy holds the read lock, so unmapping waits for it.
static g_mappings: RwLock<Vec<Option<Mapped>>> = RwLock::new(Vec::new());

#[derive(Clone, Debug)]
struct Mapped {
    gdr: &'static Gdr,
    pin: Pin,
    pages: Range<usize>,
    /// Where the processor finds the first page.
    start: Handle,
}

impl Gdr {
    fn start(&self) -> Result<(), LoadError> {
        // SAFETY: the call takes nothing.
        let connection = unsafe { (self.open)() };
        if connection.0.is_null() {
            return Err("cannot open /dev/gdrdrv".into());
        }
        g_connection.get_or_init(|| connection.into());
        Ok(())
    }

    fn connected<T>(&self, work: impl FnOnce(Handle) -> T) -> T {
        let connection = g_connection.wait().lock().unwrap_or_else(PoisonError::into_inner);
        work(*connection)
    }
}

fn check(action: &'static str, status: Status) -> Result<(), Error> {
    status.check(action, || io::Error::from_raw_os_error(status.0 as i32).kind().to_string())
}

/// A range of a GPU's memory that GDRCopy has mapped. Dropping it waits for copies, and unmaps it.
#[derive(Debug)]
pub struct GdrMapping {
    id: u16,
    mapped: Mapped,
}

impl GdrMapping {
    /// Maps the GPU pages that `range` touches.
    ///
    /// # Errors
    /// [`Error::NoDevice`] without GDRCopy or its driver. Otherwise, the driver rejects the range,
    /// or there are 65,535 mappings.
    pub fn construct(range: &Range<usize>) -> Result<Self, Error> {
        let (gdr, pages) = (Gdr::get()?, pages(range, GPU_PAGE_SIZE));
        let (at, len, (mut pin, mut start)) =
            (pages.start as c_ulong, pages.len(), Default::default());
        // SAFETY: the driver checks the range, and the calls write only `pin` and `start`.
        gdr.connected(|connection| unsafe {
            check(
                "pin a GPU's memory for GDRCopy",
                (gdr.pin)(connection, at, len, 0, 0, &mut pin),
            )?;
            check("map a GPU's memory by GDRCopy", (gdr.map)(connection, pin, &mut start, len))
                .inspect_err(|_| _ = (gdr.unpin)(connection, pin))
        })?;
        let mut mapping = Self { id: 0, mapped: Mapped { gdr, pin, pages, start } };
        let full = || Error::Unsupported("GDRCopy has mapped too many regions".into());
        mapping.id = insert(&mapping.mapped).ok_or_else(full)?;
        Ok(mapping)
    }

    /// Returns the number, never 0, by which copies name the mapping. A later mapping may reuse it.
    pub fn id(&self) -> u16 {
        self.id
    }

    /// Fills `to` from the GPU address `from`. This is far slower than a write.
    ///
    /// # Errors
    /// [`Fault::COPY_FAILED`] if no mapping with this `id` covers the range. The cause is logged.
    ///
    /// # Safety
    /// The source is still allocated, if it is mapped.
    pub unsafe fn read(id: u16, from: usize, to: Writer<'_>) -> Result<(), Fault> {
        let len = to.remaining();
        // SAFETY: `copy` passes `len` mapped bytes, and `to` has as many writable ones.
        copy(id, from, len, |it, at| unsafe { (it.gdr.from_mapping)(it.pin, to.as_ptr(), at, len) })
    }

    /// Copies `from` to the GPU address `to`.
    ///
    /// # Errors
    /// [`Fault::COPY_FAILED`] if no mapping with this `id` covers the range. The cause is logged.
    ///
    /// # Safety
    /// The destination is still allocated, if it is mapped, and nothing else uses it.
    pub unsafe fn write(id: u16, to: usize, from: Reader<'_>) -> Result<(), Fault> {
        let len = from.len();
        // SAFETY: `copy` passes `len` mapped bytes, and `from` has as many readable ones.
        copy(id, to, len, |it, at| unsafe { (it.gdr.to_mapping)(it.pin, at, from.as_ptr(), len) })
    }
}

fn insert(mapped: &Mapped) -> Option<u16> {
    let mut mappings = g_mappings.write().unwrap_or_else(PoisonError::into_inner);
    let index = mappings.iter().position(Option::is_none).unwrap_or(mappings.len());
    let id = u16::try_from(index + 1).ok()?;
    if index == mappings.len() {
        mappings.push(None);
    }
    mappings[index] = Some(mapped.clone());
    Some(id)
}

/// Calls `call` with the processor's address for the `len` bytes at `at`, while they are mapped.
fn copy(
    id: u16,
    at: usize,
    len: usize,
    call: impl FnOnce(&Mapped, *mut c_void) -> Status,
) -> Result<(), Fault> {
    if len == 0 {
        return Ok(());
    }
    let mappings = g_mappings.read().unwrap_or_else(PoisonError::into_inner);
    let mapped = mappings.get(usize::from(id).wrapping_sub(1)).and_then(Option::as_ref);
    let copied = match mapped.filter(|it| it.pages.contains(&at) && len <= it.pages.end - at) {
        Some(it) => {
            check("copy by GDRCopy", call(it, it.start.0.wrapping_byte_add(at - it.pages.start)))
        }
        None => Err(Error::Unsupported(format!(
            "cannot copy {len} bytes at {at:#x}: the descriptor's region is closed, or elsewhere"
        ))),
    };
    copied.map_err(copy_failed)
}

impl Drop for GdrMapping {
    fn drop(&mut self) {
        if let Some(index) = usize::from(self.id).checked_sub(1) {
            g_mappings.write().unwrap_or_else(PoisonError::into_inner)[index] = None;
        }
        let Mapped { gdr, pin, ref pages, start } = self.mapped;
        // SAFETY: `self` owns the pin and its mapping, which no copy can find any more.
        gdr.connected(|connection| unsafe {
            _ = (gdr.unmap)(connection, pin, start, pages.len());
            _ = (gdr.unpin)(connection, pin);
        });
    }
}
