//! The calls to libibverbs, against `stand_in.c`. Each test builds its own copy of that library.

use std::ffi::{CStr, c_char, c_int};
use std::io::{BufRead, BufReader};
use std::net::Ipv6Addr;
use std::process::{Child, Command, Stdio};

use tagwire_transports::rdma::device::verbs::{Absent, GidKind, Library, PortOptions, PortState};
use tagwire_transports::rdma::device::*;

use crate::rig::*;

/// What the driver does with a size over its real limit.
#[derive(Clone, Copy)]
enum Policy {
    GrantsLess = 1,
    Refuses,
    IsFull,
}

pub struct StandIn {
    pub verbs: Library,
    controls: libloading::Library,
}

impl StandIn {
    pub fn with_devices(count: u32) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("libstand_in.so");
        let mut cc = Command::new("cc");
        cc.args(["-shared", "-fPIC", "-Wall", "-Wextra", "-Werror", "-Wl,-Bsymbolic", "-o"]);
        cc.arg(&path).arg(format!("-DDEVICE_COUNT={count}"));
        cc.arg(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/device/stand_in.c"));
        assert!(cc.status().unwrap().success());
        // SAFETY: it is compiled against the real declarations.
        unsafe {
            let controls = libloading::Library::new(&path).unwrap();
            Self { verbs: Library::load(&path).unwrap(), controls }
        }
    }

    pub fn new() -> Self {
        Self::with_devices(2)
    }

    fn end(&self, name: &str) -> End {
        let end = End::new(Box::new(self.verbs.open(name, 1, <_>::default()).unwrap()), None);
        self.log();
        end
    }

    fn control<F: Copy>(&self, name: &str) -> F {
        // SAFETY: each caller names the type that the function has in `stand_in.c`.
        *unsafe { self.controls.get(name.as_bytes()) }.unwrap()
    }

    fn set_policy(&self, policy: Policy) {
        self.control::<extern "C" fn(c_int)>("stand_in_set_policy")(policy as c_int);
    }

    pub fn set_pkeys(&self, table: [u16; 4]) {
        self.control::<extern "C" fn(*const u16)>("stand_in_set_pkeys")(table.as_ptr());
    }

    pub fn log(&self) -> Vec<String> {
        let text = self.control::<extern "C" fn() -> *const c_char>("stand_in_take_log")();
        // SAFETY: the log is a C string in static memory.
        unsafe { CStr::from_ptr(text) }.to_str().unwrap().lines().map(Into::into).collect()
    }

    pub fn live(&self) -> c_int {
        self.control::<extern "C" fn() -> c_int>("stand_in_live")()
    }
}

fn address(link: LinkLayer, lid: u16, gid: &str) -> PortAddress {
    PortAddress {
        link,
        lid,
        gid: Gid(gid.parse::<Ipv6Addr>().unwrap().octets()),
        pkey: PKey::DEFAULT,
    }
}

pub fn with_gid(gid_index: Option<u8>) -> PortOptions {
    PortOptions { gid_index, ..PortOptions::default() }
}

pub fn connection() -> Connection {
    Connection {
        port: address(LinkLayer::InfiniBand, 9, "fe80::9"),
        qp: QpNum(321),
        send_psn: 0x100_0007,
        recv_psn: 8,
        mtu: Mtu::B1024,
        reads: 4,
        retry: Retry { timeout: 15, retries: 6, rnr_retries: 5, rnr_timer: 3 },
    }
}

/// Keeps tests apart from each other, and from other runs on this host.
fn job(test: u64) -> u64 {
    u64::from(std::process::id()) << 8 | test
}

#[test]
fn no_library_and_no_device_are_told_apart() {
    // SAFETY: there is no such library.
    let missing = unsafe { Library::load("/nonexistent/libibverbs.so.1") };
    assert!(matches!(missing, Err(Absent::NoLibrary(_))));
    let empty = StandIn::with_devices(0);
    assert_eq!((empty.verbs.list(), empty.live()), (Err(Absent::NoDevice), 0));
}

#[test]
fn ports_are_listed_with_the_best_gid_and_the_reason_when_unusable() {
    let library = StandIn::new();
    let devices = library.verbs.list().unwrap();
    let [ib, eth] = [0, 1].map(|index| devices[index].ports.clone().unwrap());
    assert_eq!((ib[0].link, ib[0].lid, ib[0].megabits), (LinkLayer::InfiniBand, 5, 200_000));
    assert_eq!((&ib[0].usable, &ib[0].xrc), (&Ok(()), &Ok(())));
    assert_eq!(ib[1].state, PortState::Initializing);
    assert!(ib[1].usable.as_ref().unwrap_err().contains("subnet manager"));
    assert_eq!(eth[0].gid.map(|gid| (gid.index, gid.kind)), Some((7, GidKind::RoceV2)));
    assert_eq!(eth[0].xrc, Err("the adapter has no XRC".into()));

    let refusal =
        |name, port, gid| library.verbs.open(name, port, with_gid(gid)).err().unwrap().to_string();
    assert_eq!(refusal("ib1", 1, None), "there is no RDMA device `ib1`; this host has ib0, eth0");
    assert_eq!(refusal("ib0", 3, None), "ib0:3 is unusable: the ports run from 1 to 2");
    assert_eq!(refusal("eth0", 1, Some(2)), "eth0:1 is unusable: it has no GID at index 2");
    let chosen = library.verbs.open("eth0", 1, with_gid(Some(5))).unwrap().address();
    assert_eq!(chosen, address(LinkLayer::Ethernet, 0, "2001:db8::7"));
    assert_eq!(library.live(), 0);
}

#[test]
fn limits_are_read_from_the_device() {
    let mut end = StandIn::new().end(" IB0 ");
    let expected = Limits {
        max_qps: 1000,
        max_qp_depth: 2000,
        max_srq_depth: 3000,
        max_cq_depth: 4000,
        max_sges: 30,
        max_read_sges: 20,
        max_srq_sges: 10,
        max_inline: 128,
        mtu: Mtu::B2048,
        max_message: 1 << 30,
        max_reads: 16,
        megabits: 200_000,
        ordered_sends: true,
        clean_resets: true,
        xrc: Ok(()),
    };
    assert_eq!((end.device.name(), end.device.limits()), ("ib0:1", &expected));
    assert_eq!(end.ud(end.own()).max_inline, 64);
}

#[test]
fn a_size_that_is_cut_or_refused_gives_a_smaller_queue_that_says_so() {
    // The driver's limits are 24 requests of one piece, with 40 inline bytes and on UD none.
    for (policy, depth, inline) in [(Policy::GrantsLess, 24, 40), (Policy::Refuses, 16, 32)] {
        let library = StandIn::new();
        library.set_policy(policy);
        let mut end = library.end("ib0");
        let size = Capacity { depth, sges: 1 };
        assert_eq!(end.device.limits().max_inline, 0);
        assert_eq!(end.device.create_cq(DEPTH).unwrap().1, depth);
        assert_eq!(end.device.create_srq(DEPTH, 2).unwrap().1, size);
        end.device.join_xrc_domain(job(6)).unwrap();
        assert_eq!(end.device.create_xrc_srq(end.cq, DEPTH, 2).unwrap().2, size);
        let xrc = end.device.create_qp(&QpSpec::XrcSend { send: end.send_queue() }).unwrap();
        let pairs = [end.rc(end.own()), end.ud(end.own()), xrc];
        let expected = [(size, size, inline), (size, size, 0), (size, Capacity::default(), inline)];
        assert_eq!(pairs.map(|pair| (pair.send, pair.recv, pair.max_inline)), expected);
    }
}

#[test]
fn a_full_adapter_is_reported_as_that() {
    let library = StandIn::new();
    let mut end = library.end("ib0");
    library.set_policy(Policy::IsFull);
    let send = SendQueue { depth: 2, ..end.send_queue() };
    let refused = end.device.create_qp(&QpSpec::Ud { send, recv: end.own(), qkey: KEY });
    assert_eq!(refused, Err(Error::Exhausted("queue pair")));
}

#[test]
fn the_sending_end_of_xrc_names_a_remote_queue_in_every_request() {
    let library = StandIn::new();
    let mut end = library.end("ib0");
    end.device.join_xrc_domain(job(1)).unwrap();
    let qp = end.device.create_qp(&QpSpec::XrcSend { send: end.send_queue() }).unwrap();
    end.device.connect(qp.qp, &connection()).unwrap();
    let (one, two) = ([end.sge(0, 8)], [end.sge(0, 3), end.sge(9, 4)]);
    let to = |srq, op, request| SendRequest { target: Target::Xrc(SrqNum(srq)), op, ..request };
    let remote = Remote { addr: 4096, rkey: RemoteKey(33) };
    let batch = [
        to(70, Op::Send, SendRequest { inline: true, signalled: false, ..send(1, &one) }),
        to(71, Op::SendWithImmediate(258), send(2, &[])),
        to(72, Op::Read(remote), send(3, &two)),
        to(73, Op::Write(remote), send(4, &one)),
    ];
    end.try_post(qp, &batch).unwrap();
    let expected = [
        "init port=1 access=0",
        "rtr port=1 lid=9 mtu=1024 qp=321 psn=8",
        "rts psn=7 timeout=15 reads=4 retries=6/5",
        "doorbell",
        "1 srq=70 [8/11] inline",
        "2 srq=71 immediate=258 signalled",
        "3 srq=72 read=4096/33 [3/11] [4/11] signalled",
        "4 srq=73 write=4096/33 [8/11] signalled",
    ];
    assert_eq!(library.log()[1..], expected);

    let mut long = vec![batch[0]; 100];
    long[70].id = 666;
    assert_eq!(end.try_post(qp, &long), Err(PostError { posted: 70, errno: libc::ENOMEM }));
    assert_eq!(library.log().len(), 2 + 70);
    long[3].target = Target::Connected;
    assert_eq!(end.try_post(qp, &long), Err(PostError { posted: 3, errno: libc::EINVAL }));
    assert_eq!(library.log().len(), 1 + 3);
}

#[test]
fn the_receiving_end_of_xrc_is_made_in_the_domain() {
    let library = StandIn::new();
    let mut end = library.end("ib0");
    assert!(matches!(end.device.create_xrc_srq(end.cq, 100, 2), Err(Error::Invalid(_))));
    let domain = end.device.join_xrc_domain(job(2)).unwrap();
    let (srq, number, _) = end.device.create_xrc_srq(end.cq, 100, 2).unwrap();
    end.srq_recv(srq, 6, 0, 64);
    let qp = end.device.create_qp(&QpSpec::XrcRecv { access: Access::REMOTE_READ }).unwrap();
    end.device.connect(qp.qp, &connection()).unwrap();
    assert_eq!((number, qp.number), (SrqNum(77), QpNum(500)));
    assert!(end.try_recv(qp, &[RecvRequest { id: 0, sges: &[] }]).is_err());
    let expected = [
        &format!("xrcd inode={} links=0", domain.0),
        "xrc_srq depth=100 sges=2",
        "recv 6 [64]",
        "init port=1 access=4",
        "rtr port=1 lid=9 mtu=1024 qp=321 psn=8 reads=4 rnr_timer=3",
        "rts psn=7 timeout=15",
    ];
    assert_eq!(library.log(), expected);

    // The library aborts if anything is freed before what was made from it.
    let (_, shared) = end.shared();
    end.ud(shared);
    end.device.create_ah(&connection().port).unwrap();
    drop(end);
    assert_eq!(library.live(), 0);
}

#[test]
fn a_routing_header_is_used_on_roce_and_between_subnets() {
    let library = StandIn::new();
    let (mut eth, mut ib) = (library.end("eth0"), library.end("ib0"));
    let gid = Gid("2001:db8::4500:9".parse::<Ipv6Addr>().unwrap().octets());
    let on_infiniband = |gid| PortAddress { gid, ..connection().port };
    ib.device.create_ah(&connection().port).unwrap();
    ib.device.create_ah(&on_infiniband(Gid::default())).unwrap();
    ib.device.create_ah(&on_infiniband(gid)).unwrap();
    eth.device.create_ah(&PortAddress { gid, ..eth.device.address() }).unwrap();
    assert!(eth.device.create_ah(&connection().port).is_err());
    let expected = [
        "ah port=1 lid=9",
        "ah port=1 lid=9",
        "ah port=1 lid=9 gid=2001:db8::4500:9 from=0",
        "ah port=1 lid=0 gid=2001:db8::4500:9 from=7",
    ];
    assert_eq!(library.log(), expected);
}

#[test]
fn rights_statuses_and_events_keep_their_meaning() {
    use Status::*;
    let library = StandIn::new();
    let mut end = library.end("ib0");
    for access in [Access::NONE, Access::LOCAL_WRITE, Access::REMOTE_WRITE, Access::REMOTE_READ] {
        assert_eq!(end.register(0, 5, access).unwrap().rkey, RemoteKey(12));
    }
    let rights = ["mr 5", "mr 5 local-write", "mr 5 local-write remote-write", "mr 5 remote-read"];
    assert_eq!(library.log(), rights);

    let (cq, _) = end.device.create_cq(8).unwrap();
    let mut all = [Completion::default(); 12];
    assert_eq!(end.device.poll(cq, &mut all), Ok(12));
    let local = [LocalLength, LocalOperation, LocalProtection, Flushed];
    let remote = [RemoteInvalidRequest, RemoteAccess, RemoteOperation, RetriesExceeded];
    let expected = [&local[..], &remote, &[ReceiverNotReady, Other(21)]].concat();
    assert_eq!(Vec::from_iter(all.iter().filter_map(|one| one.status().err())), expected);

    end.shared();
    let (srq, shared) = end.shared();
    let qp = end.rc(shared);
    library.control::<extern "C" fn()>("stand_in_raise_events")();
    let events = Vec::from_iter(std::iter::from_fn(|| end.device.next_event()));
    let fatal = [Event::QpFatal(qp.number), Event::CqFatal(cq), Event::SrqFatal(srq)];
    assert_eq!(events, [&fatal[..], &[Event::DeviceFatal]].concat());
}

#[test]
fn arming_acknowledges_the_old_notice_first_and_an_unread_one_holds_nothing_up() {
    let library = StandIn::new();
    let mut end = library.end("ib0");
    (0..2).for_each(|_| end.device.arm(end.cq).unwrap());
    assert_eq!(library.log(), ["notify", "ack 1", "notify"]);
    drop(end);
    assert_eq!(library.live(), 0);
}

#[test]
fn fork_protection_is_asked_for_only_where_the_kernel_lacks_it() {
    let library = StandIn::new();
    let old_kernel = library.control::<extern "C" fn(c_int)>("stand_in_old_kernel");
    let asks = || {
        library
            .verbs
            .open("ib0", 1, <_>::default())
            .map(|_| library.log().contains(&"fork_init".into()))
    };
    assert_eq!(asks(), Ok(false));
    old_kernel(0);
    assert_eq!(asks(), Ok(true));
    old_kernel(libc::EINVAL);
    assert!(asks().unwrap_err().to_string().contains("RDMAV_FORK_SAFE"));
}

/// Another process that has joined a job's domain, until it is killed.
struct Member(Child, XrcDomain);

impl Member {
    fn start(job: u64) -> Self {
        let mut command = Command::new(std::env::current_exe().unwrap());
        command.args(["--ignored", "--exact", "--nocapture", "stand_in::member"]);
        command.env("MEMBER_OF_JOB", job.to_string()).stdin(Stdio::piped()).stdout(Stdio::piped());
        let mut child = command.spawn().unwrap();
        let mut lines = BufReader::new(child.stdout.as_mut().unwrap()).lines().map(Result::unwrap);
        let domain = lines.find_map(|line| line.split_once("domain=")?.1.parse().ok());
        Self(child, XrcDomain(domain.expect("the member failed")))
    }
}

impl Drop for Member {
    fn drop(&mut self) {
        self.0.kill().unwrap();
        self.0.wait().unwrap();
    }
}

#[test]
#[ignore = "a child process of another test"]
fn member() {
    let job = std::env::var("MEMBER_OF_JOB").unwrap().parse().unwrap();
    let mut end = StandIn::new().end("ib0");
    println!("domain={}", end.device.join_xrc_domain(job).unwrap().0);
    std::io::stdin().read_line(&mut String::new()).unwrap();
}

#[test]
fn a_jobs_processes_share_a_domain_that_lasts_as_long_as_any_of_them() {
    let starting = [(); 4].map(|()| std::thread::spawn(|| Member::start(job(3))));
    let mut members = Vec::from(starting.map(|thread| thread.join().unwrap()));
    let domain = members[0].1;
    assert!(members.iter().all(|member| member.1 == domain));
    assert_ne!(Member::start(job(4)).1, domain);
    let late = Member::start(job(3));
    members.clear();
    assert_eq!(Member::start(job(3)).1, domain);
    drop(late);
    assert_ne!(Member::start(job(3)).1, domain);
}

#[test]
fn another_user_gets_another_domain_for_the_same_job() {
    let library = StandIn::new();
    let (mut ours, mut theirs) = (library.end("ib0"), library.end("ib0"));
    let domain = ours.device.join_xrc_domain(job(5)).unwrap();
    let other = std::thread::spawn(move || {
        // SAFETY: no memory is involved. The raw call changes the user of this thread alone.
        let changed = unsafe { libc::syscall(libc::SYS_setresuid, 65534, 65534, 65534) } == 0;
        changed.then(|| theirs.device.join_xrc_domain(job(5)).unwrap())
    });
    match other.join().unwrap() {
        Some(other) => assert_ne!(other, domain),
        None => {
            let notice = b"skipped: only root can act as a second user of an XRC domain\n";
            std::io::Write::write_all(&mut std::io::stderr(), notice).unwrap();
        }
    }
}
