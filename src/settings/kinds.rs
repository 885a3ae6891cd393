//! The kinds of value that settings take: switches, numbers, sizes and times.
//!
//! What a kind shows, it parses back to the same value.

use std::ops::RangeInclusive;
use std::time::Duration;

use tagwire_transports::rdma::device::PKey;

/// How values of `T` are read and written.
pub(super) trait Kind<T> {
    /// Reads trimmed text in any case. `None` if it is malformed or out of range.
    fn parse(&self, text: &str) -> Option<T>;

    fn show(&self, value: &T) -> String;

    /// The valid values, worded to follow "it takes".
    fn accepts(&self) -> String;
}

pub(super) struct Switch;

impl Kind<bool> for Switch {
    fn parse(&self, text: &str) -> Option<bool> {
        match text.to_ascii_lowercase().as_str() {
            "on" | "1" | "y" | "yes" | "true" => Some(true),
            "off" | "0" | "n" | "no" | "false" => Some(false),
            _ => None,
        }
    }

    fn show(&self, value: &bool) -> String {
        if *value { "on" } else { "off" }.to_owned()
    }

    fn accepts(&self) -> String {
        "on/off, 1/0, yes/no or true/false".to_owned()
    }
}

pub(super) struct Count(pub(super) RangeInclusive<u32>);

impl Kind<u32> for Count {
    fn parse(&self, text: &str) -> Option<u32> {
        text.parse().ok().filter(|count| self.0.contains(count))
    }

    fn show(&self, value: &u32) -> String {
        value.to_string()
    }

    fn accepts(&self) -> String {
        format!("a whole number from {} to {}", self.0.start(), self.0.end())
    }
}

fn is_infinite(text: &str) -> bool {
    ["inf", "infinity"].iter().any(|word| text.eq_ignore_ascii_case(word))
}

/// A count that is a limit, so that `inf` is the greatest.
pub(super) struct Limit(pub(super) Count);

impl Kind<u32> for Limit {
    fn parse(&self, text: &str) -> Option<u32> {
        if is_infinite(text) { Some(*self.0.0.end()) } else { self.0.parse(text) }
    }

    fn show(&self, value: &u32) -> String {
        self.0.show(value)
    }

    fn accepts(&self) -> String {
        self.0.accepts()
    }
}

/// A field of a packet's header, in decimal or with `0x` in hexadecimal.
pub(super) struct Field(pub(super) u8);

fn parse_hex(text: &str) -> Option<u16> {
    u16::from_str_radix(text.to_ascii_lowercase().strip_prefix("0x")?, 16).ok()
}

impl Kind<u8> for Field {
    fn parse(&self, text: &str) -> Option<u8> {
        let value = parse_hex(text).or_else(|| text.parse().ok())?;
        value.try_into().ok().filter(|&value| value <= self.0)
    }

    fn show(&self, value: &u8) -> String {
        value.to_string()
    }

    fn accepts(&self) -> String {
        format!("a number from 0 to {0}, or to {0:#x}", self.0)
    }
}

/// A P_Key. Tools print one as four hexadecimal digits, some with no `0x`, as in `ib0.8003`.
pub(super) struct Partition;

impl Kind<PKey> for Partition {
    fn parse(&self, text: &str) -> Option<PKey> {
        let bare = u16::from_str_radix(text, 16).ok().filter(|_| text.len() == 4);
        let key = parse_hex(text).or(bare).or_else(|| text.parse().ok());
        key.map(PKey).filter(|key| key.is_valid())
    }

    fn show(&self, value: &PKey) -> String {
        value.to_string()
    }

    fn accepts(&self) -> String {
        "a P_Key such as 0x8003, 8003 (four digits are hexadecimal) or 32771".into()
    }
}

/// A number of bytes. Units are binary however they are spelled, and `inf` is the greatest.
pub(super) struct Size(pub(super) RangeInclusive<u64>);

impl<T: Copy + TryFrom<u64> + TryInto<u64>> Kind<T> for Size {
    fn parse(&self, text: &str) -> Option<T> {
        let bytes = if is_infinite(text) { Some(*self.0.end()) } else { parse_size(text) };
        bytes.filter(|bytes| self.0.contains(bytes))?.try_into().ok()
    }

    fn show(&self, value: &T) -> String {
        show_size((*value).try_into().unwrap_or(u64::MAX))
    }

    fn accepts(&self) -> String {
        format!("a size from {} to {}", show_size(*self.0.start()), show_size(*self.0.end()))
    }
}

/// Each unit's letter and its power of two, largest first.
const UNITS: [(char, u32); 4] = [('T', 40), ('G', 30), ('M', 20), ('K', 10)];

/// Reads a trimmed size, such as `4096`, `4k` or `1.5 MiB`, rounded down to whole bytes. One that is
/// too large gives `u64::MAX`, so that a caller can tell it from one that is malformed.
pub fn parse_size(text: &str) -> Option<u64> {
    let end = text.find(|c: char| !c.is_ascii_digit() && c != '.').unwrap_or(text.len());
    let (number, unit) = text.split_at(end);
    let scale = 1u64 << unit_shift(&unit.trim_start().to_ascii_uppercase())?;
    let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
    // Without a unit, "16.384" is more likely a thousands separator than a part of a byte.
    if matches!(number, "" | ".") || fraction.contains('.') || (scale == 1 && !fraction.is_empty())
    {
        return None;
    }
    let bytes = |digit: u8| u64::from(digit - b'0') * scale;
    let fraction = fraction.bytes().rfold(0, |sum, digit| (sum + bytes(digit)) / 10);
    let append = |sum: u64, digit| sum.saturating_mul(10).saturating_add(bytes(digit));
    Some(whole.bytes().fold(0, append).saturating_add(fraction))
}

fn unit_shift(unit: &str) -> Option<u32> {
    if matches!(unit, "" | "B") {
        return Some(0);
    }
    UNITS.into_iter().find_map(|(letter, shift)| {
        matches!(unit.strip_prefix(letter)?, "" | "B" | "I" | "IB").then_some(shift)
    })
}

fn show_size(bytes: u64) -> String {
    match UNITS.into_iter().find(|&(_, shift)| bytes != 0 && bytes.trailing_zeros() >= shift) {
        Some((letter, shift)) => format!("{} {letter}iB", bytes >> shift),
        None => bytes.to_string(),
    }
}

/// A value of another kind, or `auto` for `None`.
pub(super) struct OrAuto<K>(pub(super) K);

impl<T, K: Kind<T>> Kind<Option<T>> for OrAuto<K> {
    fn parse(&self, text: &str) -> Option<Option<T>> {
        if text.eq_ignore_ascii_case("auto") { Some(None) } else { self.0.parse(text).map(Some) }
    }

    fn show(&self, value: &Option<T>) -> String {
        value.as_ref().map_or_else(|| "auto".to_owned(), |value| self.0.show(value))
    }

    fn accepts(&self) -> String {
        format!("auto, or {}", self.0.accepts())
    }
}

/// A length of time, in whole milliseconds. A bare number is seconds.
pub(super) struct Time(pub(super) RangeInclusive<u64>);

/// Each unit's milliseconds and its spellings, largest first.
const TIME_UNITS: [(u64, &[&str]); 4] = [
    (3_600_000, &["h", "hr", "hrs", "hour", "hours"]),
    (60_000, &["min", "m", "mins", "minute", "minutes"]),
    (1000, &["s", "", "sec", "secs", "second", "seconds"]),
    (1, &["ms"]),
];

/// Reads a trimmed time, such as `90`, `250ms` or `1.5 h`.
pub fn parse_time(text: &str) -> Option<Duration> {
    Time(0..=u64::MAX).parse(text)
}

impl Kind<Duration> for Time {
    fn parse(&self, text: &str) -> Option<Duration> {
        let end = text.find(|c: char| !c.is_ascii_digit() && c != '.').unwrap_or(text.len());
        let (number, unit) = (text[..end].parse::<f64>().ok()?, text[end..].trim_start());
        let spells = |name: &&str| name.eq_ignore_ascii_case(unit);
        let (scale, _) = TIME_UNITS.into_iter().find(|(_, names)| names.iter().any(spells))?;
        let millis = (number * scale as f64).round() as u64;
        self.0.contains(&millis).then(|| Duration::from_millis(millis))
    }

    fn show(&self, value: &Duration) -> String {
        let millis = value.as_millis() as u64;
        let whole = TIME_UNITS.into_iter().find(|&(scale, _)| millis.is_multiple_of(scale));
        whole.map(|(scale, names)| format!("{} {}", millis / scale, names[0])).unwrap_or_default()
    }

    fn accepts(&self) -> String {
        let [least, most] = [self.0.start(), self.0.end()].map(|&it| Duration::from_millis(it));
        format!("a time from {} to {}, in ms, s, min or h", self.show(&least), self.show(&most))
    }
}

/// One of these words.
pub(super) struct OneOf<T: 'static>(pub(super) &'static [(&'static str, T)]);

impl<T: Copy + PartialEq> Kind<T> for OneOf<T> {
    fn parse(&self, text: &str) -> Option<T> {
        self.0.iter().find(|(word, _)| word.eq_ignore_ascii_case(text)).map(|&(_, value)| value)
    }

    fn show(&self, value: &T) -> String {
        self.0.iter().filter(|(_, it)| it == value).map(|&(word, _)| word).collect()
    }

    fn accepts(&self) -> String {
        let words: Vec<_> = self.0.iter().map(|&(word, _)| word).collect();
        let (all_but_last, last) = words.split_at(words.len() - 1);
        format!("{} or {}", all_but_last.join(", "), last[0])
    }
}

/// Any way of saying "off", such as a time of `inf`, or else a value of another kind.
pub(super) struct OrOff<K>(pub(super) K);

impl<T, K: Kind<T>> Kind<Option<T>> for OrOff<K> {
    fn parse(&self, text: &str) -> Option<Option<T>> {
        let is_off = Switch.parse(text) == Some(false) || is_infinite(text);
        if is_off { Some(None) } else { self.0.parse(text).map(Some) }
    }

    fn show(&self, value: &Option<T>) -> String {
        value.as_ref().map_or_else(|| "off".into(), |value| self.0.show(value))
    }

    fn accepts(&self) -> String {
        format!("off, or {}", self.0.accepts())
    }
}

/// A range of port numbers, with both its ends.
pub(super) struct Ports;

impl Kind<RangeInclusive<u16>> for Ports {
    fn parse(&self, text: &str) -> Option<RangeInclusive<u16>> {
        let ends = text.split_once(['-', ':']).or_else(|| text.split_once(".."));
        let (first, last) = ends.unwrap_or((text, text));
        let (first, last) = (first.trim().parse().ok()?, last.trim().parse().ok()?);
        (1..=last).contains(&first).then_some(first..=last)
    }

    fn show(&self, range: &RangeInclusive<u16>) -> String {
        format!("{}-{}", range.start(), range.end())
    }

    fn accepts(&self) -> String {
        "a range such as 50000-50099, from 1 to 65535".into()
    }
}
