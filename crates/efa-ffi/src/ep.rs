//! `fid_ep`.
//!
//! What is known when it is enabled (locks or none, which directions) is decided then, by choosing
//! its tables. So the calls in them check no state.

mod bind;
mod handle;
mod msg;
mod option;
mod post;
mod tagged;

use std::cell::Cell;
use std::ffi::c_void;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};

use efa_ext::{Binding, RawEp, Settings};

use self::bind::Bound;
pub use self::handle::Handle;
use self::option::Options;
pub use self::post::{RX_OP_FLAGS, TX_OP_FLAGS};
use crate::abi::*;
use crate::boundary::guard;
use crate::cq::Cq;
use crate::domain::Domain;
use crate::errno::{Errno, Result, check_flags, fail, given, require};
use crate::guarded::{Guarded, lock};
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
    raw: Guarded<Option<RawEp>>,
    /// Locked before a completion queue is.
    setup: Mutex<Setup>,
    domain: Arc<Domain>,
}

/// What only control calls need.
struct Setup {
    caps: u64,
    options: Options,
    bound: Bound,
    /// Empty until enabled.
    attached: Vec<(Arc<Cq>, Binding)>,
}

/// The flags of one direction.
#[derive(Default)]
struct OpFlags {
    /// For calls that take none. It includes `forced`.
    default: AtomicU64,
    /// `FI_COMPLETION`, unless completions are selective.
    forced: AtomicU64,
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
            let is_rdm = info.ep_attr.get().is_some_and(|attr| attr.r#type == FI_EP_RDM);
            require(is_rdm, FI_EINVAL, "the only type of endpoint is FI_EP_RDM")?;
            let caps = info::narrow_caps(info.caps).map_err(|why| fail(FI_EINVAL, why))?;
            let (tx_flags, tx_size) =
                info.tx_attr.get().map_or((0, 0), |tx| (tx.op_flags, tx.size));
            let (rx_flags, rx_size) =
                info.rx_attr.get().map_or((0, 0), |rx| (rx.op_flags, rx.size));
            check_flags(tx_flags, TX_OP_FLAGS).and(check_flags(rx_flags, RX_OP_FLAGS))?;
            require(tx_size.max(rx_size) <= Settings::MAX_QUEUE, FI_EINVAL, "a size is too large")?;
            let options = Options::new(&domain.core, tx_size, rx_size);
            let setup = Setup { caps, options, bound: Bound::default(), attached: Vec::new() };
            let opened = Self {
                head: Self::head(context),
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
        lock(&this.setup).attached.drain(..).for_each(|(cq, binding)| cq.detach(binding));
        drop(std::mem::ManuallyDrop::into_inner(this));
    }

    fn head(context: Context) -> fid_ep {
        fid_ep {
            fid: Self::fid(context),
            ops: &g_ops,
            cm: &g_cm_ops,
            msg: Cell::new(const { &fi_ops_msg::refusing::<FI_EOPBADSTATE>() }),
            tagged: Cell::new(const { &fi_ops_tagged::refusing::<FI_EOPBADSTATE>() }),
            rma: const { &fi_ops_rma::refusing::<FI_ENOSYS>() },
            atomic: const { &fi_ops_atomic::refusing::<FI_ENOSYS>() },
            collective: const { &fi_ops_collective::refusing::<FI_ENOSYS>() },
        }
    }

    fn enable(this: Ref<Self>) -> Result {
        let setup = &mut *lock(&this.setup);
        if setup.is_enabled() {
            return Ok(());
        }
        let (av, cqs) = (setup.bound.av()?, setup.bound.cqs(setup.caps)?);
        let raw = RawEp::open(&av.core, &setup.options.attr())?;
        // SAFETY: nothing skips the lock before the endpoint is enabled.
        unsafe { this.raw.with(true, |slot| *slot = Some(raw)) };
        let locked = this.domain.shares_eps(cqs.len() > 1);
        for (cq, side) in cqs {
            // SAFETY: it is enabled, `locked` is as in its tables, and `close` detaches it.
            let binding = cq.attach(unsafe { Handle::new(this, locked) }, side);
            setup.attached.push((cq, binding));
        }
        let directions = setup.bound.directions();
        if locked {
            this.activate::<true>(directions)
        } else {
            this.activate::<false>(directions)
        }
        Ok(())
    }

    fn activate<const LOCKED: bool>(&self, directions: u64) {
        self.head.msg.set(msg::ops::<LOCKED>(directions));
        self.head.tagged.set(tagged::ops::<LOCKED>(directions));
    }

    /// For calls whose speed does not matter.
    fn with<R>(&self, action: impl FnOnce(&mut RawEp) -> R) -> Result<R> {
        // SAFETY: other calls skip the lock only where the threading model keeps this one away.
        let result = unsafe { self.raw.with(true, |raw| raw.as_mut().map(action)) };
        result.ok_or_else(|| fail(FI_EOPBADSTATE, "the endpoint is not enabled"))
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

    fn ops() -> &'static fi_ops {
        static g_fid_ops: fi_ops = object::ops::<Ep>();
        &g_fid_ops
    }

    fn bind(&self, other: AnyRef, flags: u64) -> Result {
        let mut setup = lock(&self.setup);
        require(!setup.is_enabled(), FI_EOPBADSTATE, "the endpoint is already enabled")?;
        self.bind_any(&mut setup.bound, other, flags)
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
        !self.attached.is_empty()
    }
}

impl OpFlags {
    fn new(default: u64) -> Self {
        Self { default: default.into(), ..Self::default() }
    }

    #[inline(always)]
    fn get(&self) -> u64 {
        self.default.load(Ordering::Relaxed)
    }

    fn set(&self, flags: u64) {
        self.default.store(self.complete(flags), Ordering::Relaxed);
    }

    /// The flags in effect for a call that brings its own.
    #[inline(always)]
    fn complete(&self, flags: u64) -> u64 {
        flags | self.forced.load(Ordering::Relaxed)
    }

    fn force_completions(&self) {
        self.forced.store(FI_COMPLETION, Ordering::Relaxed);
        self.set(self.get());
    }
}

/// fi_endpoint(3) has it succeed even if there is nothing left to cancel.
extern "C" fn cancel(ep: &Ep, context: Context) -> isize {
    guard(|| ep.with(|raw| _ = raw.cancel(context)))
}

unsafe extern "C" fn getname(ep: &Ep, addr: Array<u8>, len: Option<&mut usize>) -> isize {
    guard(|| {
        let (name, len) = (ep.with(|raw| raw.addr())?, given(len, "addrlen")?);
        // SAFETY: `len` is its length.
        let fits = unsafe { text::put_bytes(addr, len, &name.to_bytes()) }?;
        // Asking for the length this way is routine, and worth no warning.
        if fits { Ok(()) } else { Err(Errno(FI_ETOOSMALL)) }
    })
}
