//! `fid_av`: the address vector. `FI_AV_MAP` hands out the same indexes as `FI_AV_TABLE`.

use std::ffi::c_char;
use std::ptr;
use std::sync::Arc;

use efa_core::FiAddr;
use efa_device::Addr;

use crate::abi::*;
use crate::boundary::{
    Errno, Result, c_call, c_call_count, catch_panic, check_flags, non_null, require,
};
use crate::domain::Domain;
use crate::object::{Extension, FidClass, Object, Ref, fid_class};
use crate::text;

#[repr(C)]
pub struct Av {
    base: fid_av,
    pub core: efa_core::Av,
    pub domain: Arc<Domain>,
}

static g_ops: fi_ops_av = table!(fi_ops_av { insert, remove, lookup, straddr });

impl Av {
    pub fn open(
        domain: Ref<Domain>,
        attr: Option<&mut fi_av_attr>,
        context: Context,
    ) -> Result<Self> {
        let attr = non_null(attr, "attr")?;
        require(attr.r#type <= FI_AV_TABLE, FI_EINVAL, "the address vector's type is unknown")?;
        require(attr.name.get().is_none(), FI_ENOSYS, "address vectors cannot be named")?;
        require(attr.rx_ctx_bits == 0, FI_ENOSYS, "there are no scalable endpoints")?;
        check_flags(attr.flags, FI_SYMMETRIC)?;
        if attr.r#type != FI_AV_MAP {
            attr.r#type = FI_AV_TABLE;
        }
        let base = fid_av { fid: Self::fid(context), ops: &g_ops };
        let core = efa_core::Av::open(&domain.core);
        Ok(Self { base, core, domain: domain.to_arc() })
    }

    fn close(self: Arc<Self>) {}
}

fid_class!(Av, FI_CLASS_AV);

impl Object for Av {
    fn extensions(&self) -> &[Extension] {
        self.domain.fabric.tables.av_extensions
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
    c_call_count(|| {
        check_flags(flags, FI_MORE | FI_SYNC_ERR)?;
        let peer_count = if peers.is_null() { 0 } else { count };
        let errno_count = if flags & FI_SYNC_ERR == 0 { 0 } else { count };
        // SAFETY: fi_av(3) gives `count` elements to `addrs`, to `peers` unless it is null, and to
        // `errnos` with `FI_SYNC_ERR`.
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

/// Removes every address that it can, and returns the first error.
unsafe extern "C" fn remove(av: &Av, peers: Array<FiAddr>, count: usize, flags: u64) -> isize {
    c_call(|| {
        check_flags(flags, 0)?;
        let mut result = Ok(());
        // SAFETY: fi_av(3) makes `count` the number of elements in `peers`.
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
    c_call(|| {
        let (found, len) = (av.core.lookup(peer)?, non_null(len, "addrlen")?);
        // SAFETY: fi_av(3) makes `*len` the size of `addr`. A short buffer gets what fits.
        unsafe { text::put_bytes(addr, len, &found.to_bytes()) }.map(|_| ())
    })
}

unsafe extern "C" fn straddr(
    _av: &Av,
    addr: Option<&RawAddr>,
    buf: *mut c_char,
    len: Option<&mut usize>,
) -> *const c_char {
    let printed = catch_panic(|| {
        let (text, len) =
            (Addr::from_bytes(*non_null(addr, "addr")?).to_string(), non_null(len, "len")?);
        // SAFETY: fi_av(3) makes `*len` the size of `buf`.
        unsafe { text::put(buf, *len, &text) };
        *len = text.len() + 1;
        Ok(buf.cast_const())
    });
    printed.unwrap_or(ptr::null())
}
