//! The hardware backend's own tests, the conformance suite among them, on emulated adapters.

use std::path::PathBuf;

use anyhow::{Context, Result};
use cargo_metadata::Message;

use crate::process::{self, BUILD};
use crate::workspace::Workspace;

/// Builds the tests, and returns their program.
pub fn program(workspace: &Workspace) -> Result<PathBuf> {
    let build = "test -p efa-device --features adapter-tests --test adapter --no-run \
                 --message-format json-render-diagnostics";
    let messages = process::capture(&mut workspace.cargo(build), BUILD)?;
    let program = Message::parse_stream(messages.as_bytes()).find_map(|message| match message {
        Ok(Message::CompilerArtifact(artifact)) => artifact.executable,
        _ => None,
    });
    program.map(PathBuf::from).context("cargo names no test program")
}
