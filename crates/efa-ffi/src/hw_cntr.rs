//! The `fid_cntr` of `cntr_open_ext`: a counter that the adapter updates. It progresses no endpoint.

use std::sync::Arc;
use std::time::{Duration, Instant};

use efa_device::{Access, CntrAttr, Count, Memory};

use crate::abi::*;
use crate::boundary::{Errno, Out, Result, c_call, catch_panic, fail, non_null, require};
use crate::domain::Domain;
use crate::object::{Fid, FidClass, Object, Ref, fid_class};
use crate::wait::duration;

#[repr(C)]
pub struct HwCntr {
    base: fid_cntr,
    pub core: efa_ext::HwCntr,
    pub domain: Arc<Domain>,
    may_wait: bool,
}

static g_ops: fi_ops_cntr = table!(fi_ops_cntr { read, readerr, add, set, wait, adderr, seterr });

impl HwCntr {
    /// Implements `cntr_open_ext`.
    pub unsafe extern "C" fn open(
        domain: Fid<Domain>,
        attr: Option<&fi_cntr_attr>,
        cntr: Out<Ref<Self>>,
        context: Context,
        efa_attr: Option<&fi_efa_comp_cntr_init_attr>,
    ) -> isize {
        const COMPLETIONS: u32 = FI_EFA_COMP_CNTR_INIT_WITH_COMP_EXTERNAL_MEM;
        const ERRORS: u32 = FI_EFA_COMP_CNTR_INIT_WITH_ERR_EXTERNAL_MEM;
        c_call(|| {
            let (domain, ext) = (domain.get("domain")?, non_null(efa_attr, "efa_attr")?);
            domain.check_gda()?;
            let is_known = ext.comp_mask == 0 && ext.flags & !(COMPLETIONS | ERRORS) == 0;
            require(is_known, FI_EINVAL, "efa_attr has an unknown comp_mask or flag")?;
            let is_plain = attr.is_none_or(|it| it.events == FI_CNTR_EVENTS_COMP && it.flags == 0);
            require(
                is_plain,
                FI_EOPNOTSUPP,
                "a hardware counter counts completions, and takes no flags",
            )?;
            let wait_obj = attr.map_or(FI_WAIT_UNSPEC, |attr| attr.wait_obj);
            let why = "a hardware counter takes FI_WAIT_NONE or FI_WAIT_UNSPEC";
            require(matches!(wait_obj, FI_WAIT_NONE | FI_WAIT_UNSPEC), FI_EOPNOTSUPP, why)?;
            // SAFETY: `cntr_open_ext` gives each location to the adapter until the counter is closed.
            let place =
                |flag, at| (ext.flags & flag != 0).then(|| unsafe { memory(at) }).transpose();
            let attr = CntrAttr::default()
                .completions(place(COMPLETIONS, &ext.comp_cntr_ext_mem)?)
                .errors(place(ERRORS, &ext.err_cntr_ext_mem)?);
            cntr.put(|| {
                let core = efa_ext::HwCntr::open(&domain.core, &attr)?;
                let base = fid_cntr { fid: Self::fid(context), ops: &g_ops };
                let may_wait = wait_obj == FI_WAIT_UNSPEC;
                Ok(Self { base, core, domain: domain.to_arc(), may_wait }.into_fid())
            })
        })
    }

    fn close(self: Arc<Self>) {}

    /// Returns a count, or else logs why not and returns 0: `fi_cntr_read` cannot fail.
    fn read_or_zero(&self, count: Count) -> u64 {
        catch_panic(|| Ok(self.core.read(count)?)).unwrap_or(0)
    }
}

fid_class!(HwCntr, FI_CLASS_CNTR);

impl Object for HwCntr {}

/// # Safety
/// The adapter may write the 8 bytes at `location` for as long as the result is in use.
unsafe fn memory(location: &fi_efa_memory_location) -> Result<Memory> {
    // SAFETY: the caller gives the adapter these bytes.
    let memory = unsafe { Memory::new(location.ptr, size_of::<u64>(), Access::LOCAL_WRITE) };
    match location.r#type.into() {
        FI_EFA_MEMORY_LOCATION_VA => Ok(memory),
        FI_EFA_MEMORY_LOCATION_DMABUF => {
            // SAFETY: the descriptor is open during the call, and the caller gives these bytes.
            Ok(unsafe { memory.with_dmabuf(location.fd, location.offset) })
        }
        other => Err(fail(FI_EINVAL, format_args!("{other} is not a type of memory location"))),
    }
}

extern "C" fn read(cntr: &HwCntr) -> u64 {
    cntr.read_or_zero(Count::Completions)
}

extern "C" fn readerr(cntr: &HwCntr) -> u64 {
    cntr.read_or_zero(Count::Errors)
}

/// Defines the entry points that change a counter.
macro_rules! setters {
    ($($slot:ident: $method:ident $count:ident),*) => {$(
        extern "C" fn $slot(cntr: &HwCntr, value: u64) -> isize {
            c_call(|| Ok(cntr.core.$method(Count::$count, value)?))
        }
    )*};
}

setters!(add: add Completions, adderr: add Errors, set: set Completions, seterr: set Errors);

/// The adapter raises no event for a counter, so this polls, less often the longer it has waited.
extern "C" fn wait(cntr: &HwCntr, threshold: u64, timeout: i32) -> isize {
    const SPIN: Duration = Duration::from_micros(100);
    const LONGEST_SLEEP: Duration = Duration::from_millis(1);
    c_call(|| {
        require(cntr.may_wait, FI_EINVAL, "the counter was opened with FI_WAIT_NONE")?;
        let (errors, start) = (cntr.core.read(Count::Errors)?, Instant::now());
        while cntr.core.read(Count::Completions)? < threshold {
            match start.elapsed() {
                _ if cntr.core.read(Count::Errors)? != errors => return Err(Errno(FI_EAVAIL)),
                waited if waited >= duration(timeout) => return Err(Errno(FI_ETIMEDOUT)),
                waited if waited < SPIN => std::hint::spin_loop(),
                waited => std::thread::sleep((waited / 8).min(LONGEST_SLEEP)),
            }
        }
        Ok(())
    })
}
