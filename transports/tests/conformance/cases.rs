//! The cases, each named for the guarantee that it checks.

use tagwire_transports::{Fault, Handle, Header, Lane, Transport};

use super::{Rig, World};

const PLENTY: u32 = 2048;

fn header(number: usize) -> Header {
    let kind = (number % usize::from(Header::RESERVED)) as u8;
    Header { kind, word: number as u32, bits: !(number as u64).rotate_left(40) }
}

fn bytes(seed: usize, len: usize) -> Vec<u8> {
    let mut bytes = vec![0; len];
    fastrand::Rng::with_seed(seed as u64).fill(&mut bytes);
    bytes
}

/// Sends frames of up to these lengths from 0 to 1, and checks that exactly those arrive.
fn check_stream<R: Rig>(world: &mut World<R>, frames: impl Iterator<Item = (Lane, usize)>) {
    let mut expected = Vec::new();
    for (number, (lane, len)) in frames.enumerate() {
        let mut payload = bytes(number, len);
        let sent = world.send((0, 1), lane, header(number), &payload);
        payload.truncate(sent);
        expected.push((0, header(number), payload));
    }
    world.await_frames(1, expected.len());
    assert!(world.nodes[1].frames == expected, "the frames differ from those sent");
}

pub fn frames_of_every_size_arrive_once_whole_and_in_order<R: Rig>() {
    for credits in [1, 2, PLENTY] {
        let mut world = World::<R>::new(2, credits);
        let around_powers = (8..18).flat_map(|power| [0, 1, 2].map(|it| (1 << power) + it - 1));
        let mut random = fastrand::Rng::with_seed(credits.into());
        let mixed = (0..600).map(move |_| random.usize(..6000) >> random.u8(..8));
        let lengths = (0..200).chain(around_powers).chain(mixed);
        check_stream(&mut world, lengths.map(|len| (Lane::Data, len)));
        world.end();
    }
}

pub fn a_peer_that_was_never_added_is_introduced<R: Rig>() {
    let mut world = World::<R>::new(3, PLENTY);
    world.send((2, 0), Lane::Data, header(1), b"first");
    world.await_frames(0, 1);
    assert_eq!(world.nodes[0].frames, [(2, header(1), b"first".to_vec())]);
    world.send((0, 2), Lane::Data, header(2), b"reply");
    world.await_frames(2, 1);
    assert_eq!(world.nodes[2].frames, [(0, header(2), b"reply".to_vec())]);
    world.end();
}

pub fn both_lanes_share_one_order<R: Rig>() {
    let mut world = World::<R>::new(2, 4);
    let lane = |number: usize| if number % 5 < 2 { Lane::Control } else { Lane::Data };
    check_stream(&mut world, (0..500).map(|number| (lane(number), number % 100)));
    world.end();
}

pub fn no_more_frames_are_in_flight_than_there_are_credits<R: Rig>() {
    let mut world = World::<R>::new(2, 3);
    world.greet(0, 1);
    world.paused = vec![1];
    let mut sent = 0;
    for _ in 0..50 {
        sent += world.try_send((0, 1), Lane::Data, header(sent), b"x").iter().count();
        world.round();
    }
    assert!((1..=3).contains(&sent), "{sent} frames were accepted with 3 credits");
    let control = world.try_send((0, 1), Lane::Control, header(sent), &[]);
    assert_eq!(control, Some(0), "control frames have room of their own");
    world.paused.clear();
    world.send((0, 1), Lane::Data, header(sent + 1), b"x");
    world.await_frames(1, sent + 2);
    world.end();
}

pub fn a_lone_frame_needs_no_further_call_of_its_sender<R: Rig>() {
    let mut world = World::<R>::new(2, PLENTY);
    for number in 0..5 {
        world.paused.clear();
        world.send((0, 1), Lane::Data, header(number), b"alone");
        world.paused = vec![0];
        world.await_frames(1, number + 1);
    }
    world.end();
}

pub fn a_sink_that_breaks_loses_nothing<R: Rig>() {
    let mut world = World::<R>::new(2, PLENTY);
    world.nodes[1].breaks = true;
    check_stream(&mut world, (0..400).map(|number| (Lane::Data, number % 70)));
    world.end();
}

pub fn many_senders_each_keep_their_order<R: Rig>() {
    const SENDERS: usize = 24;
    let mut world = World::<R>::new(SENDERS + 1, 16);
    let mut random = fastrand::Rng::with_seed(3);
    let mut expected = vec![Vec::new(); SENDERS];
    for number in 0..1500 {
        let (from, mut payload) = (random.usize(..SENDERS), bytes(number, random.usize(..3000)));
        let sent = world.send((from, SENDERS), Lane::Data, header(number), &payload);
        payload.truncate(sent);
        expected[from].push((from, header(number), payload));
        if random.u8(..8) == 0 {
            world.round();
        }
    }
    world.await_frames(SENDERS, 1500);
    world.nodes[SENDERS].frames.sort_by_key(|frame| frame.0);
    assert!(world.nodes[SENDERS].frames == expected.concat(), "the frames differ from those sent");
    world.end();
}

pub fn two_blocked_senders_do_not_deadlock<R: Rig>() {
    let mut world = World::<R>::new(2, 2);
    let mut sent = [0; 2];
    world.until("both have sent all", |world| {
        for (from, sent) in sent.iter_mut().enumerate() {
            let (pair, payload) = ((from, 1 - from), [0; 100]);
            while *sent < 300 && world.try_send(pair, Lane::Data, header(*sent), &payload).is_some()
            {
                *sent += 1;
            }
        }
        sent == [300; 2]
    });
    for node in 0..2 {
        world.await_frames(node, 300);
        assert!(world.nodes[node].frames.iter().map(|frame| frame.1).eq((0..300).map(header)));
    }
    world.end();
}

/// Has 0 expose `data`, and 1 start fetching its first `room.len()` bytes.
///
/// # Safety
/// Both buffers outlive the fetch, and `data` the exposure.
unsafe fn start_fetch<R: Rig>(
    world: &mut World<R>,
    data: &[u8],
    room: &mut [u8],
    token: u32,
) -> Handle {
    let (sender, link) = world.link(0, 1);
    // SAFETY: the caller's promise.
    let handle = unsafe { sender.expose(link, data.as_ptr(), data.len()) }.expect("an exposure");
    let (receiver, link) = world.link(1, 0);
    // SAFETY: the caller's promise.
    assert!(unsafe { receiver.fetch(link, handle, room.as_mut_ptr(), room.len(), token) });
    handle
}

fn nothing_is_exposed<R: Rig>() {
    let (data, mut world) = (bytes(0, 1 << 20), World::<R>::new(2, PLENTY));
    world.greet(0, 1);
    let (sender, link) = world.link(0, 1);
    // SAFETY: the buffer outlives the world.
    assert!(unsafe { sender.expose(link, data.as_ptr(), data.len()) }.is_none());
    world.end();
}

fn retract<R: Rig>(world: &mut World<R>, handle: Handle) {
    let (sender, link) = world.link(0, 1);
    sender.retract(link, handle);
}

pub fn a_fetch_moves_exactly_the_bytes_asked_for<R: Rig>() {
    const GUARD: usize = 67;
    if !R::HAS_SINGLE_COPY {
        return nothing_is_exposed::<R>();
    }
    let cases = [
        (1 << 18, 1 << 18),
        (300_001, 300_001),
        (1 << 18, 1),
        (1 << 18, 70_001),
        (5 << 20, 5 << 20),
    ];
    let mut world = World::<R>::new(2, PLENTY);
    world.greet(0, 1);
    for (token, (offered, wanted)) in cases.into_iter().enumerate() {
        let (data, mut room) = (bytes(token, offered), vec![0xa5; wanted + 2 * GUARD]);
        // SAFETY: both live until after the report and the retraction.
        let handle =
            unsafe { start_fetch(&mut world, &data, &mut room[GUARD..][..wanted], token as u32) };
        world.until("the fetch ends", |world| !world.nodes[1].fetched.is_empty());
        retract(&mut world, handle);
        assert_eq!(std::mem::take(&mut world.nodes[1].fetched), [(token as u32, true)]);
        assert!(room == [&[0xa5; GUARD], &data[..wanted], &[0xa5; GUARD]].concat());
    }
    world.end();
}

pub fn many_fetches_at_once_all_end<R: Rig>() {
    const COUNT: usize = 40;
    if !R::HAS_SINGLE_COPY {
        return nothing_is_exposed::<R>();
    }
    let mut world = World::<R>::new(2, 4);
    world.greet(0, 1);
    let data: Vec<_> = (0..COUNT).map(|seed| bytes(seed, 140_000 + seed)).collect();
    let mut rooms: Vec<_> = data.iter().map(|data| vec![0; data.len()]).collect();
    let mut handles = Vec::new();
    let mut started = 0;
    for (token, (data, room)) in data.iter().zip(&mut rooms).enumerate() {
        let (sender, link) = world.link(0, 1);
        // SAFETY: it lives until after the retraction.
        handles.extend(unsafe { sender.expose(link, data.as_ptr(), data.len()) });
        let ((receiver, link), handle) = (world.link(1, 0), handles[token]);
        // SAFETY: it lives until after the report.
        started += usize::from(unsafe {
            receiver.fetch(link, handle, room.as_mut_ptr(), room.len(), token as u32)
        });
    }
    world.until("the fetches end", |world| world.nodes[1].fetched.len() == started);
    handles.into_iter().for_each(|handle| retract(&mut world, handle));
    // A transport that is short of resources may leave some to frames.
    let complete: Vec<_> =
        world.nodes[1].fetched.iter().filter(|it| it.1).map(|it| it.0 as usize).collect();
    assert!(!complete.is_empty() && complete.iter().all(|&token| rooms[token] == data[token]));
    world.end();
}

pub fn frames_sent_before_a_close_arrive_before_the_loss<R: Rig>() {
    let mut world = World::<R>::new(2, PLENTY);
    world.greet(0, 1);
    for number in 0..50 {
        world.send((0, 1), Lane::Data, header(number), b"parting");
    }
    world.close(0);
    world.until("the loss is reported", |world| !world.nodes[1].lost.is_empty());
    assert_eq!(world.nodes[1].frames.len(), 50);
    assert_eq!(world.nodes[1].lost, [(0, Fault::Closed)]);
    world.end();
}

pub fn a_killed_peer_is_reported_once_and_others_go_on<R: Rig>() {
    let mut world = World::<R>::new(3, PLENTY);
    world.greet(0, 1);
    world.greet(0, 2);
    world.kill(2);
    world.try_send((0, 2), Lane::Data, header(0), b"too late");
    world.until("the loss is reported", |world| !world.nodes[0].lost.is_empty());
    assert_eq!(world.try_send((0, 2), Lane::Data, header(0), b"later still"), None);
    check_stream(&mut world, (0..100).map(|len| (Lane::Data, len)));
    assert!(matches!(&world.nodes[0].lost[..], [(2, fault)] if *fault != Fault::Closed));
    world.end();
}

pub fn a_peer_killed_during_a_fetch_ends_it<R: Rig>() {
    if !R::HAS_SINGLE_COPY {
        return nothing_is_exposed::<R>();
    }
    let (data, mut room) = (bytes(0, 8 << 20), vec![0; 8 << 20]);
    let mut world = World::<R>::new(2, PLENTY);
    world.greet(0, 1);
    // SAFETY: both outlive the world.
    unsafe { start_fetch(&mut world, &data, &mut room, 9) };
    world.round();
    world.kill(0);
    world.try_send((1, 0), Lane::Data, header(0), &[]);
    world.until("the loss is reported", |world| !world.nodes[1].lost.is_empty());
    match world.nodes[1].fetched[..] {
        [(9, complete)] => assert!(!complete || room == data),
        ref reports => panic!("the fetch was reported as {reports:?}"),
    }
    world.end();
}

pub fn a_peer_that_was_gone_before_the_first_contact_is_reported<R: Rig>() {
    let mut world = World::<R>::new(2, PLENTY);
    world.kill(1);
    world.try_send((0, 1), Lane::Data, header(0), b"anyone?");
    world.until("the loss is reported", |world| !world.nodes[0].lost.is_empty());
    assert_eq!(world.nodes[0].lost[0].0, 1);
    world.end();
}

pub fn a_disconnected_peer_is_reported_with_the_fault_given<R: Rig>() {
    let mut world = World::<R>::new(2, PLENTY);
    world.greet(0, 1);
    let (transport, link) = world.link(0, 1);
    transport.disconnect(link, Fault::Corrupt("nonsense"));
    world.try_send((1, 0), Lane::Data, header(0), b"hello?");
    world.until("both know", |world| world.nodes.iter().all(|node| !node.lost.is_empty()));
    assert_eq!(world.nodes[0].lost, [(1, Fault::Corrupt("nonsense"))]);
    world.end();
}
