//! A life that one verb begins is ended by its own partner.

use super::finding::{Finding, Rule};
use super::object::Object;
use super::source::{Name, Source};
use super::verb::{self, PAIRS};

/// The functions among which a verb finds its partner: a type's, a trait's or a file's.
type Scope<'a> = Vec<(&'a Source, &'a Name)>;

pub fn check(sources: &[Source], objects: &[Object]) -> Vec<Finding> {
    let mut findings = Vec::new();
    for object in objects {
        findings.extend(check_verbs(&object.methods().collect()));
    }
    for source in sources {
        let functions = scope(source, &source.functions);
        findings.extend(check_verbs(&functions));
        findings.extend(check_nouns(&functions, &functions, "_initialize", "_finalize"));
        let traits = source.traits.iter().map(|methods| scope(source, methods));
        for scope in traits.chain([functions, scope(source, &source.exports)]) {
            findings.extend(check_nouns(&scope, &scope, "_alloc", "_release"));
        }
        for block in &source.impls {
            let siblings = methods_of(sources, &block.owner);
            let methods = scope(source, &block.methods);
            findings.extend(check_nouns(&methods, &siblings, "_alloc", "_release"));
        }
    }
    findings
}

fn scope<'a>(source: &'a Source, names: &'a [Name]) -> Scope<'a> {
    names.iter().map(|name| (source, name)).collect()
}

fn methods_of<'a>(sources: &'a [Source], owner: &Name) -> Scope<'a> {
    let blocks = sources.iter().flat_map(|at| at.impls.iter().map(move |block| (at, block)));
    let blocks = blocks.filter(|(_, block)| block.owner.text == owner.text);
    blocks.flat_map(|(at, block)| scope(at, &block.methods)).collect()
}

fn check_verbs(scope: &Scope) -> Vec<Finding> {
    let find = |verb: &str| scope.iter().find(|(_, name)| verb::action(&name.text) == verb);
    let (mut begins, mut ends) = (Vec::new(), Vec::new());
    for (begin, end) in PAIRS {
        match (find(begin), find(end)) {
            (Some(found), None) => begins.push((found, end)),
            (None, Some(found)) => ends.push((found, begin)),
            _ => {}
        }
    }
    if let ([((_, begin), partner), ..], [((at, end), _), ..]) = (&*begins, &*ends) {
        let problem = format!("`{}` does not undo `{}`", end.text, begin.text);
        let fix = format!("rename it to `{partner}`");
        return vec![Rule::CrossedPair.at(&at.path, end.line, problem, fix)];
    }
    // Dropping stands for `destruct`.
    begins.retain(|(_, partner)| *partner != "destruct");
    begins.iter().chain(&ends).map(|((at, name), partner)| half(at, name, partner)).collect()
}

/// Each `noun{begin}` of `scope` needs a `noun{end}` among `partners`.
fn check_nouns(scope: &Scope, partners: &Scope, begin: &str, end: &str) -> Vec<Finding> {
    let check = |&(at, name): &(&Source, &Name)| {
        let partner = format!("{}{end}", name.text.strip_suffix(begin)?);
        partners.iter().all(|(_, other)| other.text != partner).then(|| half(at, name, &partner))
    };
    scope.iter().filter_map(check).collect()
}

fn half(at: &Source, name: &Name, partner: &str) -> Finding {
    let problem = format!("`{}` has no `{partner}`", name.text);
    Rule::HalfPair.at(&at.path, name.line, problem, format!("add `{partner}` beside it"))
}
