//! A run as `--json` prints it, and as it is read back for a plot.
//!
//! Users keep these files, so those of every release must open. The first had only `benchmark`,
//! `version`, some options, and the means in `results`.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use serde_json::Value;

use super::columns::{self, Column};
use crate::{Result, hosts};

/// Far more than a run of every size has.
const LARGEST_FILE: u64 = 16 << 20;
/// Far more than any size or figure is.
const LARGEST_NUMBER: f64 = 1e15;

pub struct Run {
    /// For a legend.
    pub name: String,
    pub object: Value,
    pub columns: &'static [Column],
}

impl Run {
    pub fn read(path: &Path) -> Result<Run> {
        let shown = hosts::printable(&path.to_string_lossy());
        let mut text = String::new();
        File::open(path)
            .and_then(|file| file.take(LARGEST_FILE).read_to_string(&mut text))
            .map_err(|error| format!("cannot read {shown}: {error}"))?;
        let (object, columns) = parse(&text).map_err(|why| {
            format!("{shown} is not a run that `tagwire bench --json` has printed: {why}")
        })?;
        Ok(Run { name: shown, object, columns })
    }

    /// A fact as a line of text has it, if the run has that.
    pub fn fact(&self, name: &str) -> Option<String> {
        let text = |value: &Value| value.as_str().map_or_else(|| value.to_string(), String::from);
        Some(hosts::printable(&match self.object.get(name)? {
            Value::Array(all) => hosts::brief(&Vec::from_iter(all.iter().map(text))),
            value => text(value),
        }))
    }

    /// Those of these facts that it has, each with its name.
    pub fn facts(&self, names: &[&str]) -> String {
        let named = names.iter().filter_map(|name| Some(format!("{name}: {}", self.fact(name)?)));
        Vec::from_iter(named).join(", ")
    }

    /// A column against the size.
    pub fn points(&self, key: &str) -> Vec<(f64, f64)> {
        let rows = self.object["results"].as_array().into_iter().flatten();
        let mut points: Vec<_> =
            rows.filter_map(|row| row["size"].as_f64().zip(row[key].as_f64())).collect();
        points.sort_by(|a, b| a.0.total_cmp(&b.0));
        points
    }
}

fn parse(text: &str) -> Result<(Value, &'static [Column])> {
    let text = text.trim_start_matches('\u{feff}');
    match text.trim_start().chars().next() {
        None => return Err("it is empty".into()),
        Some('#') => return Err("it looks like a table; run the benchmark with --json".into()),
        Some(_) => {}
    }
    let object: Value = serde_json::from_str(text)?;
    let name = object["benchmark"].as_str().ok_or("it has no \"benchmark\"")?;
    let columns = columns::of(name).ok_or(format!("{name:?} has no figures by size to draw"))?;
    let rows = object["results"].as_array().filter(|rows| !rows.is_empty());
    for (nth, row) in (1..).zip(rows.ok_or("it has no \"results\"")?) {
        for (at, key) in ["size"].into_iter().chain(columns.iter().map(|it| it.key)).enumerate() {
            match row.get(key) {
                None if at < 2 => return Err(format!("result {nth} has no {key:?}").into()),
                // JSON has no other word for a figure that is not finite.
                None | Some(Value::Null) if at > 0 => {}
                Some(it) if it.as_f64().is_some_and(|it| (0.0..LARGEST_NUMBER).contains(&it)) => {}
                _ => {
                    let wanted = format!("a number from 0 to {LARGEST_NUMBER:e}");
                    return Err(
                        format!("{key:?} of result {nth} is {}, not {wanted}", row[key]).into()
                    );
                }
            }
        }
    }
    Ok((object, columns))
}
