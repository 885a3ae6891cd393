//! `TAGWIRE_PROGRESS=thread`.

use std::sync::{Arc, Barrier};
use std::thread;
use std::time::Duration;

use nix::sched::{CpuSet, sched_getaffinity};
use nix::sys::wait::{WaitStatus, waitpid};
use nix::unistd::{ForkResult, Pid, fork};
use tagwire::{Endpoint, Packed, Settings, Unpack};

use crate::common::{Changes, LARGE, data, open, ranks};
use crate::exchange::Exchange;
use crate::tasks::{IDLE, Task, until};

const THREAD: (&str, &str) = ("progress", "thread");

fn moves_without_calls(changes: Changes, count: usize, len: usize) {
    let (progress, absence) = (["calls", "thread"], Duration::ZERO);
    Exchange { progress, absence, changes, count, len }.needs_no_call();
}

#[test]
fn direct_rendezvous_needs_no_call() {
    moves_without_calls(&[], 3, LARGE);
}

#[test]
fn streamed_rendezvous_needs_no_call() {
    moves_without_calls(&[("single-copy", "off")], 3, LARGE);
}

#[test]
fn eager_credit_returns_with_no_call() {
    moves_without_calls(&[("unexpected-limit", "64K")], 200, 3000);
}

#[test]
fn backlog_drains_with_no_call() {
    moves_without_calls(&[("credits", "4"), ("coalesce", "off")], 200, 8);
}

#[test]
fn thread_is_absent_when_refused_and_keeps_out_of_the_way() {
    ranks::run(1, |_| {
        let _plain = open(&[("progress", "calls")]).into_shared();
        assert!(Task::of_the_library().is_empty());

        let allowed = sched_getaffinity(Pid::from_raw(0)).unwrap();
        let cpu = (0..CpuSet::count()).rfind(|&cpu| allowed.is_set(cpu).unwrap()).unwrap();
        let mask = Task::current().field("SigBlk");
        let endpoint = open(&[THREAD, ("progress-cpu", &cpu.to_string())]);
        assert_eq!(Task::current().field("SigBlk"), mask);
        let [task] = &Task::of_the_library()[..] else { panic!("there is not exactly one") };
        assert_eq!(task.field("Cpus_allowed_list"), cpu.to_string());
        let blocked = u64::from_str_radix(&task.field("SigBlk"), 16).unwrap();
        let mut signals = (1..32).filter(|it| ![libc::SIGKILL, libc::SIGSTOP].contains(it));
        assert!(signals.all(|signal| blocked >> (signal - 1) & 1 == 1), "{blocked:x}");
        task.assert_rests("the idle thread", || thread::sleep(IDLE));

        endpoint.close().unwrap();
        until(|| Task::of_the_library().is_empty());
    });
}

#[test]
fn cpu_that_is_not_there_is_named() {
    let settings = Settings::default().set("progress", "thread").unwrap();
    let error = Endpoint::open_with(&settings.set("progress-cpu", "1023").unwrap()).unwrap_err();
    assert!(error.to_string().contains("TAGWIRE_PROGRESS_CPU is 1023"), "{error}");
}

/// Keeps whoever unpacks it between two meetings.
struct Holding(Arc<Barrier>);

impl Unpack for Holding {
    fn capacity(&self) -> usize {
        1
    }

    fn unpack(&mut self, _: usize, _: &[u8]) {
        (0..2).for_each(|_| _ = self.0.wait());
    }
}

#[test]
fn child_forked_while_the_thread_holds_the_lock_can_leave() {
    ranks::run(2, |rank| {
        let (endpoint, peers) = rank.connect(&[THREAD]);
        let (world, other) = (endpoint.context(0), peers[1 - rank.index]);
        if rank.index == 1 {
            rank.barrier();
            world.send(other, 1, b"x").unwrap();
            return world.send(other, 2, data(2, LARGE)).unwrap();
        }
        let meeting = Arc::new(Barrier::new(2));
        let held = world.irecv(other, 1, Packed::new(Holding(meeting.clone()))).unwrap();
        let later = world.irecv(other, 2, vec![0u8; LARGE]).unwrap();
        rank.barrier();
        meeting.wait();
        // SAFETY: the child only drops what it has inherited, and exits.
        let ForkResult::Parent { child } = unsafe { fork() }.unwrap() else {
            // SAFETY: a system call with no pointer.
            unsafe { libc::alarm(10) };
            drop((held, later));
            drop(endpoint);
            // SAFETY: as above.
            unsafe { libc::_exit(0) }
        };
        let end = waitpid(child, None);
        meeting.wait();
        assert_eq!(end, Ok(WaitStatus::Exited(child, 0)));
        held.into_buffer();
        assert!(later.into_buffer() == data(2, LARGE));
    });
}
