//! The leading table of `benchmarks.md`. It is made from the page of results, so the two agree
//! whichever rows were run.

use anyhow::{Context, Result};

use crate::row::is_peer;
use crate::{page, report};

const START: &str = "<!-- The benchmark writes this table. -->\n\n";
const END: &str = "\n<!-- End of the table. -->";
/// Each row, and its figure for the work that the loop did meanwhile.
const ROWS: [(&str, Option<&str>); 6] = [
    ("idle", None),
    ("part-busy", None),
    ("busy", Some("sweep µs")),
    ("tcp-flood", Some("lines a second")),
    ("udp-flood-1200", Some("datagrams a second")),
    ("echo-100x64", Some("CPU ns a round trip")),
];
const FIGURES: [&str; 3] = ["p50 µs", "p99 µs", "CPU %"];

/// Returns `overview` with a table of the figures in `results`.
pub fn replace(overview: &str, results: &str) -> Result<String> {
    let (before, rest) = overview.split_once(START).context("the summary has no start marker")?;
    let (_, after) = rest.split_once(END).context("the summary has no end marker")?;
    let mut lines = Vec::new();
    for (row, work) in ROWS {
        let section = page::section(results, row).with_context(|| format!("{row} is missing"))?;
        lines.extend(lines_for(row, work, &Table::first_in(section)));
    }
    let header = [&["row", "contender"][..], &FIGURES, &["work"]].concat();
    let table = report::table(&header, lines.into_iter());
    Ok([before, START, &table, END, after].concat())
}

fn lines_for(row: &str, work: Option<&str>, table: &Table<'_>) -> Vec<Vec<String>> {
    let mut lines = Vec::new();
    for name in ["punctual", "punctual exact"].into_iter().chain(table.best_peer()) {
        if !table.names().any(|it| it == name) {
            continue;
        }
        let link =
            if lines.is_empty() { format!("[{row}](results.md#{row})") } else { String::new() };
        let mut cells = vec![link, name.to_owned()];
        cells.extend(FIGURES.map(|it| table.median(name, it).unwrap_or_default().to_owned()));
        let done = work.and_then(|it| Some(format!("{} {it}", table.median(name, it)?)));
        cells.push(done.unwrap_or_default());
        lines.push(cells);
    }
    lines
}

/// A Markdown table's cells: the header, the rule, and then a line for each contender.
struct Table<'a>(Vec<Vec<&'a str>>);

impl<'a> Table<'a> {
    fn first_in(section: &'a str) -> Table<'a> {
        let lines = section.lines().skip_while(|line| !line.starts_with('|'));
        let lines = lines.map_while(|line| line.strip_prefix('|'));
        Table(lines.map(|line| line.split('|').map(str::trim).collect()).collect())
    }

    fn names(&self) -> impl Iterator<Item = &'a str> {
        self.0.iter().skip(2).map(|cells| cells[0])
    }

    fn median(&self, name: &str, figure: &str) -> Option<&'a str> {
        let column = self.0.first()?.iter().position(|&it| it == figure)?;
        let cells = self.0.iter().find(|cells| cells[0] == name)?;
        cells.get(column)?.split(" (").next()
    }

    /// The peer that is lowest in the first figure.
    fn best_peer(&self) -> Option<&'a str> {
        let figure = self.0.first()?.get(1)?;
        let scored = |name| Some((name, self.median(name, figure)?.parse::<f64>().ok()?));
        let peers = self.names().filter(|name| is_peer(name)).filter_map(scored);
        peers.min_by(|a, b| a.1.total_cmp(&b.1)).map(|(name, _)| name)
    }
}
