//! What only a real device can show, and the one boot of the guest that runs it all.

use std::process::Command;

use tagwire_transports::rdma::device::verbs::{self, GidKind, PortState};
use tagwire_transports::rdma::device::*;

use crate::rig::*;
use crate::{conformance, guest, heap};

#[test]
fn the_suite_passes_on_soft_roce() {
    let own = [
        "softroce::the_port_is_listed_with_its_routable_gid_and_no_xrc",
        "softroce::traffic_crosses_the_device_without_allocating",
        "softroce::the_memlock_limit_is_told_from_other_refusals",
        "softroce::a_forked_child_reads_its_buffers_and_harms_nothing",
        "softroce::a_port_reports_losing_and_regaining_its_link",
        "softroce::a_dropped_device_leaves_nothing_pinned",
    ];
    guest::run(&[conformance::ON_ADAPTER, &own].concat());
}

fn end() -> End {
    End::new(Box::new(guest::open()), None)
}

#[test]
#[ignore = "runs in the Soft-RoCE guest"]
fn the_port_is_listed_with_its_routable_gid_and_no_xrc() {
    let listed = verbs::list().unwrap().into_iter().find(|device| device.name == guest::DEVICE);
    let port = listed.unwrap().ports.unwrap().remove(0);
    assert_eq!((port.state, port.link), (PortState::Active, LinkLayer::Ethernet));
    assert_eq!((port.mtu, port.usable), (Mtu::B4096, Ok(())));
    let gid = port.gid.unwrap();
    assert_eq!((gid.gid.to_string(), gid.kind), ("192.0.2.1".into(), GidKind::RoceV2));
    let mut device = guest::open();
    assert_eq!(device.address().gid, gid.gid);
    assert_eq!(device.join_xrc_domain(1), Err(Error::Unsupported(port.xrc.unwrap_err())));
}

#[test]
#[ignore = "runs in the Soft-RoCE guest"]
fn traffic_crosses_the_device_without_allocating() {
    let (mut a, mut b) = (end(), end());
    let (qa, qb) = rc_pair(&mut a, &mut b);
    let packets = guest::counter(guest::DEVICE, "sent_pkts");
    let allocations = heap::allocations();
    for id in 0..20 {
        b.recv(qb, id, 0, 4096);
        a.post(qa, send(id, &[a.sge(0, 4096)]));
        a.done(id);
        b.done(id);
    }
    assert_eq!(heap::allocations(), allocations);
    assert!(guest::counter(guest::DEVICE, "sent_pkts") >= packets + 20 * 4);
}

#[test]
#[ignore = "runs in the Soft-RoCE guest"]
fn the_memlock_limit_is_told_from_other_refusals() {
    let set_limit = |rlim_cur| {
        let limit = libc::rlimit { rlim_cur, rlim_max: libc::RLIM_INFINITY };
        // SAFETY: the pointer is to a live structure.
        assert_eq!(unsafe { libc::setrlimit(libc::RLIMIT_MEMLOCK, &limit) }, 0);
    };
    let mut end = end();
    set_limit(600 << 10);
    let outcome = std::thread::spawn(move || {
        // SAFETY: no memory is involved. The raw call makes only this thread an ordinary user's,
        // to whom the limit applies.
        assert_eq!(unsafe { libc::syscall(libc::SYS_setresuid, 65534, 65534, 65534) }, 0);
        let second = end.register(0, MEMORY, Access::NONE).unwrap();
        let Err(Error::Memlock { limit, pinned, need }) = end.register(0, MEMORY, Access::NONE)
        else {
            panic!("a third registration was not refused for the limit")
        };
        assert!(limit == 600 << 10 && pinned >= 2 * MEMORY as u64 && need >= MEMORY as u64);
        end.device.deregister(second.mr).unwrap();
        end.register(0, MEMORY, Access::NONE).unwrap();
        // SAFETY: the range is refused, so nothing ever reaches it.
        let unmapped = unsafe { end.device.register(4096 as *const u8, 1, Access::NONE) };
        assert_eq!(unmapped, Err(Error::Os { call: "ibv_reg_mr", errno: libc::EFAULT }));
    })
    .join();
    set_limit(libc::RLIM_INFINITY);
    outcome.unwrap();
}

#[test]
#[ignore = "runs in the Soft-RoCE guest"]
fn a_forked_child_reads_its_buffers_and_harms_nothing() {
    let (mut a, mut b) = (end(), end());
    let (qa, qb) = rc_pair(&mut a, &mut b);
    a.write(8192, b"before");
    b.recv(qb, 1, 8192, 8);
    // SAFETY: the guest runs one test at a time, so no other thread holds a lock.
    let child = unsafe { libc::fork() };
    if child == 0 {
        let intact = a.read(8192, 6) == b"before";
        drop((a, b));
        // SAFETY: it ends the child without running the harness's exit code.
        unsafe { libc::_exit(i32::from(!intact)) }
    }
    a.write(8192, b"after!");
    let mut status = -1;
    // SAFETY: the pointer is to a live integer.
    assert_eq!((unsafe { libc::waitpid(child, &mut status, 0) }, status), (child, 0));
    a.post(qa, send(2, &[a.sge(8192, 6)]));
    b.done(1);
    assert_eq!(b.read(8192, 6), b"after!");
}

#[test]
#[ignore = "runs in the Soft-RoCE guest"]
fn a_port_reports_losing_and_regaining_its_link() {
    guest::assert_inside();
    let run = |line| assert!(Command::new("sh").args(["-ec", line]).status().unwrap().success());
    run("ip link add spare type dummy; ip addr add 198.51.100.1/24 dev spare; ip link set spare up
         rdma link add rxe9 type rxe netdev spare");
    let mut end = End::new(Box::new(verbs::open("rxe9", 1).unwrap()), None);
    run("ip link set spare down");
    while end.event() != Event::PortDown {}
    let refusal = verbs::open("rxe9", 1).err().unwrap().to_string();
    assert!(refusal.contains("rxe9:1 is unusable: its link is down"), "{refusal}");
    run("ip link set spare up");
    while end.event() != Event::PortUp {}
}

#[test]
#[ignore = "runs in the Soft-RoCE guest"]
fn a_dropped_device_leaves_nothing_pinned() {
    let held = || {
        let status = std::fs::read_to_string("/proc/self/status").unwrap();
        let pinned = status.lines().find(|line| line.starts_with("VmPin")).unwrap().to_owned();
        (pinned, std::fs::read_dir("/proc/self/fd").unwrap().count())
    };
    let before = held();
    let (mut a, mut b) = (end(), end());
    rc_pair(&mut a, &mut b);
    ud_pair(&mut a, &mut b);
    assert_ne!(held(), before);
    drop((a, b));
    assert_eq!(held(), before);
}
