//! `cargo xtask lint-naming`: CONVENTIONS.md, checked on the syntax tree.

mod cycle;
mod exception;
mod finding;
#[cfg(test)]
mod fixtures;
mod layer;
mod name;
mod object;
mod pair;
mod platform;
mod source;
mod verb;

use std::fs;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use cargo_metadata::Package;
use walkdir::WalkDir;

use self::finding::Finding;
use self::source::Source;
use crate::workspace::Workspace;

pub fn run(workspace: &Workspace) -> Result<()> {
    let mut count = 0;
    for package in workspace.packages() {
        let manifest = package.manifest_path.as_std_path();
        let directory = manifest.parent().context("a manifest has no directory")?;
        let shown = directory.strip_prefix(workspace.root()).unwrap_or(directory);
        let layers = check_manifest(workspace, package)?;
        let names = check_crate(&package.name, read_sources(&directory.join("src"))?);
        layers.iter().for_each(|finding| println!("{}", finding.render(shown)));
        names.iter().for_each(|finding| println!("{}", finding.render(&shown.join("src"))));
        count += layers.len() + names.len();
    }
    ensure!(count == 0, "lint-naming: {count} finding(s); CONVENTIONS.md explains the rules");
    println!("lint-naming: {} crates, no findings", workspace.packages().len());
    Ok(())
}

fn check_manifest(workspace: &Workspace, package: &Package) -> Result<Vec<Finding>> {
    let is_member = |name: &&str| workspace.packages().iter().any(|member| member.name == *name);
    let dependencies = package.dependencies.iter().map(|dependency| dependency.name.as_str());
    let manifest = fs::read_to_string(&package.manifest_path)?;
    Ok(layer::check(&package.name, dependencies.filter(is_member).collect(), &manifest))
}

fn read_sources(src: &Path) -> Result<Vec<Source>> {
    let mut sources = Vec::new();
    if !src.is_dir() {
        return Ok(sources);
    }
    for entry in WalkDir::new(src).sort_by_file_name() {
        let path = entry?.into_path();
        if path.extension().is_some_and(|extension| extension == "rs") {
            let context = || format!("cannot read {}", path.display());
            let text = fs::read_to_string(&path).with_context(context)?;
            sources.push(Source::parse(path.strip_prefix(src)?, &text).with_context(context)?);
        }
    }
    Ok(sources)
}

fn check_crate(package: &str, mut sources: Vec<Source>) -> Vec<Finding> {
    source::forget_test_modules(&mut sources);
    let objects = object::find(&sources);
    let mut findings = object::check(&objects);
    findings.extend(pair::check(&sources, &objects));
    findings.extend(cycle::check(package, &sources));
    findings.extend(sources.iter().flat_map(|source| name::check(source, &objects)));
    for source in &sources {
        findings.extend(platform::check(package, source));
        exception::apply(source, &mut findings);
    }
    findings.sort();
    findings
}
