//! From a variable's text to its value.

use std::ffi::OsString;

use super::parse::{Parsed, leading_number};
use crate::Error;

/// What becomes of text that is no value. A job that runs on the C provider has to run here.
#[derive(Clone, Copy)]
pub(super) enum Unreadable {
    /// The variable is not the C provider's, or stops it too.
    Error,
    /// It counts as the number that it begins with, or as 0.
    Number,
    Unset,
}

pub(super) struct Reader<'a> {
    pub(super) lookup: &'a dyn Fn(&str) -> Option<OsString>,
    pub(super) warn: &'a mut dyn FnMut(String),
}

impl Reader<'_> {
    /// `None` is the default.
    pub(super) fn read<T>(
        &mut self,
        variable: &str,
        parse: fn(&str) -> Parsed<T>,
        unreadable: Unreadable,
    ) -> Result<Option<T>, Error> {
        let value = (self.lookup)(variable).unwrap_or_default();
        let text = value.to_string_lossy();
        let parse = |text: &str| if text.is_empty() { Ok(None) } else { parse(text) };
        let why = match parse(text.trim()) {
            Ok(value) => return Ok(value),
            Err(why) => format!("{variable}={text:?}: {why}"),
        };
        let instead = match unreadable {
            Unreadable::Error => return Err(Error::Setting(why)),
            Unreadable::Number => Some(leading_number(text.trim()).0.to_string()),
            Unreadable::Unset => None,
        };
        let outcome = instead.as_deref().unwrap_or("unset");
        (self.warn)(format!("{why}. It counts as {outcome}, as in the C provider"));
        parse(&instead.unwrap_or_default()).map_err(Error::Setting)
    }
}
