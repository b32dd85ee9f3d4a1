//! `fi_getopt` and `fi_setopt`.

use efa_ext::{Domain, EpAttr, inject_size};

use super::Ep;
use crate::abi::*;
use crate::boundary::guard;
use crate::errno::{Errno, Result, fail, given, require};
use crate::guarded::lock;
use crate::info::MAX_MSG_SIZE;
use crate::text;

pub struct Options {
    tx_size: usize,
    rx_size: usize,
    shm_permitted: bool,
    /// No call goes to CUDA, so either answer is kept.
    cuda_permitted: bool,
    max_msg: Limit,
    max_tagged: Limit,
    inject_msg: Limit,
    inject_tagged: Limit,
}

/// A size, which the application may promise to stay further below.
#[derive(Clone, Copy)]
struct Limit {
    value: usize,
    most: usize,
}

enum Value<'a> {
    Switch(&'a mut bool),
    Size(&'a mut usize, usize),
}

impl Options {
    /// A size of 0 is the one in the settings.
    pub fn new(domain: &Domain, tx_size: usize, rx_size: usize) -> Self {
        let settings = domain.settings();
        let [max, inject] = [MAX_MSG_SIZE, inject_size(&domain.device().attr().caps)]
            .map(|most| Limit { value: most, most });
        Self {
            tx_size: if tx_size == 0 { settings.tx_size } else { tx_size },
            rx_size: if rx_size == 0 { settings.rx_size } else { rx_size },
            shm_permitted: true,
            cuda_permitted: false,
            max_msg: max,
            max_tagged: max,
            inject_msg: inject,
            inject_tagged: inject,
        }
    }

    pub fn attr(&self) -> EpAttr {
        let mut attr = EpAttr::default();
        (attr.tx_size, attr.rx_size) = (Some(self.tx_size), Some(self.rx_size));
        // Permission does not overrule FI_EFA_ENABLE_SHM_TRANSFER.
        attr.shm = (!self.shm_permitted).then_some(false);
        attr
    }

    fn find(&mut self, level: i32, name: i32) -> Result<Value<'_>> {
        let limit = |limit| {
            let &mut Limit { ref mut value, most } = limit;
            Value::Size(value, most)
        };
        Ok(match name {
            // Programs probe for options, so a miss is worth no warning.
            _ if level != FI_OPT_ENDPOINT => return Err(Errno(FI_ENOPROTOOPT)),
            FI_OPT_TX_SIZE => Value::Size(&mut self.tx_size, efa_ext::Settings::MAX_QUEUE),
            FI_OPT_RX_SIZE => Value::Size(&mut self.rx_size, efa_ext::Settings::MAX_QUEUE),
            FI_OPT_SHARED_MEMORY_PERMITTED => Value::Switch(&mut self.shm_permitted),
            FI_OPT_CUDA_API_PERMITTED => Value::Switch(&mut self.cuda_permitted),
            FI_OPT_MAX_MSG_SIZE => limit(&mut self.max_msg),
            FI_OPT_MAX_TAGGED_SIZE => limit(&mut self.max_tagged),
            FI_OPT_INJECT_MSG_SIZE => limit(&mut self.inject_msg),
            FI_OPT_INJECT_TAGGED_SIZE => limit(&mut self.inject_tagged),
            _ => return Err(Errno(FI_ENOPROTOOPT)),
        })
    }
}

pub unsafe extern "C" fn getopt(
    ep: &Ep,
    level: i32,
    name: i32,
    value: Array<u8>,
    len: Option<&mut usize>,
) -> isize {
    guard(|| {
        let bytes = match lock(&ep.setup).options.find(level, name)? {
            Value::Switch(switch) => vec![u8::from(*switch)],
            Value::Size(size, _) => size.to_ne_bytes().to_vec(),
        };
        // SAFETY: `len` is its length.
        let fits = unsafe { text::put_bytes(value, given(len, "optlen")?, &bytes) }?;
        require(fits, FI_ETOOSMALL, "the option's value is longer than the buffer")
    })
}

pub unsafe extern "C" fn setopt(
    ep: &Ep,
    level: i32,
    name: i32,
    value: Array<u8>,
    len: usize,
) -> isize {
    guard(|| {
        let mut setup = lock(&ep.setup);
        let is_enabled = setup.is_enabled();
        let option = setup.options.find(level, name)?;
        require(!is_enabled, FI_EOPBADSTATE, "options are set before the endpoint is enabled")?;
        // SAFETY: `len` is its length.
        let bytes = unsafe { value.read(len) }?;
        match (option, bytes, bytes.try_into().map(usize::from_ne_bytes)) {
            (Value::Switch(switch), &[byte], _) => *switch = byte != 0,
            (Value::Size(size, most), _, Ok(asked)) => {
                let least = usize::from(matches!(name, FI_OPT_TX_SIZE | FI_OPT_RX_SIZE));
                if !(least..=most).contains(&asked) {
                    return Err(fail(
                        FI_EINVAL,
                        format_args!("the option takes {least} to {most}"),
                    ));
                }
                *size = asked;
            }
            _ => return Err(fail(FI_EINVAL, "optlen is not the size of the option's type")),
        }
        Ok(())
    })
}
