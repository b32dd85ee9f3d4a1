//! `cargo xtask fabtest --clients`: other people's programs, as their packages have them, with efa-rs
//! and with the C provider as the control.

mod job;
mod mpi;
mod pages;

use anyhow::Result;

pub use self::pages::{PROGRAMS, driver};
use super::{Case, Fixture};
use crate::workspace::Workspace;

pub fn cases(workspace: &'static Workspace) -> Result<Vec<Case>> {
    let fixture = Fixture::get(workspace)?;
    // The longest come first.
    let cases = mpi::cases(fixture).into_iter().chain(pages::cases(fixture));
    Ok(cases.map(|case| case.prefixed("clients")).collect())
}
