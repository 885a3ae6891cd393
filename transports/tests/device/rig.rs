//! A device with a completion queue and registered memory, and short ways to use them.

use std::os::fd::{AsRawFd, BorrowedFd};
use std::time::{Duration, Instant};

use tagwire_transports::rdma::device::sim::{Fabric, Misuse, NodeConfig, NodeId, RankId};
use tagwire_transports::rdma::device::*;

pub const MEMORY: usize = 256 << 10;
pub const KEY: QKey = QKey::new(0x1234_5678);
pub const DEPTH: u32 = 128;
const PATIENCE: Duration = Duration::from_secs(30);

pub fn all_access() -> Access {
    Access::REMOTE_READ | Access::REMOTE_WRITE
}

pub fn pattern(len: usize, seed: u64) -> Vec<u8> {
    let mut bytes = vec![0; len];
    fastrand::Rng::with_seed(seed).fill(&mut bytes);
    bytes
}

/// A signalled send on RC.
pub fn send(id: u64, sges: &[Sge]) -> SendRequest<'_> {
    SendRequest {
        id,
        op: Op::Send,
        target: Target::Connected,
        sges,
        signalled: true,
        inline: false,
    }
}

pub struct End {
    pub device: Box<dyn Device>,
    pub cq: Cq,
    pub region: Region,
    fabric: Option<Fabric>,
    /// Dropped after the device.
    memory: Vec<u8>,
}

impl End {
    pub fn new(mut device: Box<dyn Device>, fabric: Option<&Fabric>) -> Self {
        let mut memory = vec![0; MEMORY];
        // SAFETY: the memory outlives the device.
        let region = unsafe { device.register(memory.as_mut_ptr(), MEMORY, all_access()) }.unwrap();
        Self {
            cq: device.create_cq(1024).unwrap().0,
            device,
            region,
            fabric: fabric.cloned(),
            memory,
        }
    }

    pub fn simulated(fabric: &Fabric, node: NodeId) -> Self {
        Self::new(Box::new(fabric.open(node)), Some(fabric))
    }

    pub fn at(&self, offset: usize) -> *const u8 {
        self.memory.as_ptr().wrapping_add(offset)
    }

    pub fn sge(&self, offset: usize, len: usize) -> Sge {
        Sge::new(self.at(offset), len as u32, self.region.lkey)
    }

    pub fn remote(&self, offset: usize) -> Remote {
        Remote { addr: self.at(offset).addr() as u64, rkey: self.region.rkey }
    }

    pub fn register(&mut self, offset: usize, len: usize, access: Access) -> Result<Region> {
        assert!(offset + len <= MEMORY);
        // SAFETY: the memory outlives the device.
        unsafe { self.device.register(self.at(offset), len, access) }
    }

    pub fn write(&mut self, offset: usize, bytes: &[u8]) {
        self.memory[offset..][..bytes.len()].copy_from_slice(bytes);
    }

    pub fn read(&self, offset: usize, len: usize) -> &[u8] {
        &self.memory[offset..][..len]
    }

    pub fn send_queue(&self) -> SendQueue {
        SendQueue { cq: self.cq, depth: DEPTH, sges: 3, inline: 64 }
    }

    pub fn own(&self) -> RecvQueue {
        RecvQueue::Own { cq: self.cq, depth: DEPTH, sges: 2 }
    }

    pub fn shared(&mut self) -> (Srq, RecvQueue) {
        let (srq, _) = self.device.create_srq(DEPTH, 1).unwrap();
        (srq, RecvQueue::Shared { cq: self.cq, srq })
    }

    pub fn ud(&mut self, recv: RecvQueue) -> QueuePair {
        self.device.create_qp(&QpSpec::Ud { send: self.send_queue(), recv, qkey: KEY }).unwrap()
    }

    pub fn rc(&mut self, recv: RecvQueue) -> QueuePair {
        let spec = QpSpec::Rc { send: self.send_queue(), recv, access: all_access() };
        self.device.create_qp(&spec).unwrap()
    }

    pub fn datagram_to(&mut self, peer: &End, qp: QueuePair) -> Target {
        let ah = self.device.create_ah(&peer.device.address()).unwrap();
        Target::Datagram { ah, qp: qp.number, qkey: KEY }
    }

    /// The sequence numbers wrap within a few packets.
    pub fn connection(&self, qp: QueuePair, retry: Retry) -> Connection {
        let (port, psn) = (self.device.address(), 0xff_fffd);
        Connection {
            port,
            qp: qp.number,
            send_psn: psn,
            recv_psn: psn,
            mtu: Mtu::B1024,
            reads: 2,
            retry,
        }
    }

    pub fn try_post(&mut self, qp: QueuePair, all: &[SendRequest<'_>]) -> Result<(), PostError> {
        // SAFETY: the tests name only this end's memory, which outlives the device.
        unsafe { self.device.post_send(qp.qp, all) }
    }

    pub fn post(&mut self, qp: QueuePair, request: SendRequest<'_>) {
        self.try_post(qp, &[request]).unwrap();
    }

    pub fn try_recv(&mut self, qp: QueuePair, all: &[RecvRequest<'_>]) -> Result<(), PostError> {
        // SAFETY: as in `try_post`.
        unsafe { self.device.post_recv(qp.qp, all) }
    }

    pub fn recv(&mut self, qp: QueuePair, id: u64, offset: usize, len: usize) {
        self.try_recv(qp, &[RecvRequest { id, sges: &[self.sge(offset, len)] }]).unwrap();
    }

    pub fn srq_recv(&mut self, srq: Srq, id: u64, offset: usize, len: usize) {
        let sges = &[self.sge(offset, len)];
        // SAFETY: as in `try_post`.
        unsafe { self.device.post_srq_recv(srq, &[RecvRequest { id, sges }]) }.unwrap();
    }

    pub fn wait<T>(&mut self, mut look: impl FnMut(&mut Self) -> Option<T>) -> T {
        let start = Instant::now();
        loop {
            if let Some(found) = look(self) {
                return found;
            }
            assert!(start.elapsed() < PATIENCE, "nothing came");
            match &self.fabric {
                Some(fabric) => assert!(fabric.step(), "nothing more will come"),
                None => std::thread::sleep(Duration::from_micros(200)),
            }
        }
    }

    pub fn poll(&mut self) -> Option<Completion> {
        let mut found = [Completion::default()];
        (self.device.poll(self.cq, &mut found).unwrap() == 1).then_some(found[0])
    }

    pub fn next(&mut self) -> Completion {
        self.wait(Self::poll)
    }

    /// The next completion is the success of this request.
    #[track_caller]
    pub fn done(&mut self, id: u64) -> Completion {
        let completion = self.next();
        assert_eq!((completion.id(), completion.status()), (id, Ok(())));
        completion
    }

    #[track_caller]
    pub fn failed(&mut self, id: u64, status: Status) {
        let completion = self.next();
        assert_eq!((completion.id(), completion.status()), (id, Err(status)));
    }

    /// Whether a sleeper would be woken. On the fabric, this end has to be `B`.
    pub fn is_readable(&self) -> bool {
        let readable = |fd: &BorrowedFd| {
            let mut entry = libc::pollfd { fd: fd.as_raw_fd(), events: libc::POLLIN, revents: 0 };
            // SAFETY: the descriptor is open, and the entry is live.
            unsafe {
                assert_eq!(libc::fcntl(entry.fd, libc::F_GETFD), libc::FD_CLOEXEC);
                libc::poll(&mut entry, 1, 0) == 1
            }
        };
        self.device.descriptors().iter().any(readable)
            || self.fabric.as_ref().is_some_and(|fabric| fabric.is_readable(B))
    }

    pub fn await_readable(&mut self) {
        self.wait(|end| end.is_readable().then_some(()));
    }

    pub fn event(&mut self) -> Event {
        self.wait(|end| end.device.next_event())
    }

    /// Lets some time pass, in which nothing completes.
    #[track_caller]
    pub fn stays_quiet(&mut self) {
        let pause = Duration::from_millis(20);
        self.fabric
            .as_ref()
            .map_or_else(|| std::thread::sleep(pause), |fabric| fabric.advance(pause));
        assert_eq!(self.poll().map(|completion| completion.id()), None);
    }
}

pub fn connect(a: &mut End, qa: QueuePair, b: &mut End, qb: QueuePair, retry: Retry) {
    a.device.connect(qa.qp, &b.connection(qb, retry)).unwrap();
    b.device.connect(qb.qp, &a.connection(qa, retry)).unwrap();
}

pub fn rc_pair_with(a: &mut End, b: &mut End, retry: Retry) -> (QueuePair, QueuePair) {
    let (qa, qb) = (a.rc(a.own()), b.rc(b.own()));
    connect(a, qa, b, qb, retry);
    (qa, qb)
}

pub fn rc_pair(a: &mut End, b: &mut End) -> (QueuePair, QueuePair) {
    rc_pair_with(a, b, Retry::default())
}

/// Two UD queue pairs, and the way from the first to the second.
pub fn ud_pair(a: &mut End, b: &mut End) -> (QueuePair, QueuePair, Target) {
    let (qa, qb) = (a.ud(a.own()), b.ud(b.own()));
    (qa, qb, a.datagram_to(b, qb))
}

pub const A: RankId = RankId(0);
pub const B: RankId = RankId(1);

/// Ranks `A` and `B`, on nodes 0 and 1 of a new fabric.
pub fn two_nodes_with(seed: u64, config: NodeConfig) -> (Fabric, End, End) {
    let fabric = Fabric::new(seed);
    let [a, b] = [(); 2].map(|()| End::simulated(&fabric, fabric.add_node(config.clone())));
    (fabric, a, b)
}

pub fn two_nodes() -> (Fabric, End, End) {
    two_nodes_with(1, NodeConfig::default())
}

pub fn misuses(fabric: &Fabric) -> Vec<Misuse> {
    fabric.violations().iter().map(|violation| violation.misuse).collect()
}
