//! Micro-benchmarks: `cargo bench -p efa-benches`.
