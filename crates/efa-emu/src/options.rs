//! The emulator's options, each carried by an environment variable `EFA_EMU_<OPTION>`.

use std::ffi::{OsStr, OsString};
use std::ops::RangeInclusive;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use crate::Profile;

/// Who may reach a process's memory for the copies of `shm`, where the kernel has Yama.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ptracer {
    /// This process and its descendants.
    Tree(i32),
    /// Every process of the same user.
    Any,
}

/// Requests that are to fail, without being carried out.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Failure {
    /// The `vendor_err` of their completions.
    pub status: u8,
    /// Their share of all requests.
    pub rate: f64,
}

/// What the emulated machine is like.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Options {
    /// The kind of machine.
    pub profile: Profile,
    /// How many adapters there are.
    pub adapters: u8,
    /// Which emulated host this process is on.
    pub host: u32,
    /// The seed by which requests and completions overtake each other, if they do.
    pub reorder: Option<u64>,
    /// The share of sends that are refused although a receive is posted.
    pub rnr: f64,
    /// The requests that fail for no reason.
    pub fail: Option<Failure>,
    /// The host stops answering when its last process has ended.
    pub power_off: bool,
    /// The file to which every request is appended.
    pub capture: Option<PathBuf>,
    /// Whether the process prints its counts when it exits.
    pub stats: bool,
    /// Only processes of the same world reach each other.
    pub world: String,
    /// Who may trace this process, besides those whom the kernel allows.
    pub ptracer: Option<Ptracer>,
}

/// A value that an option cannot have.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{}={value:?}: expected {expected}", Options::variable(option))]
pub struct OptionError {
    /// The option, such as `adapters`.
    pub option: &'static str,
    /// What was given.
    pub value: String,
    /// What would do.
    pub expected: String,
}

impl Options {
    /// The most adapters that a host can have.
    pub const MAX_ADAPTERS: u8 = 32;
    /// A world's name is part of socket names, which are short.
    const MAX_WORLD_LEN: usize = 64;

    /// The environment variable that carries `option`.
    pub fn variable(option: &str) -> String {
        format!("EFA_EMU_{}", option.to_ascii_uppercase().replace('-', "_"))
    }

    /// Reads the environment. A variable that is empty counts as unset.
    pub fn from_env() -> Result<Self, OptionError> {
        Self::from_lookup(|option| std::env::var_os(Self::variable(option)))
    }

    /// Reads the text that `lookup` gives for each option.
    pub fn from_lookup(lookup: impl Fn(&str) -> Option<OsString>) -> Result<Self, OptionError> {
        let adapters = |text: &str| number(text, 1..=Self::MAX_ADAPTERS.into());
        let host = |text: &str| number(text, 0..=u32::MAX.into());
        let profile = read(&lookup, "profile", profile)?.unwrap_or(Profile::Write);
        Ok(Self {
            profile,
            adapters: read(&lookup, "adapters", adapters)?.map_or(profile.adapters(), |n| n as u8),
            host: read(&lookup, "host", host)?.unwrap_or(0) as u32,
            reorder: read(&lookup, "reorder", |text| number(text, 0..=u64::MAX))?,
            rnr: read(&lookup, "rnr", rate)?.unwrap_or(0.0),
            fail: read(&lookup, "fail", failure)?,
            power_off: read(&lookup, "power-off", switch)?.unwrap_or(false),
            capture: lookup("capture").filter(|path| !path.is_empty()).map(PathBuf::from),
            stats: read(&lookup, "stats", switch)?.unwrap_or(false),
            world: read(&lookup, "world", world)?.unwrap_or_default(),
            ptracer: read(&lookup, "ptracer", ptracer)?,
        })
    }
}

fn read<T>(
    lookup: impl Fn(&str) -> Option<OsString>,
    option: &'static str,
    parse: impl Fn(&str) -> Result<T, String>,
) -> Result<Option<T>, OptionError> {
    let value = lookup(option);
    let value = value.as_deref().map(OsStr::to_string_lossy).unwrap_or_default();
    let parsed = Some(value.trim()).filter(|text| !text.is_empty()).map(parse).transpose();
    parsed.map_err(|expected| OptionError { option, value: value.into_owned(), expected })
}

fn profile(text: &str) -> Result<Profile, String> {
    let text = text.to_ascii_lowercase();
    let name = match text.trim_start_matches("0x") {
        "efa0" => "none",
        "efa1" => "read",
        "efa2" => "write",
        name => name,
    };
    let named = Profile::ALL.into_iter().find(|profile| profile.name() == name);
    named.ok_or_else(|| format!("one of {}", Profile::ALL.map(Profile::name).join(", ")))
}

fn number(text: &str, range: RangeInclusive<u64>) -> Result<u64, String> {
    let parsed = match text.to_ascii_lowercase().strip_prefix("0x") {
        Some(digits) => u64::from_str_radix(digits, 16),
        None => text.parse(),
    };
    let expected = || format!("a whole number from {} to {}", range.start(), range.end());
    parsed.ok().filter(|number| range.contains(number)).ok_or_else(expected)
}

fn ptracer(text: &str) -> Result<Ptracer, String> {
    match number(text, 1..=i32::MAX as u64) {
        Ok(pid) => Ok(Ptracer::Tree(pid as i32)),
        Err(_) if text.eq_ignore_ascii_case("any") => Ok(Ptracer::Any),
        Err(_) => Err("a process id, or any".into()),
    }
}

fn rate(text: &str) -> Result<f64, String> {
    let (digits, whole) = text.strip_suffix('%').map_or((text, 1.0), |digits| (digits, 100.0));
    let rate = digits.trim_end().parse().ok().map(|share: f64| share / whole);
    let expected = || "a share from 0 to 1, such as 0.05 or 5%".into();
    rate.filter(|rate| (0.0..=1.0).contains(rate)).ok_or_else(expected)
}

fn failure(text: &str) -> Result<Failure, String> {
    let (status, share) = text.split_once(':').unwrap_or((text, "1"));
    let parsed = number(status.trim(), 1..=u8::MAX.into()).ok().zip(rate(share.trim()).ok());
    let expected = || "a status from 1 to 255 and perhaps a share, such as 13 or 13:5%".into();
    parsed.map(|(status, rate)| Failure { status: status as u8, rate }).ok_or_else(expected)
}

fn switch(text: &str) -> Result<bool, String> {
    match text.to_ascii_lowercase().as_str() {
        "1" | "y" | "yes" | "on" | "true" => Ok(true),
        "0" | "n" | "no" | "off" | "false" => Ok(false),
        _ => Err("yes or no".into()),
    }
}

fn world(text: &str) -> Result<String, String> {
    let expected = || format!("a name of at most {} bytes", Options::MAX_WORLD_LEN);
    (text.len() <= Options::MAX_WORLD_LEN).then(|| text.to_owned()).ok_or_else(expected)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn with(option: &str, value: &str) -> Result<Options, OptionError> {
        Options::from_lookup(|asked| (asked == option).then(|| value.into()))
    }

    #[test]
    fn what_people_type_works() {
        assert_eq!(with("profile", " READ\n").unwrap().profile, Profile::Read);
        assert_eq!(with("profile", "").unwrap().profile, Profile::Write);
        assert_eq!(with("profile", "EFA1").unwrap().profile, Profile::Read);
        assert_eq!(with("profile", "P5en").unwrap().adapters, 16);
        assert_eq!(with("reorder", "0xFF").unwrap().reorder, Some(255));
        assert_eq!(with("rnr", "25 %").unwrap().rnr, 0.25);
        assert_eq!(with("ptracer", "ANY").unwrap().ptracer, Some(Ptracer::Any));
        assert!(with("stats", "On").unwrap().stats);
        assert_eq!(with("fail", "13 : 5%").unwrap().fail, Some(Failure { status: 13, rate: 0.05 }));
        assert_eq!(with("fail", "8").unwrap().fail, Some(Failure { status: 8, rate: 1.0 }));
    }

    #[test]
    fn a_bad_value_is_named() {
        let long = "w".repeat(65);
        for (option, value) in [
            ("profile", "fast"),
            ("adapters", "0"),
            ("adapters", "33"),
            ("host", "-1"),
            ("reorder", "yes"),
            ("rnr", "NaN"),
            ("rnr", "2"),
            ("stats", "2"),
            ("fail", "0:1"),
            ("fail", "13:"),
            ("power-off", "soon"),
            ("ptracer", "0"),
            ("world", &long),
        ] {
            let message = with(option, value).unwrap_err().to_string();
            assert!(message.starts_with(&format!("{}={value:?}", Options::variable(option))));
        }
    }
}
