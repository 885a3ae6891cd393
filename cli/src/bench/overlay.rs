//! The plot of one run, or of several together.

use std::path::PathBuf;

use super::columns::{self, Column};
use super::report::{OPTIONS, PLACE};
use super::saved::Run;
use crate::Result;
use crate::plot::{Chart, MOST_LINES, Plot, Scale};

/// Reads saved runs, which must have the first figure of `beside`, or else of each other.
pub fn read(paths: &[PathBuf], beside: Option<&Run>) -> Result<Vec<Run>> {
    let count = paths.len() + usize::from(beside.is_some());
    if count > MOST_LINES {
        return Err(format!("a plot has room for {MOST_LINES} runs, not {count}").into());
    }
    let runs = paths.iter().map(|path| Run::read(path)).collect::<Result<Vec<_>>>()?;
    let Some(first) = beside.or(runs.first()) else { return Ok(runs) };
    if let Some(other) = runs.iter().find(|it| it.columns[0].key != first.columns[0].key) {
        let [a, b] = [first, other].map(|it| it.fact("benchmark").unwrap_or_default());
        let (first, other) = (&first.name, &other.name);
        return Err(format!("{other} is of {b} and {first} of {a}, which share no figure").into());
    }
    Ok(runs)
}

/// There is at least one run.
pub fn draw(plot: Plot, runs: &[&Run]) -> Result<()> {
    let columns = runs[0].columns;
    let chart = |column: &Column, lines| {
        let (x, y) = ((columns::across(columns), Scale::Sizes), (column.heading, column.scale));
        Chart { x, y, lines }
    };
    if let [run] = runs {
        let line = |name: &str, column: &Column| (name.into(), run.points(column.key));
        let percentiles = columns.iter().filter_map(|it| Some(line(it.percentile?, it)));
        let mut charts = vec![chart(&columns[0], vec![line("mean", &columns[0])])];
        charts[0].lines.extend(percentiles.filter(|it| !it.1.is_empty()));
        let others = columns[1..].iter().filter(|it| it.percentile.is_none());
        charts.extend(others.map(|it| chart(it, vec![line(it.heading, it)])));
        charts.retain(|it| !it.lines[0].1.is_empty() || it.y.0 == columns[0].heading);
        return plot.draw(&format!("tagwire {}\n{}", run.facts(OPTIONS), place(run)), &charts);
    }
    let mut title = format!("tagwire bench: {} runs", runs.len());
    for run in runs {
        title += &format!("\n{}: {}; {}", run.name, options(run), place(run));
    }
    // A run that lacks a figure keeps its place, and so its colour.
    let lines = |key| Vec::from_iter(runs.iter().map(|it| (it.name.clone(), it.points(key))));
    let has_points = |it: &&Column| lines(it.key).iter().any(|line| !line.1.is_empty());
    let drawn = columns[..1].iter().chain(columns[1..].iter().filter(has_points));
    plot.draw(&title, &Vec::from_iter(drawn.map(|it| chart(it, lines(it.key)))))
}

/// Those that are not off.
fn options(run: &Run) -> String {
    run.facts(&Vec::from_iter(OPTIONS.iter().copied().filter(|&it| run.object[it] != false)))
}

fn place(run: &Run) -> String {
    Some(run.facts(PLACE)).filter(|it| !it.is_empty()).unwrap_or("transport not recorded".into())
}
