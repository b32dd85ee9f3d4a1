//! `fid_fabric`: the fabric `efa` or `efa-direct`.

use std::cell::Cell;
use std::sync::Arc;

use crate::abi::*;
use crate::boundary::{Result, fail};
use crate::ep_type::EpType;
use crate::libfabric;
use crate::object::{Extension, FidClass, Object, Ref, fid_class};

#[repr(C)]
pub struct Fabric {
    base: fid_fabric,
    pub core: efa_core::Fabric,
    pub name: &'static str,
    pub tables: &'static Tables,
}

/// The tables that name functions of higher modules. `tables.rs` defines the only instance.
pub struct Tables {
    pub fabric: fi_ops_fabric,
    pub domain: fi_ops_domain,
    pub mr: fi_ops_mr,
    pub fabric_extensions: &'static [Extension],
    pub direct_fabric_extensions: &'static [Extension],
    pub domain_extensions: &'static [Extension],
    pub av_extensions: &'static [Extension],
    pub ep_extensions: &'static [Extension],
    pub rails_ops: Extension,
}

impl Fabric {
    pub fn open(
        attr: &fi_fabric_attr,
        context: Context,
        tables: &'static Tables,
    ) -> Result<Ref<Self>> {
        let mut names = EpType::ALL.map(EpType::fabric_name).into_iter();
        let name = names.find(|&name| attr.name.get().is_some_and(|asked| asked == name));
        let name = name.ok_or_else(|| fail(FI_ENODATA, "the fabrics are efa and efa-direct"))?;
        let core = efa_core::Fabric::open(libfabric::settings()?)?;
        let api_version = Cell::new(attr.api_version);
        let base = fid_fabric { fid: Self::fid(context), ops: &tables.fabric, api_version };
        Ok(Self { base, core, name, tables }.into_fid())
    }

    fn close(self: Arc<Self>) {}

    /// Returns the application's API version, which decides how long its structures are.
    pub fn api_version(&self) -> u32 {
        self.base.api_version.get()
    }
}

fid_class!(Fabric, FI_CLASS_FABRIC);

impl Object for Fabric {
    fn extensions(&self) -> &[Extension] {
        let is_direct = self.name == EpType::Direct.fabric_name();
        if is_direct { self.tables.direct_fabric_extensions } else { self.tables.fabric_extensions }
    }
}
