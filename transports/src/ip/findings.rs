//! What has come of trying each way to a peer, and when that is evidence that there is none.
//!
//! Silence on udp is never evidence, since the peer may be stopped. Its kernel would still accept a
//! connection, so silence on tcp is, once it has lasted too long for a cable that is out.

use std::fmt;
use std::io;
use std::net::SocketAddr;

use crate::Fault;
use crate::reliable::Nanos;

/// How long the other ways get once one has refused, and how long an unreachable one is tried.
pub const GRACE: Nanos = 5_000_000_000;
/// How long silent ways are tried. Linux sends the last SYN of a `connect` a little before this.
const LONGEST_SEARCH: Nanos = 75_000_000_000;

/// The latest that is known of one address and port.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Finding {
    /// It has not had its turn.
    Waiting,
    Silent,
    /// Something there takes what is sent, so the peer may be alive.
    Accepted,
    /// The host says that nothing listens there.
    Refused,
    /// Something other than the peer listens there.
    Foreign,
    /// This host, a router or a firewall says, with this error, that nothing gets there.
    Unreachable(i32),
    /// It could not be tried, for a lack in this process.
    Untried(i32),
}

impl Finding {
    /// What an error in sending or connecting means.
    pub fn of_error(code: i32) -> Self {
        use libc::{EACCES, EHOSTDOWN, EHOSTUNREACH, ENETDOWN, ENETUNREACH, ENONET, EPERM};
        match code {
            libc::ECONNREFUSED => Self::Refused,
            EACCES | EPERM | EHOSTDOWN | EHOSTUNREACH | ENETDOWN | ENETUNREACH | ENONET => {
                Self::Unreachable(code)
            }
            libc::ETIMEDOUT | libc::ECONNRESET | libc::EPIPE => Self::Silent,
            _ => Self::Untried(code),
        }
    }

    pub fn is_refusal(self) -> bool {
        matches!(self, Self::Refused | Self::Foreign)
    }

    fn is_failure(self) -> bool {
        self.is_refusal() || matches!(self, Self::Unreachable(_))
    }
}

impl fmt::Display for Finding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::Waiting => f.write_str("not yet"),
            Self::Silent => f.write_str("no answer"),
            Self::Accepted => f.write_str("accepted, but no answer"),
            Self::Refused => f.write_str("refused"),
            Self::Foreign => f.write_str("another program"),
            Self::Unreachable(libc::ECONNREFUSED) => f.write_str("rejected by a firewall"),
            Self::Unreachable(code) | Self::Untried(code) => {
                let text = io::Error::from_raw_os_error(code).to_string();
                f.write_str(text.split(" (os error").next().unwrap_or_default())
            }
        }
    }
}

/// Each way that was tried: its transport, where it leads, and what came of it.
#[derive(Clone, Debug, Default)]
pub struct Findings(pub Vec<(&'static str, SocketAddr, Finding)>);

impl Findings {
    /// Why a peer that has been sought for this long is lost, if they show that it is.
    pub fn verdict(&self, sought_for: Nanos) -> Option<Fault> {
        let all = || self.0.iter().map(|&(.., finding)| finding);
        let is_late = sought_for >= GRACE;
        // A host sends few ICMP errors, so udp's may leave none for tcp. And there even the kernel
        // of a stopped peer would have accepted.
        let fails = |&(transport, to, finding): &(_, SocketAddr, Finding)| {
            let host_fails = self.0.iter().any(|it| it.1.ip() == to.ip() && it.2.is_failure());
            finding.is_failure() || (transport == "tcp" && host_fails && is_late)
        };
        let (any_refuses, all_fail) = (all().any(Finding::is_refusal), self.0.iter().all(fails));
        // A stopped peer is silent on udp, whatever a firewall says of its other ways. So only an
        // address that refuses tcp as well as udp outweighs that.
        let refuses = |transport, ip| {
            self.0.iter().any(|it| (it.0, it.1.ip()) == (transport, ip) && it.2.is_refusal())
        };
        let is_udp_silent = self.0.iter().any(|it| it.0 == "udp" && !it.2.is_failure());
        let outweighs = !is_udp_silent
            || self.0.iter().any(|it| refuses("udp", it.1.ip()) && refuses("tcp", it.1.ip()));
        let is_exhausted = sought_for >= LONGEST_SEARCH
            && self.0.iter().any(|it| it.0 == "tcp")
            && all().all(|it| it != Finding::Waiting);
        if all().any(|it| matches!(it, Finding::Accepted | Finding::Untried(_))) {
            None
        } else if any_refuses && (all_fail || (is_late && outweighs) || is_exhausted) {
            let why = format!("{}, or else a firewall rejects it; {self}", Fault::Gone);
            Some(Fault::Unanswered(why))
        } else if (all_fail && is_late) || is_exhausted {
            Some(Fault::Other(format!(
                "no network leads to it; {self}; check the links, the routes, the firewall and \
                 TAGWIRE_DEVICES"
            )))
        } else {
            None
        }
    }
}

impl fmt::Display for Findings {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let each =
            self.0.iter().map(|(transport, to, finding)| format!("{transport} {to} ({finding})"));
        write!(f, "tried {}", each.collect::<Vec<_>>().join(", "))
    }
}

#[cfg(test)]
mod tests {
    use super::Finding::*;
    use super::*;

    /// Whether a peer is lost, by what udp and tcp have found at each of its addresses.
    fn is_lost(addresses: &[[Finding; 2]]) -> bool {
        is_lost_after(GRACE, addresses)
    }

    fn is_lost_after(time: Nanos, addresses: &[[Finding; 2]]) -> bool {
        let ways = (1..).zip(addresses).flat_map(|(nth, &[udp, tcp])| {
            let to = SocketAddr::from(([10, nth, 0, 2], 1));
            [("udp", to, udp), ("tcp", to, tcp)]
        });
        Findings(ways.collect()).verdict(time).is_some()
    }

    #[test]
    fn a_firewall_that_rejects_all_but_one_way_does_not_condemn_a_stopped_peer() {
        let rejected = Unreachable(libc::ECONNREFUSED);
        assert!(!is_lost(&[[Silent, rejected], [Refused, rejected]]));
        assert!(!is_lost(&[[Silent, Refused]]));
        assert!(is_lost(&[[Silent, Silent], [Refused, Refused]]));
        assert!(is_lost(&[[Refused, Silent]]));
    }

    #[test]
    fn a_search_ends_unless_the_peer_may_only_be_stopped() {
        assert!(!is_lost_after(LONGEST_SEARCH - 1, &[[Silent, Silent]]));
        assert!(is_lost_after(LONGEST_SEARCH, &[[Silent, Silent]]));
        assert!(is_lost_after(LONGEST_SEARCH, &[[Silent, Refused]]));
        assert!(!is_lost_after(LONGEST_SEARCH, &[[Silent, Silent], [Silent, Accepted]]));
        assert!(!is_lost_after(LONGEST_SEARCH, &[[Silent, Silent], [Silent, Waiting]]));
        let udp_alone = Findings(vec![("udp", ([10, 1, 0, 2], 1).into(), Silent)]);
        assert_eq!(udp_alone.verdict(LONGEST_SEARCH), None);
    }
}
