//! Where the simulated fabric is stricter than Soft-RoCE, as adapters are.

use std::time::Duration;

use tagwire_transports::rdma::device::sim::*;
use tagwire_transports::rdma::device::*;

use crate::rig::*;

#[test]
fn a_send_slot_is_freed_only_by_polling_a_later_completion() {
    let (fabric, mut a, mut b) = two_nodes();
    let (qa, _, target) = ud_pair(&mut a, &mut b);
    let request = |id| SendRequest { target, signalled: id == 9, ..send(id, &[]) };
    (0..DEPTH.into()).for_each(|id| a.post(qa, request(id)));
    fabric.advance(Duration::from_secs(1));
    assert_eq!(a.try_post(qa, &[request(0)]), Err(PostError { posted: 0, errno: libc::ENOMEM }));
    a.done(9);
    assert_eq!(a.try_post(qa, &[request(0); 11]).unwrap_err().posted, 10);
    assert_eq!(misuses(&fabric), [Misuse::SendQueueOverrun; 2]);
}

#[test]
fn a_receive_slot_is_freed_only_by_polling() {
    let (fabric, mut a, mut b) = two_nodes();
    let (qa, qb) = rc_pair(&mut a, &mut b);
    let empty = RecvRequest { id: 1, sges: &[] };
    b.try_recv(qb, &[empty; DEPTH as usize]).unwrap();
    a.post(qa, send(2, &[]));
    a.done(2);
    assert!(b.try_recv(qb, &[empty]).is_err());
    b.done(1);
    b.try_recv(qb, &[empty]).unwrap();
    assert_eq!(misuses(&fabric), [Misuse::RecvQueueOverrun]);
}

#[test]
fn a_queue_takes_what_it_was_granted_and_not_what_was_asked_for() {
    let grants =
        Grants { inline: 8, send_depth: 2, recv_depth: 3, srq_depth: 4, cq_depth: 5, sges: 1 };
    let (fabric, mut a, mut b) = two_nodes_with(1, NodeConfig { grants, ..NodeConfig::default() });
    let (qa, _, target) = ud_pair(&mut a, &mut b);
    let [send_size, recv_size, srq_size] = [2, 3, 4].map(|depth| Capacity { depth, sges: 1 });
    assert_eq!((qa.max_inline, qa.send, qa.recv), (8, send_size, recv_size));
    assert_eq!(a.device.create_srq(DEPTH, 2).unwrap().1, srq_size);
    assert_eq!(a.device.create_cq(DEPTH).unwrap().1, 5);

    let (fits, too_long, too_many) = ([a.sge(0, 8)], [a.sge(0, 9)], [a.sge(0, 1); 2]);
    let inline = |sges| SendRequest { target, inline: true, ..send(1, sges) };
    assert!(a.try_post(qa, &[inline(&too_long)]).is_err());
    assert!(a.try_post(qa, &[inline(&too_many)]).is_err());
    assert_eq!(a.try_post(qa, &[inline(&fits); 3]).unwrap_err().posted, 2);
    assert_eq!(a.try_recv(qa, &[RecvRequest { id: 2, sges: &[] }; 4]).unwrap_err().posted, 3);
    let expected = [
        Misuse::Invalid("an inline request is longer than was granted"),
        Misuse::Invalid("a request has more pieces than its queue allows"),
        Misuse::SendQueueOverrun,
        Misuse::RecvQueueOverrun,
    ];
    assert_eq!(misuses(&fabric), expected);
}

#[test]
fn an_overrun_completion_queue_is_fatal() {
    let (fabric, mut a, mut b) = two_nodes();
    a.cq = a.device.create_cq(2).unwrap().0;
    let (qa, _, target) = ud_pair(&mut a, &mut b);
    a.try_post(qa, &[SendRequest { target, ..send(0, &[]) }; 3]).unwrap();
    assert_eq!(a.event(), Event::CqFatal(a.cq));
    assert!(a.device.poll(a.cq, &mut [Completion::default()]).is_err());
    assert_eq!(misuses(&fabric), [Misuse::CqOverrun]);
}

#[test]
fn a_datagram_past_the_mtu_fails_its_queue_pair() {
    let (fabric, mut a, mut b) = two_nodes();
    let (qa, _, target) = ud_pair(&mut a, &mut b);
    a.post(qa, SendRequest { target, ..send(1, &[a.sge(0, 4097)]) });
    a.post(qa, SendRequest { target, ..send(2, &[]) });
    a.failed(1, Status::LocalLength);
    a.failed(2, Status::Flushed);
    assert_eq!((misuses(&fabric), fabric.violations()[0].rank), (vec![Misuse::TooLong], A));
}

#[test]
fn data_is_read_when_it_is_transmitted() {
    let (_, mut a, mut b) = two_nodes();
    let ((rc_a, rc_b), (ud_a, ud_b, to)) = (rc_pair(&mut a, &mut b), ud_pair(&mut a, &mut b));
    for (qa, qb, target, offset) in [(rc_a, rc_b, Target::Connected, 0), (ud_a, ud_b, to, GRH_LEN)]
    {
        b.recv(qb, 1, 0, 100);
        a.write(0, b"old");
        a.post(qa, SendRequest { target, ..send(2, &[a.sge(0, 3)]) });
        a.write(0, b"new");
        b.done(1);
        assert_eq!(b.read(offset, 3), b"new");
    }
}

#[test]
fn a_send_can_overtake_the_data_of_an_earlier_read() {
    let (fabric, mut a, mut b) = two_nodes();
    let (qa, qb) = rc_pair(&mut a, &mut b);
    b.recv(qb, 1, 0, 8);
    a.post(qa, SendRequest { op: Op::Read(b.remote(0)), ..send(2, &[a.sge(0, 100_000)]) });
    a.post(qa, send(3, &[]));
    b.done(1);
    b.device.deregister(b.region.mr).unwrap();
    a.failed(2, Status::RemoteAccess);
    a.failed(3, Status::Flushed);
    assert_eq!(
        (b.event(), misuses(&fabric)),
        (Event::QpFatal(qb.number), vec![Misuse::RemoteAccess])
    );
}

#[test]
fn an_old_registration_keeps_the_pages_that_it_pinned() {
    let (fabric, mut a, mut b) = two_nodes();
    let (qa, _) = rc_pair(&mut a, &mut b);
    b.write(0, &vec![7; MEMORY]);
    fabric.remapped(B, b.at(100_000), 1);
    let fresh = b.register(0, MEMORY, all_access()).unwrap().rkey;
    let mut read = |remote| {
        a.post(qa, SendRequest { op: Op::Read(remote), ..send(1, &[a.sge(0, 1)]) });
        a.done(1);
        a.read(0, 1)[0]
    };
    assert_eq!([read(b.remote(0)), read(Remote { rkey: fresh, ..b.remote(100_000) })], [7, 7]);
    assert_eq!(misuses(&fabric), []);
    assert_ne!(read(b.remote(100_000)), 7);
    a.post(qa, SendRequest { op: Op::Write(b.remote(100_000)), ..send(1, &[a.sge(0, 1)]) });
    a.done(1);
    assert_eq!(b.read(100_000, 1), [7]);
    assert_eq!(misuses(&fabric), [Misuse::StaleRegistration; 2]);
}

#[test]
fn a_receive_needs_the_right_to_write() {
    let (fabric, mut a, mut b) = two_nodes();
    let (qa, qb) = rc_pair(&mut a, &mut b);
    let lkey = b.register(0, 8, Access::REMOTE_READ).unwrap().lkey;
    b.try_recv(qb, &[RecvRequest { id: 1, sges: &[Sge { lkey, ..b.sge(0, 8) }] }]).unwrap();
    a.post(qa, send(2, &[a.sge(0, 8)]));
    b.failed(1, Status::LocalProtection);
    a.failed(2, Status::RemoteOperation);
    assert_eq!(misuses(&fabric), [Misuse::LocalProtection]);
}

#[test]
fn ends_that_disagree_do_not_talk() {
    type Change = fn(&mut Connection);
    let cases: [(Change, _); 4] = [
        (|to| to.recv_psn = 5, Status::RetriesExceeded),
        (|to| to.qp.0 += 1, Status::RetriesExceeded),
        (|to| to.mtu = Mtu::B512, Status::RemoteInvalidRequest),
        (|to| to.reads = 1, Status::RemoteInvalidRequest),
    ];
    for (change, status) in cases {
        let (_, mut a, mut b) = two_nodes();
        let (qa, qb) = (a.rc(a.own()), b.rc(b.own()));
        let mut back = a.connection(qa, Retry::default());
        change(&mut back);
        a.device.connect(qa.qp, &b.connection(qb, Retry::default())).unwrap();
        b.device.connect(qb.qp, &back).unwrap();
        a.post(qa, SendRequest { op: Op::Read(b.remote(0)), ..send(1, &[a.sge(0, 8)]) });
        a.failed(1, status);
    }
}

#[test]
fn calls_that_break_the_contract_are_refused_and_recorded() {
    let (fabric, mut a, mut b) = two_nodes();
    let ((rc, far), (ud, _, target)) = (rc_pair(&mut a, &mut b), ud_pair(&mut a, &mut b));
    let (dead, srq) = (a.rc(a.own()), a.shared().0);
    a.device.destroy_qp(dead.qp).unwrap();
    let (piece, read) = (a.sge(0, 1), Op::Read(b.remote(0)));
    assert_eq!(a.rc(a.own()).number, dead.number);
    a.ud(RecvQueue::Shared { cq: a.cq, srq });
    let refused = [
        a.try_post(rc, &[SendRequest { target, ..send(0, &[]) }]).is_err(),
        a.try_post(ud, &[send(0, &[])]).is_err(),
        a.try_post(ud, &[SendRequest { target, op: read, ..send(0, &[]) }]).is_err(),
        a.try_post(rc, &[SendRequest { op: read, inline: true, ..send(0, &[]) }]).is_err(),
        a.try_post(rc, &[SendRequest { op: read, ..send(0, &[piece; 3]) }]).is_err(),
        a.try_post(rc, &[send(0, &[piece; 4])]).is_err(),
        a.try_post(rc, &[send(0, &[a.sge(0, 0)])]).is_err(),
        a.device.connect(rc.qp, &b.connection(far, Retry::default())).is_err(),
        a.device.reset_ud(rc.qp, KEY).is_err(),
        a.device.set_error(dead.qp).is_err(),
        a.device.destroy_srq(srq).is_err(),
        a.device.create_cq(u32::MAX).is_err(),
        a.register(0, 0, Access::NONE).is_err(),
    ];
    assert_eq!((refused, misuses(&fabric).len()), ([true; 13], 13));
}

#[test]
fn an_address_handle_has_to_outlive_its_sends() {
    let (fabric, mut a, mut b) = two_nodes();
    let (qa, _, target) = ud_pair(&mut a, &mut b);
    let Target::Datagram { ah, .. } = target else { unreachable!() };
    a.post(qa, SendRequest { target, ..send(1, &[]) });
    a.device.destroy_ah(ah).unwrap();
    a.failed(1, Status::LocalOperation);
    assert!(matches!(misuses(&fabric)[..], [Misuse::Invalid(_)]));
}

#[test]
fn destroying_a_queue_pair_before_polling_can_lose_shared_buffers() {
    let outcomes = (0..16).map(|seed| {
        let (fabric, mut a, mut b) = two_nodes_with(seed, NodeConfig::default());
        let (srq, shared) = b.shared();
        let (qa, qb) = (a.rc(a.own()), b.rc(shared));
        connect(&mut a, qa, &mut b, qb, Retry::default());
        b.srq_recv(srq, 1, 0, 8);
        a.post(qa, send(2, &[]));
        a.done(2);
        b.device.destroy_qp(qb.qp).unwrap();
        (b.poll().is_some(), fabric.usage(B).lost_buffers)
    });
    let outcomes = std::collections::BTreeSet::from_iter(outcomes);
    assert_eq!(Vec::from_iter(outcomes), [(false, 1), (true, 0)]);
}

#[test]
fn resources_run_out_and_are_accounted_for() {
    let (fabric, mut a, mut b) =
        two_nodes_with(1, NodeConfig { granted_qps: 2, ..Default::default() });
    let pinned = fabric.usage(A).pinned_bytes.live;
    let config = RankConfig { granted_qps: 1, memlock: pinned + 4096, ..RankConfig::default() };
    fabric.configure(A, config);
    for (end, granted) in [(&mut a, 1), (&mut b, 2)] {
        let spec = QpSpec::Rc { send: end.send_queue(), recv: end.own(), access: Access::NONE };
        let made = Vec::from_iter((0..granted).map(|_| end.device.create_qp(&spec).unwrap()));
        assert_eq!(end.device.create_qp(&spec), Err(Error::Exhausted("queue pair")));
        end.device.destroy_qp(made[0].qp).unwrap();
    }
    let region = a.register(0, 1, Access::REMOTE_READ).unwrap();
    let full = Error::Memlock { limit: config.memlock, pinned: config.memlock, need: 4096 };
    assert_eq!(a.register(0, 1, Access::NONE), Err(full));
    assert_eq!(fabric.registrations(A)[1].access, Access::REMOTE_READ);
    a.device.deregister(region.mr).unwrap();
    fabric.configure(A, RankConfig { registration_failure: 1.0, ..config });
    assert!(matches!(a.register(0, 1, Access::NONE), Err(Error::Os { .. })));
    let usage = fabric.usage(A);
    assert_eq!(usage.pinned_bytes, Gauge { live: pinned, peak: pinned + 4096 });
    assert_eq!(
        (usage.reliable_qps, usage.mrs),
        (Gauge { live: 0, peak: 1 }, Gauge { live: 1, peak: 2 })
    );
    drop(b);
    assert_eq!((fabric.node_qps(NodeId(1)), fabric.usage(B).pinned_bytes.live), (0, 0));
    assert_eq!(misuses(&fabric), []);
}
