//! `fid_ep`.
//!
//! What is known when it is enabled (its kind, locks or none, which directions) is decided then, by choosing
//! its tables. So the calls in them check no state.

mod atomic;
mod bind;
mod buffers;
mod enable;
mod handle;
mod lent;
mod msg;
mod op_flags;
mod option;
mod options;
mod post;
mod raw;
mod rma;
mod tagged;

use std::cell::Cell;
use std::ffi::c_void;
use std::sync::{Arc, Mutex};

use efa_core::internal::RawEndpoint;
use efa_ext::{Binding, LentEp, Settings};

use self::bind::Bound;
pub use self::handle::Handle;
use self::op_flags::OpFlags;
pub use self::op_flags::{RX_OP_FLAGS, TX_OP_FLAGS};
use self::options::Options;
use self::raw::AnyRaw;
pub(crate) use self::raw::either;
pub use self::raw::{ByKind, Raw};
use crate::abi::*;
use crate::boundary::guard;
use crate::domain::Domain;
use crate::eq::Eq;
use crate::errno::{Errno, Result, check_flags, fail, given, require};
use crate::extension::{Extension, tables};
use crate::guarded::{Guarded, lock};
use crate::kind::Kind;
use crate::object::{self, AnyRef, Object, Ref};
use crate::{info, text};

#[repr(C)]
pub struct Ep {
    head: fid_ep,
    tx: OpFlags,
    rx: OpFlags,
    /// All ones without `FI_DIRECTED_RECV`, which turns any source into `FI_ADDR_UNSPEC`.
    source_mask: u64,
    /// There once enabled.
    raw: Guarded<Option<AnyRaw>>,
    /// Locked before a completion queue or a counter is.
    setup: Mutex<Setup>,
    pub domain: Arc<Domain>,
}

/// What only control calls need.
struct Setup {
    caps: u64,
    options: Options,
    /// There, instead of `raw`, once enabled on queues from `cq_open_ext`. It goes before they do.
    lent: Option<LentEp>,
    bound: Bound,
    /// One for each of `bound`'s drivers, once enabled.
    bindings: Vec<Binding>,
}

static g_ops: fi_ops_ep =
    table!(fi_ops_ep { cancel, getopt: option::getopt, setopt: option::setopt });
static g_cm_ops: fi_ops_cm = table!(fi_ops_cm { getname });

impl Ep {
    pub extern "C" fn open(
        domain: Ref<Domain>,
        info: Option<&fi_info>,
        ep: Out<Ref<Self>>,
        context: Context,
    ) -> isize {
        guard(|| {
            let info = given(info, "info")?;
            let is_same = info.ep_attr.get().is_some_and(|it| it.r#type == domain.kind.ep_type());
            require(is_same, FI_EINVAL, "the domain is for another type of endpoint")?;
            let offered =
                domain.kind.caps(&domain.core.device().attr().caps) | domain.caps & FI_HMEM;
            let caps = info::narrow_caps(info.caps, offered).map_err(|why| fail(FI_EINVAL, why))?;
            let (tx_flags, tx_size) =
                info.tx_attr.get().map_or((0, 0), |tx| (tx.op_flags, tx.size));
            let (rx_flags, rx_size) =
                info.rx_attr.get().map_or((0, 0), |rx| (rx.op_flags, rx.size));
            check_flags(tx_flags, TX_OP_FLAGS).and(check_flags(rx_flags, RX_OP_FLAGS))?;
            require(tx_size.max(rx_size) <= Settings::MAX_QUEUE, FI_EINVAL, "a size is too large")?;
            let options = Options::new(&domain, info, caps);
            let setup =
                Setup { caps, options, lent: None, bound: Bound::default(), bindings: Vec::new() };
            let opened = Self {
                head: Self::head(domain.kind, context),
                tx: OpFlags::new(tx_flags),
                rx: OpFlags::new(rx_flags),
                source_mask: if caps & FI_DIRECTED_RECV == 0 { FI_ADDR_UNSPEC } else { 0 },
                raw: Guarded::new(None),
                setup: Mutex::new(setup),
                domain: domain.share(),
            };
            ep.put(|| Ok(opened.publish()))
        })
    }

    fn close(self: Arc<Self>) {
        // Detaching drives the endpoint. Should that panic, a queue must not be left dangling.
        let this = std::mem::ManuallyDrop::new(self);
        let mut setup = lock(&this.setup);
        let Setup { bound, bindings, .. } = &mut *setup;
        for ((driver, _), binding) in bound.drivers().into_iter().zip(bindings.drain(..)) {
            driver.detach(binding);
        }
        bound.eq.iter().for_each(|eq| eq.detach(&this.head.fid));
        drop(setup);
        drop(std::mem::ManuallyDrop::into_inner(this));
    }

    fn head(kind: Kind, context: Context) -> fid_ep {
        let head = fid_ep {
            fid: Self::fid(context),
            ops: &g_ops,
            cm: &g_cm_ops,
            msg: Cell::new(const { &fi_ops_msg::refusing::<FI_EOPBADSTATE>() }),
            rma: Cell::new(const { &fi_ops_rma::refusing::<FI_EOPBADSTATE>() }),
            tagged: Cell::new(const { &fi_ops_tagged::refusing::<FI_ENOSYS>() }),
            atomic: Cell::new(const { &fi_ops_atomic::refusing::<FI_ENOSYS>() }),
            collective: const { &fi_ops_collective::refusing::<FI_ENOSYS>() },
        };
        if kind == Kind::Rdm {
            head.tagged.set(const { &fi_ops_tagged::refusing::<FI_EOPBADSTATE>() });
            head.atomic.set(const { &atomic::queries::<FI_EOPBADSTATE>() });
        }
        head
    }

    /// For calls whose speed does not matter.
    pub fn with<R>(&self, action: impl FnOnce(&mut AnyRaw) -> R) -> Result<R> {
        // SAFETY: other calls skip the lock only where the threading model keeps this one away.
        let result = unsafe { self.raw.with(true, |raw| raw.as_mut().map(action)) };
        result.ok_or_else(|| {
            fail(FI_EOPBADSTATE, "the endpoint is not enabled, or its rings are lent")
        })
    }

    /// `FI_GETOPSFLAG` and `FI_SETOPSFLAG`, whose argument also names the direction.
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

// SAFETY: it is `repr(C)`, and `head` starts with its `fid`.
unsafe impl Object for Ep {
    const CLASS: usize = FI_CLASS_EP;
    const CLOSE: fn(Arc<Self>) = Self::close;
    const EXTENSIONS: &[Extension] = &[tables::FI_EFA_EP_OPS];

    fn ops() -> &'static fi_ops {
        static g_fid_ops: fi_ops = object::ops::<Ep>();
        &g_fid_ops
    }

    fn linger(&self) -> Result {
        // SAFETY: `fi_close` counts as a use of the endpoint's queues, so no other call skips the lock.
        let result = unsafe {
            self.raw.with(true, |raw| raw.as_mut().map(|raw| either!(raw, |raw| raw.linger())))
        };
        Ok(result.unwrap_or(Ok(()))?)
    }

    fn bind(this: Ref<Self>, other: AnyRef, flags: u64) -> Result {
        let mut setup = lock(&this.setup);
        // The C provider takes an event queue at any time, and its tests rely on that.
        let may_be_late = other.downcast::<Eq>().is_some();
        let is_enabled = setup.is_enabled();
        require(!is_enabled || may_be_late, FI_EOPBADSTATE, "the endpoint is already enabled")?;
        this.bind_any(&mut setup.bound, other, flags)?;
        if let Some(eq) = setup.bound.eq.as_ref().filter(|_| is_enabled && setup.lent.is_none()) {
            let context = eq.attach(this.erase());
            this.with(|raw| either!(raw, |raw| raw.bind_eq(&eq.core, context)))?;
        }
        Ok(())
    }

    unsafe fn control(this: Ref<Self>, command: i32, argument: *mut c_void) -> Result {
        match command {
            FI_ENABLE => Self::enable(this),
            FI_GETOPSFLAG | FI_SETOPSFLAG => {
                // SAFETY: by the caller.
                this.op_flags(command, given(unsafe { argument.cast::<u64>().as_mut() }, "flags")?)
            }
            _ => Err(Errno(FI_ENOSYS)),
        }
    }
}

impl Setup {
    fn is_enabled(&self) -> bool {
        !self.bindings.is_empty() || self.lent.is_some()
    }
}

/// fi_endpoint(3) has it succeed even if there is nothing left to cancel.
extern "C" fn cancel(ep: &Ep, context: Context) -> isize {
    guard(|| ep.with(|raw| either!(raw, |raw| _ = raw.cancel(context))))
}

unsafe extern "C" fn getname(ep: &Ep, addr: Array<u8>, len: Option<&mut usize>) -> isize {
    guard(|| {
        let name = match ep.with_lent(LentEp::addr) {
            Some(name) => name,
            None => ep.with(|raw| either!(raw, |raw| raw.addr()))?,
        };
        // SAFETY: `len` is its length.
        unsafe { text::put_name(addr, len, &name.to_bytes()) }
    })
}
