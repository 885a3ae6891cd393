//! The helper thread, which is there with no setting.

use std::sync::mpsc::{self, Sender};
use std::thread::{self, ThreadId};
use std::time::{Duration, Instant};

use seccompiler::SeccompAction;
use tagwire::{Error, Pack, Packed, Unpack, gather, scatter};

use crate::common::{Changes, LARGE, data, fill, host, open, ranks};
use crate::exchange::Exchange;
use crate::tasks::{IDLE, Task, until};

const UDP: Changes = &[("transports", "udp"), ("devices", "lo")];
const TCP: Changes = &[("transports", "tcp"), ("devices", "lo")];

#[test]
fn every_protocol_moves_while_one_side_is_away() {
    let cases: [(Changes, _, _); 8] = [
        (&[], 3, LARGE),
        (&[("single-copy", "off")], 3, LARGE),
        (&[("unexpected-limit", "64K")], 200, 3000),
        (&[("credits", "4"), ("coalesce", "off")], 200, 8),
        (UDP, 3, LARGE),
        (UDP, 200, 3000),
        (TCP, 3, LARGE),
        (TCP, 200, 3000),
    ];
    for (changes, count, len) in cases {
        for absence in [Duration::ZERO, Duration::from_millis(400)] {
            Exchange { progress: ["auto"; 2], absence, changes, count, len }.needs_no_call();
        }
    }
}

#[test]
fn it_takes_the_lock_where_the_kernel_has_no_fence() {
    thread::spawn(|| {
        host::forbid(&[libc::SYS_membarrier], SeccompAction::Errno(libc::ENOSYS as u32));
        let [ours, theirs] = [open(&[]), open(&[])];
        let to = ours.add_peer(theirs.address()).unwrap();
        let receive = theirs.context(0).irecv(None, 1, vec![0u8; LARGE]).unwrap();
        ours.context(0).ssend(to, 1, data(1, LARGE)).unwrap();
        assert!(receive.into_buffer() == data(1, LARGE));
    })
    .join()
    .unwrap();
}

#[test]
fn slices_move_while_both_sides_are_away() {
    for changes in [&[][..], &[("single-copy", "off")], UDP, TCP] {
        let [ours, theirs] = [open(changes), open(changes)];
        let to = ours.add_peer(theirs.address()).unwrap();
        let (sent, mut room) = (data(1, LARGE), vec![0u8; LARGE]);
        let last = room.as_ptr_range().end.wrapping_sub(8).cast::<[u8; 8]>();
        theirs.context(0).scope(|their| {
            ours.context(0).scope(|our| {
                let receive = their.irecv(None, 1, scatter(room.chunks_mut(999)));
                let send = our.isend(to, 1, gather(sent.chunks(777)));
                // SAFETY: it is within `room`, and only compared with what is being written there.
                until(|| unsafe { last.read_volatile() } == sent[LARGE - 8..]);
                assert!(receive.unwrap().wait().is_ok() && send.unwrap().wait().is_ok());
            })
        });
        assert!(room == sent);
    }
}

/// Says which threads call it, and panics from an offset on.
struct Witness {
    len: usize,
    next: usize,
    fails_from: usize,
    threads: Sender<ThreadId>,
}

impl Witness {
    fn called(&mut self, offset: usize, len: usize) {
        self.threads.send(thread::current().id()).unwrap();
        assert_eq!(std::mem::replace(&mut self.next, offset + len), offset);
        assert!(self.next <= self.fails_from, "as planned");
    }
}

impl Pack for Witness {
    fn size(&self) -> usize {
        self.len
    }

    fn pack(&mut self, offset: usize, out: &mut [u8]) {
        self.called(offset, out.len());
        fill(offset, out);
    }
}

impl Unpack for Witness {
    fn capacity(&self) -> usize {
        self.len
    }

    fn unpack(&mut self, offset: usize, got: &[u8]) {
        self.called(offset, got.len());
        let mut wanted = vec![0; got.len()];
        fill(offset, &mut wanted);
        assert!(got == wanted);
    }
}

#[test]
fn unpacking_waits_for_the_program_and_the_sender_does_not() {
    for (len, fails_from) in [(8, 8), (8, 0), (20_000, 20_000), (LARGE, LARGE), (LARGE, 70_000)] {
        let [ours, theirs] = [open(&[]), open(&[])];
        let (to, (threads, callers)) = (ours.add_peer(theirs.address()).unwrap(), mpsc::channel());
        let room = Packed::new(Witness { len, next: 0, fails_from, threads });
        let mut receive = theirs.context(0).irecv(None, 1, room).unwrap();
        ours.context(0).ssend(to, 1, data(0, len)).unwrap();
        assert_eq!(callers.try_iter().count(), 0);
        match receive.wait() {
            Ok(status) => assert_eq!((status.len, fails_from), (len, len)),
            Err(error) => assert!(matches!(error, Error::Callback) && fails_from < len, "{error}"),
        }
        let callers: Vec<_> = callers.try_iter().collect();
        assert!(!callers.is_empty() && callers.iter().all(|&it| it == thread::current().id()));
    }
}

#[test]
fn it_goes_on_answering_when_it_can_keep_no_more_for_a_callback() {
    const LEN: usize = 40 << 20;
    for changes in [&[][..], UDP, TCP] {
        let [ours, theirs] = [open(changes), open(changes)];
        let (to, (threads, _callers)) = (ours.add_peer(theirs.address()).unwrap(), mpsc::channel());
        let room = Packed::new(Witness { len: LEN, next: 0, fails_from: LEN, threads });
        let mut unpacked = theirs.context(0).irecv(None, 1, room).unwrap();
        let plain: Vec<_> =
            (0..100).map(|_| theirs.context(0).irecv(None, 2, vec![0u8; 8]).unwrap()).collect();
        let mut send = ours.context(0).isend(to, 1, data(0, LEN)).unwrap();
        for id in 0..plain.len() {
            let end = Instant::now() + Duration::from_millis(5);
            while Instant::now() < end {
                assert_eq!(send.test(), Ok(None), "the receiver keeps more than its limit");
            }
            ours.context(0).ssend(to, 2, data(id, 8)).unwrap();
        }
        assert_eq!(unpacked.wait().unwrap().len, LEN);
        send.wait().unwrap();
    }
}

#[test]
fn packing_waits_for_the_program() {
    let [ours, theirs] = [open(&[]), open(&[])];
    let (to, (threads, callers)) = (ours.add_peer(theirs.address()).unwrap(), mpsc::channel());
    let source = Packed::new(Witness { len: LARGE, next: 0, fails_from: LARGE, threads });
    let mut send = ours.context(0).isend(to, 1, source).unwrap();
    let receive = theirs.context(0).irecv(None, 1, vec![0u8; LARGE]).unwrap();
    thread::sleep(Duration::from_millis(300));
    send.wait().unwrap();
    assert!(receive.into_buffer() == data(0, LARGE));
    assert!(callers.try_iter().all(|it| it == thread::current().id()));
}

#[test]
fn it_blocks_signals_rests_and_outlives_a_fork() {
    ranks::run(1, |_| {
        let endpoint = open(&[]);
        let [task] = &Task::of_the_library()[..] else { panic!("there is not exactly one") };
        let blocked = u64::from_str_radix(&task.field("SigBlk"), 16).unwrap();
        let mut signals = (1..32).filter(|it| ![libc::SIGKILL, libc::SIGSTOP].contains(it));
        assert!(signals.all(|signal| blocked >> (signal - 1) & 1 == 1), "{blocked:x}");

        let (before, start) = (task.sleeps(), Instant::now());
        while start.elapsed() < IDLE {
            endpoint.progress();
        }
        let (woke, took) = (task.sleeps() - before, start.elapsed());
        assert!(woke as f64 <= 100.0 * took.as_secs_f64(), "it woke {woke} times in {took:?}");

        let before = task.sleeps();
        thread::sleep(2 * IDLE);
        assert!(task.sleeps() - before < 40, "it woke {} times", task.sleeps() - before);

        assert_eq!(host::reap(host::fork(|| ())), 0);
        let sender = open(&[("progress", "calls")]);
        let receive = endpoint.context(0).irecv(None, 1, vec![0u8; 8]).unwrap();
        let to = sender.add_peer(endpoint.address()).unwrap();
        sender.context(0).ssend(to, 1, data(1, 8)).unwrap();
        assert!(receive.into_buffer() == data(1, 8));
    });
}

#[test]
fn endpoints_work_without_it_and_say_so_once() {
    let logs = ranks::run(1, |_| {
        let refusal = SeccompAction::Errno(libc::EAGAIN as u32);
        host::forbid(&[libc::SYS_clone, libc::SYS_clone3], refusal);
        crate::common::Pair::new(&[("progress", "auto")]).assert_works(1, LARGE);
    });
    assert_eq!(logs[0].matches("the helper thread cannot start").count(), 1, "{}", logs[0]);
}
