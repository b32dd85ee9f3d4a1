//! The pass/fail table of `test` and `fabtest`.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};
use std::{env, fmt};

use anyhow::{Result, ensure};

/// The error of a check that could not run here: what is missing, and how to get it.
#[derive(Clone, Debug)]
pub struct Skip(pub String);

impl fmt::Display for Skip {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for Skip {}

pub struct Row {
    name: String,
    result: Result<()>,
    time: Duration,
}

impl Row {
    fn status(&self) -> &'static str {
        match &self.result {
            Ok(()) => "pass",
            Err(error) if error.is::<Skip>() => "skip",
            Err(_) => "FAIL",
        }
    }
}

impl fmt::Display for Row {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}  {:6.1} s  {}", self.status(), self.time.as_secs_f64(), self.name)
    }
}

#[derive(Default)]
pub struct Report {
    pub rows: Vec<Row>,
}

impl Report {
    pub fn record(&mut self, name: &str, check: impl FnOnce() -> Result<()>) -> &Row {
        let start = Instant::now();
        let result = check();
        self.rows.push_mut(Row { name: name.into(), result, time: start.elapsed() })
    }

    fn count(&self, status: &str) -> usize {
        self.rows.iter().filter(|row| row.status() == status).count()
    }

    pub fn print_causes(&self) {
        for row in &self.rows {
            if let Err(error) = &row.result {
                println!(
                    "\n---- {} {}\n{}",
                    row.status(),
                    row.name,
                    format!("{error:#}").trim_end()
                );
            }
        }
    }

    pub fn totals(&self) -> String {
        let [passed, failed, skipped] = ["pass", "FAIL", "skip"].map(|status| self.count(status));
        format!("{passed} passed, {failed} failed, {skipped} skipped")
    }

    /// The whole report as the result of one check.
    pub fn into_result(self) -> Result<()> {
        self.verdict(false)?;
        let causes = self.rows.iter().filter_map(|row| row.result.as_ref().err());
        let causes = Vec::from_iter(causes.map(|skip| skip.to_string()).collect::<BTreeSet<_>>());
        ensure!(causes.is_empty(), Skip(format!("{}\n{}", self.totals(), causes.join("\n"))));
        Ok(())
    }

    pub fn verdict(&self, in_ci: bool) -> Result<()> {
        let failed = self.rows.iter().filter(|row| row.status() == "FAIL");
        let failed: Vec<_> = failed.map(|row| row.name.as_str()).collect();
        ensure!(failed.is_empty(), "failed: {}", failed.join(", "));
        ensure!(!in_ci || self.count("skip") == 0, "CI is set, so a skip is a failure");
        Ok(())
    }
}

pub fn in_ci() -> bool {
    let value = env::var("CI").unwrap_or_default().trim().to_lowercase();
    ["true", "1", "yes", "on"].contains(&value.as_str())
}

#[test]
fn a_skip_fails_only_in_ci_and_a_failure_always() {
    let mut report = Report::default();
    report.record("a", || Ok(()));
    assert!(report.verdict(true).is_ok());
    report.record("b", || Err(Skip("no compiler".into()).into()));
    assert!(report.verdict(false).is_ok() && report.verdict(true).is_err());

    let mut outer = Report::default();
    outer.record("inner", || report.into_result());
    outer.record("c", || anyhow::bail!("a wrong byte"));
    assert_eq!(outer.totals(), "0 passed, 1 failed, 1 skipped");
    assert!(outer.verdict(false).is_err());
}
