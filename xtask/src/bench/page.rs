//! The tables in docs/reference/performance.md.

use std::fs;

use anyhow::{Context, Result};

use super::comparison::Comparison;
use super::plan;
use super::point::{Point, Test};
use super::sample::Sample;
use super::target::{Goal, Target};

const START: &str = "<!-- bench:start -->";
const END: &str = "<!-- bench:end -->";
const CHART: &str = "![Latency and bandwidth by size, matching by depth](performance.svg)";
const TARGETS: &str = "\
| Measure | efa-rs | Peer | Floor | Hop, ns | Ratio | Target | Result |
| --- | ---: | --- | ---: | ---: | ---: | ---: | --- |";
pub const HEADER: &str = "\
| Test | efa-rs | Peer | Floor | Hop, ns | Ratio |
| --- | ---: | --- | ---: | ---: | ---: |";

pub fn row(row: &Comparison) -> String {
    format!("| `{}` | {} |", row.point.label(), cells(row))
}

/// The table of the targets whose points are all in `rows`, if there are any.
pub fn targets(rows: &[Comparison]) -> Option<String> {
    let line = |target: &Target| {
        let (worst, verdict) = target.judge(rows)?;
        let mut measure = target.measure.to_owned();
        if let Goal::Mean(least) = target.goal {
            let mean = (target.mean(rows) * 100.0).floor() / 100.0;
            let peers = "the better of UCX and libfabric shm";
            return Some(format!(
                "\n| {measure} | | {peers} | | | {mean:.2} | mean ≥ {least} | {verdict} |"
            ));
        }
        if target.points.iter().any(|point| point.label() != worst.point.label()) {
            measure += &format!(": `{}`", worst.point.label());
        }
        let goal = match target.goal {
            Goal::Ratio(least) | Goal::Mean(least) => format!("ratio ≥ {least}"),
            Goal::AtMost(most) => format!("≤ {most}"),
        };
        Some(format!("\n| {measure} | {} | {goal} | {verdict} |", cells(worst)))
    };
    let lines: String = plan::targets().iter().filter_map(line).collect();
    (!lines.is_empty()).then(|| format!("{TARGETS}{lines}"))
}

fn cells(Comparison { point, median, floor }: &Comparison) -> String {
    let name = point.peer.name();
    let Some(pair) = median else {
        return format!("| {name} | | too few pairs |");
    };
    let ours = figure(*point, &pair.ours);
    let peer = figure(point.for_peer(), &pair.peer);
    let floor = floor.as_ref().map(|floor| figure(*point, floor)).unwrap_or_default();
    let hops = [&pair.ours.hop_ns[..], &pair.peer.hop_ns].concat();
    let hop = match hops.len() {
        0 => String::new(),
        count => format!("{:.0}", hops.iter().sum::<f64>() / count as f64),
    };
    // Rounded down, so that a miss never reads as the target.
    let ratio = (pair.ratio() * 100.0).floor() / 100.0;
    format!("{ours} | {peer}, {name} | {floor} | {hop} | {ratio:.2}")
}

fn figure(Point { test, size, .. }: Point, &Sample { cost, .. }: &Sample) -> String {
    match test {
        Test::Instructions(_) => format!("{cost} instructions"),
        Test::Memory => format!("{:.1} MiB", cost / 1024.0),
        Test::Startup => format!("{:.1} ms", cost / 1e6),
        _ if test.is_stream() && size > 256 => format!("{:.1} GB/s", size as f64 / cost),
        _ if test.is_stream() && cost > 1e3 => format!("{:.2} M/s", 1e3 / cost),
        _ if test.is_stream() => format!("{:.1} M/s", 1e3 / cost),
        _ if cost < 1e4 => format!("{cost:.0} ns"),
        _ => format!("{:.1} us", cost / 1e3),
    }
}

/// The hardware and the command.
pub fn caption(rounds: usize, versions: &str) -> String {
    let cpus = fs::read_to_string("/proc/cpuinfo").unwrap_or_default();
    let model = cpus.lines().find_map(|line| line.strip_prefix("model name")?.split_once(": "));
    let system = rustix::system::uname();
    let cpu = model.map_or(system.machine().to_string_lossy(), |(_, name)| name.into());
    let (linux, ours) = (system.release().to_string_lossy(), env!("CARGO_PKG_VERSION"));
    format!(
        "`cargo xtask bench --rounds {rounds}` on {cpu}, Linux {linux}; efa-rs {ours}, {versions}."
    )
}

/// `page` with new figures between its markers.
pub fn rewrite(page: &str, rows: &[Comparison], caption: &str) -> Result<String> {
    let (before, rest) = page.split_once(START).context(format!("the page lacks {START}"))?;
    let (_, after) = rest.split_once(END).context(format!("the page lacks {END}"))?;
    let (targets, others) = (targets(rows).unwrap_or_default(), plan::others());
    let others = rows.iter().filter(|row| others.contains(&row.point));
    let others = others.map(row).collect::<Vec<_>>().join("\n");
    let text = [caption, &targets, CHART, "Without a target:", HEADER].join("\n\n");
    Ok(format!("{before}{START}\n{text}\n{others}\n{END}{after}"))
}

#[test]
fn every_row_is_written_and_only_between_the_markers() {
    let measure =
        |point| super::comparison::tests::replay(point, 1, &[(8192, 24, 24), (20480, 26, 26)]);
    let rows: Vec<_> = plan::points().into_iter().map(measure).collect();
    let page = rewrite(&format!("a\n{START}\nstale\n{END}\nz"), &rows, "caption").unwrap();
    assert!(page.starts_with("a\n") && page.ends_with("\nz") && !page.contains("stale"));
    let line = "| `udp`, 64 KiB bandwidth | 8.0 GB/s | 3.2 GB/s, libfabric tcp, MTU 65536 | 16.0 GB/s | 25 | 2.50 | \
                ratio ≥ 1.5 | met |";
    assert!(page.contains(line), "{page}");
    assert_eq!(page.matches("\n| ").count(), plan::targets().len() + plan::others().len() + 4);
    assert_eq!(rewrite(&page, &rows, "caption").unwrap(), page);
    assert!(rewrite("no markers", &rows, "caption").is_err());
}
