//! Which object offers which tables, and under what names.

use crate::{Error, Fabric};

/// An object that offers extension tables by name.
pub trait Extensible {
    /// Tells its tables apart. A binding matches on it, and so cannot forget one.
    type Table: Copy + 'static;

    /// Each table, with the name that `fi_open_ops` takes.
    const TABLES: &'static [(&'static str, Self::Table)];

    /// The table called exactly `name`.
    fn table(name: &str) -> Result<Self::Table, Error> {
        let found = Self::TABLES.iter().find(|(known, _)| *known == name);
        found.map(|&(_, table)| table).ok_or_else(|| {
            let known: Vec<_> = Self::TABLES.iter().map(|(known, _)| known).collect();
            Error::invalid(format!("no extension is named {name:?}; this object has {known:?}"))
        })
    }
}

/// The tables of a [`Fabric`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FabricTable {
    /// [`FeatureOps`](crate::FeatureOps).
    Features,
}

impl Extensible for Fabric {
    type Table = FabricTable;

    const TABLES: &'static [(&'static str, FabricTable)] =
        &[("efa feature ops", FabricTable::Features)];
}

#[test]
fn an_unknown_name_is_answered_with_the_known_ones() {
    let error = Fabric::table("efa gda ops").unwrap_err().to_string();
    assert!(error.contains("efa gda ops") && error.contains("efa feature ops"), "{error}");
}
