//! Checks the `FI_EFA_*` variables.

use std::env;

use efa_rdm::Settings;

use super::finding::Finding;

const CHECK: &str = "settings";
const PREFIX: &str = "FI_EFA_";
/// The similarity of one typo in seven letters. The C provider's own names are all less similar.
const MIN_SIMILARITY: f64 = 0.85;

pub fn check() -> Vec<Finding> {
    let set = env::vars_os().filter(|(_, value)| !value.is_empty());
    let names = set.filter_map(|(name, _)| name.into_string().ok());
    let mut names: Vec<_> = names.filter(|name| name.to_uppercase().starts_with(PREFIX)).collect();
    names.sort();
    let is_known = |name: &String| Settings::ALL.iter().any(|setting| setting.variable == name);
    let (known, unknown): (Vec<_>, Vec<_>) = names.into_iter().partition(is_known);
    let mut warnings = Vec::new();
    let mut warn =
        |warning| warnings.push(Finding::warn(CHECK, warning, "Correct it, or unset it."));
    let values = match Settings::from_lookup_with(&|name| env::var_os(name), &mut warn) {
        Err(error) => Finding::fail(CHECK, error, "Correct it, or unset it."),
        Ok(_) if known.is_empty() => Finding::ok(CHECK, "all have their defaults"),
        Ok(_) => Finding::ok(CHECK, Vec::from_iter(known.iter().map(assignment)).join(" ")),
    };
    [values].into_iter().chain(warnings).chain(unknown.iter().map(|name| ignored(name))).collect()
}

fn assignment(name: &String) -> String {
    format!("{name}={}", env::var_os(name).unwrap_or_default().to_string_lossy().trim())
}

fn ignored(name: &str) -> Finding {
    let advice = match suggestion(name) {
        Some(meant) => format!("Did you mean {meant}?"),
        None => "Unset it, unless libfabric's own provider needs it too.".to_owned(),
    };
    Finding::warn(CHECK, format_args!("{name} has no effect on efa-rs"), advice)
}

fn suggestion(name: &str) -> Option<&'static str> {
    let name = name.to_uppercase();
    let similarity = |known: &str| {
        let [name, known] = [&*name, known].map(|it| it.trim_start_matches(PREFIX));
        strsim::normalized_damerau_levenshtein(name, known)
    };
    let known = Settings::ALL.iter().map(|setting| setting.variable);
    known
        .filter(|it| similarity(it) >= MIN_SIMILARITY)
        .max_by(|a, b| similarity(a).total_cmp(&similarity(b)))
}

#[test]
fn only_a_typo_gets_a_suggestion() {
    assert_eq!(suggestion("FI_EFA_BACKND"), Some("FI_EFA_BACKEND"));
    assert_eq!(suggestion("fi_efa_rx_size"), Some("FI_EFA_RX_SIZE"));
    assert_eq!(
        ["FI_EFA_SHM_AV_SIZE", "FI_EFA_SHM_CQ_READ_SIZE", "FI_EFA_"].map(suggestion),
        [None; 3]
    );
}
