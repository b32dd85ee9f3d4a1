//! Exceptions, written above the code: `lint-naming: allow(<rule>) <reason>`.

use super::finding::{Finding, Rule};
use super::source::Source;

/// Removes the findings that `source` excuses, and adds one for each faulty exception.
pub fn apply(source: &Source, findings: &mut Vec<Finding>) {
    let lines: Vec<_> = source.text.lines().map(str::trim).collect();
    let mut faults = Vec::new();
    for (line, text) in (1..).zip(&lines) {
        let comment = text.strip_prefix("//").map(str::trim_start);
        let Some(request) = comment.and_then(|c| c.strip_prefix("lint-naming:")) else { continue };
        let mut fault = |problem: String, fix: &str| {
            faults.push(Rule::Exception.at(&source.path, line, problem, fix));
        };
        let Some((rule, reason)) = parse(request) else {
            let fix = "write `// lint-naming: allow(<rule>) <reason>`";
            fault("this exception cannot be read".into(), fix);
            continue;
        };
        let is_preamble = |text: &&&str| text.starts_with("//") || text.starts_with("#[");
        let target = line + 1 + lines[line..].iter().take_while(is_preamble).count();
        let before = findings.len();
        findings.retain(|f| !(f.path == source.path && f.line == target && f.rule.name() == rule));
        if findings.len() == before {
            fault(format!("line {target} breaks no rule called `{rule}`"), "remove the exception");
        } else if reason.is_empty() {
            fault("this exception gives no reason".into(), "say why, after `allow(..)`");
        }
    }
    findings.extend(faults);
}

fn parse(request: &str) -> Option<(&str, &str)> {
    let (rule, reason) = request.trim_start().strip_prefix("allow(")?.split_once(')')?;
    Some((rule.trim(), reason.trim()))
}
