//! Passes signals on to the ranks, as Open MPI's mpirun does.

use std::ffi::c_int;
use std::time::{Duration, Instant};

use nix::unistd::{Pid, getpgid};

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

struct Due {
    signal: c_int,
    /// If it was sent to the process group, how many ranks had been started by then.
    ranks_reached: Option<usize>,
}

/// The signals that the ranks have yet to get.
#[derive(Default)]
pub struct Forwarding {
    due: Vec<Due>,
    /// The recent signals whose copies have not come.
    recent: Vec<Arrival>,
}

impl Forwarding {
    /// Adds a signal that was sent to one of the launcher's processes, or to both.
    pub fn add(&mut self, new: Arrival) {
        self.recent.retain(|old| new.time - old.time < COPY_WINDOW);
        let is_copy = |old: &Arrival| old.signal == new.signal && old.relayed != new.relayed;
        if let Some(original) = self.recent.iter().position(is_copy) {
            self.recent.remove(original);
        } else {
            self.recent.push(new);
            self.due.push(Due { signal: new.signal, ranks_reached: None });
        }
    }

    /// Adds a signal that was sent to the process group when it had `started` ranks.
    pub fn add_from_group(&mut self, signal: c_int, started: usize) {
        self.due.push(Due { signal, ranks_reached: Some(started) });
    }

    /// Signals the ranks and what they started, but for what has left for a process group of its own.
    pub fn deliver(&mut self, witness: Pid, rank_of: impl Fn(Pid) -> Option<usize>) {
        for Due { signal, ranks_reached } in self.due.drain(..) {
            // The kernel drops a TSTP where no shell would continue the job, as in a batch system.
            let signal = if signal == libc::SIGTSTP { libc::SIGSTOP } else { signal };
            for process in tree::descendants(&[witness]) {
                let is_due = match ranks_reached {
                    _ if !tree::shares_group(process) => {
                        getpgid(Some(process)).is_ok_and(|group| rank_of(group).is_some())
                    }
                    None => true,
                    Some(_) if signal == libc::SIGSTOP => true,
                    // The STOP from here may have come after the group's CONT.
                    Some(_) if signal == libc::SIGCONT => tree::is_stopped(process),
                    Some(reached) => rank_of(process).is_some_and(|rank| rank >= reached),
                };
                if is_due {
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
            forwarding.due.iter().map(|due| due.signal).collect::<Vec<_>>()
        };
        assert_eq!(due(&[(10, true, 0), (10, false, 1), (10, false, 2), (10, true, 3)]), [10, 10]);
        assert_eq!(due(&[(10, true, 0), (10, true, 1), (12, false, 2)]), [10, 10, 12]);
        assert_eq!(due(&[(10, true, 0), (10, false, 1000)]), [10, 10]);
        assert_eq!(due(&[(10, false, 0), (12, false, 1), (10, true, 2), (12, true, 3)]), [10, 12]);
    }
}
