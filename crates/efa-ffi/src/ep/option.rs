//! `fi_getopt` and `fi_setopt`.

use std::ops::RangeInclusive;

use super::Ep;
use super::options::Options;
use crate::abi::*;
use crate::boundary::{Errno, Result, c_call, fail, non_null, require};
use crate::ep_type::RdmOrDirect;
use crate::lock::lock;
use crate::text;

/// The C type of an option.
#[derive(Clone, Copy)]
pub enum Type {
    Bool,
    Int,
    Size,
}

/// When an option may change.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Settable {
    Never,
    UntilEnabled,
    Always,
}

/// One option of an endpoint.
pub struct Opt {
    pub name: i32,
    pub r#type: Type,
    pub value: usize,
    /// Outside these, a size is invalid and a switch is unsupported.
    pub values: RangeInclusive<usize>,
    pub settable: Settable,
}

impl Type {
    fn encode(self, value: usize) -> Vec<u8> {
        match self {
            Self::Bool => vec![value as u8],
            Self::Int => (value as u32).to_ne_bytes().into(),
            Self::Size => value.to_ne_bytes().into(),
        }
    }

    fn decode(self, bytes: &[u8]) -> Option<usize> {
        Some(match self {
            Self::Bool => usize::from(<[u8; 1]>::try_from(bytes).ok()? != [0]),
            Self::Int => u32::from_ne_bytes(bytes.try_into().ok()?) as usize,
            Self::Size => usize::from_ne_bytes(bytes.try_into().ok()?),
        })
    }
}

impl Opt {
    fn check(&self, asked: usize, is_enabled: bool) -> Result {
        require(self.settable != Settable::Never, FI_ENOPROTOOPT, "the option can only be read")?;
        if is_enabled && self.settable == Settable::UntilEnabled && asked != self.value {
            // As in the C provider, whose tests ask.
            let errno = if self.name == FI_OPT_EFA_RNR_RETRY { FI_EINVAL } else { FI_EOPBADSTATE };
            return Err(fail(errno, "this option is set before the endpoint is enabled"));
        }
        match (self.values.contains(&asked), self.r#type) {
            (true, _) => Ok(()),
            (false, Type::Bool) => Err(fail(
                FI_EOPNOTSUPP,
                "this endpoint cannot work with the option set to this value",
            )),
            _ => Err(fail(FI_EINVAL, format_args!("the option takes {:?}", self.values))),
        }
    }
}

/// Programs probe for options, so a miss is worth no warning.
fn find(options: &mut Options, level: i32, name: i32) -> Result<&mut Opt> {
    options.find(name).filter(|_| level == FI_OPT_ENDPOINT).ok_or(Errno(FI_ENOPROTOOPT))
}

pub unsafe extern "C" fn getopt(
    ep: &Ep,
    level: i32,
    name: i32,
    value: Array<u8>,
    len: Option<&mut usize>,
) -> isize {
    c_call(|| {
        let mut setup = lock(&ep.setup);
        let option = find(&mut setup.options, level, name)?;
        let bytes = option.r#type.encode(option.value);
        // SAFETY: `len` is its length.
        let fits = unsafe { text::put_bytes(value, non_null(len, "optlen")?, &bytes) }?;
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
    c_call(|| {
        let mut setup = lock(&ep.setup);
        let is_enabled = setup.is_enabled();
        let option = find(&mut setup.options, level, name)?;
        // SAFETY: `len` is its length.
        let asked = option.r#type.decode(unsafe { value.read(len) }?);
        let asked = asked.ok_or_else(|| fail(FI_EINVAL, "optlen is not the size of its type"))?;
        option.check(asked, is_enabled)?;
        setup.options.set(&ep.domain, name, asked)?;
        if name == FI_OPT_EFA_HOMOGENEOUS_PEERS && asked != 0 && is_enabled {
            setup.bound.av()?.core.hold_handles()?;
        }
        if name == FI_OPT_MIN_MULTI_RECV && is_enabled {
            ep.with(|raw| {
                if let RdmOrDirect::Rdm(raw) = raw {
                    raw.set_min_multi_recv(asked);
                }
            })?;
        }
        Ok(())
    })
}
