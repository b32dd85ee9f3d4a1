//! The rows of docs/reference/differences.md.

use std::collections::BTreeMap;

use anyhow::{Context, Result, ensure};

use super::outcome::Outcome;

/// The outcomes that each listed scenario may have. It has none if it is not run.
pub struct Table(BTreeMap<String, Vec<Outcome>>);

impl Table {
    /// A row begins with scenarios in backquotes. Its second cell is their outcome.
    pub fn parse(text: &str) -> Result<Self> {
        let mut table = BTreeMap::new();
        for row in text.lines().filter(|line| line.starts_with("| `")) {
            let mut cells = row.split('|').skip(1).map(str::trim);
            let (names, outcomes) = cells.next().zip(cells.next()).context("a row has one cell")?;
            let outcomes = match outcomes {
                "not run" => Vec::new(),
                _ => outcomes.split(" or ").map(str::parse).collect::<Result<_>>()?,
            };
            for name in names.split('`').skip(1).step_by(2) {
                let is_new = table.insert(name.to_owned(), outcomes.clone()).is_none();
                ensure!(is_new, "`{name}` is listed twice");
            }
        }
        Ok(Self(table))
    }

    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.0.keys().map(String::as_str)
    }

    /// A scenario that is not listed must pass.
    pub fn outcomes(&self, name: &str) -> Vec<Outcome> {
        self.0.get(name).cloned().unwrap_or(vec![Outcome::Passes])
    }
}

#[test]
fn a_row_gives_each_of_its_scenarios_their_outcomes() {
    let text = "| Scenario | Outcome |\n| `a x`, `b` | fails 2 or hangs | `z` |\n| `c` | not run |";
    let table = Table::parse(text).unwrap();
    assert_eq!(table.names().collect::<Vec<_>>(), ["a x", "b", "c"]);
    assert_eq!(table.outcomes("b"), [Outcome::Fails(Some(2)), Outcome::Hangs]);
    assert_eq!((table.outcomes("c"), table.outcomes("z")), (vec![], vec![Outcome::Passes]));
    assert!(
        Table::parse("| `a` | works |").is_err() && Table::parse("| `a`, `a` | hangs |").is_err()
    );
}
