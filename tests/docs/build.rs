//! Declares a module for each page that has Rust code, with the page as its documentation.

use std::path::{Path, PathBuf};
use std::{env, fs, io};

fn main() -> io::Result<()> {
    let root = fs::canonicalize("../..")?;
    let mut modules = String::new();
    for path in ["README.md", "docs"] {
        println!("cargo::rerun-if-changed=../../{path}");
        declare(&root.join(path), &mut modules)?;
    }
    assert!(!modules.is_empty(), "no page has Rust code");
    let out = PathBuf::from(env::var_os("OUT_DIR").expect("Cargo sets it"));
    fs::write(out.join("pages.rs"), modules)
}

fn declare(path: &Path, modules: &mut String) -> io::Result<()> {
    if path.is_dir() {
        return fs::read_dir(path)?.try_for_each(|entry| declare(&entry?.path(), modules));
    }
    if path.extension() == Some("md".as_ref()) && fs::read_to_string(path)?.contains("```rust") {
        let number = modules.lines().count();
        *modules += &format!("#[doc = include_str!({path:?})] mod page_{number} {{}}\n");
    }
    Ok(())
}
