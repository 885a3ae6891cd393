//! What every device does. Each case runs on the simulated fabric, with both kinds of address, and
//! on the mlx5 mock and Soft-RoCE, which keep the model honest.

#[path = "per_message.rs"]
mod per_message;

use tagwire_transports::rdma::device::sim::{Misuse, NodeConfig};
use tagwire_transports::rdma::device::*;

use self::per_message::*;
use crate::rig::*;

/// Each case, with the misuse that it commits on purpose.
macro_rules! suite {
    ($($case:ident $(: $misuse:pat)?,)*) => {
        mod simulated {
            use super::*;
            $(#[test]
            fn $case() {
                for link in [LinkLayer::InfiniBand, LinkLayer::Ethernet] {
                    let config = NodeConfig { link, ..NodeConfig::default() };
                    let (fabric, mut a, mut b) = two_nodes_with(1, config);
                    super::$case(&mut a, &mut b);
                    let found = misuses(&fabric);
                    assert!(matches!(found[..], [$($misuse)?]), "{found:?}");
                }
            })*
        }

        mod adapter {
            use super::*;
            $(#[test]
            #[ignore = "needs an adapter"]
            fn $case() {
                let [mut a, mut b] = [(); 2].map(|()| End::new(Box::new(crate::open_adapter()), None));
                super::$case(&mut a, &mut b);
            })*
        }

        pub const ON_ADAPTER: &[&str] = &[$(concat!("conformance::adapter::", stringify!($case))),*];
    };
}

suite! {
    the_granted_inline_size_is_copied_at_once,
    a_datagram_follows_its_header_and_can_be_answered,
    a_datagram_with_another_key_or_no_buffer_is_dropped,
    a_datagram_can_leave_its_header_in_a_piece_of_its_own,
    a_reset_drops_old_buffers_and_revives_a_failed_ud_queue_pair,
    messages_of_every_size_are_gathered_and_scattered,
    a_long_batch_keeps_its_order_and_signals_only_where_asked,
    rc_and_ud_share_a_receive_queue,
    only_the_first_completion_after_arming_gives_a_notice,
    rdma_moves_data_without_the_target_noticing,
    rdma_past_the_end_of_a_registration_fails: Misuse::RemoteAccess,
    rdma_without_the_right_fails: Misuse::RemoteAccess,
    rdma_with_a_dead_key_fails: Misuse::RemoteAccess,
    a_send_from_unregistered_memory_fails_and_flushes_the_rest: Misuse::LocalProtection,
    a_message_too_long_for_its_buffer_fails_both_ends: Misuse::ReceiveTooShort,
    a_sender_waits_for_a_slow_receiver,
    a_sender_that_may_not_wait_gives_up,
    a_sender_gives_up_on_a_destroyed_queue_pair,
    a_send_that_comes_before_the_peer_connects_is_retried,
    the_error_state_flushes_receives_in_order,
    a_failed_queue_pair_reports_its_last_wqe_and_leaves_the_shared_queue_alone,
    a_queue_in_use_is_not_destroyed: Misuse::Invalid(_),
    a_send_before_connecting_is_refused: Misuse::Invalid(_),
    a_batch_stops_at_its_first_bad_request: Misuse::Invalid(_),
    single_sends_of_every_form_arrive_on_rc,
    single_sends_of_every_form_arrive_on_ud,
    single_sends_of_every_form_arrive_on_xrc,
    inline_sends_are_kept_until_they_are_confirmed,
    an_unpolled_completion_never_names_a_later_request,
}

fn the_granted_inline_size_is_copied_at_once(a: &mut End, b: &mut End) {
    let send_queue = SendQueue { inline: a.device.limits().max_inline, ..a.send_queue() };
    let spec = QpSpec::Rc { send: send_queue, recv: a.own(), access: Access::NONE };
    let (qa, qb) = (a.device.create_qp(&spec).unwrap(), b.rc(b.own()));
    let inline = qa.max_inline;
    assert!(inline <= send_queue.inline);
    connect(a, qa, b, qb, Retry::default());
    let mut data = pattern(inline as usize, 1);
    let unregistered = [Sge::new(data.as_ptr(), inline, LocalKey::default())];
    let sges = &unregistered[..usize::from(inline > 0)];
    a.post(qa, SendRequest { inline: true, ..send(1, sges) });
    data.fill(0);
    b.recv(qb, 2, 0, 4096);
    assert_eq!(b.done(2).byte_len(), data.len());
    assert_eq!(b.read(0, data.len()), pattern(data.len(), 1));
}

fn a_datagram_follows_its_header_and_can_be_answered(a: &mut End, b: &mut End) {
    let (qa, qb, target) = ud_pair(a, b);
    let data = pattern(a.device.limits().mtu.bytes(), 2);
    a.write(0, &data);
    b.recv(qb, 1, 0, GRH_LEN + data.len());
    let op = Op::SendWithImmediate(0x0102_0304);
    a.post(qa, SendRequest { op, target, ..send(2, &[a.sge(0, data.len())]) });
    assert!(!a.done(2).is_receive());
    let got = b.done(1);
    assert!(got.is_receive());
    assert_eq!((got.qp(), got.source_qp()), (qb.number, qa.number));
    assert_eq!((got.byte_len(), got.immediate()), (GRH_LEN + data.len(), Some(0x0102_0304)));
    assert_eq!(b.read(GRH_LEN, data.len()), data);

    let ah = b.device.create_ah(&a.device.address()).unwrap();
    a.recv(qa, 3, 8192, GRH_LEN);
    let target = Target::Datagram { ah, qp: got.source_qp(), qkey: KEY };
    b.post(qb, SendRequest { target, ..send(4, &[]) });
    let answer = a.done(3);
    assert_eq!((answer.byte_len(), answer.immediate()), (GRH_LEN, None));
    b.done(4);
    b.device.destroy_ah(ah).unwrap();
}

fn a_datagram_with_another_key_or_no_buffer_is_dropped(a: &mut End, b: &mut End) {
    let word = |word, target| SendRequest {
        op: Op::SendWithImmediate(word),
        target,
        signalled: false,
        ..send(0, &[])
    };
    // Nothing tells when a datagram has been dropped, so a slow one may find the buffer after all.
    let mut first_to_arrive = (0..50).map(|_| {
        let (qa, qb, target) = ud_pair(a, b);
        let Target::Datagram { ah, qp, .. } = target else { unreachable!() };
        a.post(qa, word(1, target));
        b.stays_quiet();
        b.recv(qb, 9, 0, 100);
        a.post(qa, word(2, Target::Datagram { ah, qp, qkey: QKey::new(5) }));
        a.post(qa, word(3, target));
        b.done(9).immediate().unwrap()
    });
    assert_eq!(first_to_arrive.find(|&word| word != 1), Some(3));
}

fn a_datagram_can_leave_its_header_in_a_piece_of_its_own(a: &mut End, b: &mut End) {
    let (qa, qb, target) = ud_pair(a, b);
    a.write(0, &pattern(1000, 3));
    let sges = &[b.sge(0, GRH_LEN), b.sge(5000, 1000)];
    b.try_recv(qb, &[RecvRequest { id: 1, sges }]).unwrap();
    a.post(qa, SendRequest { target, ..send(2, &[a.sge(0, 1000)]) });
    b.done(1);
    assert_eq!(b.read(5000, 1000), pattern(1000, 3));
}

fn a_reset_drops_old_buffers_and_revives_a_failed_ud_queue_pair(a: &mut End, b: &mut End) {
    let (qa, qb, target) = ud_pair(a, b);
    let Target::Datagram { ah, qp, .. } = target else { unreachable!() };
    a.write(0, b"new");
    for round in 0..3 {
        // More requests in all than the queue holds, so a reset has to free their slots.
        (0..DEPTH - 1).for_each(|_| b.recv(qb, 1, 0, 100));
        if round == 2 {
            b.device.set_error(qb.qp).unwrap();
            (0..DEPTH - 1).for_each(|_| b.failed(1, Status::Flushed));
        }
        let qkey = QKey::new(round);
        b.device.reset_ud(qb.qp, qkey).unwrap();
        b.recv(qb, 2, 200, 100);
        a.post(qa, SendRequest { target, ..send(3, &[a.sge(0, 1)]) });
        let target = Target::Datagram { ah, qp, qkey };
        a.post(qa, SendRequest { target, ..send(4, &[a.sge(0, 3)]) });
        assert_eq!(b.done(2).byte_len(), GRH_LEN + 3);
        assert_eq!((b.read(200 + GRH_LEN, 3), b.read(0, 100)), (&b"new"[..], &[0; 100][..]));
    }
}

fn messages_of_every_size_are_gathered_and_scattered(a: &mut End, b: &mut End) {
    let (qa, qb) = rc_pair(a, b);
    // The mock carries no longer sends.
    let longest = if std::env::var_os("MOCK_ROOT").is_some() { 16_384 } else { 100_000 };
    for len in [2, 63, 1023, 1024, 1025, longest] {
        let data = pattern(len, len as u64);
        a.write(1000, &data[..1]);
        a.write(2000, &data[1..]);
        let sges = &[b.sge(0, len / 2), b.sge(100_000, len)];
        b.try_recv(qb, &[RecvRequest { id: 1, sges }]).unwrap();
        a.post(qa, send(2, &[a.sge(1000, 1), a.sge(2000, len - 1)]));
        a.done(2);
        assert_eq!(b.done(1).byte_len(), len);
        assert_eq!([b.read(0, len / 2), b.read(100_000, len - len / 2)].concat(), data);
    }
    b.recv(qb, 1, 0, 8);
    a.post(qa, SendRequest { op: Op::SendWithImmediate(7), ..send(2, &[]) });
    let empty = b.done(1);
    assert_eq!((empty.byte_len(), empty.immediate(), empty.qp()), (0, Some(7), qb.number));
}

fn a_long_batch_keeps_its_order_and_signals_only_where_asked(a: &mut End, b: &mut End) {
    let (qa, qb) = rc_pair(a, b);
    a.write(0, &pattern(100, 4));
    let pieces = |end: &End| (0..100).map(|i| [end.sge(i, 1)]).collect::<Vec<_>>();
    let (from, into) = (pieces(a), pieces(b));
    let receives: Vec<_> = (0..).zip(&into).map(|(id, sges)| RecvRequest { id, sges }).collect();
    let sends: Vec<_> = (0..)
        .zip(&from)
        .map(|(id, sges)| SendRequest { signalled: id % 50 == 49, ..send(id, sges) })
        .collect();
    for _ in 0..3 {
        b.try_recv(qb, &receives).unwrap();
        a.try_post(qa, &sends).unwrap();
        a.done(49);
        a.done(99);
        b.done(0);
        let mut rest = Vec::new();
        while rest.len() < 99 {
            rest.push(b.next().id());
            let mut batch = [Completion::default(); 16];
            let count = b.device.poll(b.cq, &mut batch).unwrap();
            rest.extend(batch[..count].iter().map(Completion::id));
        }
        assert_eq!(rest, Vec::from_iter(1..100));
    }
    assert_eq!(b.read(0, 100), pattern(100, 4));
}

fn rc_and_ud_share_a_receive_queue(a: &mut End, b: &mut End) {
    let (srq, shared) = b.shared();
    let (rc_a, rc_b, ud_a, ud_b) = (a.rc(a.own()), b.rc(shared), a.ud(a.own()), b.ud(shared));
    connect(a, rc_a, b, rc_b, Retry::default());
    b.srq_recv(srq, 1, 0, 100);
    a.post(rc_a, send(0, &[a.sge(0, 8)]));
    assert_eq!(b.done(1).qp(), rc_b.number);
    b.srq_recv(srq, 2, 100, 100);
    let target = a.datagram_to(b, ud_b);
    a.post(ud_a, SendRequest { target, ..send(0, &[a.sge(0, 8)]) });
    assert_eq!(b.done(2).qp(), ud_b.number);
}

fn rdma_moves_data_without_the_target_noticing(a: &mut End, b: &mut End) {
    let (qa, _) = rc_pair(a, b);
    let data = pattern(50_000, 5);
    a.write(0, &data);
    a.post(qa, SendRequest { op: Op::Write(b.remote(7)), ..send(9, &[a.sge(0, 50_000)]) });
    // More reads than the connection has on the wire at once.
    for part in 0..5 {
        let (op, into) = (Op::Read(b.remote(7 + part * 10_000)), 60_000 + part * 10_000);
        a.post(qa, SendRequest { op, ..send(part as u64, &[a.sge(into, 10_000)]) });
    }
    for id in [9, 0, 1, 2, 3, 4] {
        a.done(id);
    }
    assert_eq!((b.read(7, 50_000), a.read(60_000, 50_000)), (&data[..], &data[..]));
    b.stays_quiet();
}

fn refused_rdma(a: &mut End, b: &mut End, op: Op) {
    let (qa, _) = rc_pair(a, b);
    a.write(0, &[1; 16]);
    a.post(qa, SendRequest { op, signalled: false, ..send(1, &[a.sge(0, 16)]) });
    a.failed(1, Status::RemoteAccess);
    assert_eq!((a.read(0, 16), b.read(0, 128)), (&[1; 16][..], &[0; 128][..]));
}

fn rdma_past_the_end_of_a_registration_fails(a: &mut End, b: &mut End) {
    let rkey = b.register(0, 100, all_access()).unwrap().rkey;
    refused_rdma(a, b, Op::Read(Remote { rkey, ..b.remote(85) }));
}

fn rdma_without_the_right_fails(a: &mut End, b: &mut End) {
    let rkey = b.register(0, 100, Access::REMOTE_READ).unwrap().rkey;
    refused_rdma(a, b, Op::Write(Remote { rkey, ..b.remote(0) }));
}

fn rdma_with_a_dead_key_fails(a: &mut End, b: &mut End) {
    let region = b.register(0, 100, all_access()).unwrap();
    b.device.deregister(region.mr).unwrap();
    refused_rdma(a, b, Op::Read(Remote { rkey: region.rkey, ..b.remote(0) }));
}

fn a_send_from_unregistered_memory_fails_and_flushes_the_rest(a: &mut End, b: &mut End) {
    let (qa, qb) = rc_pair(a, b);
    b.recv(qb, 0, 0, 100);
    let lkey = a.register(0, 4, Access::NONE).unwrap().lkey;
    let (bad, good) = ([Sge { lkey, ..a.sge(0, 8) }], [a.sge(0, 8)]);
    a.try_post(qa, &[send(1, &bad), SendRequest { signalled: false, ..send(2, &good) }]).unwrap();
    // Soft-RoCE may flush the request before it has reported the cause.
    let first = a.next();
    assert_eq!(first.id(), 1);
    assert!(matches!(first.status(), Err(Status::LocalProtection | Status::Flushed)));
    a.failed(2, Status::Flushed);
    b.stays_quiet();
}

fn a_message_too_long_for_its_buffer_fails_both_ends(a: &mut End, b: &mut End) {
    let (qa, qb) = rc_pair(a, b);
    a.write(0, &[1; 9]);
    b.recv(qb, 1, 0, 8);
    a.post(qa, send(2, &[a.sge(0, 9)]));
    // Devices differ in the statuses.
    assert!(b.next().status().is_err() && a.next().status().is_err());
    assert_eq!(b.read(8, 1), [0]);
}

fn a_sender_waits_for_a_slow_receiver(a: &mut End, b: &mut End) {
    let (qa, qb) = rc_pair(a, b);
    a.post(qa, send(1, &[a.sge(0, 8)]));
    a.stays_quiet();
    b.recv(qb, 2, 0, 8);
    a.done(1);
    b.done(2);
}

fn a_sender_that_may_not_wait_gives_up(a: &mut End, b: &mut End) {
    let (qa, _) = rc_pair_with(a, b, Retry { rnr_retries: 2, ..Retry::default() });
    a.post(qa, send(1, &[a.sge(0, 8)]));
    a.failed(1, Status::ReceiverNotReady);
}

fn a_sender_gives_up_on_a_destroyed_queue_pair(a: &mut End, b: &mut End) {
    let (qa, qb) = rc_pair_with(a, b, Retry { timeout: 10, retries: 2, ..Retry::default() });
    b.device.destroy_qp(qb.qp).unwrap();
    a.post(qa, send(1, &[a.sge(0, 8)]));
    a.failed(1, Status::RetriesExceeded);
    a.post(qa, send(2, &[a.sge(0, 8)]));
    a.failed(2, Status::Flushed);
}

fn a_send_that_comes_before_the_peer_connects_is_retried(a: &mut End, b: &mut End) {
    let (qa, qb) = (a.rc(a.own()), b.rc(b.own()));
    let retry = Retry { timeout: 17, ..Retry::default() };
    b.recv(qb, 1, 0, 8);
    a.device.connect(qa.qp, &b.connection(qb, retry)).unwrap();
    a.post(qa, send(2, &[a.sge(0, 8)]));
    b.stays_quiet();
    b.device.connect(qb.qp, &a.connection(qa, retry)).unwrap();
    b.done(1);
    a.done(2);
}

fn the_error_state_flushes_receives_in_order(a: &mut End, b: &mut End) {
    let (_, qb) = rc_pair(a, b);
    (0..3).for_each(|id| b.recv(qb, id, 0, 8));
    b.device.set_error(qb.qp).unwrap();
    (0..3).for_each(|id| b.failed(id, Status::Flushed));
}

fn a_failed_queue_pair_reports_its_last_wqe_and_leaves_the_shared_queue_alone(
    a: &mut End,
    b: &mut End,
) {
    let (srq, shared) = b.shared();
    let [(_, closing), (qa, qb)] = [(); 2].map(|()| {
        let (qa, qb) = (a.rc(a.own()), b.rc(shared));
        connect(a, qa, b, qb, Retry::default());
        (qa, qb)
    });
    b.srq_recv(srq, 1, 0, 8);
    assert_eq!(b.device.next_event(), None);
    b.device.set_error(closing.qp).unwrap();
    assert_eq!(b.event(), Event::LastWqe(closing.number));
    b.device.destroy_qp(closing.qp).unwrap();
    a.post(qa, send(2, &[a.sge(0, 8)]));
    assert_eq!(b.done(1).qp(), qb.number);
}

fn a_queue_in_use_is_not_destroyed(a: &mut End, _: &mut End) {
    let (srq, shared) = a.shared();
    let qp = a.rc(shared);
    assert!(matches!(a.device.destroy_cq(a.cq), Err(Error::Invalid(_))));
    a.device.destroy_qp(qp.qp).unwrap();
    a.device.destroy_srq(srq).unwrap();
    a.device.destroy_cq(a.cq).unwrap();
}

fn a_send_before_connecting_is_refused(a: &mut End, _: &mut End) {
    let qp = a.rc(a.own());
    assert!(a.try_post(qp, &[send(1, &[])]).is_err());
}

fn a_batch_stops_at_its_first_bad_request(a: &mut End, b: &mut End) {
    let (qa, qb) = rc_pair(a, b);
    (0..3).for_each(|id| b.recv(qb, id, 0, 8192));
    // A driver may allow more than was asked for, but none this many.
    let too_many = [a.sge(0, 1); 256];
    let batch = [send(1, &[]), send(2, &too_many), send(3, &[])];
    assert_eq!(a.try_post(qa, &batch).unwrap_err().posted, 1);
    a.done(1);
    a.stays_quiet();
}

fn only_the_first_completion_after_arming_gives_a_notice(a: &mut End, b: &mut End) {
    let (qa, qb, target) = ud_pair(a, b);
    let mut deliver = |b: &mut End| {
        b.recv(qb, 1, 0, 256);
        a.post(qa, SendRequest { target, ..send(2, &[a.sge(0, 8)]) });
        a.done(2);
        b.done(1);
    };
    deliver(b);
    assert!(!b.is_readable());
    for _ in 0..2 {
        b.device.arm(b.cq).unwrap();
        b.stays_quiet();
        assert!(!b.is_readable());
        deliver(b);
        b.await_readable();
    }
    // Arming another queue drops the notice, and leaves this one unarmed.
    let (other, _) = b.device.create_cq(2).unwrap();
    b.device.arm(other).unwrap();
    deliver(b);
    assert!(!b.is_readable());

    b.device.arm(b.cq).unwrap();
    deliver(b);
    b.await_readable();
    b.device.destroy_qp(qb.qp).unwrap();
    b.device.destroy_cq(b.cq).unwrap();
    assert!(!b.is_readable());
}
