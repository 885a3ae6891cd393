//! XRC on the simulated fabric.

use tagwire_transports::rdma::device::sim::*;
use tagwire_transports::rdma::device::*;

use crate::rig::*;

const JOB: u64 = 42;

struct Receiver {
    end: End,
    srq: Srq,
    target: Target,
}

impl Receiver {
    fn new(mut end: End, job: u64) -> Self {
        end.device.join_xrc_domain(job).unwrap();
        let (srq, number, _) = end.device.create_xrc_srq(end.cq, DEPTH, 1).unwrap();
        end.srq_recv(srq, 1, 0, 100);
        Self { end, srq, target: Target::Xrc(number) }
    }
}

/// A sender, connected to a node with two receivers, of which the first made the far end.
fn connected() -> (Fabric, End, [QueuePair; 2], [Receiver; 2]) {
    let (fabric, mut a, b) = two_nodes();
    let mut receivers = [b, End::simulated(&fabric, NodeId(1))].map(|end| Receiver::new(end, JOB));
    a.device.join_xrc_domain(JOB).unwrap();
    let near = a.device.create_qp(&QpSpec::XrcSend { send: a.send_queue() }).unwrap();
    let maker = &mut receivers[0].end;
    let far = maker.device.create_qp(&QpSpec::XrcRecv { access: Access::REMOTE_READ }).unwrap();
    connect(&mut a, near, maker, far, Retry::default());
    (fabric, a, [near, far], receivers)
}

#[test]
fn one_queue_pair_reaches_every_rank_of_a_node_and_their_own_memory() {
    let (fabric, mut a, [near, far], mut receivers) = connected();
    for (mark, Receiver { end, target, .. }) in (1..).zip(&mut receivers) {
        a.write(0, &[mark]);
        a.post(near, SendRequest { target: *target, ..send(2, &[a.sge(0, 1)]) });
        assert_eq!((end.done(1).qp(), end.read(0, 1)), (far.number, &[mark][..]));
        let op = Op::Read(end.remote(0));
        a.post(near, SendRequest { target: *target, op, ..send(3, &[a.sge(8, 1)]) });
        a.done(2);
        a.done(3);
        assert_eq!(a.read(8, 1), [mark]);
    }
    let (target, op) = (receivers[0].target, Op::Read(receivers[1].end.remote(0)));
    a.post(near, SendRequest { target, op, ..send(4, &[a.sge(8, 1)]) });
    a.failed(4, Status::RemoteAccess);
    assert_eq!((fabric.counters().xrc.received, fabric.node_qps(NodeId(1))), (2, 1));
}

#[test]
fn a_far_end_goes_with_its_maker_and_its_neighbours_hear_nothing() {
    let (fabric, mut a, [near, _], [maker, mut other]) = connected();
    drop(maker);
    a.post(near, SendRequest { target: other.target, ..send(2, &[]) });
    a.failed(2, Status::RetriesExceeded);
    other.end.stays_quiet();
    assert_eq!((other.end.device.next_event(), misuses(&fabric)), (None, vec![]));
}

#[test]
fn a_send_to_a_rank_that_left_fails_the_connection_for_all() {
    let (_, mut a, [near, far], [mut maker, other]) = connected();
    a.post(near, SendRequest { target: other.target, ..send(2, &[]) });
    a.post(near, SendRequest { target: maker.target, ..send(3, &[]) });
    drop(other);
    a.failed(2, Status::RemoteInvalidRequest);
    a.failed(3, Status::Flushed);
    assert_eq!(maker.end.event(), Event::QpFatal(far.number));
}

#[test]
fn a_rank_without_buffers_holds_up_its_neighbours() {
    let (fabric, mut a, [near, _], [mut slow, mut other]) = connected();
    for target in [slow.target, slow.target, other.target] {
        a.post(near, SendRequest { target, ..send(2, &[]) });
    }
    other.end.stays_quiet();
    assert!(fabric.counters().xrc.no_buffer > 7);
    slow.end.srq_recv(slow.srq, 1, 0, 100);
    other.end.done(1);
}

#[test]
fn other_jobs_and_containers_are_outside_the_domain() {
    for (job, container) in [(JOB + 1, 0), (JOB, 1)] {
        let (fabric, mut a, [near, _], _receivers) = connected();
        let end = End::simulated(&fabric, NodeId(1));
        fabric.configure(RankId(3), RankConfig { container, ..RankConfig::default() });
        let outsider = Receiver::new(end, job);
        a.post(near, SendRequest { target: outsider.target, ..send(2, &[]) });
        a.failed(2, Status::RemoteInvalidRequest);
    }
}

#[test]
fn an_adapter_without_xrc_says_so() {
    let (_, mut a, _) = two_nodes_with(1, NodeConfig::default().without_xrc());
    let refusal = Error::Unsupported(a.device.limits().xrc.clone().unwrap_err());
    assert_eq!(a.device.join_xrc_domain(JOB), Err(refusal.clone()));
    assert_eq!(a.device.create_qp(&QpSpec::XrcSend { send: a.send_queue() }), Err(refusal));
}
