//! Starts the ranks, serves them until the job succeeds or fails, then ends what is left.
//!
//! The first failure decides the job's status; those that follow from it are not reported.

use std::collections::HashMap;
use std::io::{self, ErrorKind};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::time::{Duration, Instant};

use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sched::CpuSet;
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use super::forwarding::{Arrival, Forwarding};
use super::pmi_server::PmiServer;
use super::signals::{Event, Signals};
use super::tree::{self, ANY_CHILD, Reaped};
use super::witness::Witness;
use super::{Args, rank};
use crate::{Result, complain};

/// How long processes have to end by themselves once they are told to.
const GRACE: Duration = Duration::from_secs(2);

/// Why a job ends before all its ranks have succeeded.
pub enum Abort {
    Failed { status: u8, reason: String },
    Stopped { signal: Signal, to_group: bool },
}

impl From<Errno> for Abort {
    fn from(error: Errno) -> Abort {
        io::Error::from(error).into()
    }
}

impl From<io::Error> for Abort {
    fn from(error: io::Error) -> Abort {
        Abort::Failed { status: 1, reason: format!("cannot watch the ranks: {error}") }
    }
}

/// Gives the job's exit status. No descendant is left when it returns.
pub fn supervise(args: &Args, cores: &[CpuSet], signals: &Signals, launcher: Pid) -> Result<u8> {
    let (running, started, forwarding) = Default::default();
    let pmi = PmiServer::new(args.ranks);
    let mut job = Job { running, started, pmi, signals, forwarding, launcher };
    let (status, signal, to_group) = match job.run(args, cores) {
        Ok(()) => (0, Signal::SIGTERM, false),
        Err(Abort::Stopped { signal, to_group }) => (128 + signal as u8, signal, to_group),
        Err(Abort::Failed { status, reason }) => {
            complain(reason);
            (status, Signal::SIGTERM, false)
        }
    };
    // A rank that was being started may have missed the group's signal.
    let group_has_it = to_group && job.started == args.ranks;
    for process in tree::descendants(&[]) {
        if !(group_has_it && tree::shares_group(process)) {
            // It fails for a process that has just ended.
            let _ = kill(process, signal);
        }
    }
    // A stopped process could not act on it.
    tree::signal_all(Signal::SIGCONT, &[]);
    // The PMI sockets are still open here, or each waiting rank would report their loss.
    let waited = wait_for_children(signals, Instant::now() + GRACE);
    tree::kill_all(&[]);
    waited.map(|()| status)
}

struct Job<'a> {
    /// The rank of each process that has been started and not yet reaped.
    running: HashMap<Pid, usize>,
    /// How many ranks have been started.
    started: usize,
    pmi: PmiServer,
    signals: &'a Signals,
    forwarding: Forwarding,
    /// The process that the user started.
    launcher: Pid,
}

impl Job<'_> {
    fn run(&mut self, args: &Args, cores: &[CpuSet]) -> std::result::Result<(), Abort> {
        let mut witness = Witness::start()?;
        for rank in 0..args.ranks {
            let (pid, socket) =
                rank::start(args, rank, cores.get(rank).copied()).map_err(|error| {
                    let program = args.command[0].display();
                    // The statuses that a shell gives.
                    let status = if error.kind() == ErrorKind::NotFound { 127 } else { 126 };
                    let reason = format!("cannot start `{program}` as rank {rank}: {error}");
                    Abort::Failed { status, reason }
                })?;
            tree::note_child(pid);
            self.running.insert(pid, rank);
            self.pmi.add(socket);
            self.started += 1;
            self.step(&mut witness, PollTimeout::ZERO)?;
        }
        while !self.running.is_empty() {
            // Not before all ranks have started, or the last would miss a signal.
            self.forwarding.deliver(witness.pid(), |pid| self.running.get(&pid).copied());
            self.step(&mut witness, PollTimeout::NONE)?;
        }
        Ok(())
    }

    fn step(
        &mut self,
        witness: &mut Witness,
        timeout: PollTimeout,
    ) -> std::result::Result<(), Abort> {
        let (ranks, mut fds): (Vec<usize>, Vec<BorrowedFd>) = self.pmi.sockets().unzip();
        fds.push(self.signals.as_fd());
        let ready = readable(&fds, timeout)?;
        for (&rank, _) in ranks.iter().zip(&ready).filter(|(_, ready)| **ready) {
            self.pmi.serve(rank)?;
        }
        if ready[ranks.len()] {
            for event in self.signals.take(witness)? {
                self.handle(event)?;
            }
            if Pid::parent() != self.launcher {
                return Err(Abort::Stopped { signal: Signal::SIGTERM, to_group: false });
            }
        }
        self.pmi.check_barrier()
    }

    fn handle(&mut self, event: Event) -> std::result::Result<(), Abort> {
        match event {
            Event::Stop { signal, to_group } => return Err(Abort::Stopped { signal, to_group }),
            Event::Suspend => {}
            Event::Forward { signal, sender, to_group: true } if sender != self.launcher => {
                self.forwarding.add_from_group(signal, self.started);
            }
            Event::Forward { signal, sender, .. } => {
                let relayed = sender == self.launcher;
                self.forwarding.add(Arrival { signal, relayed, time: Instant::now() });
            }
            Event::Child(first) => {
                // `waitpid` alone would go by age, and blame a rank that only followed.
                self.reap(first)?;
                self.reap(ANY_CHILD)?;
            }
        }
        Ok(())
    }

    fn reap(&mut self, child: Pid) -> std::result::Result<(), Abort> {
        while let Reaped::Child(pid, status) = tree::reap(child) {
            match self.running.remove(&pid) {
                Some(rank) if status.success() => self.pmi.rank_exited(rank)?,
                Some(rank) => return Err(failure(rank, status)),
                None => {}
            }
        }
        Ok(())
    }
}

fn failure(rank: usize, exit: ExitStatus) -> Abort {
    let (status, how) = match exit.signal() {
        Some(number) => {
            let name = Signal::try_from(number).map_or("real-time", Signal::as_str);
            (128 + number, format!("was killed by signal {number} ({name})"))
        }
        None => {
            let code = exit.code().unwrap_or(1);
            (code, format!("exited with status {code}"))
        }
    };
    Abort::Failed { status: status as u8, reason: format!("rank {rank} {how}") }
}

fn wait_for_children(signals: &Signals, deadline: Instant) -> Result<()> {
    while let Some(left) = deadline.checked_duration_since(Instant::now()) {
        match tree::reap(ANY_CHILD) {
            Reaped::NoChildren => break,
            Reaped::Child(..) => {}
            Reaped::StillRunning => {
                signals.wait(left.try_into()?)?;
                signals.discard()?;
            }
        }
    }
    Ok(())
}

fn readable(fds: &[BorrowedFd], timeout: PollTimeout) -> nix::Result<Vec<bool>> {
    let mut polls: Vec<_> = fds.iter().map(|&fd| PollFd::new(fd, PollFlags::POLLIN)).collect();
    match poll(&mut polls, timeout) {
        Ok(_) | Err(Errno::EINTR) => Ok(polls.iter().map(|fd| fd.any() == Some(true)).collect()),
        Err(error) => Err(error),
    }
}
