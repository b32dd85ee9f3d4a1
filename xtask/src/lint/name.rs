//! The rules that read one name at a time.

use std::ptr;

use heck::{ToShoutySnakeCase, ToSnakeCase};

use super::finding::{Finding, Rule};
use super::object::Object;
use super::source::{Name, Source};
use super::verb::{self, FORBIDDEN};

/// How the symbols begin whose names libfabric and rdma-core dictate.
const ABI_PREFIXES: [&str; 3] = ["fi_", "ibv_", "efadv_"];

/// The rule, the problem and the fix.
type Verdict = Option<(Rule, String, String)>;

pub fn check(source: &Source, objects: &[Object]) -> Vec<Finding> {
    let methods = source.impls.iter().flat_map(|block| &block.methods);
    let functions = methods.chain(source.traits.iter().flatten()).chain(&source.functions);
    let of_objects =
        objects.iter().flat_map(Object::methods).filter(|(at, _)| ptr::eq(*at, source));
    let verdicts = (functions.map(|name| (name, function(&name.text, objects))))
        .chain(of_objects.map(|(_, name)| (name, object_method(&name.text))))
        .chain(source.exports.iter().map(|name| (name, export(&name.text))))
        .chain(source.statics.iter().map(|name| (name, global(&name.text))))
        .chain(source.constants.iter().map(|name| (name, constant(&name.text))));
    let finding = |(name, verdict): (&Name, Verdict)| {
        verdict.map(|(rule, problem, fix)| rule.at(&source.path, name.line, problem, fix))
    };
    verdicts.filter_map(finding).collect()
}

fn function(name: &str, objects: &[Object]) -> Verdict {
    let is_object = |noun: &str| objects.iter().any(|object| object.noun() == noun);
    let (first, rest) = verb::action(name).split_once('_')?;
    let is_verb = verb::is_lifecycle(first) || first == "create" || first == "destroy";
    // `new` and `free` are adjectives too, as in `free_slots`.
    if is_verb || FORBIDDEN.contains(&first) && is_object(rest) {
        let action = proper(first);
        let fix = format!("name it `{rest}_{action}`, or `{action}` on the object itself");
        return Some((Rule::ObjectFirst, format!("`{name}` puts the action first"), fix));
    }
    let (noun, last) = name.rsplit_once('_')?;
    if is_object(noun) { object_method(last) } else { None }
}

fn object_method(name: &str) -> Verdict {
    let action = verb::action(name);
    let fix = match proper(action) {
        _ if !FORBIDDEN.contains(&action) => return None,
        "open" => "use `open` (large), `alloc` (pooled) or `construct` (part of an owner)",
        _ => "use `close` (large), `release` (pooled) or `Drop` (part of an owner)",
    };
    Some((Rule::ForbiddenVerb, format!("`{action}` is not a verb for an object"), fix.into()))
}

fn proper(verb: &str) -> &str {
    match verb {
        "new" | "create" => "open",
        "destroy" | "free" => "close",
        other => other,
    }
}

fn export(name: &str) -> Verdict {
    if ABI_PREFIXES.iter().any(|prefix| name.trim_start_matches('_').starts_with(prefix)) {
        return None;
    }
    let parts = name.strip_prefix("efa_").and_then(|rest| rest.split_once('_'));
    match parts {
        Some((object, action)) if !verb::is_lifecycle(object) && !FORBIDDEN.contains(&object) => {
            object_method(action)
        }
        _ => {
            let problem = format!("`{name}` is exported to C, and no ABI dictates its name");
            Some((Rule::ExportName, problem, "name it `efa_<object>_<action>`".into()))
        }
    }
}

fn global(name: &str) -> Verdict {
    let rest = name.strip_prefix("g_");
    rest.is_none_or(|rest| rest.contains(char::is_uppercase)).then(|| {
        let fix = format!("name it `g_{}`", name.to_snake_case().trim_start_matches("g_"));
        (Rule::StaticName, format!("the static `{name}` is not `g_lower_case`"), fix)
    })
}

fn constant(name: &str) -> Verdict {
    name.contains(char::is_lowercase).then(|| {
        let fix = format!("name it `{}`", name.to_shouty_snake_case());
        (Rule::ConstName, format!("the constant `{name}` is not `UPPER_CASE`"), fix)
    })
}
