//! The lifecycle verbs, and how a function's name uses them.

/// Each verb that begins a life, with the one that ends it.
pub const PAIRS: [(&str, &str); 4] = [
    ("open", "close"),
    ("alloc", "release"),
    ("construct", "destruct"),
    ("initialize", "finalize"),
];

/// Verbs that do not say what kind of life begins or ends.
pub const FORBIDDEN: [&str; 4] = ["new", "create", "destroy", "free"];

/// Words that start a variant of an action, as in `open_with`, and so name no object.
const QUALIFIERS: [&str; 12] =
    ["all", "as", "at", "by", "for", "from", "if", "in", "on", "to", "with", "without"];

pub fn is_lifecycle(word: &str) -> bool {
    PAIRS.iter().any(|&(begin, end)| word == begin || word == end)
}

/// The action of a name, without its variant: `open` for `open_with`.
pub fn action(name: &str) -> &str {
    let mut words = name.split('_');
    match (words.next(), words.next()) {
        (Some(first), Some(second)) if QUALIFIERS.contains(&second) => first,
        _ => name,
    }
}
