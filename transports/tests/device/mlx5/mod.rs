//! The device layer on the real libmlx5, over the mock: by the direct path and by verbs.

mod bytes;

use tagwire_transports::rdma::device::verbs::{self, NotDirect};
use tagwire_transports::rdma::device::*;

use crate::rig::*;
use crate::{conformance, inside, mock};

const STRICT: (&str, &str) = ("MOCK_STRICT", "1");

fn suite_passes(variables: &[(&str, &str)]) {
    let own = [
        "mlx5::short_reads_fill_their_pieces",
        "mlx5::a_destroyed_queue_pair_leaves_its_shared_queue_whole",
    ];
    mock::run(&[variables, &[STRICT]].concat(), &[conformance::ON_ADAPTER, &own].concat());
}

#[test]
fn the_suite_passes_on_the_direct_path() {
    suite_passes(&[]);
}

#[test]
fn the_suite_passes_on_verbs() {
    suite_passes(&[("TAGWIRE_MLX5", "off")]);
}

#[test]
fn the_suite_passes_with_other_layouts_of_completions() {
    suite_passes(&[("MLX5_CQE_SIZE", "128"), ("MOCK_SCATTER_READS", "1")]);
    suite_passes(&[("MLX5_SCATTER_TO_CQE", "0"), ("MLX5_SHUT_UP_BF", "1")]);
}

#[test]
fn a_device_stays_with_verbs_unless_the_direct_path_works() {
    for (variable, refusal) in [
        (("MOCK_SPOIL_FIRST", "1"), r#"Failed("it did not arrive")"#),
        (("MOCK_SPOIL_FIRST", "2"), r#"Failed("it arrived with other bytes")"#),
        (("MLX5_SRQ_SIGNATURE", "0"), r#"Unsuited("MLX5_SRQ_SIGNATURE is set")"#),
    ] {
        let report = mock::run(&[variable], &["mlx5::a_refused_device_works_by_verbs"]);
        assert!(report.contains(refusal), "{report}");
    }
}

#[test]
#[ignore = "runs on the mlx5 mock"]
fn a_refused_device_works_by_verbs() {
    let mut device = verbs::open("mlx5_0", 1).unwrap();
    println!("{:?}", device.use_direct_path().unwrap_err());
    assert!(device.direct().is_none());
    let mut end = End::new(Box::new(device), None);
    let qp = end.ud(end.own());
    let ah = end.device.create_ah(&end.device.address()).unwrap();
    let target = Target::Datagram { ah, qp: qp.number, qkey: KEY };
    end.write(0, b"by verbs");
    end.recv(qp, 1, 100, 100);
    end.post(qp, SendRequest { target, signalled: false, ..send(2, &[end.sge(0, 8)]) });
    end.done(1);
    assert_eq!(end.read(100 + GRH_LEN, 8), b"by verbs");

    let mut used = verbs::open("mlx5_0", 1).unwrap();
    used.create_cq(1).unwrap();
    assert_eq!(used.use_direct_path(), Err(NotDirect::Unsuited("it is in use already".into())));
}

fn ends() -> [End; 2] {
    [0, 1].map(|adapter| End::new(Box::new(inside::open(adapter)), None))
}

#[test]
#[ignore = "runs on the mlx5 mock"]
fn short_reads_fill_their_pieces() {
    let [mut a, mut b] = ends();
    let spec = QpSpec::Rc {
        send: SendQueue { depth: 2, ..a.send_queue() },
        recv: a.own(),
        access: Access::NONE,
    };
    let (qa, qb) = (a.device.create_qp(&spec).unwrap(), b.rc(b.own()));
    connect(&mut a, qa, &mut b, qb, Retry::default());
    // WQEs of one block and of two, so that some wrap.
    for (id, len) in (0..60).zip((3..40).cycle()) {
        b.write(0, &pattern(len, id));
        let pieces = [a.sge(0, 1), a.sge(100, 1), a.sge(200, len - 2)];
        let pieces = &pieces[..if id % 3 == 0 { 2 } else { 3 }];
        a.post(qa, SendRequest { op: Op::Read(b.remote(0)), ..send(id, pieces) });
        a.done(id);
        let read = [a.read(0, 1), a.read(100, 1), a.read(200, len - 2)][..pieces.len()].concat();
        assert_eq!(read, b.read(0, read.len()));
    }
}

#[test]
#[ignore = "runs on the mlx5 mock"]
fn a_destroyed_queue_pair_leaves_its_shared_queue_whole() {
    let [mut a, mut b] = ends();
    let (srq, _) = b.device.create_srq(2, 1).unwrap();
    for id in 0..20 {
        let (qa, qb) = (a.rc(a.own()), b.rc(RecvQueue::Shared { cq: b.cq, srq }));
        connect(&mut a, qa, &mut b, qb, Retry::default());
        for id in [id, 100 + id] {
            b.srq_recv(srq, id, 0, 100);
            a.post(qa, send(id, &[a.sge(0, 8)]));
            a.done(id);
        }
        b.done(id);
        b.device.destroy_qp(qb.qp).unwrap();
    }
    b.stays_quiet();
}
