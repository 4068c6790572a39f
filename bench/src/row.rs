//! What a row of the benchmark is, and what running it yields.

use anyhow::Result;

use crate::measure::quantile;

/// One run's figures, each under a name that includes its unit. It is empty if the contender cannot
/// run on this machine.
pub type Sample = Vec<(String, f64)>;

pub fn sample<const N: usize>(figures: [(&str, f64); N]) -> Sample {
    figures.map(|(name, value)| (name.to_owned(), value)).into()
}

pub struct Row {
    pub name: &'static str,
    /// The workload and the method, for the page of results.
    pub about: &'static str,
    /// How many operations a run makes.
    pub size: usize,
    pub margin: Margin,
    pub contenders: Vec<Contender>,
    /// Is given the row's name.
    pub targets: fn(&str, &Results) -> Vec<Target>,
}

/// How fine a row's targets are, beside the noise.
#[derive(Clone, Copy, PartialEq)]
pub enum Margin {
    Wide,
    /// It takes many short rounds.
    Close,
    /// Time alone cannot settle it, so instructions and system calls are counted as well.
    Counted,
}

/// What runs in one process: one contender, or several that take turns.
pub struct Contender {
    pub name: String,
    pub run: Box<dyn Fn(usize) -> Result<Sample>>,
}

pub fn contender(name: &str, run: impl Fn(usize) -> Result<Sample> + 'static) -> Contender {
    Contender { name: name.to_owned(), run: Box::new(run) }
}

/// A thread that never sleeps. What it misses is the machine's doing.
pub const FLOOR: &str = "floor";
/// The name of a [`Contender`] that is several.
pub const IN_TURNS: &str = "in turns";
/// Separates a contender's name from a figure's, in the sample of several that took turns.
const CREDIT: &str = " / ";

/// Whether a contender is another library, and not punctual or a control.
pub fn is_peer(name: &str) -> bool {
    let is_control = name.starts_with("bare") || [FLOOR, "no spinning", "no timer"].contains(&name);
    !name.starts_with("punctual") && !is_control
}

/// Marks the figures as those of one of several contenders that took turns.
pub fn credited_to(name: &str, sample: Sample) -> Sample {
    sample.into_iter().map(|(figure, value)| (format!("{name}{CREDIT}{figure}"), value)).collect()
}

pub struct Target {
    pub what: String,
    pub found: f64,
    pub bound: Bound,
}

#[derive(Clone, Copy)]
pub enum Bound {
    AtLeast(f64),
    AtMost(f64),
}

pub fn target(what: &str, found: f64, bound: Bound) -> Target {
    Target { what: what.to_owned(), found, bound }
}

pub fn no_targets(_: &str, _: &Results) -> Vec<Target> {
    Vec::new()
}

/// Every round's value of one figure.
pub struct Series {
    pub row: &'static str,
    pub contender: String,
    pub figure: String,
    pub values: Vec<f64>,
}

#[derive(Default)]
pub struct Results(pub Vec<Series>);

impl Results {
    pub fn add(&mut self, row: &'static str, contender: &str, sample: Sample) {
        for (figure, value) in &sample {
            let (contender, figure) = figure.split_once(CREDIT).unwrap_or((contender, figure));
            match self.0.iter_mut().find(|series| series.is(row, contender, figure)) {
                Some(series) => series.values.push(*value),
                None => {
                    let contender = contender.to_owned();
                    let figure = figure.to_owned();
                    self.0.push(Series { row, contender, figure, values: vec![*value] });
                }
            }
        }
    }

    /// The names under which the row has figures, and those of contenders that could not run.
    pub fn names<'a>(&'a self, row: &'a Row) -> Vec<&'a str> {
        let mut names: Vec<&str> = row.contenders.iter().map(|it| it.name.as_str()).collect();
        names.retain(|&name| name != IN_TURNS);
        for series in self.0.iter().filter(|series| series.row == row.name) {
            if !names.contains(&series.contender.as_str()) {
                names.push(&series.contender);
            }
        }
        names
    }

    pub fn series(&self, row: &str, contender: &str, figure: &str) -> Option<&Series> {
        self.0.iter().find(|series| series.is(row, contender, figure))
    }

    /// The median over the rounds, or NaN if it was not measured.
    pub fn median(&self, row: &str, contender: &str, figure: &str) -> f64 {
        self.series(row, contender, figure).map_or(f64::NAN, |series| series.quantile(0.5))
    }

    /// The highest value of any round.
    pub fn worst(&self, row: &str, contender: &str, figure: &str) -> f64 {
        self.series(row, contender, figure).map_or(f64::NAN, |series| series.quantile(1.0))
    }

    /// The median over the rounds of one contender's figure divided by another's in that round.
    pub fn ratio(&self, row: &str, names: [&str; 2], figure: &str) -> f64 {
        self.compare(row, names, figure, |a, b| a / b)
    }

    /// The median over the rounds of `f`, given two contenders' figures in that round.
    pub fn compare(
        &self,
        row: &str,
        names: [&str; 2],
        figure: &str,
        f: fn(f64, f64) -> f64,
    ) -> f64 {
        let [first, second] = names.map(|name| self.series(row, name, figure));
        first.zip(second).map_or(f64::NAN, |(first, second)| {
            quantile(first.values.iter().zip(&second.values).map(|(&a, &b)| f(a, b)).collect(), 0.5)
        })
    }

    /// The library, other than punctual, with the lowest median.
    pub fn best_peer(&self, row: &str, figure: &str) -> &str {
        let peers =
            self.0.iter().filter(|it| it.is(row, &it.contender, figure) && is_peer(&it.contender));
        let best = peers.min_by(|a, b| a.quantile(0.5).total_cmp(&b.quantile(0.5)));
        best.map_or("none", |series| &series.contender)
    }
}

impl Series {
    fn is(&self, row: &str, contender: &str, figure: &str) -> bool {
        self.row == row && self.contender == contender && self.figure == figure
    }

    pub fn quantile(&self, share: f64) -> f64 {
        quantile(self.values.clone(), share)
    }
}
