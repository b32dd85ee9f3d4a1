//! How a scenario ended on the C provider.

use std::collections::BTreeSet;
use std::fmt;
use std::str::FromStr;

use anyhow::{Context, Error, Result, bail};
use signal_hook::consts::SIGALRM;

/// A script that runs its arguments, and writes what [`Outcome::of`] reads.
pub const REPORT: &str = r#"ulimit -c 0; "$@" 2>&1; printf "\n%d\n" $?"#;
/// A shell adds it to the signal that ended a program.
const SIGNALLED: i32 = 128;

#[derive(Clone, Copy, PartialEq, Debug)]
pub enum Outcome {
    Passes,
    /// On this many lines of the source, or on any number.
    Fails(Option<usize>),
    Crashes,
    Hangs,
}

impl Outcome {
    pub fn allows(self, found: Self) -> bool {
        self == found || matches!((self, found), (Self::Fails(None), Self::Fails(_)))
    }

    pub fn of(output: &str) -> Result<Self> {
        let status = output.lines().last().and_then(|line| line.parse::<i32>().ok());
        let status = status.context("the last line is no exit status")?;
        let checks = output.lines().filter(|line| line.contains(", not "));
        let places = checks.filter_map(|line| Some(line.split_once(": ")?.0));
        let places: BTreeSet<_> =
            places.filter(|it| it.contains(".c:") || it.contains(".h:")).collect();
        Ok(match (status, places.len()) {
            (0, 0) => Self::Passes,
            (0 | 1, lines @ 1..) => Self::Fails(Some(lines)),
            _ if status == SIGNALLED + SIGALRM => Self::Hangs,
            _ if status > SIGNALLED => Self::Crashes,
            _ => bail!("it ended with {status}, and no check failed"),
        })
    }
}

impl FromStr for Outcome {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        Ok(match text {
            "passes" => Self::Passes,
            "fails" => Self::Fails(None),
            "crashes" => Self::Crashes,
            "hangs" => Self::Hangs,
            _ => match text.strip_prefix("fails ").map(str::parse) {
                Some(Ok(lines)) => Self::Fails(Some(lines)),
                _ => bail!("`{text}` is not passes, fails, fails N, crashes or hangs"),
            },
        })
    }
}

impl fmt::Display for Outcome {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Passes => f.write_str("passes"),
            Self::Fails(None) => f.write_str("fails"),
            Self::Fails(Some(lines)) => write!(f, "fails {lines}"),
            Self::Crashes => f.write_str("crashes"),
            Self::Hangs => f.write_str("hangs"),
        }
    }
}

#[test]
fn an_outcome_comes_from_the_status_and_the_lines_that_failed() {
    let checks =
        "a.c:1: x is 1, not 0\na.c:1: x is 2, not 0\nrig.h:1: y is 0, not 1\nlog: this, not that\n";
    let of = |text: &str, status| Outcome::of(&format!("{text}\n{status}\n")).ok();
    assert_eq!(of("", 0), Some(Outcome::Passes));
    assert_eq!(of(checks, 0), Some(Outcome::Fails(Some(2))));
    assert_eq!(of(checks, 139), Some(Outcome::Crashes));
    assert_eq!(of(checks, 142), Some(Outcome::Hangs));
    let [any, one, two] = [None, Some(1), Some(2)].map(Outcome::Fails);
    assert!(any.allows(two) && !one.allows(two) && !any.allows(Outcome::Passes));
    assert_eq!((of("", 1), of(checks, 127)), (None, None));
}
