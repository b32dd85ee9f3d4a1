//! What `efa run` and `efa emu` do with the variables that they have worked out.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::io::{self, ErrorKind, Write};
use std::process::{Command, ExitCode};

use anyhow::Result;

use crate::output;

pub type Variables = BTreeMap<String, OsString>;

#[derive(clap::Args)]
pub struct Launch {
    /// Run nothing, and print the variables as commands for a POSIX shell
    #[arg(long, conflicts_with_all = ["json", "command"])]
    print: bool,
    /// Run nothing, and print the variables as JSON
    #[arg(long, conflicts_with = "command")]
    json: bool,
    /// The program and its arguments
    #[arg(required_unless_present_any = ["print", "json"], trailing_var_arg = true)]
    command: Vec<OsString>,
}

impl Launch {
    /// Becomes the command, whose signals and exit status thus need no passing on.
    pub fn start(&self, variables: &Variables) -> Result<ExitCode> {
        let Some((program, arguments)) = self.command.split_first() else {
            if self.json { print_json(variables) } else { print_exports(variables) }?;
            return Ok(ExitCode::SUCCESS);
        };
        let error = efa_os::process::exec(Command::new(program).args(arguments).envs(variables));
        output::remark(format_args!("error: cannot run {program:?}: {error}"));
        // As a shell does.
        Ok(ExitCode::from(if error.kind() == ErrorKind::NotFound { 127 } else { 126 }))
    }
}

fn print_exports(variables: &Variables) -> Result<()> {
    for (name, value) in variables {
        let value = shlex::bytes::try_quote(value.as_encoded_bytes())?;
        io::stdout().write_all(&[b"export ", name.as_bytes(), b"=", &value, b"\n"].concat())?;
    }
    Ok(())
}

fn print_json(variables: &Variables) -> Result<()> {
    let texts = variables.iter().map(|(name, value)| (name, value.to_string_lossy()));
    output::json(&BTreeMap::from_iter(texts))
}
