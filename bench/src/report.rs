//! The results as Markdown, with a section for each row.

use crate::row::{Bound, Results, Row, Series, Target};
use crate::{plot, runner};

pub fn sections(rows: &[Row], results: &Results, processor: &str, rounds: u32) -> String {
    let mut text = String::new();
    for row in rows {
        text += &format!("\n## {}\n\n{}\n\n", row.name, row.about);
        text += &format!("Processor: {processor}. Rounds: {}.\n\n", runner::rounds_of(row, rounds));
        text += &figures(row, results);
        let targets = (row.targets)(row.name, results);
        if !targets.is_empty() {
            text += "\n";
            text += &table(&["what", "found", "target", "met"], targets.into_iter().map(verdict));
        }
    }
    text
}

fn figures(row: &Row, results: &Results) -> String {
    let mut header = vec![""];
    for series in results.0.iter().filter(|series| series.row == row.name) {
        if !header.contains(&series.figure.as_str()) && !series.figure.starts_with(plot::PREFIX) {
            header.push(&series.figure);
        }
    }
    let lines = results.names(row).into_iter().map(|name| {
        let cell = |figure: &&str| results.series(row.name, name, figure).map(spread);
        let mut cells: Vec<_> =
            header[1..].iter().map(cell).map(Option::unwrap_or_default).collect();
        if cells.iter().all(String::is_empty)
            && let Some(first) = cells.first_mut()
        {
            *first = "not measured".to_owned();
        }
        [name.to_owned()].into_iter().chain(cells).collect()
    });
    table(&header, lines)
}

fn verdict(Target { what, found, bound }: Target) -> Vec<String> {
    let (bound, met) = match bound {
        Bound::AtLeast(least) => (format!("≥ {least}"), found >= least),
        Bound::AtMost(most) => (format!("≤ {most}"), found <= most),
    };
    let (found, met) = match found {
        _ if found.is_nan() => (String::new(), "**not measured**"),
        // A ratio is infinite when it divides by a figure of zero, which no sound run gives.
        _ if met && found.is_finite() => (round(found), "yes"),
        _ => (round(found), "**no**"),
    };
    vec![what, found, bound, met.into()]
}

fn spread(series: &Series) -> String {
    let [least, median, most] = [0.0, 0.5, 1.0].map(|share| round(series.quantile(share)));
    if least == most { median } else { format!("{median} ({least} to {most})") }
}

/// To three significant digits, or a whole number.
fn round(value: f64) -> String {
    let decimals = if value == 0.0 { 0.0 } else { 2.0 - value.abs().log10().floor() };
    format!("{value:.*}", decimals.clamp(0.0, 3.0) as usize)
}

pub fn table(header: &[&str], lines: impl Iterator<Item = Vec<String>>) -> String {
    let head = format!("| {} |\n|{}\n", header.join(" | "), " --- |".repeat(header.len()));
    lines.fold(head, |text, cells| text + &format!("| {} |\n", cells.join(" | ")))
}
