//! The page of results. It has a section for each row, so that a run can replace just its own.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result};

use crate::summary;

const HEADING: &str = "\n## ";

/// Puts each section in place of the one with its heading, or at the end. Then brings the summary
/// in `benchmarks.md`, beside the page, up to date.
pub fn write(path: &Path, sections: &str) -> Result<()> {
    let page = merge(&read(path)?, sections);
    fs::write(path, &page)?;
    let overview = path.with_file_name("benchmarks.md");
    let text = summary::replace(&read(&overview)?, &page)?;
    Ok(fs::write(overview, text)?)
}

pub fn read(path: &Path) -> Result<String> {
    fs::read_to_string(path).with_context(|| format!("cannot read {}", path.display()))
}

/// A row's section, from its name on.
pub fn section<'a>(page: &'a str, row: &str) -> Option<&'a str> {
    page.split(HEADING).skip(1).find(|section| name(section) == row)
}

fn merge(page: &str, sections: &str) -> String {
    let mut parts: Vec<_> = page.split(HEADING).collect();
    for section in sections.split(HEADING).skip(1) {
        match parts[1..].iter_mut().find(|old| name(old) == name(section)) {
            Some(old) => *old = section,
            None => parts.push(section),
        }
    }
    parts.join(HEADING)
}

fn name(section: &str) -> &str {
    section.lines().next().unwrap_or_default()
}
