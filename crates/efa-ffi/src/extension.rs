//! The C form of each table in [`efa_ext`], as `rdma/fi_efa.h` declares it.

use std::ffi::c_void;

use efa_ext::{Fabric, FabricTable, FeatureOps};

use crate::abi::{Slot, Text, fi_efa_feature_ops};
use crate::boundary::catch;

static g_feature_ops: fi_efa_feature_ops = fi_efa_feature_ops { query: Slot(query as *const ()) };

pub fn of_fabric(table: FabricTable) -> *const c_void {
    match table {
        FabricTable::Features => (&raw const g_feature_ops).cast(),
    }
}

extern "C" fn query(feature: Text) -> bool {
    catch(|| Ok(feature.get().is_some_and(|feature| Fabric::query(&feature)))).unwrap_or(false)
}
