//! A stub for the exit pipe. On these systems each connection keeps its link.

use std::io;

use crate::process::ExitPipeId;

#[derive(Debug)]
pub struct ExitPipe;

impl ExitPipe {
    pub fn construct() -> io::Result<Self> {
        Ok(Self)
    }

    pub fn id(&self) -> ExitPipeId {
        ExitPipeId::default()
    }
}
