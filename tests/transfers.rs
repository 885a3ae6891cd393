//! Data arrives intact: at every size, from and into any buffer, and when things fail.

pub mod common;

use common::ranks::{self, Rank, reported};
use common::{Changes, LARGE, NOISE, PERIOD, Pair, SIZES, data, fill, heap};
use seccompiler::{BpfProgram, SeccompAction, SeccompFilter};
use tagwire::{Error, Pack, Packed, Unpack, Wait, gather, scatter, wait_all};

const HUGE: usize = (4 << 30) + 12_345;

/// Sends these sizes from rank 0 to rank 1: standard and synchronous, expected and not.
fn transfer(rank: &Rank, changes: Changes, sizes: &[usize]) {
    let (endpoint, peers) = rank.connect(changes);
    let (world, other) = (endpoint.context(0), peers[1 - rank.index]);
    for (synchronous, expected) in [(false, false), (false, true), (true, false), (true, true)] {
        if rank.index == 0 {
            world.recv(other, 0, &mut [0u8]).unwrap();
            let send = |&len| match synchronous {
                true => world.issend(other, 1, data(len, len)).unwrap(),
                false => world.isend(other, 1, data(len, len)).unwrap(),
            };
            let mut sends: Vec<_> = sizes.iter().map(send).collect();
            world.send(other, 2, b"").unwrap();
            wait_all(&mut sends).unwrap();
            continue;
        }
        let post = |&len| world.irecv(other, 1, vec![0xEEu8; len + 1]).unwrap();
        let post_all = || sizes.iter().map(post).collect::<Vec<_>>();
        let early = expected.then(post_all);
        world.send(other, 0, b"").unwrap();
        world.recv(other, 2, &mut [0u8]).unwrap();
        for (mut receive, &len) in early.unwrap_or_else(post_all).into_iter().zip(sizes) {
            assert_eq!(receive.wait().unwrap().len, len);
            let room = receive.into_buffer();
            assert!(room[..len] == data(len, len) && room[len] == 0xEE, "{len} with {changes:?}");
        }
    }
    endpoint.close().unwrap();
}

#[test]
fn every_size_around_each_switch_arrives_between_processes() {
    let edges = (1..=16).map(|pages| pages << 12).chain((17..=20).map(|power| 1 << power));
    let around = edges.flat_map(|at| [at - 64, at - 9, at - 8, at - 7, at - 1, at, at + 1]);
    let sizes: Vec<usize> = (0..2100).chain(around).collect();
    ranks::run(2, |rank| {
        for change in [("single-copy", "on"), ("single-copy", "off"), ("eager-limit", "1M")] {
            transfer(rank, &[change], &sizes);
        }
    });
}

#[test]
fn a_message_of_middling_size_needs_no_further_call_from_its_sender() {
    const SIZES: [usize; 5] = [8, 70_000, 70_001, 130_000, 250_000];
    let logs = ranks::run(2, |rank| {
        let (endpoint, peers) = rank.connect(&[("transports", "shm"), ("report", "on")]);
        let world = endpoint.context(0);
        if rank.index == 0 {
            let mut sends = SIZES.map(|len| world.isend(peers[1], 1, data(len, len)).unwrap());
            rank.barrier();
            rank.barrier();
            return wait_all(&mut sends).unwrap();
        }
        rank.barrier();
        for len in SIZES {
            let mut room = vec![0u8; len];
            world.recv(peers[0], 1, &mut room).unwrap();
            assert!(room == data(len, len));
        }
        rank.barrier();
    });
    // The first of them fits the ring.
    assert_eq!(reported(&logs[1], "fetched"), [3]);
}

#[test]
fn a_contiguous_message_of_over_4_gib_arrives() {
    let logs = ranks::run(2, |rank| {
        let (endpoint, peers) = rank.connect(&[("single-copy", "on"), ("report", "on")]);
        // Pages between the marks are never written, so the sender needs little memory.
        let marks = (0..HUGE - 64).step_by(PERIOD / 3).chain([(4 << 30) - 32, HUGE - 64]);
        let mut buffer = vec![0u8; HUGE];
        if rank.index == 0 {
            marks.for_each(|at| fill(at, &mut buffer[at..at + 64]));
            // A blocking one might take the ring.
            endpoint.context(0).isend(peers[1], 1, buffer).unwrap().wait().unwrap();
            return;
        }
        assert_eq!(endpoint.context(0).recv(peers[0], 1, &mut buffer).unwrap().len, HUGE);
        for at in marks {
            let mut mark = [0; 64];
            fill(at, &mut mark);
            assert_eq!(buffer[at..at + 64], mark, "at {at}");
        }
    });
    assert_eq!(reported(&logs[1], "fetched"), [1]);
}

/// Test data that is made and checked on the fly, with a panic on reaching `fails_at`.
struct Generated {
    len: usize,
    done: usize,
    fails_at: usize,
}

impl Generated {
    fn new(len: usize, fails_at: usize) -> Packed<Self> {
        Packed::new(Self { len, done: 0, fails_at })
    }

    fn advance(&mut self, offset: usize, len: usize) {
        assert_eq!(offset, self.done);
        self.done += len;
        assert!(self.done <= self.fails_at, "on purpose");
    }
}

impl Pack for Generated {
    fn size(&self) -> usize {
        self.len
    }

    fn pack(&mut self, offset: usize, out: &mut [u8]) {
        self.advance(offset, out.len());
        fill(offset, out);
    }
}

impl Unpack for Generated {
    fn capacity(&self) -> usize {
        self.len
    }

    fn unpack(&mut self, offset: usize, data: &[u8]) {
        self.advance(offset, data.len());
        let noise = &NOISE[offset % PERIOD..];
        let (head, tail) = data.split_at(data.len().min(noise.len()));
        assert!(noise.starts_with(head) && NOISE.starts_with(tail), "wrong data at {offset}");
    }
}

#[test]
fn over_4_gib_pass_through_callbacks_with_no_staging() {
    // One thread: two processes on a loaded machine would wait for a core at every ringful.
    let pair = Pair::new(&[]);
    fill(0, &mut [0]);
    let usage = heap::measure(|| {
        let mut send = pair.a.context(0).isend(pair.to_b, 1, Generated::new(HUGE, HUGE)).unwrap();
        let mut receive = pair.b.context(0).irecv(None, 1, Generated::new(HUGE, HUGE)).unwrap();
        assert_eq!(pair.finish(&mut receive).unwrap().len, HUGE);
        pair.finish(&mut send).unwrap();
        assert_eq!(receive.into_buffer().into_inner().done, HUGE);
    });
    assert!(usage.peak < 64 << 10, "{usage:?}");
}

#[test]
fn gather_and_scatter_work_on_either_side_with_no_staging() {
    let pair = Pair::new(&[]);
    for len in SIZES.into_iter().chain([8 << 20]) {
        for (gathered, scattered) in [(true, false), (false, true), (true, true)] {
            let (out, mut back) = (data(1, len), vec![0u8; len]);
            let usage = heap::measure(|| {
                pair.b
                    .context(0)
                    .scope(|at_b| {
                        let _receive: Box<dyn Wait> = match scattered {
                            true => {
                                let room = scatter(back.chunks_mut(len / 7 + 1));
                                Box::new(at_b.irecv(pair.to_a, 1, room).unwrap())
                            }
                            false => Box::new(at_b.irecv(pair.to_a, 1, &mut back).unwrap()),
                        };
                        pair.a.context(0).scope(|at_a| {
                            let parts = out.chunks(len / 11 + 1).flat_map(|part| [&[][..], part]);
                            match gathered {
                                true => {
                                    pair.finish(&mut at_a.issend(pair.to_b, 1, gather(parts))?)
                                }
                                false => pair.finish(&mut at_a.issend(pair.to_b, 1, &out)?),
                            }
                        })
                    })
                    .unwrap();
            });
            assert!(back == out, "{len} {gathered} {scattered}");
            assert!(usage.peak < 64 << 10, "{len}: {usage:?}");
        }
    }
}

#[test]
fn a_panic_in_unpack_fails_only_that_receive() {
    let pair = Pair::new(&[]);
    for len in SIZES.into_iter().skip(1) {
        for (expected, fails_at) in [(true, 0), (true, len - 1), (false, 0), (false, len - 1)] {
            let mut send = pair.send(1, data(0, len));
            let post = || pair.b.context(0).irecv(None, 1, Generated::new(len, fails_at)).unwrap();
            let early = expected.then(post);
            pair.settle();
            assert_eq!(pair.finish(&mut early.unwrap_or_else(post)), Err(Error::Callback));
            pair.finish(&mut send).unwrap();
            pair.assert_works(1, len);
        }
    }
}

#[test]
fn a_panic_in_pack_fails_only_that_message() {
    let pair = Pair::new(&[("eager-limit", "256K")]);
    for len in [8, 900, 200_000, LARGE] {
        for (synchronous, fails_at) in [(true, 0), (true, len - 1), (false, 0), (false, len - 1)] {
            let (world, source) = (pair.a.context(0), Generated::new(len, fails_at));
            let mut receive = pair.post(1, len);
            let send = match synchronous {
                true => world.issend(pair.to_b, 1, source),
                false => world.isend(pair.to_b, 1, source),
            };
            assert_eq!(pair.finish(&mut send.unwrap()), Err(Error::Callback));
            pair.settle();
            // A message that failed before any of it left has matched nothing.
            if receive.cancel() {
                assert!(len < 1000 || (len < LARGE && fails_at == 0), "{len} {fails_at}");
            } else {
                assert_eq!(pair.finish(&mut receive), Err(Error::SenderFailed(pair.to_a)));
            }
            pair.assert_works(1, len);
        }
    }
}

#[test]
fn a_short_buffer_gets_the_start_an_error_and_no_more() {
    for single_copy in ["on", "off"] {
        let pair = Pair::new(&[("single-copy", single_copy), ("eager-limit", "32K")]);
        let cases = SIZES[1..].iter().flat_map(|&len| [0, 1, len / 2, len - 1].map(|it| (len, it)));
        for ((len, room), expected) in cases.flat_map(|case| [(case, true), (case, false)]) {
            let mut send = pair.send(1, data(1, len));
            if !expected {
                pair.settle();
            }
            let mut guarded = vec![0xEEu8; len + 128];
            let result = pair.b.context(0).scope(|world| {
                pair.finish(&mut world.irecv(pair.to_a, 1, &mut guarded[64..64 + room])?)
            });
            let Err(Error::Truncated { status, len: whole, .. }) = result else {
                panic!("{len} into {room}: {result:?}")
            };
            assert_eq!((status.len, whole), (room, len));
            pair.finish(&mut send).unwrap();
            pair.assert_works(1, len);
            let wanted = [vec![0xEE; 64], data(1, room), vec![0xEE; len - room + 64]].concat();
            assert!(guarded == wanted, "{len} into {room}");
        }
    }
}

/// Transfers with the kernel refusing these ranks' cross-process copies; gives the count fetched.
fn fetched_when_refused(refused: &[usize]) -> u64 {
    let logs = ranks::run(2, |rank| {
        if refused.contains(&rank.index) {
            let calls = [libc::SYS_process_vm_readv, libc::SYS_process_vm_writev];
            let filter = SeccompFilter::new(
                calls.map(|call| (call, Vec::new())).into(),
                SeccompAction::Allow,
                SeccompAction::Errno(libc::EPERM as u32),
                std::env::consts::ARCH.try_into().unwrap(),
            );
            seccompiler::apply_filter(&BpfProgram::try_from(filter.unwrap()).unwrap()).unwrap();
        }
        // A message that was relayed through the ring would count too. An eager limit rules that out.
        let changes = [
            ("transports", "shm"),
            ("single-copy", "on"),
            ("eager-limit", "32K"),
            ("report", "on"),
        ];
        transfer(rank, &changes, &[16 << 20, 8, LARGE, LARGE + 1]);
    });
    reported(&logs[1], "fetched")[0]
}

#[test]
fn the_receiver_copies_alone_if_the_kernel_refuses_the_sender() {
    assert_eq!(fetched_when_refused(&[0]), 12);
}

#[test]
fn data_is_streamed_if_the_kernel_refuses_the_receiver() {
    // The sender may finish, alone, each of those that began before the first refusal.
    assert!(fetched_when_refused(&[1]) < 12);
}

#[test]
fn data_is_streamed_if_the_kernel_refuses_both_sides() {
    assert_eq!(fetched_when_refused(&[0, 1]), 0);
}

#[test]
fn statistics_count_every_message_whichever_way_it_takes() {
    let pair = Pair::new(&[]);
    let (a, b) = (pair.a.stats(), pair.b.stats());
    // Blocking calls: one message that is waiting for its receive, and one that is not yet polled.
    for is_waiting in [true, false] {
        pair.a.context(0).send(pair.to_b, 1, b"abc").unwrap();
        if is_waiting {
            pair.until(|| pair.b.context(0).iprobe(pair.to_a, 1).unwrap());
        }
        let mut room = [0u8; 8];
        assert_eq!(pair.b.context(0).recv(pair.to_a, 1, &mut room).unwrap().len, 3);
        assert_eq!(&room, b"abc\0\0\0\0\0");
    }
    pair.assert_works(2, common::LARGE);
    let (sender, receiver, bytes) = (pair.a.stats(), pair.b.stats(), 6 + common::LARGE as u64);
    assert_eq!((sender.sent - a.sent, sender.sent_bytes - a.sent_bytes), (3, bytes));
    assert_eq!(
        (receiver.received - b.received, receiver.received_bytes - b.received_bytes),
        (3, bytes)
    );
    assert_eq!(receiver.received_by_rendezvous - b.received_by_rendezvous, 1);
    assert_eq!((sender.received, receiver.sent), (a.received, b.sent));
    assert!(receiver.unexpected_peak >= 3);
}
