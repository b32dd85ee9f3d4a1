//! The top-level modules of some crates form no cycle.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use proc_macro2::{Ident, TokenStream, TokenTree};

use super::finding::{Finding, Rule};
use super::source::Source;

const CRATES: &[&str] = &["efa-ffi"];

/// For each top-level module, the others that it names, and the first place where it does.
type Graph<'a> = BTreeMap<String, BTreeMap<String, (&'a Path, usize)>>;

/// Reports every use of a module that depends on its user, directly or not.
pub fn check(package: &str, sources: &[Source]) -> Vec<Finding> {
    let mut graph = Graph::new();
    for source in sources.iter().filter(|_| CRATES.contains(&package)) {
        let module = source.module();
        let Some(top) = module.iter().next().map(|top| top.to_string_lossy()) else { continue };
        let mut names = Vec::new();
        root_names(source.text.parse().unwrap_or_default(), module.iter().count(), &mut names);
        for name in names.iter().filter(|name| **name != top) {
            let line = name.span().start().line;
            if !source.test_lines.iter().any(|lines| lines.contains(&line)) {
                let uses = graph.entry(top.to_string()).or_default();
                uses.entry(name.to_string()).or_insert((&source.path, line));
            }
        }
    }
    let mut findings = Vec::new();
    for (from, uses) in &graph {
        for (to, &(path, line)) in uses {
            if reaches(&graph, to, from, &mut BTreeSet::new()) {
                let problem = format!("`{from}` uses `{to}`, which depends on `{from}`");
                let fix = "move what both need to a lower module, or pass it in from a higher one";
                findings.push(Rule::ModuleCycle.at(path, line, problem, fix));
            }
        }
    }
    findings
}

fn reaches<'a>(graph: &'a Graph, from: &'a str, to: &str, seen: &mut BTreeSet<&'a str>) -> bool {
    let mut uses = graph.get(from).into_iter().flat_map(BTreeMap::keys);
    from == to || seen.insert(from) && uses.any(|next| reaches(graph, next, to, seen))
}

/// Collects the names that follow `crate::`, or `super::` repeated `depth` times. It reads tokens,
/// so it sees into macros.
fn root_names(tokens: TokenStream, depth: usize, names: &mut Vec<Ident>) {
    // How many modules lie between the crate's root and the path read so far.
    let mut level = None;
    for token in tokens {
        match token {
            TokenTree::Punct(colon) if colon.as_char() == ':' => continue,
            TokenTree::Ident(word) if word == "crate" => level = Some(0),
            TokenTree::Ident(word) if word == "super" => {
                level = level.unwrap_or(depth).checked_sub(1)
            }
            token => match (token, level.take() == Some(0)) {
                (TokenTree::Ident(name), true) => names.push(name),
                (TokenTree::Group(list), true) => {
                    let mut is_first = true;
                    for token in list.stream() {
                        let is_comma =
                            matches!(&token, TokenTree::Punct(it) if it.as_char() == ',');
                        if let (TokenTree::Ident(name), true) = (token, is_first) {
                            names.push(name);
                        }
                        is_first = is_comma;
                    }
                }
                (TokenTree::Group(group), false) => root_names(group.stream(), depth, names),
                _ => {}
            },
        }
    }
}
