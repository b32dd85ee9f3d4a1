//! `fid_fabric`.

use std::cell::Cell;
use std::sync::Arc;

use crate::abi::*;
use crate::boundary::guard;
use crate::domain::Domain;
use crate::eq::Eq;
use crate::errno::{fail, given};
use crate::extension::{Extension, tables, upstream};
use crate::kind::Kind;
use crate::object::{self, Object, Ref};
use crate::provider;
use crate::wait::trywait;

#[repr(C)]
pub struct Fabric {
    head: fid_fabric,
    pub core: efa_ext::Fabric,
    pub name: &'static str,
}

static g_ops: fi_ops_fabric =
    table!(fi_ops_fabric { domain: Domain::open, eq_open: Eq::open, trywait });

impl Fabric {
    pub extern "C" fn open(
        attr: Option<&fi_fabric_attr>,
        fabric: Out<Ref<Self>>,
        context: Context,
    ) -> isize {
        guard(|| {
            let attr = given(attr, "attr")?;
            let mut names = Kind::ALL.map(Kind::fabric_name).into_iter();
            let name = names.find(|&name| attr.name.get().is_some_and(|asked| asked == name));
            let name =
                name.ok_or_else(|| fail(FI_ENODATA, "the fabrics are efa and efa-direct"))?;
            let core = efa_ext::Fabric::open(provider::settings()?)?;
            let api_version = Cell::new(attr.api_version);
            let head = fid_fabric { fid: Self::fid(context), ops: &g_ops, api_version };
            fabric.put(|| Ok(Self { head, core, name }.publish()))
        })
    }

    fn close(self: Arc<Self>) {}

    /// The version that the application asked for, which says how long its structures are.
    pub fn api_version(&self) -> u32 {
        self.head.api_version.get()
    }
}

// SAFETY: it is `repr(C)`, and `head` starts with its `fid`.
unsafe impl Object for Fabric {
    const CLASS: usize = FI_CLASS_FABRIC;
    const CLOSE: fn(Arc<Self>) = Self::close;
    const EXTENSIONS: &[Extension] = &[upstream::FEATURE_OPS, tables::FI_EFA_FABRIC_OPS];

    fn ops() -> &'static fi_ops {
        static g_fid_ops: fi_ops = object::ops::<Fabric>();
        &g_fid_ops
    }
}
