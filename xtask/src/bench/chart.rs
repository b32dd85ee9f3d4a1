//! docs/reference/performance.svg: a panel for each test that has sizes.

use anyhow::Result;
use plotters::coord::Shift;
use plotters::prelude::*;

use super::comparison::Comparison;
use super::point::{Peer, Test, short};
use super::sample::Sample;

/// The test, its title and its horizontal axis.
const PANELS: [(Test, &str, &str); 4] = [
    (Test::Lat, "Latency, ns (lower is better)", "message bytes"),
    (Test::Bw, "Bandwidth, GB/s (higher is better)", "message bytes"),
    (Test::Posted, "Matching a posted receive, ns", "receives waiting"),
    (Test::Unexpected, "Matching an unexpected message, ns", "messages waiting"),
];

type Pick = fn(&Comparison) -> Option<&Sample>;

const LINES: [(&str, RGBColor, Pick); 3] = [
    ("efa-rs", RGBColor(213, 94, 0), |row| Some(&row.median.as_ref()?.ours)),
    ("libfabric shm", RGBColor(0, 114, 178), |row| Some(&row.median.as_ref()?.peer)),
    ("bare ring", RGBColor(150, 150, 150), |row| row.floor.as_ref()),
];

pub fn draw(rows: &[Comparison]) -> Result<String> {
    let mut svg = String::new();
    {
        let canvas = SVGBackend::with_string(&mut svg, (960, 640)).into_drawing_area();
        canvas.fill(&WHITE)?;
        for (area, panel) in canvas.split_evenly((2, 2)).iter().zip(PANELS) {
            draw_panel(area, panel, rows)?;
        }
        canvas.present()?;
    }
    Ok(svg)
}

/// The base-2 logarithm of each size, and the figure there.
fn line(rows: &[Comparison], test: Test, pick: Pick) -> Vec<(f64, f64)> {
    let point = |row: &Comparison| {
        let (size, ns) = (row.point.size as f64, pick(row)?.cost);
        Some((size.log2(), if test == Test::Bw { size / ns } else { ns }))
    };
    let rows = rows.iter().filter(|row| (row.point.test, row.point.peer) == (test, Peer::Shm));
    let mut points: Vec<_> = rows.filter_map(point).collect();
    points.sort_by(|a, b| a.0.total_cmp(&b.0));
    points
}

fn draw_panel(
    area: &DrawingArea<SVGBackend, Shift>,
    (test, title, axis): (Test, &str, &str),
    rows: &[Comparison],
) -> Result<()> {
    let lines = LINES.map(|(name, colour, pick)| (name, colour, line(rows, test, pick)));
    let (xs, ys): (Vec<f64>, Vec<f64>) = lines.iter().flat_map(|line| line.2.clone()).unzip();
    let bound = |pick| xs.iter().copied().reduce(pick);
    let [Some(left), Some(right)] = [f64::min, f64::max].map(bound) else { return Ok(()) };
    let low = ys.iter().copied().fold(f64::MAX, f64::min);
    let high = ys.iter().copied().fold(0.0, f64::max);
    let mut chart = ChartBuilder::on(area)
        .caption(title, ("sans-serif", 18))
        .margin(16)
        .x_label_area_size(40)
        .y_label_area_size(56)
        .build_cartesian_2d(left..right, (low / 2.0..high * 2.0).log_scale())?;
    (chart
        .configure_mesh()
        .light_line_style(TRANSPARENT)
        .label_style(("sans-serif", 14))
        .x_desc(axis))
    .x_labels(12)
    .x_label_formatter(&|power| short(power.exp2().round() as usize))
    .y_label_formatter(&|value| (*value as f32).to_string())
    .draw()?;
    for (name, colour, points) in lines.into_iter().filter(|line| !line.2.is_empty()) {
        let style = colour.filled().stroke_width(2);
        (chart.draw_series(LineSeries::new(points, style).point_size(2))?.label(name))
            .legend(move |(x, y)| PathElement::new([(x, y), (x + 18, y)], style));
    }
    let mut legend = chart.configure_series_labels();
    let corner = if test == Test::Bw {
        SeriesLabelPosition::LowerRight
    } else {
        SeriesLabelPosition::UpperLeft
    };
    legend.position(corner).label_font(("sans-serif", 14));
    Ok(legend.background_style(WHITE.mix(0.8)).draw()?)
}

#[test]
fn every_panel_has_a_line_for_each_contender() {
    let measure =
        |point| super::comparison::tests::replay(point, 1, &[(90, 25, 25), (400, 25, 25)]);
    let rows: Vec<_> = super::plan::points().into_iter().map(measure).collect();
    let svg = draw(&rows).unwrap();
    assert_eq!(LINES.map(|(name, ..)| svg.matches(name).count()), [4, 4, 4]);
    assert_eq!(line(&rows, Test::Bw, LINES[1].2)[..2], [(3.0, 0.02), (4.0, 0.04)]);
}
