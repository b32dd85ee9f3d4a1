//! The last step of `efa run` and `efa emu`: run the command with the variables, or print them.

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
    /// Replaces this process with the command, so its signals and exit status need no forwarding.
    pub fn start(&self, variables: &Variables) -> Result<ExitCode> {
        let Some((program, arguments)) = self.command.split_first() else {
            if self.json { print_json(variables) } else { print_exports(variables) }?;
            return Ok(ExitCode::SUCCESS);
        };
        let error = efa_os::process::exec(Command::new(program).args(arguments).envs(variables));
        output::stderr(format_args!("error: cannot run {program:?}: {error}"));
        // These are the exit statuses that a shell uses.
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
