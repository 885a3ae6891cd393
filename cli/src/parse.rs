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

/// A time as the settings take it, or a number of days.
pub fn duration(text: &str) -> Result<Duration, String> {
    let text = text.trim().to_ascii_lowercase();
    let days = ["d", "day", "days"].iter().find_map(|unit| text.strip_suffix(unit));
    let days = days.and_then(|count| parse_time(&format!("{count}h"))?.checked_mul(24));
    let time = days.or_else(|| parse_time(&text));
    time.filter(|time| (1..=LONGEST_DAYS * 86_400_000).contains(&time.as_millis())).ok_or_else(
        || format!("give a time of up to {LONGEST_DAYS} days, such as 30s, 10min, 12h or 1d"),
    )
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
