//! The FILTER argument: a substring, in any case and spacing.

#[derive(Clone, Default)]
pub struct Filter(String);

impl From<&str> for Filter {
    fn from(text: &str) -> Self {
        Self(text.split_whitespace().collect::<Vec<_>>().join(" ").to_lowercase())
    }
}

impl Filter {
    /// The items whose name matches, which must be at least one.
    pub fn select<T>(&self, items: Vec<T>, name: impl Fn(&T) -> String) -> anyhow::Result<Vec<T>> {
        let names: Vec<_> = items.iter().map(&name).collect();
        let matches = |item: &T| name(item).to_lowercase().contains(&self.0);
        let chosen: Vec<_> = items.into_iter().filter(matches).collect();
        anyhow::ensure!(
            !chosen.is_empty(),
            "`{}` is in none of:\n  {}",
            self.0,
            names.join("\n  ")
        );
        Ok(chosen)
    }
}

#[test]
fn a_filter_ignores_case_and_spacing_and_must_match() {
    let select =
        |text| Filter::from(text).select(vec!["shm tagged", "sim tagged"], |n| (*n).into());
    assert_eq!(select(" SHM  Tag").unwrap(), ["shm tagged"]);
    assert_eq!(select("").unwrap().len(), 2);
    assert!(select("udp").unwrap_err().to_string().contains("sim tagged"));
}
