//! Short queues, loss, many senders, other flows and black holes, in virtual time.

use tagwire_transports::reliable::Nanos;
use tagwire_transports::{Header, Lane, Transport};

use super::USUAL_BUFFER;
use super::sim::{Link, MICROSECOND, MILLISECOND, SECOND};
use super::traffic::{Tcp, Traffic, Way};

const KIB: usize = 1 << 10;
const MIB: usize = 1 << 20;

/// One unless `UDP_SEEDS` asks for more.
fn seeds() -> std::ops::Range<u64> {
    0..std::env::var("UDP_SEEDS").map_or(1, |count| count.parse().expect("a number"))
}

/// The time that a perfect TCP would take: full segments, and only those lost at random sent again.
fn ideal(link: Link, bytes: usize) -> f64 {
    link.time_for(bytes * 1514 / 1448) as f64 / (1.0 - link.loss)
}

/// Prints each case's figures, and gives those of the cases that miss the bounds.
fn misses(senders: usize, len: usize, links: impl Iterator<Item = Link>) -> Vec<String> {
    let mut misses = Vec::new();
    for (nth, link) in links.enumerate() {
        for seed in seeds() {
            let way = [Way::Chunks, Way::Frames][(nth + seed as usize) % 2];
            let mut traffic = Traffic::<USUAL_BUFFER>::new(senders, link, seed);
            let time = traffic.gather(way, len) as f64 / ideal(link, senders * len);
            let (resent, Link { megabits, queue, delay, loss, .. }) = (traffic.resent(), link);
            let line = format!(
                "{senders} x {way:?}, seed {seed}, {megabits} Mb/s, queue {queue}, delay {delay}, \
                 loss {loss}: {time:.2} of the ideal time, {resent:.3} resent"
            );
            println!("{line}");
            misses.extend((time > 1.2 || resent > loss + 0.1).then_some(line));
        }
    }
    misses
}

fn links(megabits: u64) -> impl Iterator<Item = Link> {
    let with_queue =
        move |queue| [0.0, 0.01, 0.1].map(|loss| Link { megabits, queue, loss, ..Link::CLEAN });
    [16 * KIB, 128 * KIB, MIB].into_iter().flat_map(with_queue)
}

#[test]
fn one_sender_fills_a_link_whatever_its_queue_and_loss() {
    assert_eq!(misses(1, 4 * MIB, links(100).chain(links(1000))), [""; 0]);
}

#[test]
fn many_senders_fill_a_link_whatever_its_queue_and_loss() {
    assert_eq!(misses(32, 500 * KIB, links(100).chain(links(1000))), [""; 0]);
}

#[test]
fn a_long_path_with_a_short_queue_is_paced() {
    let link = Link { megabits: 1000, queue: 32 * KIB, delay: 500 * MICROSECOND, ..Link::CLEAN };
    assert_eq!(misses(1, 32 * MIB, [link].into_iter()), [""; 0]);
}

#[test]
fn many_senders_do_not_overrun_the_usual_buffer_of_a_receiver_that_pauses() {
    let mut traffic = Traffic::<USUAL_BUFFER>::new(32, Link::CLEAN, 1);
    let (world, payload) = (&mut traffic.world, [0; 60_000]);
    for round in 0..10_000 {
        world.paused = if round % 1000 < 900 { vec![] } else { vec![0] };
        for from in 1..=32 {
            world.try_send((from, 0), Lane::Data, Header::default(), &payload);
        }
        world.round();
        world.nodes[0].frames.clear();
    }
    assert!(traffic.stats(1).counts.packets > 100, "{:?}", traffic.stats(1));
    assert!(traffic.resent() < 0.02, "{} were resent", traffic.resent());
}

#[test]
fn only_what_is_lost_is_sent_again() {
    for way in [Way::Chunks, Way::Frames] {
        let mut traffic: Traffic = Traffic::new(1, Link { loss: 0.02, ..Link::CLEAN }, 1);
        traffic.gather(way, 4 * MIB);
        let (resends, lost) = (traffic.stats(1).counts.resends, traffic.stats(0).counts.drops);
        assert!((30..=lost).contains(&resends), "{resends} resends for {lost} losses");
    }
}

#[test]
fn disorder_is_soon_not_taken_for_loss() {
    let link = Link { megabits: 1000, reordering: 0.1, ..Link::CLEAN };
    assert_eq!(misses(1, 8 * MIB, [link].into_iter()), [""; 0]);
}

#[test]
fn a_flow_that_is_alone_keeps_a_deep_queue_short() {
    let mut traffic: Traffic = Traffic::new(1, Link { megabits: 100, ..Link::CLEAN }, 1);
    traffic.gather(Way::Chunks, 4 * MIB);
    assert!(traffic.stats(1).round_trip.as_nanos() < (2 * MILLISECOND).into());
}

#[test]
fn a_tcp_flow_gets_within_a_factor_of_two() {
    let mut misses = Vec::new();
    // Reno through any queue, and fixed windows that fit theirs.
    let reno = [16 * KIB, 64 * KIB, 256 * KIB, MIB].map(|queue| (queue, None));
    let fixed = [(16 * KIB, 4.0), (MIB, 4.0), (64 * KIB, 16.0), (MIB, 16.0), (MIB, 100.0)];
    for (queue, window) in reno.into_iter().chain(fixed.map(|it| (it.0, Some(it.1)))) {
        let link = Link { megabits: 100, queue, delay: 50 * MICROSECOND, ..Link::CLEAN };
        let mut traffic: Traffic = Traffic::new(1, link, 1);
        traffic.tcp = Some(Tcp::new(window));
        traffic.idle(SECOND / 2);
        let before = traffic.tcp.as_ref().unwrap().delivered;
        traffic.gather(Way::Chunks, 32 * MIB);
        let ratio = (32 * MIB) as f64 / (traffic.tcp.unwrap().delivered - before) as f64;
        let line = format!("queue {queue}, TCP's window {window:?}: {ratio:.2} times TCP's rate");
        println!("{line}");
        misses.extend((!(0.5..=2.0).contains(&ratio)).then_some(line));
    }
    assert_eq!(misses, [""; 0]);
}

#[test]
fn heavy_loss_beside_a_flow_that_ignores_it_starves_no_transfer() {
    let link = Link { megabits: 100, queue: 30 * KIB, ..Link::CLEAN };
    let mut traffic: Traffic = Traffic::new(1, link, 1);
    traffic.tcp = Some(Tcp::new(Some(10.0)));
    traffic.network.state().link(0).loss = 0.33;
    let time = traffic.gather(Way::Chunks, MIB) as f64;
    assert!(time < 5.0 * ideal(Link { loss: 0.33, ..link }, MIB), "{time} ns");
}

#[test]
fn a_chunk_that_is_lost_after_its_buffer_is_retracted_still_comes_right() {
    let mut traffic: Traffic = Traffic::new(1, Link::CLEAN, 1);
    let (mut data, mut copy, world) = ([1; 3000], [0; 3000], &mut traffic.world);
    let (sender, link) = world.link(1, 0);
    // SAFETY: it is unchanged until the retraction.
    let handle = unsafe { sender.expose(link, data.as_ptr(), data.len()) }.unwrap();
    let (receiver, back) = world.link(0, 1);
    // SAFETY: it outlives the fetch.
    assert!(unsafe { receiver.fetch(back, handle, copy.as_mut_ptr(), copy.len(), 7) });
    traffic.network.state().link(0).loss = 1.0;
    traffic.idle(MILLISECOND);
    traffic.world.transport(1).retract(link, handle);
    data.fill(2);
    traffic.network.state().link(0).loss = 0.0;
    traffic.run(|_, _| false, |world, _| !world.nodes[0].fetched.is_empty());
    assert_eq!((traffic.world.nodes[0].fetched[0], copy), ((7, true), data.map(|_| 1)));
}

type Jumbo = Traffic<{ 4 << 20 }, 9000>;

/// Sends enough for a search, and says how long that took and what MTU is then used.
fn search(traffic: &mut Jumbo, way: Way) -> (Nanos, u16) {
    (traffic.gather(way, 4 * MIB), traffic.stats(1).mtu)
}

#[test]
fn the_mtu_of_a_black_hole_is_found_exactly_and_soon() {
    for (mtu, way) in
        [(8999, Way::Chunks), (1500, Way::Frames), (1279, Way::Chunks), (576, Way::Frames)]
    {
        for icmp in [false, true] {
            let link = Link { megabits: 1000, mtu, icmp, ..Link::CLEAN };
            let (time, found) = search(&mut Jumbo::new(1, link, 1), way);
            assert_eq!(found, mtu);
            assert!((time as f64) < 1.4 * ideal(link, 4 * MIB), "{time} ns with {mtu}");
        }
    }
}

#[test]
fn a_black_hole_that_comes_and_goes_is_followed_despite_loss() {
    let link = Link { megabits: 1000, loss: 0.03, ..Link::CLEAN };
    for seed in seeds() {
        let mut traffic = Jumbo::new(1, link, seed);
        for mtu in [9000, 4000, 1400, 700, 9000] {
            traffic.idle(30 * SECOND);
            traffic.network.state().link(0).mtu = mtu;
            assert_eq!(search(&mut traffic, Way::Chunks).1, mtu, "seed {seed}");
        }
    }
}

#[test]
fn a_lone_message_gets_through_a_black_hole() {
    for len in [600, 1400, 5000] {
        let mut traffic = Jumbo::new(1, Link { mtu: 600, ..Link::CLEAN }, 1);
        assert!(traffic.gather(Way::Frames, len) < 100 * MILLISECOND);
    }
}
