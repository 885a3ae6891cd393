//! The figures of each benchmark: their headings, JSON keys and units.

use crate::plot::Scale;

pub struct Column {
    pub heading: &'static str,
    /// Its name in JSON.
    pub key: &'static str,
    pub decimals: usize,
    pub scale: Scale,
    /// From the measurements (seconds, or messages per second) and the size. They start with the
    /// mean, the median and the 99th percentile.
    pub value: fn(&[f64], usize) -> f64,
    /// If it is a percentile of the first column, its name in that one's chart.
    pub percentile: Option<&'static str>,
}

const LATENCY: Column = Column {
    heading: "Latency (us)",
    key: "latency_us",
    decimals: 3,
    scale: Scale::Doubling,
    value: |it, _| it[0] * 1e6,
    percentile: None,
};
const MEDIAN: Column = Column {
    heading: "Median (us)",
    key: "median_us",
    value: |it, _| it[1] * 1e6,
    percentile: Some("median"),
    ..LATENCY
};
const P99: Column = Column {
    heading: "P99 (us)",
    key: "p99_us",
    value: |it, _| it[2] * 1e6,
    percentile: Some("99th percentile"),
    ..LATENCY
};
const BANDWIDTH: Column = Column {
    heading: "Bandwidth (MB/s)",
    key: "bandwidth_mb_s",
    decimals: 2,
    scale: Scale::Linear,
    value: |it, size| it[0] * size as f64 / 1e6,
    percentile: None,
};
const MEDIAN_RATE: Column = Column {
    heading: "Median (MB/s)",
    key: "median_mb_s",
    value: |it, size| it[1] * size as f64 / 1e6,
    percentile: MEDIAN.percentile,
    ..BANDWIDTH
};
const P99_RATE: Column = Column {
    heading: "P99 (MB/s)",
    key: "p99_mb_s",
    value: |it, size| it[2] * size as f64 / 1e6,
    percentile: P99.percentile,
    ..BANDWIDTH
};
const PAIRS: [Column; 4] = [
    BANDWIDTH,
    Column { heading: "Messages/s", key: "messages_per_s", value: |it, _| it[0], ..BANDWIDTH },
    Column { heading: "Pair median (MB/s)", percentile: None, ..MEDIAN_RATE },
    Column { heading: "Pair P99 (MB/s)", percentile: None, ..P99_RATE },
];
const MATCHING: [Column; 3] = [
    Column { heading: "Time/message (us)", key: "message_us", scale: Scale::Linear, ..LATENCY },
    Column { scale: Scale::Linear, ..MEDIAN },
    Column { scale: Scale::Linear, ..P99 },
];
/// Of the figures that `overlap::measure` gives.
const OVERLAP: [Column; 6] = [
    Column { heading: "Transfer (us)", key: "transfer_us", ..LATENCY },
    Column { heading: "Compute (us)", key: "compute_us", value: |it, _| it[3] * 1e6, ..LATENCY },
    Column {
        heading: "Overlap (%)",
        key: "overlap_percent",
        value: |it, _| it[4] * 100.0,
        ..BANDWIDTH
    },
    Column {
        heading: "Busy send (us)",
        key: "busy_send_us",
        value: |it, _| it[5] * 1e6,
        ..LATENCY
    },
    MEDIAN,
    P99,
];

/// Those of the benchmark with this name.
pub fn of(benchmark: &str) -> Option<&'static [Column]> {
    Some(match benchmark {
        "latency" | "multi-lat" | "latency-mt" => &[LATENCY, MEDIAN, P99],
        "bw" | "bibw" => &[BANDWIDTH, MEDIAN_RATE, P99_RATE],
        "mbw-mr" => &PAIRS,
        "overlap" => &OVERLAP,
        "matching" => &MATCHING,
        _ => return None,
    })
}

/// The heading of the sizes, in a table of these.
pub fn across(columns: &[Column]) -> &'static str {
    if columns[0].key == MATCHING[0].key { "Depth" } else { "Size" }
}
