//! RC and UD through libibverbs, in one boot of the Soft-RoCE guest.

use std::process::Command;
use std::time::{Duration, Instant};

use tagwire_rendezvous::registration::Cache;
use tagwire_transports::rdma::device::verbs;
use tagwire_transports::rdma::port::QpType::{self, Rc, Ud, Xrc};
use tagwire_transports::rdma::port::{Config, OpenError, Pools, Port};
use tagwire_transports::{Fault, Header, LinkId, PeerId, Transport};

use crate::guest;
use crate::job::{Log, MIB, pattern};

#[test]
fn rc_and_ud_work_on_soft_roce() {
    guest::run(&[
        "softroce::the_devices_counters_show_which_qp_type_took_the_frames",
        "softroce::a_slow_receiver_is_waited_for",
        "softroce::buffers_are_fetched_by_reads_and_by_zero_copy",
        "softroce::two_ranks_of_one_user_move_64_mib_under_an_8_mib_limit",
        "softroce::ud_is_exact_between_two_devices_under_loss",
        "softroce::a_killed_peer_is_reported_and_a_forked_childs_exit_harms_nothing",
    ]);
}

fn config(id: u64, qp_type: QpType) -> Config {
    Config { qp_types: qp_type.into(), ..Config::new(id, 5) }
}

fn open(device: &str, config: Config, budget: usize) -> Result<Port, OpenError> {
    let (device, pins) = (verbs::open(device, 1).unwrap(), Cache::new(budget));
    let mut rdma = Port::open(Box::new(device), Box::new(pins), config)?;
    rdma.set_introduction(&0u32.to_le_bytes());
    Ok(rdma)
}

#[track_caller]
fn until(mut done: impl FnMut() -> bool) {
    let start = Instant::now();
    while !done() {
        assert!(start.elapsed() < Duration::from_secs(90), "stalled");
        // Soft-RoCE works in kernel threads, which need the processor.
        std::thread::yield_now();
    }
}

/// Two ends in one thread. Each knows the other as peer 0.
struct Pair {
    ends: [Port; 2],
    logs: [Log; 2],
    links: [LinkId; 2],
    sent: u32,
}

impl Pair {
    fn new(devices: [&str; 2], qp_type: QpType, pools: Pools, budget: usize) -> Self {
        let config = |side| Config { pools, ..config(side as u64, qp_type) };
        let mut ends = [0, 1].map(|side| open(devices[side], config(side), budget).unwrap());
        let addresses = ends.each_ref().map(|end| end.address().to_vec());
        let links = [0, 1].map(|side| ends[side].connect(PeerId(0), &addresses[1 - side]).id);
        Self { ends, logs: Default::default(), links, sent: 0 }
    }

    fn plain(qp_type: QpType) -> Self {
        Self::new([guest::DEVICE; 2], qp_type, Pools::default(), 64 * MIB)
    }

    fn poll(&mut self) {
        self.ends.iter_mut().zip(&mut self.logs).for_each(|(end, log)| _ = end.poll(log));
    }

    fn try_send(&mut self) -> bool {
        let payload = pattern(self.sent.into(), [8, 0, 900, 200][self.sent as usize % 4]);
        let header = Header { kind: 1, word: self.sent, bits: payload.len() as u64 };
        let sent = self.ends[0].send(self.links[0], header, &payload);
        self.sent += u32::from(sent);
        sent
    }

    fn stream(&mut self, frames: u32) {
        let all = self.sent + frames;
        until(|| {
            while self.sent < all && self.try_send() {}
            self.poll();
            self.logs[1].received.get(&0) == Some(&all)
        });
    }

    fn fetch(&mut self, source: &[u8], target: &mut [u8]) {
        target.fill(0);
        // SAFETY: both buffers are borrowed until the fetch has ended and the exposure is
        // retracted.
        let handle = unsafe {
            let handle = self.ends[0].expose(self.links[0], source.as_ptr(), source.len()).unwrap();
            assert!(self.ends[1].fetch(
                self.links[1],
                handle,
                target.as_mut_ptr(),
                target.len(),
                0
            ));
            handle
        };
        until(|| {
            self.poll();
            !self.logs[1].fetched.is_empty()
        });
        self.ends[0].retract(self.links[0], handle);
        assert_eq!(self.logs[1].fetched.remove(&0), Some(true));
        assert!(source == target);
        self.stream(1);
    }

    fn close(mut self) {
        until(|| {
            self.poll();
            self.ends[0].finish()
        });
        self.ends[0].shut_down();
        until(|| {
            self.ends[1].poll(&mut self.logs[1]);
            !self.logs[1].lost.is_empty()
        });
        assert_eq!(self.logs[1].lost[&0], Fault::Closed);
    }
}

#[test]
#[ignore = "runs in the Soft-RoCE guest"]
fn the_devices_counters_show_which_qp_type_took_the_frames() {
    let error = open(guest::DEVICE, config(0, Xrc), 0).err().unwrap().to_string();
    assert!(error.contains("xrc: ") && error.contains("XRC"), "{error}");
    for qp_type in [Rc, Ud] {
        let count = || ["sent_pkts", "rdma_recvs"].map(|name| guest::counter(guest::DEVICE, name));
        let (mut pair, before) = (Pair::plain(qp_type), count());
        pair.stream(2000);
        let (after, datagrams) = (count(), pair.ends[0].total_stats().packets);
        let [packets, messages] = [0, 1].map(|nth| after[nth] - before[nth]);
        assert!(messages >= 2000);
        // Only on RC does the device itself acknowledge, in packets that are no message.
        assert_eq!(
            packets - messages > 1000,
            qp_type == Rc,
            "{packets} packets, {messages} messages"
        );
        assert_eq!(datagrams >= 2000, qp_type == Ud);
        pair.close();
    }
}

#[test]
#[ignore = "runs in the Soft-RoCE guest"]
fn a_slow_receiver_is_waited_for() {
    let mut pair = Pair::new([guest::DEVICE; 2], Rc, Pools::SMALL, 0);
    pair.stream(1);
    let before = guest::counter(guest::DEVICE, "rcvd_rnr_err");
    until(|| {
        pair.ends[0].poll(&mut pair.logs[0]);
        while pair.try_send() {}
        guest::counter(guest::DEVICE, "rcvd_rnr_err") > before + 20
    });
    pair.stream(200);
    pair.close();
}

#[test]
#[ignore = "runs in the Soft-RoCE guest"]
fn buffers_are_fetched_by_reads_and_by_zero_copy() {
    for qp_type in [Rc, Ud] {
        let (source, mut target) = (pattern(1, 2 * MIB + 3), vec![0; 2 * MIB + 3]);
        let mut pair = Pair::plain(qp_type);
        (0..3).for_each(|_| pair.fetch(&source, &mut target));
        let counts = pair.ends[1].total_stats();
        let expected = if qp_type == Rc { (3, 5 + 1 + 1, 0) } else { (0, 0, 3) };
        assert_eq!((counts.read_fetches, counts.reads, counts.zero_copy_fetches), expected);
        pair.close();
    }
}

#[test]
#[ignore = "runs in the Soft-RoCE guest"]
fn two_ranks_of_one_user_move_64_mib_under_an_8_mib_limit() {
    guest::assert_inside();
    let set_limit = |rlim_cur| {
        let limit = libc::rlimit { rlim_cur, rlim_max: libc::RLIM_INFINITY };
        // SAFETY: the pointer is to a live structure.
        assert_eq!(unsafe { libc::setrlimit(libc::RLIMIT_MEMLOCK, &limit) }, 0);
    };
    let outcome = std::thread::spawn(move || {
        // SAFETY: no memory is involved. The raw call makes only this thread an ordinary user's,
        // to whom the limit applies.
        assert_eq!(unsafe { libc::syscall(libc::SYS_setresuid, 65534, 65534, 65534) }, 0);
        for limit in [4096, MIB as u64] {
            set_limit(limit);
            let error = open(guest::DEVICE, config(0, Rc), 0).err().unwrap();
            assert!(matches!(error, OpenError::Memlock { need, .. } if need > limit), "{error}");
        }
        set_limit(8 * MIB as u64);
        let (source, mut target) = (pattern(1, MIB + 1).repeat(64), vec![0; 64 * (MIB + 1)]);
        for qp_type in [Rc, Ud] {
            let mut pair = Pair::new([guest::DEVICE; 2], qp_type, Pools::default(), 2 * MIB);
            pair.fetch(&source, &mut target);
            pair.close();
        }
    })
    .join();
    set_limit(libc::RLIM_INFINITY);
    outcome.unwrap();
}

#[test]
#[ignore = "runs in the Soft-RoCE guest"]
fn ud_is_exact_between_two_devices_under_loss() {
    guest::assert_inside();
    let script = "ip link add left mtu 9000 type veth peer name right mtu 9000
        host=1
        for link in left right; do
            ip addr add 198.51.100.$host/24 dev $link
            echo 1 > /proc/sys/net/ipv4/conf/$link/accept_local
            ip link set $link up
            tc qdisc add dev $link root netem loss 5%
            rdma link add rxe_$link type rxe netdev $link
            host=2
        done";
    assert!(Command::new("sh").args(["-ec", script]).status().unwrap().success());
    let (source, mut target) = (pattern(1, 2 * MIB), vec![0; 2 * MIB]);
    let mut pair = Pair::new(["rxe_left", "rxe_right"], Ud, Pools::default(), 64 * MIB);
    pair.stream(3000);
    pair.fetch(&source, &mut target);
    let [sender, receiver] = pair.ends.each_ref().map(Port::total_stats);
    assert!(sender.resends > 50 && receiver.drops > 50 && receiver.zero_copy_repairs > 0);
    pair.close();
}

#[test]
#[ignore = "runs in the Soft-RoCE guest"]
fn a_killed_peer_is_reported_and_a_forked_childs_exit_harms_nothing() {
    for qp_type in [Rc, Ud] {
        let config = Config { peer_timeout: Duration::from_secs(5), ..config(1, qp_type) };
        let mut parent = open(guest::DEVICE, config.clone(), 0).unwrap();
        // SAFETY: the guest runs one test at a time, so no other thread holds a lock.
        let child = unsafe { libc::fork() };
        if child == 0 {
            let address = parent.address().to_vec();
            drop(parent);
            let _ =
                std::panic::catch_unwind(|| greet_and_idle(Config { id: 2, ..config }, &address));
            // SAFETY: it ends the child without running the harness's exit code.
            unsafe { libc::_exit(1) }
        }
        let mut log = Log::default();
        until(|| parent.poll(&mut log) && !log.received.is_empty());
        // SAFETY: the process is the child made above, and no status is asked for.
        unsafe {
            assert_eq!(libc::kill(child, libc::SIGKILL), 0);
            assert_eq!(libc::waitpid(child, std::ptr::null_mut(), 0), child);
        }
        until(|| parent.poll(&mut log) && !log.lost.is_empty());
        assert!(
            log.lost[&0].to_string().contains("check that its process lives"),
            "{:?}",
            log.lost
        );
    }
}

fn greet_and_idle(config: Config, address: &[u8]) {
    let mut end = open(guest::DEVICE, config, 0).unwrap();
    let (link, mut log) = (end.connect(PeerId(0), address).id, Log::default());
    until(|| {
        end.poll(&mut log);
        end.send(link, Header { kind: 1, ..Header::default() }, &[])
    });
    until(|| end.poll(&mut log) && !log.lost.is_empty());
}
