//! Only a few places know the operating system. Everything else asks them.

use std::path::Path;

use proc_macro2::{TokenStream, TokenTree};

use super::finding::{Finding, Rule};
use super::source::Source;

/// A crate, and the module in it that may know the system. An empty one is the whole crate.
const HOMES: [(&str, &str); 8] = [
    ("efa-os", ""),
    ("efa-ibv", ""),
    ("efa-hmem", ""),
    ("efa-device", "verbs"),
    ("efa-ffi", ""),
    ("efa-emu-kernel", ""),
    ("efa-emu-device", ""),
    ("xtask", ""),
];
const CRATES: [&str; 6] = ["libc", "nix", "rustix", "winapi", "windows", "windows_sys"];
const CONDITIONS: [&str; 6] =
    ["unix", "windows", "target_os", "target_family", "target_env", "target_vendor"];

pub fn check(package: &str, source: &Source) -> Vec<Finding> {
    let is_home = |&(name, module): &(_, &str)| {
        name == package && source.module().starts_with(Path::new(module))
    };
    let mut uses = Vec::new();
    if !HOMES.iter().any(is_home) {
        scan(source.text.parse().unwrap_or_default(), &mut uses);
    }
    uses.retain(|(line, _)| !source.test_lines.iter().any(|lines| lines.contains(line)));
    uses.retain(|&(line, _)| !gates_verbs(&source.text, line));
    uses.dedup_by_key(|(line, _)| *line);
    let fix = "put it in `efa-os`, with a form for each system";
    let finding = |(line, what)| {
        Rule::OsHome.at(&source.path, line, format!("`{what}` knows the operating system"), fix)
    };
    uses.into_iter().map(finding).collect()
}

/// On tokens, so that attributes and the arguments of macros count too.
fn scan(tokens: TokenStream, uses: &mut Vec<(usize, String)>) {
    let tokens: Vec<_> = tokens.into_iter().collect();
    let words: Vec<_> = tokens.iter().map(word).collect();
    let words: Vec<_> = words.iter().map(String::as_str).collect();
    for (at, token) in tokens.iter().enumerate() {
        let inside = |offset| tokens.get(at + offset).map(flatten).unwrap_or_default();
        let found = match (&words[..at], &words[at..]) {
            // The name is a method, or a module of this crate.
            ([.., "."], _) => None,
            ([.., "crate" | "self" | "super", ":", ":"], _) => None,
            (_, [name, ":", ":", ..]) | ([.., "use" | "crate"], [name, ..])
                if CRATES.contains(name) =>
            {
                Some(name.to_string())
            }
            (_, ["std", ":", ":", ..]) if inside(3).contains(&"os".into()) => {
                Some("std::os".into())
            }
            (_, ["cfg" | "cfg_select", "!", ..]) => condition(&inside(2)),
            (_, ["cfg" | "cfg_attr", ..]) => condition(&inside(1)),
            _ => None,
        };
        uses.extend(found.map(|what| (token.span().start().line, what)));
        if let TokenTree::Group(group) = token {
            scan(group.stream(), uses);
        }
    }
}

/// Only Linux has the `verbs` backend, so a line that names the backend may be gated.
fn gates_verbs(text: &str, line: usize) -> bool {
    let mut lines = text.lines().skip(line - 1).map(str::trim);
    lines.next() == Some(r#"#[cfg(target_os = "linux")]"#)
        && lines.next().is_some_and(|gated| gated.to_lowercase().contains("verbs"))
}

fn condition(words: &[String]) -> Option<String> {
    let found = words.iter().find(|word| CONDITIONS.contains(&word.as_str()))?;
    Some(format!("cfg({found})"))
}

fn word(token: &TokenTree) -> String {
    if let TokenTree::Group(_) = token { String::new() } else { token.to_string() }
}

fn flatten(token: &TokenTree) -> Vec<String> {
    match token {
        TokenTree::Group(group) => group.stream().into_iter().flat_map(|it| flatten(&it)).collect(),
        other => vec![other.to_string()],
    }
}
