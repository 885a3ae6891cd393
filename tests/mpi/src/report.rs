//! Reads the lines that `TAGWIRE_REPORT=1` makes each process print at close, one per peer.

/// One process's messages to and from other processes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Traffic {
    /// Messages sent.
    pub sent: u64,
    /// Their payload.
    pub sent_bytes: u64,
    /// Messages received.
    pub received: u64,
    /// Their payload.
    pub received_bytes: u64,
}

impl Traffic {
    /// The same counts in both directions.
    pub fn each_way(messages: u64, bytes: u64) -> Self {
        Self { sent: messages, sent_bytes: bytes, received: messages, received_bytes: bytes }
    }

    /// Sums the peers that were reached over one of the comma-separated `transports`.
    pub(crate) fn reported(stderr: &str, transports: &str) -> Self {
        let mut total = Self::default();
        let report = stderr.lines().filter(|line| line.starts_with("tagwire: pid="));
        for line in report.filter(|line| line.contains(" peer=")) {
            let field = |name: &str| {
                line.split(' ')
                    .find_map(|word| word.strip_prefix(name)?.strip_prefix('='))
                    .unwrap_or_else(|| panic!("no {name} in: {line}"))
            };
            let count = |name: &str| field(name).parse::<u64>().expect("a count");
            if transports.split(',').any(|name| name == field("transport")) {
                total.sent += count("sent");
                total.sent_bytes += count("sent_bytes");
                total.received += count("received");
                total.received_bytes += count("received_bytes");
            }
        }
        total
    }

    /// Panics if any count is below that of `least`.
    #[track_caller]
    pub fn assert_at_least(self, least: Self) {
        assert!(
            self.sent >= least.sent
                && self.sent_bytes >= least.sent_bytes
                && self.received >= least.received
                && self.received_bytes >= least.received_bytes,
            "tagwire carried {self:?}, but the program moved at least {least:?}"
        );
    }
}
