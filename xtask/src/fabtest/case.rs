//! One row of the table: commands that must all succeed, one after the other.

use std::process::Command;
use std::rc::Rc;
use std::time::Duration;

use anyhow::Result;

use crate::cc::Program;
use crate::process::{MINUTE, capture};
use crate::report::Skip;

type Check = Box<dyn FnOnce(&str) -> Result<()>>;

pub struct Case {
    pub name: String,
    /// Compiled before the commands run.
    pub program: Option<Rc<Program>>,
    pub commands: Result<Vec<Command>, Skip>,
    /// For each command.
    pub limit: Duration,
    /// Judges the standard output of the last command.
    pub check: Check,
}

impl Case {
    pub fn new(name: String, commands: Result<Vec<Command>, Skip>) -> Self {
        Self { name, program: None, commands, limit: 2 * MINUTE, check: Box::new(|_| Ok(())) }
    }

    pub fn of(program: &Rc<Program>, name: String, command: Result<Command, Skip>) -> Self {
        Self { program: Some(Rc::clone(program)), ..Self::new(name, command.map(|it| vec![it])) }
    }

    pub fn checked(self, check: impl FnOnce(&str) -> Result<()> + 'static) -> Self {
        Self { check: Box::new(check), ..self }
    }

    pub fn run(self) -> Result<()> {
        let commands = self.commands?;
        self.program.map_or(Ok(()), |program| program.compile())?;
        let mut output = String::new();
        for mut command in commands {
            output = capture(&mut command, self.limit)?;
        }
        (self.check)(&output).map_err(|error| anyhow::anyhow!("{error:#}\n{output}"))
    }
}
