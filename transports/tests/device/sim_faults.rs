//! The simulated fabric's faults, clock and scale.

use std::time::Duration;

use tagwire_transports::rdma::device::sim::*;
use tagwire_transports::rdma::device::*;

use crate::heap;
use crate::rig::*;

const NODES: [NodeId; 2] = [NodeId(0), NodeId(1)];

fn numbered(number: u32, target: Target) -> SendRequest<'static> {
    SendRequest { op: Op::SendWithImmediate(number), target, ..send(0, &[]) }
}

/// Sends 4,000 numbered datagrams, and returns the numbers that arrive.
fn datagrams_through(seed: u64, faults: Faults) -> (Vec<u32>, Traffic) {
    let (fabric, mut a, mut b) = two_nodes_with(seed, NodeConfig::default());
    fabric.set_faults(faults);
    let (qa, qb, target) = ud_pair(&mut a, &mut b);
    (0..DEPTH).for_each(|_| b.recv(qb, 0, 0, GRH_LEN));
    let mut arrived = Vec::new();
    for burst in 0..100 {
        (0..40).for_each(|index| a.post(qa, numbered(burst * 40 + index, target)));
        while fabric.step() {}
        while a.poll().is_some() {}
        while let Some(completion) = b.poll() {
            arrived.push(completion.immediate().unwrap());
            b.recv(qb, 0, 0, GRH_LEN);
        }
    }
    (arrived, fabric.counters().ud)
}

#[test]
fn datagrams_meet_the_faults_that_were_set_and_a_seed_replays_them() {
    assert_eq!(datagrams_through(1, Faults::default()).0, Vec::from_iter(0..4000));
    let faults = Faults { loss: 0.1, duplication: 0.05, reordering: 0.2, ..Faults::default() };
    let (arrived, traffic) = datagrams_through(1, faults);
    assert_eq!(arrived.len() as u64, traffic.sent - traffic.lost + traffic.duplicated);
    assert!((320..480).contains(&traffic.lost) && (130..230).contains(&traffic.duplicated));
    assert_eq!(datagrams_through(1, faults).0, arrived);
    assert_ne!(datagrams_through(2, faults).0, arrived);
    let (mut shuffled, _) = datagrams_through(1, Faults { reordering: 0.2, ..Faults::default() });
    assert!(!shuffled.is_sorted());
    shuffled.sort();
    assert_eq!(shuffled, Vec::from_iter(0..4000));
}

#[test]
fn reliable_traffic_sees_loss_only_as_delay() {
    let (fabric, mut a, mut b) = two_nodes();
    let faults =
        Faults { reliable_loss: 0.1, duplication: 0.5, reordering: 0.5, ..Faults::default() };
    fabric.set_faults(faults);
    let (qa, qb) = rc_pair(&mut a, &mut b);
    for round in 0..10 {
        let data = pattern(200_000, round);
        a.write(0, &data);
        for id in 0..40 {
            b.recv(qb, id, id as usize * 5000, 5000);
            a.post(qa, send(id, &[a.sge(id as usize * 5000, 5000)]));
        }
        for id in 0..40 {
            a.done(id);
            b.done(id);
        }
        assert_eq!(b.read(0, 200_000), data);
    }
    let traffic = fabric.counters().rc;
    assert!(traffic.lost > 100 && traffic.duplicated > 10 && traffic.received == 400);
    assert_eq!(traffic.sent, 400 * 5 + traffic.lost + traffic.duplicated);
    assert!(fabric.now() > Retry::default().ack_timeout().unwrap());
}

#[test]
fn a_message_may_have_arrived_though_its_sender_gave_up() {
    let (fabric, mut a, mut b) = two_nodes();
    let (qa, qb) = rc_pair(&mut a, &mut b);
    let deaf = Faults { reliable_loss: 1.0, ..Faults::default() };
    fabric.set_path_faults(NODES[1], NODES[0], Some(deaf));
    (1..3).for_each(|id| b.recv(qb, id, 0, 8));
    a.post(qa, send(3, &[]));
    a.failed(3, Status::RetriesExceeded);
    b.done(1);
    b.stays_quiet();
}

#[test]
fn a_short_cut_is_survived_and_a_long_one_uses_up_the_retries() {
    let (fabric, mut a, mut b) = two_nodes();
    let (qa, qb) = rc_pair(&mut a, &mut b);
    b.recv(qb, 1, 0, 8);
    fabric.cut(NODES[1], NODES[0]);
    a.post(qa, send(2, &[]));
    b.stays_quiet();
    fabric.mend(NODES[0], NODES[1]);
    a.done(2);

    fabric.set_port_up(NODES[1], false);
    let start = fabric.now();
    a.post(qa, send(3, &[]));
    a.failed(3, Status::RetriesExceeded);
    let timeouts = (fabric.now() - start).div_duration_f64(Retry::default().ack_timeout().unwrap());
    assert_eq!(timeouts.round(), 8.0);
    fabric.set_port_up(NODES[1], true);
    assert_eq!([b.event(), b.event()], [Event::PortDown, Event::PortUp]);
}

#[test]
fn a_killed_rank_goes_silent_and_its_memory_is_left_alone() {
    let (fabric, mut a, mut b) = two_nodes();
    let (qa, qb) = rc_pair(&mut a, &mut b);
    a.write(0, &[1; 8]);
    a.post(qa, SendRequest { op: Op::Write(b.remote(0)), ..send(1, &[a.sge(0, 8)]) });
    b.post(qb, SendRequest { op: Op::Read(a.remote(0)), ..send(2, &[b.sge(8, 8)]) });
    fabric.kill(B);
    a.failed(1, Status::RetriesExceeded);
    assert_eq!(b.read(0, 16), [0; 16]);
    assert!(b.device.create_cq(1).is_err() && b.try_post(qb, &[send(3, &[])]).is_err());
    assert_eq!(misuses(&fabric), []);
}

#[test]
fn time_follows_the_bandwidth_and_the_delay() {
    let (fabric, mut a, mut b) = two_nodes();
    fabric.set_faults(Faults { delay: Duration::from_micros(50), ..Faults::default() });
    let (qa, _) = rc_pair(&mut a, &mut b);
    assert!(fabric.is_idle());
    for id in 0..10 {
        a.post(qa, SendRequest { op: Op::Write(b.remote(0)), ..send(id, &[a.sge(0, 125_000)]) });
    }
    assert_eq!(fabric.next_event().unwrap().as_micros(), 10 + 50);
    while fabric.step() {}
    // 100 us of data at 100 Gb/s, 3% of headers, and one round trip.
    assert_eq!(a.device.now().as_micros(), 203);
    assert_eq!((fabric.take_woken(), fabric.take_woken()), (vec![A], vec![]));
}

#[test]
fn a_test_can_lose_chosen_datagrams_and_inject_its_own() {
    let (fabric, mut a, mut b) = two_nodes();
    let (qa, qb, target) = ud_pair(&mut a, &mut b);
    let (seen, lost) = std::sync::mpsc::channel();
    fabric.lose_if(move |datagram| {
        datagram.immediate == Some(1) && seen.send(datagram.clone()).is_ok()
    });
    (0..2).for_each(|id| b.recv(qb, id, 0, 100));
    a.try_post(qa, &[numbered(1, target), numbered(2, target)]).unwrap();
    assert_eq!(b.done(0).immediate(), Some(2));
    let lost = lost.try_recv().unwrap();
    fabric.inject(&Datagram { to_qp: QpNum(0), ..lost.clone() });
    fabric.inject(&Datagram { payload: vec![0; 4097], ..lost.clone() });
    fabric.inject(&Datagram { payload: b"junk".into(), ..lost });
    assert_eq!((b.done(1).immediate(), b.read(GRH_LEN, 4)), (Some(1), &b"junk"[..]));
    assert_eq!(fabric.counters().ud.refused, 2);
    assert!(fabric.break_qp(NODES[1], qb.number));
    assert_eq!(b.event(), Event::QpFatal(qb.number));
}

#[test]
fn steady_traffic_allocates_nothing() {
    let (_, mut a, mut b) = two_nodes();
    let ((rc_a, rc_b), (ud_a, ud_b, to)) = (rc_pair(&mut a, &mut b), ud_pair(&mut a, &mut b));
    let mut allocations_in = |rounds| {
        let before = heap::allocations();
        for round in 0..rounds {
            for (qa, qb, target) in [(rc_a, rc_b, Target::Connected), (ud_a, ud_b, to)] {
                b.recv(qb, 1, 0, 200);
                a.post(
                    qa,
                    SendRequest { target, inline: round % 2 == 0, ..send(2, &[a.sge(0, 64)]) },
                );
                a.done(2);
                b.done(1);
            }
        }
        heap::allocations() - before
    };
    assert!(allocations_in(10) > 0);
    assert_eq!(allocations_in(100), 0);
}

#[test]
fn sixteen_thousand_ranks_with_deep_queues_take_a_few_kilobytes_each() {
    const RANKS: usize = 16_384;
    let mut memory = vec![0u8; GRH_LEN];
    let before = heap::bytes();
    let fabric = Fabric::new(1);
    let nodes = Vec::from_iter((0..RANKS / 16).map(|_| fabric.add_node(NodeConfig::default())));
    let mut ranks = Vec::from_iter((0..RANKS).map(|rank| {
        let mut device = fabric.open(nodes[rank % nodes.len()]);
        let (cq, _) = device.create_cq(1 << 16).unwrap();
        let send = SendQueue { cq, depth: 4096, sges: 1, inline: 0 };
        let recv = RecvQueue::Own { cq, depth: 4096, sges: 1 };
        let qp = device.create_qp(&QpSpec::Ud { send, recv, qkey: KEY }).unwrap();
        // SAFETY: the memory outlives the devices.
        let region = unsafe { device.register(memory.as_mut_ptr(), GRH_LEN, Access::LOCAL_WRITE) };
        (device, cq, qp, [Sge::new(memory.as_ptr(), GRH_LEN as u32, region.unwrap().lkey)])
    }));
    let targets = Vec::from_iter((0..RANKS).map(|rank| {
        let (next, _, qp, _) = &ranks[(rank + 1) % RANKS];
        let (port, qp) = (next.address(), qp.number);
        Target::Datagram { ah: ranks[rank].0.create_ah(&port).unwrap(), qp, qkey: KEY }
    }));
    for _ in 0..10 {
        for (rank, (device, _, qp, sges)) in ranks.iter_mut().enumerate() {
            // SAFETY: the memory outlives the devices.
            unsafe {
                device.post_recv(qp.qp, &[RecvRequest { id: 0, sges }]).unwrap();
                device.post_send(qp.qp, &[numbered(rank as u32, targets[rank])]).unwrap();
            }
        }
        fabric.advance(Duration::from_millis(1));
        for (rank, (device, cq, ..)) in ranks.iter_mut().enumerate() {
            let mut found = [Completion::default(); 3];
            assert_eq!(device.poll(*cq, &mut found), Ok(2));
            assert_eq!(found[1].immediate(), Some(((rank + RANKS - 1) % RANKS) as u32));
        }
    }
    let each = (heap::bytes() - before) / RANKS as isize;
    println!("{each} bytes a rank");
    assert!(each < 4096, "{each} bytes a rank");
}
