//! Measures punctual beside its peers. `docs/benchmarks.md` has the method.

mod load;
mod measure;
mod namespace;
mod page;
mod peers;
mod plot;
mod report;
mod row;
mod rows;
mod runner;
mod summary;
mod tls;
mod websocket;

use std::path::PathBuf;

use anyhow::Result;
use clap::Parser;

#[derive(Parser)]
#[command(about)]
struct Args {
    /// The rows to run. All of them, if none is named.
    #[arg(value_parser = rows::all().iter().map(|row| row.name).collect::<Vec<_>>())]
    rows: Vec<String>,

    /// How many times to run each contender.
    #[arg(long, default_value_t = 5, value_parser = clap::value_parser!(u32).range(1..))]
    rounds: u32,

    /// Also count instructions and system calls, with valgrind.
    #[arg(long)]
    count: bool,

    /// Draw the lateness of idle, part-busy, tcp-flood and udp-flood-1200 to this SVG file.
    #[arg(long)]
    plot: Option<PathBuf>,

    /// Replace these rows' sections in this page, and the summary in the benchmarks.md beside it.
    #[arg(long, conflicts_with = "only")]
    write: Option<PathBuf>,

    /// Run just this contender, once and in this process, and print JSON. For profilers too.
    #[arg(long, requires = "rows")]
    only: Option<String>,

    /// The number of operations, in place of the row's own.
    #[arg(long, requires = "only")]
    size: Option<usize>,

    /// Be the other side of a network row.
    #[arg(long, hide = true)]
    load: Option<String>,

    /// Be a server of the upgrade row.
    #[arg(long, hide = true)]
    upgradable: Option<String>,
}

fn main() -> Result<()> {
    let args = Args::parse();
    measure::raise_descriptor_limit()?;
    if let Some(load) = args.load {
        return load::run(serde_json::from_str(&load)?);
    }
    if let Some(options) = args.upgradable {
        return rows::upgrade::server::run(serde_json::from_str(&options)?);
    }
    let mut rows = rows::all();
    rows.retain(|row| args.rows.is_empty() || args.rows.iter().any(|name| name == row.name));

    if let Some(contender) = args.only {
        return runner::run_here(&rows[0], &contender, args.size);
    }
    if let Some(path) = &args.write {
        // A wrong path should fail now, and not after an hour.
        page::read(path)?;
    }
    let results = runner::run_all(&rows, args.rounds, args.count)?;
    let sections = report::sections(&rows, &results, &measure::processor()?, args.rounds);
    print!("{sections}");
    if let Some(path) = &args.write {
        page::write(path, &sections)?;
    }
    args.plot.map_or(Ok(()), |path| plot::lateness(&rows, &results, &path))
}
