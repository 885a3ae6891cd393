//! Ranks, tags, communicators, sizes and times, as people read them.

use std::time::Duration;

use super::answer::{Communicator, Dialect};

/// The most ranges in one list.
const MOST_RANGES: usize = 8;

/// Someone else's text, with an escape for whatever a terminal would not simply show.
pub fn text(theirs: &str) -> String {
    let shown = |it: char| if it == '\'' { it.to_string() } else { it.escape_debug().to_string() };
    theirs.chars().map(shown).collect()
}

/// "process 812 on node7".
pub(crate) fn process(pid: u32, host: &str) -> String {
    match (pid, host) {
        (0, _) => "an unknown process".into(),
        (_, "") => format!("process {pid}"),
        _ => format!("process {pid} on {}", text(host)),
    }
}

/// "rank 3 (process 812 on node7)", or only the process.
pub(crate) fn rank_and_process(rank: Option<u32>, pid: u32, host: &str) -> String {
    match rank {
        Some(rank) if pid == 0 => format!("rank {rank}"),
        Some(rank) => format!("rank {rank} ({})", process(pid, host)),
        None => process(pid, host),
    }
}

/// Whether an MPI call is about particular messages or requests.
fn is_point_to_point(call: &str) -> bool {
    let has = |part| call.to_ascii_lowercase().contains(part);
    ["send", "recv", "probe", "mpi_wait", "mpi_test", "mpi_request", "mpi_start"]
        .into_iter()
        .any(has)
}

/// Whether an MPI call returns even if what it looks for has not happened.
pub(crate) fn returns_at_once(call: &str) -> bool {
    let starts = ["MPI_Test", "MPI_Win_test", "MPI_Request", "MPI_Parrived", "MPI_I"];
    starts.iter().any(|it| call.starts_with(it))
        && !call.starts_with("MPI_Init")
        && !call.starts_with("MPI_Inter")
}

/// The collective that an operation is part of, from what its tag says and the call that waits for it.
pub(crate) fn collective<'a>(
    by_tag: Option<&'a str>,
    call: Option<&'a str>,
    dialect: Dialect,
) -> Option<&'a str> {
    let may_be_one = by_tag.is_some() || dialect == Dialect::Bits;
    call.filter(|it| may_be_one && !is_point_to_point(it)).or(by_tag)
}

fn scaled(mut value: f64, step: f64, units: [&str; 5]) -> String {
    let mut unit = 0;
    while value >= step && unit < units.len() - 1 {
        (value, unit) = (value / step, unit + 1);
    }
    let digits = if value < 10.0 { (value * 10.0).round() / 10.0 } else { value.round() };
    format!("{digits}{}", units[unit])
}

/// "4 B", "1.5 KiB" or "8 MiB".
pub fn size(bytes: f64) -> String {
    scaled(bytes, 1024.0, [" B", " KiB", " MiB", " GiB", " TiB"])
}

/// "12", "3.4k" or "56M".
pub fn count(number: f64) -> String {
    scaled(number, 1000.0, ["", "k", "M", "G", "T"])
}

/// "0.3 s", "45 s", "12 min" or "7 h". It never rounds up.
pub fn duration(time: Duration) -> String {
    match time.as_secs() {
        0..2 => format!("{} s", (time.as_millis() / 100) as f64 / 10.0),
        seconds @ 2..120 => format!("{seconds} s"),
        seconds @ 120..7200 => format!("{} min", seconds / 60),
        seconds => format!("{} h", seconds / 3600),
    }
}

/// "3", "3 and 7", "0-2,4,9-63" or "0,2,...,62", from numbers that rise.
pub fn ranges(numbers: &[u32]) -> String {
    if let [first, second] = numbers {
        return format!("{first} and {second}");
    }
    let (mut rest, mut parts) = (numbers, Vec::new());
    while let Some(&first) = rest.first().filter(|_| parts.len() < MOST_RANGES) {
        let step = rest.get(1).map_or(1, |next| next - first);
        let len = 1 + rest.windows(2).take_while(|pair| pair[1] - pair[0] == step).count();
        let (part, taken) = match (step, len) {
            (1, 3..) => (format!("{first}-{}", rest[len - 1]), len),
            (_, 5..) => (format!("{first},{},...,{}", rest[1], rest[len - 1]), len),
            _ => (first.to_string(), 1),
        };
        parts.push(part);
        rest = &rest[taken..];
    }
    let more = if rest.is_empty() { String::new() } else { format!(" and {} more", rest.len()) };
    parts.join(",") + &more
}

/// Match bits in words.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Envelope {
    /// "tag 7", or "any tag".
    pub tag: String,
    /// The communicator or the context, unless the bits are not read so.
    pub space: Option<String>,
}

impl Envelope {
    pub fn new(dialect: Dialect, bits: u64, ignore: u64, on: Option<&Communicator>) -> Self {
        let tag = match (dialect, ignore) {
            (Dialect::Mpi | Dialect::Context, 0) => format!("tag {}", bits as i32),
            (Dialect::Mpi | Dialect::Context, 0x7fff_ffff | 0xffff_ffff) => "any tag".into(),
            // Every MPI ignores some upper bits of its own.
            _ if ignore as u32 == 0 && (dialect == Dialect::Bits || ignore == 0) => {
                return Self { tag: format!("tag bits {bits:#x}"), space: None };
            }
            _ => {
                return Self {
                    tag: format!("tag bits {bits:#x} ignoring {ignore:#x}"),
                    space: None,
                };
            }
        };
        let space = match on.map(|it| it.name.as_str()) {
            Some(name @ ("MPI_COMM_WORLD" | "MPI_COMM_SELF" | "MPI_COMM_PARENT")) => name.into(),
            Some("") => format!("an unnamed communicator of {}", on.map_or(0, |it| it.size)),
            Some(name) => format!("\"{}\"", text(name)),
            None if dialect == Dialect::Mpi => "a communicator that it does not have".into(),
            None => format!("context {}", bits >> 32),
        };
        Self { tag, space: Some(space) }
    }

    /// " on MPI_COMM_WORLD", or nothing.
    pub fn on(&self) -> String {
        self.space.as_ref().map(|space| format!(" on {space}")).unwrap_or_default()
    }

    /// "tag 7, on MPI_COMM_WORLD".
    pub fn whole(&self) -> String {
        format!("{}{}{}", self.tag, if self.space.is_some() { "," } else { "" }, self.on())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ranks_fold_into_ranges_and_strides() {
        let all_but = |out: [u32; 2]| Vec::from_iter((0..64).filter(|it| !out.contains(it)));
        assert_eq!(ranges(&all_but([3, 7])), "0-2,4-6,8-63");
        assert_eq!(ranges(&all_but([1, 62])), "0,2-61,63");
        assert_eq!(ranges(&Vec::from_iter((1..4096).step_by(2))), "1,3,...,4095");
        let squares = Vec::from_iter((2..50).map(|it| it * it));
        assert_eq!(ranges(&squares), "4,9,16,25,36,49,64,81 and 40 more");
    }

    #[test]
    fn a_name_cannot_move_the_cursor_or_end_its_quotes() {
        assert_eq!(text("é'\"\n\x1b[2J\u{9b}\u{202e}%s"), r#"é'\"\n\u{1b}[2J\u{9b}\u{202e}%s"#);
    }
}
