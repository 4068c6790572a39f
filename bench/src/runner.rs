//! Runs the contenders in rotation, each in a process of its own so that it has a fresh heap.

use std::env;
use std::process::{Command, Output};

use anyhow::{Context, Result, ensure};

use crate::peers::can_run;
use crate::peers::uring::COMPIO;
use crate::row::{Margin, Results, Row, Sample, sample};

/// A close call gets this many times the rounds, each short, so that the noise falls on all alike.
const CLOSE_CALL: u32 = 8;

pub fn run_here(row: &Row, name: &str, size: Option<usize>) -> Result<()> {
    let contender = row.contenders.iter().find(|contender| contender.name == name);
    let contender = contender.with_context(|| format!("{} has no contender {name}", row.name))?;
    let sample =
        if can_run(name) { (contender.run)(size.unwrap_or(row.size))? } else { Sample::new() };
    for (figure, value) in &sample {
        ensure!(value.is_finite(), "\"{figure}\" is {value}");
    }
    println!("{}", serde_json::to_string(&sample)?);
    Ok(())
}

pub fn rounds_of(row: &Row, asked: u32) -> u32 {
    if row.margin == Margin::Wide { asked } else { asked * CLOSE_CALL }
}

pub fn run_all(rows: &[Row], rounds: u32, count: bool) -> Result<Results> {
    let mut results = Results::default();
    for (number, row) in rows.iter().enumerate() {
        let rounds = rounds_of(row, rounds);
        for round in 1..=rounds {
            eprintln!("[{}/{}] {}: round {round} of {rounds}", number + 1, rows.len(), row.name);
            let mut order: Vec<_> = row.contenders.iter().collect();
            if round % 2 == 0 {
                order.reverse();
            }
            for contender in order {
                let mut command = Command::new(env::current_exe()?);
                let output = finish(command.args([row.name, "--only", &contender.name]))?;
                results.add(row.name, &contender.name, serde_json::from_slice(&output.stdout)?);
            }
        }
        let is_counted = count && row.margin == Margin::Counted;
        // compio hangs under valgrind.
        for contender in row.contenders.iter().filter(|it| is_counted && it.name != COMPIO) {
            eprintln!("[{}/{}] {}: counting {}", number + 1, rows.len(), row.name, contender.name);
            results.add(row.name, &contender.name, count_per_operation(row, &contender.name)?);
        }
    }
    Ok(results)
}

/// Counts two runs of different sizes, so that setting up cancels out.
fn count_per_operation(row: &Row, contender: &str) -> Result<Sample> {
    let size = row.size / 4;
    let (small, large) = (count(row, contender, size)?, count(row, contender, 2 * size)?);
    let each = |index: usize| (large[index] - small[index]) / size as f64;
    Ok(sample([("instructions", each(0)), ("system calls", each(1))]))
}

fn count(row: &Row, contender: &str, size: usize) -> Result<[f64; 2]> {
    let output = finish(
        Command::new("valgrind")
            .args(["--tool=cachegrind", "--cache-sim=no", "--cachegrind-out-file=/dev/null"])
            .arg("--trace-syscalls=yes")
            .arg(env::current_exe()?)
            .args([row.name, "--only", contender, "--size", &size.to_string()]),
    )?;
    let log = String::from_utf8_lossy(&output.stderr);
    let total = log.lines().rfind(|line| line.contains("refs:"));
    let instructions = total.and_then(|line| line.split(' ').next_back()).context("no total")?;
    // A call that blocks has a second line, with "...". Outside valgrind the clock needs no call.
    let is_call = |line: &&str| {
        line.starts_with("SYSCALL") && !line.contains(") ... [") && !line.contains("clock_gettime")
    };
    Ok([instructions.replace(',', "").parse()?, log.lines().filter(is_call).count() as f64])
}

fn finish(command: &mut Command) -> Result<Output> {
    let output = command.output().with_context(|| format!("cannot start {command:?}"))?;
    let last_words = &output.stderr[output.stderr.len().saturating_sub(2_000)..];
    ensure!(output.status.success(), "{command:?}: {}", String::from_utf8_lossy(last_words));
    Ok(output)
}
