//! The results as Markdown tables.

use crate::plot;
use crate::row::{Bound, Results, Row, Series, Target};

pub fn tables(rows: &[Row], results: &Results) -> String {
    let mut text = String::new();
    for row in rows {
        text += &format!("### {}\n\n{}\n", row.name, figures(row, results));
    }
    let targets = rows.iter().flat_map(|row| {
        (row.targets)(row.name, results).into_iter().map(|target| verdict(row, target))
    });
    text + "### targets\n\n" + &table(&["row", "what", "found", "target", "met"], targets)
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

fn verdict(row: &Row, Target { what, found, bound }: Target) -> Vec<String> {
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
    vec![row.name.into(), what, found, bound, met.into()]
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

fn table(header: &[&str], lines: impl Iterator<Item = Vec<String>>) -> String {
    let head = format!("| {} |\n|{}\n", header.join(" | "), " --- |".repeat(header.len()));
    lines.fold(head, |text, cells| text + &format!("| {} |\n", cells.join(" | ")))
}
