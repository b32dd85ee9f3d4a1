//! The findings of a run, as text and as JSON.

use std::process::ExitCode;

use anyhow::Result;
use serde_json::json;

use super::finding::{Finding, Status};
use crate::{output, units};

pub struct Report {
    is_json: bool,
    findings: Vec<Finding>,
}

impl Report {
    pub fn new(is_json: bool) -> Self {
        Self { is_json, findings: Vec::new() }
    }

    /// Prints a finding at once, since the next check may block. `finish` reports a failure to
    /// print.
    pub fn add(&mut self, finding: Finding) {
        if !self.is_json {
            _ = output::line(&finding);
        }
        self.findings.push(finding);
    }

    pub fn extend(&mut self, findings: impl IntoIterator<Item = Finding>) {
        findings.into_iter().for_each(|finding| self.add(finding));
    }

    /// Prints the summary. The exit status follows the findings, even if the output pipe is closed.
    pub fn finish(self) -> Result<ExitCode> {
        let count = |status| self.findings.iter().filter(|it| it.status == status).count();
        let (failures, warnings) = (count(Status::Fail), count(Status::Warn));
        let printed = if self.is_json {
            output::json(&json!({ "healthy": failures == 0, "findings": self.findings }))
        } else {
            let counts = [units::count(failures, "failure"), units::count(warnings, "warning")];
            output::line(format_args!("\n{}.", counts.join(", ")))
        };
        match printed {
            Err(error) if !output::is_closed_pipe(&error) => Err(error),
            _ => Ok(if failures == 0 { ExitCode::SUCCESS } else { ExitCode::FAILURE }),
        }
    }
}
