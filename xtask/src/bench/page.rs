//! The table in docs/performance.md.

use std::fs;

use anyhow::{Context, Result};

use super::comparison::Comparison;
use super::point::Point;
use super::sample::{HOP_TOLERANCE, Sample};

const START: &str = "<!-- bench:start -->";
const END: &str = "<!-- bench:end -->";
pub const HEADER: &str = "\
| Test | efa-rs | libfabric shm | Times faster | Bare ring | Hop, ns | Pairs |
| --- | ---: | ---: | ---: | ---: | ---: | ---: |";

pub fn row(Comparison { point, pair_count, median, ring }: &Comparison) -> String {
    let name = point.name();
    let Some(pair) = median else {
        return format!("| `{name}` | | | | | never alike | 0 |");
    };
    let (ours, shm, ratio) = (figure(*point, &pair.ours), figure(*point, &pair.shm), pair.ratio());
    let ring = ring.as_ref().map(|ring| figure(*point, ring)).unwrap_or_default();
    let hops = [&pair.ours.hop_ns[..], &pair.shm.hop_ns].concat();
    let hop = match hops.len() {
        0 => String::new(),
        count => format!("{:.0}", hops.iter().sum::<f64>() / count as f64),
    };
    format!("| `{name}` | {ours} | {shm} | {ratio:.2} | {ring} | {hop} | {pair_count} |")
}

fn figure(point: Point, Sample { ns, rss_first_kib, .. }: &Sample) -> String {
    match point.test {
        _ if point.is_stream() && point.size <= 256 && *ns > 1e3 => format!("{:.2} M/s", 1e3 / ns),
        _ if point.is_stream() && point.size <= 256 => format!("{:.1} M/s", 1e3 / ns),
        _ if point.is_stream() => format!("{:.1} GB/s", point.size as f64 / ns),
        "startup" => format!("{:.1} ms, {:.1} MiB", ns / 1e6, rss_first_kib / 1024.0),
        _ if *ns < 1e4 => format!("{ns:.0} ns"),
        _ => format!("{:.1} us", ns / 1e3),
    }
}

/// The hardware and the versions behind `rows`.
pub fn caption(rows: &[Comparison], rounds: usize) -> String {
    let cpus = fs::read_to_string("/proc/cpuinfo").unwrap_or_default();
    let model = cpus.lines().find_map(|line| line.strip_prefix("model name")?.split_once(": "));
    let system = rustix::system::uname();
    let cpu = model.map_or(system.machine().to_string_lossy(), |(_, name)| name.into());
    let library = rows.iter().find_map(|row| Some(row.median.as_ref()?.shm.lib.as_str()));
    format!(
        "{cpu}, Linux {}; efa-rs {} and `shm`, both in libfabric {}.\n\
         `cargo xtask bench --rounds {rounds}`; each row is the median pair, \
         with hops within a factor of {HOP_TOLERANCE}.",
        system.release().to_string_lossy(),
        env!("CARGO_PKG_VERSION"),
        library.unwrap_or("of unknown version"),
    )
}

/// `page` with new figures between its markers.
pub fn rewrite(page: &str, rows: &[Comparison], caption: &str) -> Result<String> {
    let table = rows.iter().map(row).collect::<Vec<_>>().join("\n");
    let chart = "![Latency and bandwidth by size, matching by depth](performance.svg)";
    replace(page, &format!("{chart}\n\n{HEADER}\n{table}\n\n{caption}"))
}

/// `page` with `text` between its markers.
pub fn replace(page: &str, text: &str) -> Result<String> {
    let (before, rest) = page.split_once(START).context(format!("the page lacks {START}"))?;
    let (_, after) = rest.split_once(END).context(format!("the page lacks {END}"))?;
    Ok(format!("{before}{START}\n{text}\n{END}{after}"))
}

#[test]
fn only_the_text_between_the_markers_changes() {
    let point = Point { test: "bw", size: 1024 };
    let rows = [super::comparison::tests::replay(point, 1, &[(128, 24, 24), (512, 26, 26)])];
    let page = rewrite(&format!("a\n{START}\nstale\n{END}\nz"), &rows, "caption").unwrap();
    assert!(page.starts_with("a\n") && page.ends_with("\nz") && !page.contains("stale"));
    assert!(
        page.contains("| `bw 1k` | 8.0 GB/s | 2.0 GB/s | 4.00 | 20.5 GB/s | 25 | 1 |"),
        "{page}"
    );
    assert_eq!(rewrite(&page, &rows, "caption").unwrap(), page);
    assert!(rewrite("no markers", &rows, "caption").is_err());
}
