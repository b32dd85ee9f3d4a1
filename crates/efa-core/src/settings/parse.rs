//! Values as people type them. An error says what was expected.

use std::ops::RangeInclusive;
use std::time::Duration;

use efa_device::Backend;

/// Reads a size such as `65536`, `64k`, `64 KB` or `64KiB`. All units are powers of 1024.
#[doc(hidden)]
pub fn parse_size(text: &str) -> Result<usize, String> {
    let size = parse_size::Config::new().with_binary().parse_size(text.trim());
    size.ok()
        .and_then(|size| size.try_into().ok())
        .ok_or_else(|| "expected a number such as 4096 or 64k".to_owned())
}

pub(super) fn backend(text: &str) -> Result<Option<Backend>, String> {
    text.parse::<Backend>().map(Some).map_err(|error| error.to_string())
}

pub(super) fn size(allowed: RangeInclusive<usize>) -> impl Fn(&str) -> Result<usize, String> {
    move |text| match parse_size(text)? {
        size if allowed.contains(&size) => Ok(size),
        _ => Err(format!("expected {} to {}", allowed.start(), allowed.end())),
    }
}

pub(super) fn microseconds(text: &str) -> Result<Duration, String> {
    let count = text.parse::<u32>().map_err(|_| "expected a whole number of microseconds")?;
    Ok(Duration::from_micros(count.into()))
}

/// A number alone counts seconds.
pub(super) fn seconds(text: &str) -> Result<Duration, String> {
    let unit = if text.ends_with(|last: char| last.is_ascii_digit()) { "s" } else { "" };
    let time = humantime::parse_duration(&format!("{}{unit}", text.to_lowercase())).ok();
    time.filter(|time| *time >= Duration::from_millis(10))
        .ok_or_else(|| "expected a time of at least 10ms, such as 20, 20s or 2min".to_owned())
}

/// Names on Windows have spaces.
pub(super) fn interface(text: &str) -> Result<Option<String>, String> {
    if text.starts_with('-') || text.contains(',') {
        return Err("expected the name of one interface, or one IP address".to_owned());
    }
    Ok(Some(text.to_owned()))
}

/// No names means all.
pub(super) fn names(text: &str) -> Result<Vec<String>, String> {
    let names: Vec<_> = text.split(',').map(str::trim).filter(|name| !name.is_empty()).collect();
    if names.is_empty() || names.iter().any(|name| name.contains(char::is_whitespace)) {
        return Err("expected names with commas between them, or all".to_owned());
    }
    let is_all = names.iter().any(|name| name.eq_ignore_ascii_case("all"));
    Ok(if is_all { Vec::new() } else { names.into_iter().map(str::to_owned).collect() })
}

pub(crate) fn switch(text: &str) -> Result<bool, String> {
    match text.to_ascii_lowercase().as_str() {
        "1" | "y" | "yes" | "on" | "true" => Ok(true),
        "0" | "n" | "no" | "off" | "false" => Ok(false),
        _ => Err("expected yes or no (also 1 or 0, on or off, true or false)".to_owned()),
    }
}
