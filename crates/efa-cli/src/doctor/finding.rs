//! The result of one check.

use std::fmt::{self, Display};

use serde::Serialize;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Status {
    Ok,
    /// Jobs run, but may be slow, or fail as they grow.
    Warn,
    /// Jobs cannot run.
    Fail,
}

#[derive(Debug, Serialize)]
pub struct Finding {
    /// The name of the check. Scripts rely on it.
    pub check: &'static str,
    pub status: Status,
    pub detail: String,
    /// What the user should do, unless the status is `Ok`.
    pub advice: Option<String>,
}

impl Finding {
    pub fn ok(check: &'static str, detail: impl Display) -> Self {
        Self { check, status: Status::Ok, detail: format!("{detail:#}"), advice: None }
    }

    pub fn warn(check: &'static str, detail: impl Display, advice: impl Display) -> Self {
        Self { status: Status::Warn, advice: Some(advice.to_string()), ..Self::ok(check, detail) }
    }

    pub fn fail(check: &'static str, detail: impl Display, advice: impl Display) -> Self {
        Self::warn(check, detail, advice).fatal_if(true)
    }

    /// Makes a warning a failure.
    pub fn fatal_if(self, is_fatal: bool) -> Self {
        if is_fatal && self.status == Status::Warn {
            Self { status: Status::Fail, ..self }
        } else {
            self
        }
    }
}

impl Display for Finding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let status = match self.status {
            Status::Ok => "ok",
            Status::Warn => "WARN",
            Status::Fail => "FAIL",
        };
        write!(f, "{status:6}{:15}{}", self.check, self.detail)?;
        self.advice.iter().try_for_each(|advice| write!(f, "\n{:>21}{advice}", "-> "))
    }
}

#[cfg(test)]
impl Finding {
    #[track_caller]
    pub fn assert(&self, status: Status, says: &str) {
        assert!(self.status == status && self.to_string().contains(says), "{self}");
    }
}
