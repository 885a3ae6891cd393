//! Several threads on one endpoint.

use std::thread;

use tagwire::{ANY_SOURCE, ANY_TAG, Error, wait_all};

use crate::common::{Changes, LARGE, SIZES, data, open, ranks};

const THREADS: usize = 4;
const EACH: usize = 40;

fn len(id: usize) -> usize {
    SIZES[id % SIZES.len()]
}

fn on_threads<R: Send>(work: impl Fn(usize) -> R + Sync) -> Vec<R> {
    thread::scope(|threads| {
        let work = &work;
        let running: Vec<_> = (0..THREADS).map(|it| threads.spawn(move || work(it))).collect();
        running.into_iter().map(|it| it.join().unwrap()).collect()
    })
}

#[test]
fn each_thread_gets_its_own_messages_in_order() {
    const CHANGES: [Changes; 3] = [
        &[],
        &[("single-copy", "off"), ("credits", "4"), ("prefer", "cpu")],
        &[("progress", "thread"), ("expected-peers", "1")],
    ];
    ranks::run(2, |rank| {
        for changes in CHANGES {
            let (endpoint, peers) = rank.connect(changes);
            let (endpoint, other) = (endpoint.into_shared(), peers[1 - rank.index]);
            on_threads(|thread| {
                let (tag, ids) = (thread as i32, thread * EACH..(thread + 1) * EACH);
                let messages: Vec<_> = ids.map(|id| data(id, len(id))).collect();
                let mut room = vec![0u8; LARGE];
                endpoint.context(0).scope(|world| {
                    let send = |message| world.isend(other, tag, message).unwrap();
                    let mut sends: Vec<_> = messages.iter().map(send).collect();
                    for message in &messages {
                        let mut unwanted = world.irecv(other, 99, vec![0u8]).unwrap();
                        let status = world.recv(other, tag, &mut room).unwrap();
                        assert!(room[..status.len] == message[..]);
                        assert!(unwanted.cancel());
                        assert!(matches!(unwanted.wait(), Err(Error::Cancelled)));
                    }
                    wait_all(&mut sends).unwrap();
                });
            });
            endpoint.close().unwrap();
        }
    });
}

#[test]
fn matched_probes_give_each_message_to_one_thread() {
    ranks::run(2, |rank| {
        let (endpoint, peers) = rank.connect(&[]);
        let endpoint = endpoint.into_shared();
        let world = endpoint.context(0);
        if rank.index == 0 {
            let send = |id| world.send(peers[1], id as i32, data(id, len(id))).unwrap();
            return (0..THREADS * EACH).for_each(send);
        }
        let take = |_| {
            let message = world.mprobe(ANY_SOURCE, ANY_TAG).unwrap();
            let (id, mut room) = (message.status().tag as usize, vec![0u8; message.status().len]);
            message.recv(&mut room).unwrap();
            assert!(room == data(id, len(id)));
            id
        };
        let taken = on_threads(|_| (0..EACH).map(take).collect::<Vec<_>>());
        assert!(taken.iter().all(|ids| ids.is_sorted()));
        let mut all = taken.concat();
        all.sort();
        assert!(all.into_iter().eq(0..THREADS * EACH));
    });
}

#[test]
fn receive_that_races_its_cancel_gets_the_message_or_leaves_it() {
    let endpoint = open(&[]).into_shared();
    let (world, me) = (endpoint.context(0), endpoint.add_peer(endpoint.address()).unwrap());
    on_threads(|thread| {
        let tag = thread as i32 / 2;
        for number in 0..300u32 {
            if thread % 2 == 0 {
                world.ssend(me, tag, &[number]).unwrap();
                continue;
            }
            let mut receive = world.irecv(me, tag, vec![u32::MAX]).unwrap();
            (0..number % 3).for_each(|_| thread::yield_now());
            let cancelled = receive.cancel();
            let mut room = receive.into_buffer();
            if cancelled {
                assert_eq!(room, [u32::MAX]);
                world.recv(me, tag, &mut room).unwrap();
            }
            assert_eq!(room, [number]);
        }
    });
}

/// Programs depend on these, and a private field could take one away unnoticed.
#[test]
fn handles_cross_threads_as_promised() {
    use tagwire::*;
    fn moves<T: Send + std::fmt::Debug>() {}
    fn is_shared<T: Send + Sync + std::fmt::Debug>() {}
    fn is_error<T: std::error::Error + Send + Sync + 'static>() {}

    moves::<(Endpoint, Job, RawBuffer)>();
    moves::<Request<'_, Vec<u8>, ManyThreads>>();
    is_shared::<(Endpoint<ManyThreads>, Job<ManyThreads>, Group<'_, ManyThreads>)>();
    is_shared::<(Context<'_, '_, ManyThreads>, Message<'_, '_, ManyThreads>)>();
    is_shared::<(Memory, Peer, Status, Stats, GroupCounts, Settings, SettingInfo)>();
    is_error::<Error>();
    is_error::<SettingsError>();

    let endpoint = crate::common::open(&[]);
    let address = endpoint.address().to_vec();
    assert_eq!(std::thread::spawn(move || endpoint.address().to_vec()).join().unwrap(), address);
}
