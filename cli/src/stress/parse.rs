//! The values of the options, in any case or spacing.

use std::fmt::Display;
use std::ops::RangeInclusive;
use std::path::PathBuf;
use std::str::FromStr;

use clap::ValueEnum;

use super::plan::Pattern;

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

pub fn pattern(text: &str) -> Result<Pattern, String> {
    Pattern::from_str(&text.replace([' ', '\t', '-', '_'], ""), true).map_err(|_| {
        let values = Pattern::value_variants().iter().filter_map(Pattern::to_possible_value);
        let names: Vec<_> = values.map(|value| value.get_name().to_owned()).collect();
        format!("the patterns are {}", names.join(", "))
    })
}

pub fn svg_file(text: &str) -> Result<PathBuf, String> {
    let path = PathBuf::from(text);
    let is_svg = path.extension().is_some_and(|it| it.eq_ignore_ascii_case("svg"));
    is_svg.then_some(path).ok_or_else(|| "a plot is SVG, so give a name that ends in .svg".into())
}
