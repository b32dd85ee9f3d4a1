//! `fid_ep`: the endpoint.
//!
//! `fi_enable` installs ops tables that are compiled for the endpoint's type, locking and
//! directions, so the data transfer calls test none of these.

mod atomic;
mod bind;
mod enable;
mod msg;
mod options;
mod post;
mod rma;
mod tagged;

use std::cell::Cell;
use std::ffi::c_void;
use std::sync::{Arc, Mutex};

use efa_core::internal::RawEndpoint;
use efa_core::{Binding, RawDirectEp, Settings};

use efa_rdm::RawEp;

pub use self::atomic::query_atomic;
use self::bind::BoundObjects;
use self::options::Options;
use self::post::OpFlags;
use crate::abi::*;
use crate::boundary::{Errno, Result, c_call, check_flags, fail, non_null, require};
use crate::caps::{RX_OP_FLAGS, TX_OP_FLAGS, narrow_caps};
use crate::domain::Domain;
use crate::ep_type::{EpType, RdmOrDirect, either};
use crate::eq::Eq;
use crate::lock::{OptionalLock, lock};
use crate::object::{Extension, FidClass, Object, Ref, fid_class};
use crate::text;

#[repr(C)]
pub struct Ep {
    base: fid_ep,
    tx: OpFlags,
    rx: OpFlags,
    /// ORed into a receive's source: 0 with `FI_DIRECTED_RECV`, and otherwise `FI_ADDR_UNSPEC`.
    source_mask: u64,
    /// The lower layer's endpoint, which `fi_enable` opens.
    raw: RawSlot,
    /// Lock order: this lock is taken before that of a completion queue or a counter.
    setup: Mutex<Setup>,
    pub domain: Arc<Domain>,
}

type RawSlot = RdmOrDirect<OptionalLock<Option<RawEp>>, OptionalLock<Option<RawDirectEp>>>;
type RawMut<'a> = RdmOrDirect<&'a mut RawEp, &'a mut RawDirectEp>;

/// The state that only control calls use.
struct Setup {
    caps: u64,
    options: Options,

    bound: BoundObjects,
    /// The endpoint's place in each of [`BoundObjects::progress_sets`], once it is enabled.
    bindings: Vec<Binding>,
}

static g_ops: fi_ops_ep =
    table!(fi_ops_ep { cancel, getopt: options::getopt, setopt: options::setopt });
static g_cm_ops: fi_ops_cm = table!(fi_ops_cm { getname });

impl Ep {
    pub fn open(domain: Ref<Domain>, info: Option<&fi_info>, context: Context) -> Result<Self> {
        let info = non_null(info, "info")?;
        let is_same = info.ep_attr.get().is_some_and(|it| it.r#type == domain.ep_type.fi_ep_type());
        require(is_same, FI_EINVAL, "the domain is for another type of endpoint")?;
        let offered = domain.ep_type.caps(domain.device_caps()) | domain.caps & FI_HMEM;
        let caps = narrow_caps(info.caps, offered).map_err(|why| fail(FI_EINVAL, why))?;
        let (tx_flags, tx_size) = info.tx_attr.get().map_or((0, 0), |tx| (tx.op_flags, tx.size));
        let (rx_flags, rx_size) = info.rx_attr.get().map_or((0, 0), |rx| (rx.op_flags, rx.size));
        check_flags(tx_flags, TX_OP_FLAGS).and(check_flags(rx_flags, RX_OP_FLAGS))?;
        require(tx_size.max(rx_size) <= Settings::MAX_QUEUE, FI_EINVAL, "a size is too large")?;
        let options = Options::new(&domain, info, caps);
        let (bound, bindings) = Default::default();
        Ok(Self {
            base: Self::base(domain.ep_type, context),
            tx: OpFlags::new(tx_flags),
            rx: OpFlags::new(rx_flags),
            source_mask: if caps & FI_DIRECTED_RECV == 0 { FI_ADDR_UNSPEC } else { 0 },
            raw: match domain.ep_type {
                EpType::Rdm => RdmOrDirect::Rdm(OptionalLock::new(None)),
                _ => RdmOrDirect::Direct(OptionalLock::new(None)),
            },
            setup: Mutex::new(Setup { caps, options, bound, bindings }),
            domain: domain.to_arc(),
        })
    }

    fn close(self: Arc<Self>) {
        // Detaching progresses the endpoint. After a panic, leak it: a queue may still point to it.
        let this = std::mem::ManuallyDrop::new(self);
        let mut setup = lock(&this.setup);
        let Setup { bound, bindings, .. } = &mut *setup;
        for ((set, _), binding) in bound.progress_sets().into_iter().zip(bindings.drain(..)) {
            set.detach(binding);
        }
        bound.eq.iter().for_each(|eq| eq.detach(&this.base.fid));
        drop(setup);
        drop(std::mem::ManuallyDrop::into_inner(this));
    }

    fn base(ep_type: EpType, context: Context) -> fid_ep {
        let base = fid_ep {
            fid: Self::fid(context),
            ops: &g_ops,
            cm: &g_cm_ops,
            msg: Cell::new(const { &fi_ops_msg::failing::<FI_EOPBADSTATE>() }),
            rma: Cell::new(const { &fi_ops_rma::failing::<FI_EOPBADSTATE>() }),
            tagged: Cell::new(const { &fi_ops_tagged::failing::<FI_ENOSYS>() }),
            atomic: Cell::new(const { &fi_ops_atomic::failing::<FI_ENOSYS>() }),
            collective: const { &fi_ops_collective::failing::<FI_ENOSYS>() },
        };
        if ep_type == EpType::Rdm {
            base.tagged.set(const { &fi_ops_tagged::failing::<FI_EOPBADSTATE>() });
            base.atomic.set(const { &atomic::query_only::<FI_EOPBADSTATE>() });
        }
        base
    }

    /// Runs `action` on the raw endpoint, under the lock. The data path uses `post.rs` instead.
    pub fn with<T>(&self, action: impl FnOnce(RawMut<'_>) -> T) -> Result<T> {
        self.try_with(action).ok_or_else(|| fail(FI_EOPBADSTATE, "the endpoint is not enabled"))
    }

    fn try_with<T>(&self, action: impl FnOnce(RawMut<'_>) -> T) -> Option<T> {
        use RdmOrDirect::{Direct, Rdm};
        // SAFETY: this call locks, and the data path skips the lock only under a threading model in
        // which the application serializes it with this call.
        unsafe {
            match &self.raw {
                Rdm(slot) => slot.with(true, |raw| raw.as_mut().map(Rdm).map(action)),
                Direct(slot) => slot.with(true, |raw| raw.as_mut().map(Direct).map(action)),
            }
        }
    }

    /// Implements `FI_GETOPSFLAG` and `FI_SETOPSFLAG`, whose argument also names the direction.
    fn op_flags(&self, command: i32, flags: &mut u64) -> Result {
        let (direction, known) = match *flags & (FI_SEND | FI_RECV) {
            FI_SEND => (&self.tx, TX_OP_FLAGS | FI_SEND),
            FI_RECV => (&self.rx, RX_OP_FLAGS | FI_RECV),
            _ => return Err(fail(FI_EINVAL, "the flags need one of FI_TRANSMIT and FI_RECV")),
        };
        if command == FI_GETOPSFLAG {
            *flags = direction.get();
        } else {
            check_flags(*flags, known)?;
            direction.set(*flags & !(FI_SEND | FI_RECV));
        }
        Ok(())
    }
}

fid_class!(Ep, FI_CLASS_EP);

impl Object for Ep {
    fn extensions(&self) -> &[Extension] {
        self.domain.fabric.tables.ep_extensions
    }

    fn linger(&self) -> Result {
        Ok(self.try_with(|raw| either!(raw, |raw| raw.linger())).unwrap_or(Ok(()))?)
    }

    fn bind(this: Ref<Self>, other: AnyRef, flags: u64) -> Result {
        let mut setup = lock(&this.setup);
        // The C provider accepts an event queue even after `fi_enable`, and its tests rely on that.
        let is_eq = other.downcast::<Eq>().is_some();
        let is_enabled = setup.is_enabled();
        require(!is_enabled || is_eq, FI_EOPBADSTATE, "the endpoint is already enabled")?;
        this.bind_any(&mut setup.bound, other, flags)?;
        if let Some(eq) = setup.bound.eq.as_ref().filter(|_| is_enabled) {
            let context = eq.attach(this.as_any());
            this.with(|raw| either!(raw, |raw| raw.bind_eq(&eq.core, context)))?;
        }
        Ok(())
    }

    unsafe fn control(this: Ref<Self>, command: i32, argument: *mut c_void) -> Result {
        match command {
            FI_ENABLE => Self::enable(this),
            FI_GETOPSFLAG | FI_SETOPSFLAG => {
                // SAFETY: fi_endpoint(3) gives both commands a pointer to a `uint64_t`.
                let flags = unsafe { argument.cast::<u64>().as_mut() };
                this.op_flags(command, non_null(flags, "flags")?)
            }
            _ => Err(Errno(FI_ENOSYS)),
        }
    }
}

impl Setup {
    fn is_enabled(&self) -> bool {
        !self.bindings.is_empty()
    }
}

/// Implements `fi_cancel`, which by fi_endpoint(3) succeeds even if nothing is left to cancel.
extern "C" fn cancel(ep: &Ep, context: Context) -> isize {
    c_call(|| ep.with(|raw| either!(raw, |raw| _ = raw.cancel(context))))
}

unsafe extern "C" fn getname(ep: &Ep, addr: Array<u8>, len: Option<&mut usize>) -> isize {
    c_call(|| {
        let name = ep.with(|raw| either!(raw, |raw| raw.addr()))?;
        // SAFETY: fi_cm(3) makes `*len` the size of `addr`.
        unsafe { text::put_name(addr, len, &name.to_bytes()) }
    })
}
