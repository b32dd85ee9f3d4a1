//! Which types are objects, and the rules for where they live.

use std::ptr;

use heck::ToSnakeCase;

use super::finding::{Finding, Rule};
use super::source::{Impl, Name, Source};
use super::verb;

/// A type with a lifecycle verb, a `Drop` or a pool.
pub struct Object<'a> {
    pub name: &'a Name,
    home: &'a Source,
    impls: Vec<(&'a Source, &'a Impl)>,
}

impl<'a> Object<'a> {
    pub fn methods(&self) -> impl Iterator<Item = (&'a Source, &'a Name)> {
        self.impls.iter().flat_map(|&(at, block)| block.methods.iter().map(move |name| (at, name)))
    }

    /// `shm/qp.rs` is named after `Qp` and after `ShmQp`.
    fn names_its_file(&self) -> bool {
        let module = self.home.module();
        let words: Vec<_> = module.iter().map(|word| word.to_string_lossy()).collect();
        (0..words.len()).any(|from| words[from..].join("_") == self.noun())
    }

    pub fn noun(&self) -> String {
        self.name.text.to_snake_case()
    }
}

pub fn find(sources: &[Source]) -> Vec<Object<'_>> {
    let mut objects = Vec::new();
    for (home, name) in sources.iter().flat_map(|at| at.types.iter().map(move |name| (at, name))) {
        let is_meant = |at: &Source, used: &Name| {
            used.text == name.text && resolve(sources, at, used).is_some_and(|s| ptr::eq(s, home))
        };
        let impls: Vec<_> = (sources.iter())
            .flat_map(|at| at.impls.iter().map(move |block| (at, block)))
            .filter(|(at, block)| is_meant(at, &block.owner))
            .collect();
        let is_pooled = sources.iter().any(|at| at.pooled.iter().any(|used| is_meant(at, used)));
        let has_lifecycle = impls.iter().any(|(_, block)| lifecycle(block).next().is_some());
        // A type may be declared once for each platform.
        let is_first = home.types.iter().all(|t| t.text != name.text || t.line >= name.line);
        if is_first && (is_pooled || has_lifecycle) {
            objects.push(Object { name, home, impls });
        }
    }
    objects
}

/// Of the files that declare a type of this name, the one nearest to `at` in the module tree.
fn resolve<'a>(sources: &'a [Source], at: &Source, used: &Name) -> Option<&'a Source> {
    let from = at.module();
    let declaring = sources.iter().filter(|s| s.types.iter().any(|name| name.text == used.text));
    declaring.max_by_key(|source| {
        let module = source.module();
        let shared = module.iter().zip(&from).take_while(|(a, b)| a == b).count();
        (ptr::eq(*source, at), shared, from.starts_with(&module))
    })
}

fn lifecycle(block: &Impl) -> impl Iterator<Item = &Name> {
    block
        .methods
        .iter()
        .filter(|name| block.is_drop || verb::is_lifecycle(verb::action(&name.text)))
}

pub fn check(objects: &[Object]) -> Vec<Finding> {
    let files = objects.iter().filter_map(|object| check_file(object, objects));
    files.chain(objects.iter().flat_map(check_impls)).collect()
}

fn check_file(object: &Object, objects: &[Object]) -> Option<Finding> {
    let Name { text, line } = object.name;
    let path = &object.home.path;
    let mut neighbours = objects.iter().filter(|other| ptr::eq(other.home, object.home));
    let fix = format!("move it to {}.rs", object.noun());
    match neighbours.find(|other| other.names_its_file()) {
        Some(owner) if ptr::eq(owner, object) => None,
        Some(owner) => {
            let problem = format!("`{text}` is an object in the file of `{}`", owner.name.text);
            Some(Rule::OneObject.at(path, *line, problem, fix))
        }
        None => {
            let problem = format!("`{text}` is an object, and its file is not named after it");
            Some(Rule::FileName.at(path, *line, problem, fix))
        }
    }
}

fn check_impls(object: &Object) -> Vec<Finding> {
    let (name, file) = (&object.name.text, object.home.path.display());
    let module = object.home.module();
    let mut findings = Vec::new();
    for (at, block) in object.impls.iter().filter(|(at, _)| !ptr::eq(*at, object.home)) {
        for method in lifecycle(block) {
            let problem = format!("`{name}::{}` is outside its object's file", method.text);
            let fix = format!("move it to {file}");
            findings.push(Rule::LifecycleHome.at(&at.path, method.line, problem, fix));
        }
        if !block.is_drop && !at.module().starts_with(&module) {
            let problem = format!("`impl {name}` is away from its object");
            let fix = format!("move it to {file} or {}/<aspect>.rs", module.display());
            findings.push(Rule::ObjectHome.at(&at.path, block.owner.line, problem, fix));
        }
    }
    findings
}
