//! The distributions of lateness, idle and busy, as an SVG.

use std::path::Path;

use anyhow::{Context, Result};
use plotters::coord::Shift;
use plotters::prelude::*;

use crate::measure::quantile;
use crate::row::{Results, Row, Sample};

/// Starts the name of each figure that is only for the plot.
pub const PREFIX: &str = "percentile ";
const PANELS: [(&str, &str); 2] =
    [("idle", "An idle loop"), ("busy", "A loop saturated by 200 sockets")];
/// In µs. A timer that was early is drawn at the left edge.
const LEAST: f64 = 0.1;
const MOST: f64 = 10_000.0;
/// Okabe and Ito's colours, which the colour-blind can tell apart.
const COLOURS: [RGBColor; 7] = [
    RGBColor(0, 114, 178),
    RGBColor(86, 180, 233),
    RGBColor(0, 0, 0),
    RGBColor(213, 94, 0),
    RGBColor(0, 158, 115),
    RGBColor(204, 121, 167),
    RGBColor(230, 159, 0),
];

pub fn percentiles(late_micros: &[f64]) -> Sample {
    let at = |percent| quantile(late_micros.to_vec(), f64::from(percent) / 100.0);
    (1..100).map(|percent| (format!("{PREFIX}{percent}"), at(percent))).collect()
}

pub fn lateness(rows: &[Row], results: &Results, path: &Path) -> Result<()> {
    let whole = SVGBackend::new(path, (960, 400)).into_drawing_area();
    whole.fill(&WHITE)?;
    let (panels, key) = whole.split_vertically(360);
    for ((name, title), area) in PANELS.into_iter().zip(panels.split_evenly((1, 2))) {
        let row = rows.iter().find(|row| row.name == name);
        let row = row.with_context(|| format!("the plot needs the {name} row"))?;
        panel(&area, title, row, results)?;
        if name == PANELS[0].0 {
            legend(&key, row)?;
        }
    }
    Ok(whole.present()?)
}

type Area<'a> = DrawingArea<SVGBackend<'a>, Shift>;

fn panel(area: &Area<'_>, title: &str, row: &Row, results: &Results) -> Result<()> {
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
    for (index, contender) in row.contenders.iter().enumerate() {
        let late =
            |percent| results.median(row.name, &contender.name, &format!("{PREFIX}{percent}"));
        let points = (1..100).map(|percent| (late(percent).clamp(LEAST, MOST), percent));
        chart.draw_series(LineSeries::new(points, stroke(index, &contender.name)))?;
    }
    Ok(())
}

fn legend(area: &Area<'_>, row: &Row) -> Result<()> {
    let mut x = 70;
    for (index, contender) in row.contenders.iter().enumerate() {
        let name = contender.name.as_str();
        area.draw(&PathElement::new([(x, 16), (x + 24, 16)], stroke(index, name)))?;
        area.draw(&Text::new(name, (x + 30, 10), ("sans-serif", 17)))?;
        x += 60 + 8 * name.len() as i32;
    }
    Ok(())
}

fn stroke(index: usize, name: &str) -> ShapeStyle {
    COLOURS[index % COLOURS.len()].stroke_width(if name.starts_with("punctual") { 4 } else { 2 })
}
