//! The result of one run.

use anyhow::{Context, Result, ensure};
use serde::Deserialize;

/// How far cache-line times may differ between runs that are compared.
const HOP_TOLERANCE: f64 = 1.5;

#[derive(Debug, Deserialize)]
pub struct Sample {
    /// Nanoseconds, instructions or KiB: less is better.
    #[serde(rename = "ns")]
    pub cost: f64,
    /// Empty where the cost does not depend on it.
    pub hop_ns: Vec<f64>,
}

impl Sample {
    pub fn new(cost: f64) -> Result<Self> {
        ensure!(cost.is_normal() && cost > 0.0, "not a measurement: {cost}");
        Ok(Self { cost, hop_ns: Vec::new() })
    }

    /// A line of peerbench or ring.
    pub fn parse(line: &str) -> Result<Self> {
        let context = || format!("not a measurement: {line}");
        let Self { cost, hop_ns } = serde_json::from_str(line).with_context(context)?;
        Ok(Self { hop_ns, ..Self::new(cost)? })
    }
}

/// Whether the cores were equally far apart throughout these runs.
pub fn alike(samples: &[&Sample]) -> bool {
    let hops = || samples.iter().flat_map(|sample| &sample.hop_ns);
    hops().all(|a| hops().all(|b| *a <= b * HOP_TOLERANCE))
}

#[test]
fn a_recorded_line_parses_and_a_skip_does_not() {
    let lat =
        r#"{"test":"lat","size":8,"lib":"2.6","ns":557.7,"p99_ns":1354.9,"hop_ns":[134,139]}"#;
    let lat = Sample::parse(lat).unwrap();
    assert_eq!((lat.cost, lat.hop_ns), (557.7, vec![134.0, 139.0]));
    assert!(Sample::parse(r#"{"test":"lat","size":8,"skipped":"no such provider"}"#).is_err());
}
