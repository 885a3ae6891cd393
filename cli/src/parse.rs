//! The values of the commands' options, in any case or spacing.

use std::ffi::OsStr;
use std::fmt::Display;
use std::ops::RangeInclusive;
use std::path::PathBuf;
use std::str::FromStr;
use std::time::Duration;

use clap::builder::{EnumValueParser, PossibleValue, TypedValueParser};
use clap::{Arg, Command, ValueEnum};
use tagwire::raw::parse_time;

const LONGEST_DAYS: u128 = 365;

pub fn count<T>(range: RangeInclusive<T>) -> impl Fn(&str) -> Result<T, String> + Clone
where
    T: FromStr + PartialOrd + Display + Clone,
{
    move |text| {
        let count = text.trim().parse().ok().filter(|count| range.contains(count));
        count
            .ok_or_else(|| format!("give a whole number from {} to {}", range.start(), range.end()))
    }
}

pub fn chance(text: &str) -> Result<f64, String> {
    let text = text.trim();
    let (number, whole) = text.strip_suffix('%').map_or((text, 1.0), |it| (it.trim(), 100.0));
    let chance = number.parse().ok().map(|number: f64| number / whole);
    let chance = chance.filter(|chance| (0.0..=1.0).contains(chance));
    chance.ok_or_else(|| "give a chance from 0 to 1 or from 0% to 100%, such as 0.05 or 5%".into())
}

/// A time as the settings take it, a number of days, a sum such as `1d12h`, or Slurm's `1-12:00:00`.
pub fn duration(text: &str) -> Result<Duration, String> {
    let text = text.trim().to_ascii_lowercase();
    let (days, clock) = text.split_once('-').unwrap_or(("0", &text));
    let time = match Vec::from_iter(clock.split(':'))[..] {
        [hours, minutes, seconds] => sum_of_times(&format!("{days}d{hours}h{minutes}m{seconds}s")),
        [_, _] => {
            return Err("that could be hours or minutes; write 1h30min, or 1:30:00".into());
        }
        _ => parse_time(&text).or_else(|| sum_of_times(&text)),
    };
    time.filter(|time| (1..=LONGEST_DAYS * 86_400_000).contains(&time.as_millis())).ok_or_else(
        || format!("give a time of up to {LONGEST_DAYS} days, such as 30s, 10min, 12h or 1d"),
    )
}

/// Each number has a unit, or the 30 of `1h30` would be seconds.
fn sum_of_times(mut text: &str) -> Option<Duration> {
    let mut sum = Duration::ZERO;
    while !text.is_empty() {
        let (number, rest) = text.split_at(text.find(|c: char| c.is_ascii_alphabetic())?);
        let end = rest.find(|c: char| !c.is_ascii_alphabetic()).unwrap_or(rest.len());
        sum = sum.checked_add(match &rest[..end] {
            "d" | "day" | "days" => parse_time(&format!("{number}h"))?.checked_mul(24)?,
            unit => parse_time(&format!("{number}{unit}"))?,
        })?;
        text = rest[end..].trim_start();
    }
    Some(sum)
}

pub fn svg_file(text: &str) -> Result<PathBuf, String> {
    let path = PathBuf::from(text);
    let is_svg = path.extension().is_some_and(|it| it.eq_ignore_ascii_case("svg"));
    is_svg.then_some(path).ok_or_else(|| "a plot is SVG, so give a name that ends in .svg".into())
}

/// One of the words of `E`, which are all letters: `All-to-all` is `alltoall`.
pub fn word<E: ValueEnum + Send + Sync + 'static>() -> impl TypedValueParser<Value = E> {
    Word(EnumValueParser::new())
}

/// Not a closure, because help and completions ask a parser for its words.
#[derive(Clone)]
struct Word<E: ValueEnum + Send + Sync + 'static>(EnumValueParser<E>);

impl<E: ValueEnum + Send + Sync + 'static> TypedValueParser for Word<E> {
    type Value = E;

    fn parse_ref(&self, of: &Command, arg: Option<&Arg>, text: &OsStr) -> Result<E, clap::Error> {
        let letters = text.to_string_lossy().replace([' ', '\t', '\r', '-', '_'], "");
        // Clap's own refusal quotes what was typed, and lists the words.
        E::from_str(&letters, true).or_else(|_| self.0.parse_ref(of, arg, text))
    }

    fn possible_values(&self) -> Option<Box<dyn Iterator<Item = PossibleValue> + '_>> {
        self.0.possible_values()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_duration_means_the_same_in_any_spelling() {
        for text in
            ["129600", "1.5d", " 36 HRS\r", "1d12h", "1 day 720 mins", "36:00:00", "1-12:00:00"]
        {
            assert_eq!(duration(text), Ok(Duration::from_secs(36 * 3600)), "{text}");
        }
        for text in ["", "0", "1h30", "h", "-1", "1-12", "1,5h", "1e3", "inf", "366d", "::", "1é"]
        {
            assert!(duration(text).unwrap_err().contains("such as 30s"), "{text}");
        }
        assert!(duration("1:30").unwrap_err().contains("hours or minutes"));
    }
}
