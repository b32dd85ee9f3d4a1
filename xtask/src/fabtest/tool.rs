//! The `efa` tool, as `dist` ships it.

use std::process::Command;

use anyhow::{Result, ensure};
use serde_json::{Deserializer, Value};

use super::{Case, Setting};

pub fn cases(Setting { dist, .. }: &Setting) -> Result<Vec<Case>> {
    let case = |name: &str, options: &[&str], check: fn(&str) -> Result<()>| {
        let mut command = Command::new(dist.tool());
        command.arg(name).args(options);
        Case::new(format!("tool efa {name}"), Ok(vec![command])).checked(check)
    };
    Ok(vec![
        case("info", &[], is_text),
        case("perf", &["--json", "--sizes", "8,64k", "--time", "20ms"], is_json),
    ])
}

fn is_text(output: &str) -> Result<()> {
    ensure!(!output.trim().is_empty(), "it printed nothing");
    Ok(())
}

fn is_json(output: &str) -> Result<()> {
    Deserializer::from_str(output).into_iter::<Value>().collect::<Result<Vec<_>, _>>()?;
    is_text(output)
}
