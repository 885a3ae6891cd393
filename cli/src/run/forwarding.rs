//! Passes signals on to the ranks, as Open MPI's mpirun does.

use std::ffi::c_int;
use std::time::{Duration, Instant};

use nix::unistd::{Pid, getpgid, getpgrp};

use super::{signals, tree};

/// How far apart the two copies of a signal may come that was sent to both of the launcher's
/// processes, as by their name.
const COPY_WINDOW: Duration = Duration::from_millis(200);

#[derive(Clone, Copy)]
pub struct Arrival {
    pub signal: c_int,
    /// Whether it came through the process that the user started.
    pub relayed: bool,
    pub time: Instant,
}

/// The signals that the ranks have yet to get.
#[derive(Default)]
pub struct Forwarding {
    due: Vec<c_int>,
    /// The last signal, unless its copy has come.
    last: Option<Arrival>,
}

impl Forwarding {
    pub fn add(&mut self, new: Arrival) {
        let is_copy = self.last.take().is_some_and(|last| {
            last.signal == new.signal
                && last.relayed != new.relayed
                && new.time - last.time < COPY_WINDOW
        });
        if !is_copy {
            self.last = Some(new);
            self.due.push(new.signal);
        }
    }

    /// Signals the ranks and what they started, but for what has left for a process group of its own.
    pub fn deliver(&mut self, is_rank: impl Fn(Pid) -> bool) {
        for signal in self.due.drain(..) {
            // The kernel drops a TSTP where no shell would continue the job, as in a batch system.
            let signal = if signal == libc::SIGTSTP { libc::SIGSTOP } else { signal };
            for process in tree::descendants(&[]) {
                if getpgid(Some(process)).is_ok_and(|group| group == getpgrp() || is_rank(group)) {
                    // It fails for a process that has just ended.
                    let _ = signals::send(process, signal);
                }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_signal_sent_to_both_processes_counts_once_and_a_repeated_one_each_time() {
        let start = Instant::now();
        let due = |arrivals: &[(c_int, bool, u64)]| {
            let mut forwarding = Forwarding::default();
            for &(signal, relayed, millis) in arrivals {
                let time = start + Duration::from_millis(millis);
                forwarding.add(Arrival { signal, relayed, time });
            }
            forwarding.due
        };
        assert_eq!(due(&[(10, true, 0), (10, false, 1), (10, false, 2), (10, true, 3)]), [10, 10]);
        assert_eq!(due(&[(10, true, 0), (10, true, 1), (12, false, 2)]), [10, 10, 12]);
        assert_eq!(due(&[(10, true, 0), (10, false, 1000)]), [10, 10]);
    }
}
