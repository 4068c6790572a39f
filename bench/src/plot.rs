//! The distributions of lateness, idle and under each load, as an SVG.

use std::path::Path;

use anyhow::{Context, Result};
use plotters::coord::Shift;
use plotters::prelude::*;

use crate::measure::quantile;
use crate::row::{FLOOR, Results, Row, Sample};

/// Starts the name of each figure that is only for the plot.
pub const PREFIX: &str = "percentile ";
const PANELS: [(&str, &str); 4] = [
    ("idle", "An idle loop"),
    ("part-busy", "A server that wakes for 12,500 requests a second"),
    ("tcp-flood", "Flooded with lines over TCP"),
    ("udp-flood-1200", "Flooded with datagrams over UDP"),
];
/// These are there to judge the others by, and are not drawn.
const CONTROLS: [&str; 2] = [FLOOR, "no spinning"];
/// In µs. A timer that was early is drawn at the left edge.
const LEAST: f64 = 0.1;
const MOST: f64 = 100_000.0;
/// Grey, Okabe and Ito's colours, and three of Tol's, all chosen for the colour-blind. A contender
/// has the colour of the longest of these names that starts its own.
const COLOURS: [(&str, RGBColor); 11] = [
    ("punctual", RGBColor(0, 114, 178)),
    ("punctual exact", RGBColor(86, 180, 233)),
    ("punctual through a Handle", RGBColor(153, 153, 153)),
    ("bare", RGBColor(0, 0, 0)),
    ("tokio", RGBColor(213, 94, 0)),
    ("tokio with a timerfd", RGBColor(136, 34, 85)),
    ("Asio", RGBColor(153, 153, 51)),
    ("compio", RGBColor(51, 34, 136)),
    ("calloop", RGBColor(0, 158, 115)),
    ("libuv", RGBColor(204, 121, 167)),
    ("libevent", RGBColor(230, 159, 0)),
];

pub fn percentiles(late_micros: &[f64]) -> Sample {
    let at = |percent| quantile(late_micros.to_vec(), f64::from(percent) / 100.0);
    (1..100).map(|percent| (format!("{PREFIX}{percent}"), at(percent))).collect()
}

pub fn lateness(rows: &[Row], results: &Results, path: &Path) -> Result<()> {
    let whole = SVGBackend::new(path, (960, 808)).into_drawing_area();
    whole.fill(&WHITE)?;
    let (panels, key) = whole.split_vertically(720);
    let mut drawn = Vec::new();
    for ((name, title), area) in PANELS.into_iter().zip(panels.split_evenly((2, 2))) {
        let row = rows.iter().find(|row| row.name == name);
        let row = row.with_context(|| format!("the plot needs the {name} row"))?;
        drawn.extend(panel(&area, title, row, results)?);
    }
    legend(&key, &drawn)?;
    Ok(whole.present()?)
}

type Area<'a> = DrawingArea<SVGBackend<'a>, Shift>;

/// Returns the names in `COLOURS` that it used.
fn panel(area: &Area<'_>, title: &str, row: &Row, results: &Results) -> Result<Vec<&'static str>> {
    let mut chart = ChartBuilder::on(area)
        .caption(title, ("sans-serif", 20))
        .margin(12)
        .margin_right(28)
        .x_label_area_size(44)
        .y_label_area_size(54)
        .build_cartesian_2d((LEAST..MOST).log_scale(), 0..100)?;
    let time = |&micros: &f64| match micros {
        ..999.0 => format!("{micros:.*} µs", usize::from(micros < 0.5)),
        _ => format!("{:.0} ms", micros / 1e3),
    };
    chart
        .configure_mesh()
        .max_light_lines(0)
        .label_style(("sans-serif", 15))
        .x_label_formatter(&time)
        .x_desc("lateness")
        .y_labels(6)
        .y_desc("% of timers fired")
        .draw()?;
    let mut drawn = Vec::new();
    for contender in results.names(row) {
        let late = |percent| results.median(row.name, contender, &format!("{PREFIX}{percent}"));
        // A contender with no timer has no lateness.
        if late(50).is_nan() || CONTROLS.contains(&contender) {
            continue;
        }
        let colours = COLOURS.into_iter().filter(|it| contender.starts_with(it.0));
        let longest = colours.max_by_key(|it| it.0.len());
        let (name, colour) = longest.with_context(|| format!("{contender} has no colour"))?;
        let points = (1..100).map(|percent| (late(percent).clamp(LEAST, MOST), percent));
        chart.draw_series(LineSeries::new(points, stroke(name, colour)))?;
        drawn.push(name);
    }
    Ok(drawn)
}

fn legend(area: &Area<'_>, drawn: &[&str]) -> Result<()> {
    const COLUMNS: i32 = 4;
    let entries = COLOURS.into_iter().filter(|it| drawn.contains(&it.0));
    for (index, (name, colour)) in (0..).zip(entries) {
        let (x, y) = (24 + 236 * (index % COLUMNS), 16 + 24 * (index / COLUMNS));
        area.draw(&PathElement::new([(x, y), (x + 24, y)], stroke(name, colour)))?;
        area.draw(&Text::new(name, (x + 30, y - 6), ("sans-serif", 17)))?;
    }
    Ok(())
}

fn stroke(name: &str, colour: RGBColor) -> ShapeStyle {
    colour.stroke_width(if name.starts_with("punctual") { 4 } else { 2 })
}
