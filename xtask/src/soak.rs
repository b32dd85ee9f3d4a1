//! `cargo xtask soak`: mixed traffic among processes that are killed and restarted.

use std::process::Command;
use std::thread;

use anyhow::Result;

use crate::process::{self, MINUTE};
use crate::workspace::Workspace;

pub const DEVICES: [&str; 2] = ["shm", "udp"];

/// On all devices at once, with debug assertions.
pub fn run(workspace: &Workspace, minutes: u32) -> Result<()> {
    workspace.debug_programs()?;
    let time = minutes * MINUTE;
    let soak =
        |device| process::run(&mut command(workspace, device, time.as_secs()), time + 10 * MINUTE);
    thread::scope(|scope| {
        let soaks = DEVICES.map(|device| scope.spawn(move || soak(device)));
        soaks
            .into_iter()
            .try_for_each(|soak| soak.join().expect("running a command does not panic"))
    })
}

pub fn command(workspace: &Workspace, device: &str, seconds: u64) -> Command {
    let mut soak = Command::new(workspace.target().join("debug/efa-fabtest"));
    soak.args(["soak", device, &seconds.to_string()]);
    soak
}
