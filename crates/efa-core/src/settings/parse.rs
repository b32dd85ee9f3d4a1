//! Parsers for settings. `Ok(None)` selects the default, and an error says what was expected.

use std::ffi::OsString;
use std::time::Duration;

use efa_device::Backend;

use crate::{Error, Settings};

pub(super) type Parsed<T> = Result<Option<T>, String>;

/// The C provider's upper bound on an RNR backoff.
const MAX_BACKOFF: Duration = Duration::from_micros(i32::MAX as u64 / 2 - 1);

/// Parses a size such as `65536`, `0x10000`, `64k`, `64 KB` or `64KiB`. Units are powers of 1024.
///
/// # Errors
/// The text is not one size that fits a `usize`. The message says what was expected.
pub fn parse_size(text: &str) -> Result<usize, String> {
    let text = text.trim().to_ascii_lowercase();
    let text = text.strip_prefix('+').unwrap_or(&text);
    // The `parse_size` crate would join `8 64` into one number.
    let is_one_number =
        text.split_whitespace().skip(1).all(|word| word.starts_with(char::is_alphabetic));
    let size = match text.strip_prefix("0x") {
        Some(digits) => u64::from_str_radix(digits, 16).ok(),
        None => parse_size::Config::new().with_binary().parse_size(with_zero(text)).ok(),
    };
    size.filter(|_| is_one_number)
        .and_then(|size| size.try_into().ok())
        .ok_or_else(|| "expected a number such as 4096 or 64k".to_owned())
}

/// Parses a time such as `200ms`, `.5 s` or `1m 30s`. A bare number is in `unit`.
pub fn parse_time(text: &str, unit: Duration) -> Option<Duration> {
    let text = with_zero(&text.trim().to_lowercase()).replace(['µ', 'μ'], "u");
    match text.parse::<f64>() {
        Ok(count) => Duration::try_from_secs_f64(count * unit.as_secs_f64()).ok(),
        Err(_) if has_split_number(&text) => None,
        Err(_) => humantime::parse_duration(&text).ok(),
    }
}

fn has_split_number(text: &str) -> bool {
    let (words, is_digit) = (text.split_whitespace(), |it: char| it.is_ascii_digit());
    words.clone().zip(words.skip(1)).any(|(a, b)| a.ends_with(is_digit) && b.starts_with(is_digit))
}

fn with_zero(text: &str) -> String {
    format!("{}{text}", if text.starts_with('.') { "0" } else { "" })
}

/// Returns the number that `strtol` with base 0 finds at the start of `text`, and the rest.
pub(super) fn leading_number(text: &str) -> (i64, &str) {
    let unsigned = text.strip_prefix(['-', '+']).unwrap_or(text);
    let (radix, digits) = match unsigned.as_bytes() {
        [b'0', b'x' | b'X', first, ..] if first.is_ascii_hexdigit() => (16, &unsigned[2..]),
        [b'0', ..] => (8, unsigned),
        _ => (10, unsigned),
    };
    let sign = if text.starts_with('-') { -1 } else { 1 };
    let add = |sum: i64, digit| sum.saturating_mul(radix.into()).saturating_add(sign * digit);
    let number = digits.chars().map_while(|it| it.to_digit(radix)).map(i64::from).fold(0, add);
    let rest = digits.trim_start_matches(|it: char| it.is_digit(radix));
    (number, if rest.len() == digits.len() { text } else { rest })
}

/// Parses an integer in C syntax, or a size with a unit.
fn number(text: &str) -> Result<i64, String> {
    match leading_number(text) {
        (number, "") => Ok(number),
        _ => Ok(parse_size(text)?.try_into().unwrap_or(i64::MAX)),
    }
}

/// Parses a `size_t` as C converts it, so -1 is the maximum.
pub(super) fn size(text: &str) -> Parsed<usize> {
    Ok(Some(number(text)? as usize))
}

/// Parses a size that the C provider stores in the low half of a `size_t`, so -1 is `u32::MAX`.
pub(super) fn threshold(text: &str) -> Parsed<usize> {
    let number = number(text)?;
    Ok(Some(number.try_into().unwrap_or(number as u32 as usize)))
}

/// Parses a size for which 0 selects the default.
pub(super) fn limit(text: &str) -> Parsed<usize> {
    Ok(size(text)?.filter(|&size| size > 0))
}

/// Parses a queue size: 0 selects the default, and larger values are capped.
pub(super) fn queue(text: &str) -> Parsed<usize> {
    Ok(limit(text)?.map(|size| size.min(Settings::MAX_QUEUE)))
}

/// Parses a queue size that is an `int` in the C provider, which ignores negative values.
pub(super) fn signed_queue(text: &str) -> Parsed<usize> {
    if number(text)? < 0 { Ok(None) } else { queue(text) }
}

pub(super) fn batch(text: &str) -> Parsed<usize> {
    Ok(queue(text)?.or(Some(1)))
}

pub(super) fn hard_limit(text: &str) -> Parsed<usize> {
    let size = size(text)?.filter(|&size| size >= 1 << 16);
    size.map(Some).ok_or_else(|| "expected at least 64k".to_owned())
}

pub(super) fn backend(text: &str) -> Parsed<Option<Backend>> {
    match text.to_ascii_lowercase().as_str() {
        "auto" | "default" | "any" => Ok(None),
        "efa" => Ok(Some(Some(Backend::Verbs))),
        _ => match text.parse() {
            Ok(backend) => Ok(Some(Some(backend))),
            Err(_) => Err("expected auto, verbs, udp or shm".to_owned()),
        },
    }
}

/// Parses a time in which a bare number is microseconds.
pub(super) fn microseconds(text: &str) -> Parsed<Duration> {
    let time = match leading_number(text) {
        (count, "") => count.try_into().ok().map(Duration::from_micros),
        _ => parse_time(text, Duration::from_micros(1)),
    };
    let time = time.ok_or("expected a number of microseconds, or a time such as 50ms or 1s")?;
    Ok(Some(time.min(Duration::from_micros(u32::MAX.into()))))
}

/// Parses the first RNR backoff. A negative value selects the default.
pub(super) fn first_backoff(text: &str) -> Parsed<Duration> {
    if matches!(leading_number(text), (..0, "")) { Ok(None) } else { microseconds(text) }
}

/// Parses the longest RNR backoff. A negative value selects the upper bound.
pub(super) fn max_backoff(text: &str) -> Parsed<Duration> {
    Ok(Some(first_backoff(text)?.map_or(MAX_BACKOFF, |wait| wait.min(MAX_BACKOFF))))
}

/// Parses a time in which a bare number is seconds.
pub(super) fn seconds(text: &str) -> Parsed<Duration> {
    let time = parse_time(text, Duration::from_secs(1));
    let time = time.filter(|time| *time >= Duration::from_millis(10));
    time.map(Some).ok_or_else(|| "expected a time of at least 10ms, such as 20, 20s or 2min".into())
}

/// Parses an interface name, which on Windows may contain spaces.
pub(super) fn interface(text: &str) -> Parsed<Option<String>> {
    if text.starts_with('-') || text.contains(',') {
        return Err("expected the name of one interface, or one IP address".to_owned());
    }
    Ok(Some(Some(text.to_owned())))
}

/// Parses adapter names. As in the C provider, any text that begins with `all` means all.
pub(super) fn names(text: &str) -> Parsed<Vec<String>> {
    let names = text.split(|it: char| it == ',' || it.is_whitespace());
    let names: Vec<_> = names.filter(|name| !name.is_empty()).map(str::to_owned).collect();
    if names.is_empty() {
        return Err("expected names with commas between them, or all".to_owned());
    }
    let is_all = text.starts_with("all") || names.iter().any(|it| it.eq_ignore_ascii_case("all"));
    Ok(Some(names).filter(|_| !is_all))
}

pub(crate) fn switch(text: &str) -> Result<bool, String> {
    match text.to_ascii_lowercase().as_str() {
        "1" | "y" | "yes" | "on" | "true" => Ok(true),
        "0" | "n" | "no" | "off" | "false" => Ok(false),
        _ => Err("expected yes or no (also 1 or 0, on or off, true or false)".to_owned()),
    }
}

pub(super) fn boolean(text: &str) -> Parsed<bool> {
    switch(text).map(Some)
}

/// Parses a boolean that the C provider reads as a number.
pub(super) fn nonzero(text: &str) -> Parsed<bool> {
    match leading_number(text) {
        (number, "") => Ok(Some(number != 0)),
        _ => boolean(text),
    }
}

/// What to do with a value that does not parse. A job that runs on the C provider has to run here.
#[derive(Clone, Copy)]
pub(super) enum OnInvalid {
    /// Fail. The C provider fails too, or lacks the variable.
    Error,
    /// Warn, and use the number that the text begins with, or 0.
    Number,
    /// Warn, and use the default.
    Unset,
}

/// Parses the `value` of `variable`.
pub(super) fn read<T>(
    (variable, value): (&str, Option<OsString>),
    parse: fn(&str) -> Parsed<T>,
    on_invalid: OnInvalid,
    warn: &mut dyn FnMut(String),
) -> Result<Option<T>, Error> {
    let value = value.unwrap_or_default();
    let text = value.to_string_lossy();
    let parse = |text: &str| if text.is_empty() { Ok(None) } else { parse(text) };
    let why = match parse(text.trim()) {
        Ok(value) => return Ok(value),
        Err(why) => format!("{variable}={text:?}: {why}"),
    };
    let instead = match on_invalid {
        OnInvalid::Error => return Err(Error::Setting(why)),
        OnInvalid::Number => Some(leading_number(text.trim()).0.to_string()),
        OnInvalid::Unset => None,
    };
    let outcome = instead.as_deref().unwrap_or("unset");
    warn(format!("{why}. It counts as {outcome}, as in the C provider"));
    parse(&instead.unwrap_or_default()).map_err(Error::Setting)
}
