//! Parses and formats sizes, times and rates.

use std::ops::RangeInclusive;
use std::time::Duration;

const TIMES: RangeInclusive<Duration> = Duration::from_millis(1)..=Duration::from_secs(60);

/// Parses a time. A number without a unit counts seconds.
pub fn parse_time(text: &str) -> Result<Duration, &'static str> {
    let time = efa_core::internal::parse_time(text, Duration::from_secs(1));
    time.filter(|time| TIMES.contains(time))
        .ok_or("expected a time from 1ms to 1min, such as 200ms or 2s")
}

/// Splits a list at commas, semicolons and spaces. A unit stays with its number, as in `64 KB`.
pub fn split_sizes(text: &str) -> Vec<String> {
    let mut sizes = Vec::new();
    for part in text.split([',', ';']) {
        let mut words = part.split_whitespace().peekable();
        while let Some(number) = words.next() {
            let unit = words.next_if(|word| word.starts_with(char::is_alphabetic));
            sizes.push(format!("{number}{}", unit.unwrap_or_default()));
        }
    }
    sizes
}

/// Formats a count, such as `1 warning` or `2 warnings`.
pub fn count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

/// Formats a size exactly, in the largest unit that divides it.
pub fn size(bytes: usize) -> String {
    let units = [(30, "GiB"), (20, "MiB"), (10, "KiB")];
    let unit = units.into_iter().find(|(shift, _)| bytes > 0 && bytes.trailing_zeros() >= *shift);
    let (shift, name) = unit.unwrap_or((0, "B"));
    format!("{} {name}", bytes >> shift)
}

/// Formats `value` to three digits in one of `units`, each of which is 1000 times the last.
pub fn scaled(mut value: f64, units: &[&str]) -> String {
    let mut unit = 0;
    while value >= 999.5 && unit + 1 < units.len() {
        (value, unit) = (value / 1000.0, unit + 1);
    }
    let decimals = usize::from(value < 99.95) + usize::from(value < 9.995);
    let width = units.iter().map(|unit| unit.len()).max().unwrap_or(0);
    format!("{value:.decimals$} {:width$}", units[unit])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_size_is_never_rounded() {
        let shown = [0, 8, 1024, 65537, 3 << 20, 1 << 30].map(size);
        assert_eq!(shown, ["0 B", "8 B", "1 KiB", "65537 B", "3 MiB", "1 GiB"]);
    }

    #[test]
    fn rounding_up_moves_to_the_next_unit() {
        let shown = [9.996, 123.4, 999.6, 2.5e6].map(|value| scaled(value, &["ns", "us"]));
        assert_eq!(shown, ["10.0 ns", "123 ns", "1.00 us", "2500 us"]);
    }
}
