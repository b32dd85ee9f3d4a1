//! No crate depends on a layer above it.

use std::collections::BTreeSet;
use std::path::Path;

use super::finding::{Finding, Rule};

/// From the bottom up.
const STACK: [&str; 7] =
    ["efa-os", "efa-ibv", "efa-device", "efa-hmem", "efa-core", "efa-rdm", "efa-ext"];

/// The workspace crates that `package` may use; `None` for tests and tools, which may use any.
fn below(package: &str) -> Option<&'static [&'static str]> {
    match package {
        "efa-ffi" | "efa-py" => Some(&STACK),
        "efa-cli" => Some(&["efa-os", "efa-device", "efa-core", "efa-rdm", "efa-ext", "efa-emu"]),
        "efa-emu" => Some(&STACK[..3]),
        // Without efa-ibv, so that the emulator shares none of its assumptions.
        "efa-emu-device" => Some(&["efa-os", "efa-device", "efa-emu"]),
        "efa-emu-kernel" => Some(&["efa-os", "efa-emu", "efa-emu-device"]),
        _ => STACK.iter().position(|layer| *layer == package).map(|height| &STACK[..height]),
    }
}

/// Checks the workspace crates that `package` depends on, for tests and builds too.
pub fn check(package: &str, dependencies: BTreeSet<&str>, manifest: &str) -> Vec<Finding> {
    let Some(below) = below(package) else { return Vec::new() };
    let finding = |name: &str| {
        let mentions = |line: &str| !line.starts_with('#') && line.contains(name);
        let line = manifest.lines().position(mentions).map_or(1, |index| index + 1);
        let problem = format!("{package} depends on {name}, which is not below it");
        let fix = "move what both need into the lower crate";
        Rule::Layer.at(Path::new("Cargo.toml"), line, problem, fix)
    };
    let is_above = |name: &&str| {
        ![package, "efa-harness", "efa-harness-macro"].contains(name) && !below.contains(name)
    };
    dependencies.into_iter().filter(is_above).map(finding).collect()
}
