//! A broken rule: where, which, and what to do about it.

use std::path::{Path, PathBuf};

use heck::ToKebabCase;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Rule {
    ObjectFirst,
    ExportName,
    FileName,
    OneObject,
    ObjectHome,
    LifecycleHome,
    HalfPair,
    CrossedPair,
    ForbiddenVerb,
    StaticName,
    ConstName,
    OsHome,
    Layer,
    ModuleCycle,
    Exception,
}

impl Rule {
    /// The name in CONVENTIONS.md, in findings and in exceptions.
    pub fn name(self) -> String {
        format!("{self:?}").to_kebab_case()
    }

    pub fn at(self, path: &Path, line: usize, problem: String, fix: impl Into<String>) -> Finding {
        Finding { path: path.into(), line, rule: self, problem, fix: fix.into() }
    }
}

#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Finding {
    pub path: PathBuf,
    pub line: usize,
    pub rule: Rule,
    problem: String,
    fix: String,
}

impl Finding {
    /// The report, for a finding whose path is relative to `base`.
    pub fn render(&self, base: &Path) -> String {
        let Self { path, line, rule, problem, fix } = self;
        format!("{}:{line}: {}: {problem}\n    fix: {fix}", base.join(path).display(), rule.name())
    }
}
