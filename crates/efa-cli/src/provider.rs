//! Our provider's file, and the two variables by which libfabric chooses among providers.

use std::env;
use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};

use anyhow::Result;

use crate::prefix::LibDir;

pub const FILE: &str = "libefa-fi.so";

pub const LIB_DIR: LibDir = LibDir {
    name: "the libfabric provider",
    directory: "lib/libfabric",
    files: &[FILE],
    is_valid_path: |path| !path.contains(&b':'),
};

/// Returns the directories of `FI_PROVIDER_PATH`.
pub fn search_path() -> Vec<PathBuf> {
    let value = env::var_os("FI_PROVIDER_PATH").unwrap_or_default();
    let mut directories: Vec<_> = env::split_paths(&value).collect();
    if let Some(plain) = directories.first().and_then(|first| first.to_str()?.strip_prefix('@')) {
        directories[0] = plain.into();
    }
    directories.retain(|directory| !directory.as_os_str().is_empty());
    directories
}

/// Returns `FI_PROVIDER_PATH` with `ours` put first.
pub fn search_path_from(ours: &Path) -> Result<OsString> {
    let others = search_path().into_iter().filter(|directory| directory != ours);
    let directories = env::join_paths([ours.to_owned()].into_iter().chain(others))?;
    // With the `@`, the first `efa` to be found wins, rather than that with the highest version.
    Ok([OsStr::new("@"), &directories].into_iter().collect())
}

/// Returns `FI_PROVIDER` if it excludes providers named `efa`.
pub fn hiding_filter() -> Option<String> {
    env::var("FI_PROVIDER").ok().filter(|filter| hides_efa(filter))
}

/// A filter is a list of the providers to use, or after a `^` of those to leave out.
fn hides_efa(filter: &str) -> bool {
    let has_efa = |list: &str| list.split([',', ';']).any(|name| name.eq_ignore_ascii_case("efa"));
    filter.strip_prefix('^').map_or(!filter.is_empty() && !has_efa(filter), has_efa)
}

#[test]
fn a_filter_names_what_is_used_or_what_is_not() {
    assert_eq!(["", "efa", "shm,EFA", "^tcp"].map(hides_efa), [false; 4]);
    assert_eq!(["tcp", "efa-direct", "^efa", "^tcp,efa"].map(hides_efa), [true; 4]);
}
