//! `fid_av`. A table's indexes serve as a map's addresses too.

use std::ffi::c_char;
use std::ptr;
use std::sync::Arc;

use efa_ext::{Addr, FiAddr};

use crate::abi::*;
use crate::boundary::{catch, guard, guard_count};
use crate::domain::Domain;
use crate::errno::{Errno, check_flags, given, require};
use crate::extension::{Extension, tables};
use crate::object::{self, Object, Ref};
use crate::text;

#[repr(C)]
pub struct Av {
    head: fid_av,
    pub core: efa_ext::Av,
    pub domain: Arc<Domain>,
}

static g_ops: fi_ops_av = table!(fi_ops_av { insert, remove, lookup, straddr });

impl Av {
    pub extern "C" fn open(
        domain: Ref<Domain>,
        attr: Option<&mut fi_av_attr>,
        av: Out<Ref<Self>>,
        context: Context,
    ) -> isize {
        guard(|| {
            let attr = given(attr, "attr")?;
            require(attr.r#type <= FI_AV_TABLE, FI_EINVAL, "the address vector's type is unknown")?;
            require(attr.name.get().is_none(), FI_ENOSYS, "address vectors cannot be named")?;
            require(attr.rx_ctx_bits == 0, FI_ENOSYS, "there are no scalable endpoints")?;
            check_flags(attr.flags, FI_SYMMETRIC)?;
            if attr.r#type != FI_AV_MAP {
                attr.r#type = FI_AV_TABLE;
            }
            let head = fid_av { fid: Self::fid(context), ops: &g_ops };
            let core = efa_ext::Av::open(&domain.core);
            av.put(|| Ok(Self { head, core, domain: domain.share() }.publish()))
        })
    }

    fn close(self: Arc<Self>) {}
}

// SAFETY: it is `repr(C)`, and `head` starts with its `fid`.
unsafe impl Object for Av {
    const CLASS: usize = FI_CLASS_AV;
    const CLOSE: fn(Arc<Self>) = Self::close;
    const EXTENSIONS: &[Extension] = &[tables::FI_EFA_AV_OPS];

    fn ops() -> &'static fi_ops {
        static g_fid_ops: fi_ops = object::ops::<Av>();
        &g_fid_ops
    }
}

unsafe extern "C" fn insert(
    av: &Av,
    addrs: Array<RawAddr>,
    count: usize,
    mut peers: Array<FiAddr>,
    flags: u64,
    mut errnos: Array<i32>,
) -> isize {
    guard_count(|| {
        check_flags(flags, FI_MORE | FI_SYNC_ERR)?;
        let peer_count = if peers.is_null() { 0 } else { count };
        let errno_count = if flags & FI_SYNC_ERR == 0 { 0 } else { count };
        // SAFETY: each array that is wanted has `count` elements.
        let (addrs, peers, errnos) =
            unsafe { (addrs.read(count)?, peers.fill(peer_count)?, errnos.fill(errno_count)?) };
        let mut inserted = 0;
        for (index, addr) in addrs.iter().enumerate() {
            let result = av.core.insert(Addr::from_bytes(*addr)).map_err(Errno::from);
            peers.get_mut(index).map(|peer| peer.write(result.unwrap_or(FiAddr::UNKNOWN)));
            errnos.get_mut(index).map(|errno| errno.write(result.err().map_or(0, |error| error.0)));
            inserted += usize::from(result.is_ok());
        }
        Ok(inserted)
    })
}

/// Removes all that it can, and reports the first that it cannot.
unsafe extern "C" fn remove(av: &Av, peers: Array<FiAddr>, count: usize, flags: u64) -> isize {
    guard(|| {
        check_flags(flags, 0)?;
        let mut result = Ok(());
        // SAFETY: it has `count` elements.
        for &peer in unsafe { peers.read(count) }? {
            result = result.and(av.core.remove(peer));
        }
        Ok(result?)
    })
}

unsafe extern "C" fn lookup(
    av: &Av,
    peer: FiAddr,
    addr: Array<u8>,
    len: Option<&mut usize>,
) -> isize {
    guard(|| {
        let (found, len) = (av.core.lookup(peer)?, given(len, "addrlen")?);
        // SAFETY: `len` is its length. A short buffer gets what fits, as fi_av(3) says.
        unsafe { text::put_bytes(addr, len, &found.to_bytes()) }.map(|_| ())
    })
}

unsafe extern "C" fn straddr(
    _av: &Av,
    addr: Option<&RawAddr>,
    buf: *mut c_char,
    len: Option<&mut usize>,
) -> *const c_char {
    let printed = catch(|| {
        let (text, len) = (Addr::from_bytes(*given(addr, "addr")?).to_string(), given(len, "len")?);
        // SAFETY: `len` is its length.
        unsafe { text::put(buf, *len, &text) };
        *len = text.len() + 1;
        Ok(buf.cast_const())
    });
    printed.unwrap_or(ptr::null())
}
