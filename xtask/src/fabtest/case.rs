//! One row of the table: commands that must all succeed, one after the other.

use std::process::Command;
use std::time::Duration;

use anyhow::Result;

use crate::process::{MINUTE, capture};
use crate::report::Skip;

type Check = Box<dyn FnOnce(&str) -> Result<()>>;

pub struct Case {
    pub name: String,
    pub commands: Result<Vec<Command>, Skip>,
    /// For each command.
    pub limit: Duration,
    /// Judges the standard output of the last command.
    pub check: Check,
}

impl Case {
    pub fn new(name: String, commands: Result<Vec<Command>, Skip>) -> Self {
        Self { name, commands, limit: 2 * MINUTE, check: Box::new(|_| Ok(())) }
    }

    pub fn checked(self, check: impl FnOnce(&str) -> Result<()> + 'static) -> Self {
        Self { check: Box::new(check), ..self }
    }

    pub fn run(self) -> Result<()> {
        let mut output = String::new();
        for mut command in self.commands? {
            output = capture(&mut command, self.limit)?;
        }
        (self.check)(&output).map_err(|error| anyhow::anyhow!("{error:#}\n{output}"))
    }
}
