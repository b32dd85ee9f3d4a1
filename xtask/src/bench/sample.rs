//! The result of one run of peerbench or ring.

use anyhow::{Context, Result, ensure};
use serde::Deserialize;

/// How far cache-line times may differ between runs that are compared.
pub const HOP_TOLERANCE: f64 = 1.5;

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct Sample {
    pub ns: f64,
    /// Empty for `startup`, which does not depend on it.
    pub hop_ns: Vec<f64>,
    pub lib: String,
    pub rss_first_kib: f64,
    total_us: f64,
}

impl Sample {
    pub fn parse(line: &str) -> Result<Self> {
        let context = || format!("not a measurement: {line}");
        let mut sample: Self = serde_json::from_str(line).with_context(context)?;
        sample.ns = sample.ns.max(sample.total_us * 1e3);
        ensure!(sample.ns > 0.0, context());
        Ok(sample)
    }
}

/// Whether the cores were equally far apart throughout these runs.
pub fn alike(samples: &[&Sample]) -> bool {
    let hops = || samples.iter().flat_map(|sample| &sample.hop_ns);
    hops().all(|a| hops().all(|b| *a <= b * HOP_TOLERANCE))
}

#[test]
fn recorded_lines_parse_and_a_skip_does_not() {
    let lat =
        r#"{"test":"lat","size":8,"lib":"2.6","ns":557.7,"p99_ns":1354.9,"hop_ns":[134,139]}"#;
    let lat = Sample::parse(lat).unwrap();
    assert_eq!((lat.ns, lat.hop_ns), (557.7, vec![134.0, 139.0]));
    let startup = r#"{"test":"startup","n":1,"total_us":5503.5,"rss_first_kib":5872}"#;
    assert_eq!(Sample::parse(startup).unwrap().ns, 5_503_500.0);
    assert!(Sample::parse(r#"{"test":"lat","size":8,"skipped":"no such provider"}"#).is_err());
}
