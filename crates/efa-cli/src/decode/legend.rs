//! Short names for endpoints, in order of appearance.

use std::collections::hash_map::{Entry, HashMap};

use efa_rdm::Addr;
use efa_rdm::device::Gid;

#[derive(Default)]
pub struct Legend(HashMap<(Gid, u16, u32), String>);

impl Legend {
    /// Gives `addr` a name and returns it, unless it already has one.
    pub fn insert(&mut self, addr: Addr) -> Option<&str> {
        let number = self.0.len();
        match self.0.entry(addr.id()) {
            Entry::Vacant(entry) => Some(entry.insert(nth_name(number))),
            Entry::Occupied(_) => None,
        }
    }

    /// Returns the name of an endpoint that has been inserted.
    pub fn name(&self, addr: Addr) -> &str {
        &self.0[&addr.id()]
    }
}

/// A to Z, then A1 to Z1, and so on.
fn nth_name(number: usize) -> String {
    let letter = char::from(b'A' + (number % 26) as u8);
    match number / 26 {
        0 => letter.into(),
        round => format!("{letter}{round}"),
    }
}

#[test]
fn names_do_not_run_out() {
    assert_eq!([0, 25, 26, 53].map(nth_name), ["A", "Z", "A1", "B2"]);
}
