//! The direct path writes the same bytes as libmlx5, and reads the same from a CQE.
//!
//! Two devices get the same requests, each on a queue pair that sends to itself. One posts them by
//! `ibv_post_send`. Their rings, doorbell records and registers are filled with a pattern before
//! and compared after, so a byte that only one of them writes shows too.

use std::fs::File;
use std::mem::ManuallyDrop;
use std::os::fd::FromRawFd;
use std::os::unix::fs::FileExt;

use tagwire_transports::rdma::device::verbs::{self, VerbsDevice};
use tagwire_transports::rdma::device::*;

use crate::inside::function;
use crate::mock;
use crate::rig::{KEY, all_access};

const BLOCK: usize = 64;
const UNWRITTEN: u8 = 0xa5;
const INLINE: usize = 300;
/// The mock checks no keys here, so both devices can name the same memory in the same way.
const LKEY: LocalKey = LocalKey(0x8182_8384);
const RKEY: RemoteKey = RemoteKey(0x9192_9394);
/// Where in the device's file libmlx5 maps the thread domain's register, and the CQs' doorbell.
const SEND_REGISTER: u64 = (6 << 20) + 0x800;
const CQ_REGISTER: u64 = 0x20;

#[test]
fn the_direct_path_writes_what_libmlx5_writes() {
    let tests = ["on_rc", "on_xrc", "on_ud"].map(|name| format!("mlx5::bytes::{name}"));
    mock::run(&[], &tests);
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Kind {
    Rc,
    Xrc,
    Ud,
}

#[repr(C)]
struct View {
    send_ring: libc::iovec,
    receive_ring: libc::iovec,
    records: [libc::iovec; 3],
    cq_number: u32,
    registers: i32,
}

fn bytes<'a>(range: libc::iovec) -> &'a mut [u8] {
    // SAFETY: the queue outlives each use, and the adapter works only when the test runs it.
    unsafe { std::slice::from_raw_parts_mut(range.iov_base.cast(), range.iov_len) }
}

/// A send, less what differs between the devices.
#[derive(Clone, Debug)]
struct Message {
    op: Op,
    pieces: Vec<Sge>,
    inline: bool,
    signalled: bool,
}

struct Side {
    device: VerbsDevice,
    cq: Cq,
    pair: QueuePair,
    target: Target,
    queue: ReceiveQueue,
    sender: Sender,
    receiver: Receiver,
    view: View,
    registers: ManuallyDrop<File>,
}

impl Side {
    fn new(kind: Kind, is_direct: bool) -> Self {
        let mut device = verbs::open("mlx5_0", 1).unwrap();
        if is_direct {
            device.use_direct_path().unwrap();
        }
        let (cq, _) = device.create_cq(8).unwrap();
        let send = SendQueue { cq, depth: 2, sges: 4, inline: INLINE as u32 };
        let (port, access) = (device.address(), all_access());
        let to = |qp| Connection {
            port,
            qp,
            send_psn: 0,
            recv_psn: 0,
            mtu: Mtu::B1024,
            reads: 1,
            retry: Retry::default(),
        };
        let (pair, target, queue) = match kind {
            Kind::Rc => {
                let (srq, _) = device.create_srq(3, 1).unwrap();
                let recv = RecvQueue::Shared { cq, srq };
                let pair = device.create_qp(&QpSpec::Rc { send, recv, access }).unwrap();
                device.connect(pair.qp, &to(pair.number)).unwrap();
                (pair, Target::Connected, ReceiveQueue::Shared(srq))
            }
            Kind::Xrc => {
                device.join_xrc_domain(std::process::id().into()).unwrap();
                let (srq, number, _) = device.create_xrc_srq(cq, 3, 2).unwrap();
                let pair = device.create_qp(&QpSpec::XrcSend { send }).unwrap();
                let far = device.create_qp(&QpSpec::XrcRecv { access }).unwrap();
                device.connect(pair.qp, &to(far.number)).unwrap();
                device.connect(far.qp, &to(pair.number)).unwrap();
                (pair, Target::Xrc(number), ReceiveQueue::Shared(srq))
            }
            Kind::Ud => {
                let recv = RecvQueue::Own { cq, depth: 4, sges: 1 };
                let pair = device.create_qp(&QpSpec::Ud { send, recv, qkey: KEY }).unwrap();
                let ah = device.create_ah(&port).unwrap();
                let target = Target::Datagram { ah, qp: pair.number, qkey: KEY };
                (pair, target, ReceiveQueue::Own(pair.qp))
            }
        };
        let srq = if let Target::Xrc(number) = target { number.0 } else { 0 };
        let view =
            function::<extern "C" fn(u32, u32) -> View>("mlx5_mock_view")(pair.number.0, srq);
        // SAFETY: the descriptor is the device's, and is not closed here.
        let registers = ManuallyDrop::new(unsafe { File::from_raw_fd(view.registers) });
        let sender = Sender::new(&mut device, &pair, false);
        let receiver = Receiver::new(&mut device, queue, 1);
        Self { device, cq, pair, target, queue, sender, receiver, view, registers }
    }

    fn post(&mut self, messages: &[Message], by_sender: bool, buffer: Sge) {
        let Self { device, sender, target, .. } = self;
        let requests: Vec<_> = ((7..).zip(messages))
            .map(|(id, &Message { op, ref pieces, inline, signalled })| SendRequest {
                id,
                op,
                target: *target,
                sges: pieces,
                signalled,
                inline,
            })
            .collect();
        // SAFETY: the queues have room, and the memory outlives the devices.
        unsafe {
            for request in requests.iter().filter(|it| !matches!(it.op, Op::Read(_) | Op::Write(_)))
            {
                let receives = &[RecvRequest { id: 100 + request.id, sges: &[buffer] }];
                match self.queue {
                    _ if by_sender => self.receiver.post(device, receives[0].id, buffer),
                    ReceiveQueue::Own(qp) => device.post_recv(qp, receives),
                    ReceiveQueue::Shared(srq) => device.post_srq_recv(srq, receives),
                }
                .unwrap();
            }
            if !by_sender {
                return device.post_send(self.pair.qp, &requests).unwrap();
            }
            for (nth, &SendRequest { id, target, signalled, sges, inline, .. }) in
                (1..).zip(&requests)
            {
                let post = Post { id, target, signalled, more: nth < requests.len() };
                match *sges {
                    [Sge { addr, len, .. }] if inline => {
                        sender.send_inline(device, post, len as usize, |room| {
                            let from = std::ptr::with_exposed_provenance(addr as usize);
                            room.as_mut_ptr().copy_from(from, room.len());
                            room.len()
                        })
                    }
                    [piece] => sender.send(device, post, [piece]),
                    _ => sender.send(device, post, [sges[0], sges[1]]),
                }
                .unwrap();
            }
        }
    }

    /// Clears the numbers of this side's queues where they belong in a WQE, if they are there.
    fn anonymous(&self, mut written: Vec<u8>) -> Vec<u8> {
        let number = self.pair.number.0;
        let target = match self.target {
            Target::Connected => None,
            Target::Xrc(srq) => Some((16, srq.0)),
            Target::Datagram { .. } => Some((24, number | 1 << 31)),
        };
        for block in written.chunks_mut(BLOCK) {
            if block[4..7] == number.to_be_bytes()[1..] {
                block[4..7].fill(0);
                let field = target.filter(|&(at, value)| block[at..at + 4] == value.to_be_bytes());
                field.inspect(|&(at, _)| block[at..at + 4].fill(0));
            }
        }
        written
    }

    fn take_register<const N: usize>(&self, place: u64) -> [u8; N] {
        let mut written = [0; N];
        self.registers.read_exact_at(&mut written, place).unwrap();
        self.registers.write_all_at(&[UNWRITTEN; N], place).unwrap();
        written
    }

    /// The blocks that were ever posted, as the adapter reads them.
    fn posted(&self) -> usize {
        u32::from_be_bytes(bytes(self.view.records[0])[4..].try_into().unwrap()) as usize
    }

    /// Posts the messages and completes them. Gives all that the adapter and the caller saw.
    fn run(&mut self, messages: &[Message], by_sender: bool, memory: &mut [u8]) -> Vec<Vec<u8>> {
        bytes(self.view.send_ring).fill(UNWRITTEN);
        self.take_register::<512>(SEND_REGISTER);
        (0..).zip(&mut *memory).for_each(|(nth, byte)| *byte = 0x80 | (nth % 127) as u8);
        self.post(messages, by_sender, Sge::new(memory[2048..].as_mut_ptr(), 2048, LKEY));
        let register = self.take_register::<512>(SEND_REGISTER);
        assert_ne!(register, [UNWRITTEN; 512]);
        let written = [bytes(self.view.send_ring).to_vec(), register.to_vec()];
        let mut seen = written.map(|it| self.anonymous(it)).to_vec();
        function::<extern "C" fn()>("mlx5_mock_run")();
        let mut found = [Completion::default(); 4];
        let count = self.device.poll(self.cq, &mut found).unwrap();
        for done in &found[..count] {
            let message = done.is_receive().then(|| (done.byte_len(), done.immediate()));
            let source = message.filter(|_| matches!(self.target, Target::Datagram { .. }));
            let is_ours = [Some(done.qp()), source.map(|_| done.source_qp())]
                .map(|qp| qp == Some(self.pair.number));
            seen.push(format!("{:?}", (done.id(), done.status(), message, is_ours)).into());
        }
        seen.extend(
            [self.view.receive_ring].iter().chain(&self.view.records).map(|it| bytes(*it).to_vec()),
        );
        seen.push(memory.to_vec());
        seen
    }

    fn arm(&mut self) -> [u8; 4] {
        self.device.arm(self.cq).unwrap();
        let [request @ .., a, b, c, d] = self.take_register::<8>(CQ_REGISTER);
        assert_eq!(u32::from_be_bytes([a, b, c, d]), self.view.cq_number);
        request
    }
}

/// Each operation, with data of each form and of sizes round every boundary of a segment.
fn messages(kind: Kind, memory: *const u8) -> Vec<Message> {
    let remote = Remote { addr: memory.addr() as u64 + 1024, rkey: RKEY };
    let piece = |at: usize, len: usize| Sge::new(memory.wrapping_add(at), len as u32, LKEY);
    let inline_sizes = (1..=INLINE).filter(|len| *len == 1 || (11..=13).contains(&(len % 16)));
    let inline = inline_sizes
        .map(|len| vec![piece(len % 7, len)])
        .chain([vec![], vec![piece(0, 45), piece(100, 1), piece(300, 200)]]);
    let registered =
        (0..=4).map(|count| (0..count).map(|nth| piece(nth * 200, 100 + nth)).collect());
    let forms: Vec<_> =
        inline.map(|it| (it, true)).chain(registered.map(|it| (it, false))).collect();
    let operations =
        [Op::Send, Op::SendWithImmediate(0x0102_0304), Op::Write(remote), Op::Read(remote)];
    let operations = &operations[..if kind == Kind::Ud { 2 } else { 4 }];
    let all = operations.iter().flat_map(|&op| {
        let forms = forms.iter().cloned();
        forms.map(move |(pieces, inline)| Message { op, pieces, inline, signalled: true })
    });
    all.filter(|it| !(it.inline && matches!(it.op, Op::Read(_)))).collect()
}

fn compare(kind: Kind) {
    let mut memory = vec![0; 4096];
    let all = messages(kind, memory.as_mut_ptr());
    let empty = Message { op: Op::Send, pieces: vec![], inline: false, signalled: true };
    let short = Message { signalled: false, ..all[0].clone() };
    function::<extern "C" fn(bool)>("mlx5_mock_hold")(false);
    let (mut ours, mut theirs) = (Side::new(kind, true), Side::new(kind, false));
    function::<extern "C" fn(bool)>("mlx5_mock_hold")(true);
    // Ours has used one half of its register for the message to itself.
    let spare = theirs.device.create_qp(&QpSpec::Ud {
        send: SendQueue { cq: theirs.cq, depth: 1, sges: 1, inline: 0 },
        recv: RecvQueue::Own { cq: theirs.cq, depth: 1, sges: 1 },
        qkey: KEY,
    });
    let ah = theirs.device.create_ah(&theirs.device.address()).unwrap();
    let target = Target::Datagram { ah, qp: QpNum(1), qkey: KEY };
    let request = SendRequest { target, signalled: false, ..crate::rig::send(0, &[]) };
    // SAFETY: it has no pieces.
    unsafe { theirs.device.post_send(spare.unwrap().qp, &[request]) }.unwrap();

    let blocks = ours.view.send_ring.iov_len / BLOCK;
    // Gives how many blocks were posted, and how many are then left before the ring's end.
    let mut steps = 0;
    let mut both = |messages: &[Message], by_sender: bool| {
        let before = theirs.posted();
        steps += 1;
        if steps % 7 == 0 {
            assert_eq!(ours.arm(), theirs.arm());
        }
        let expected = theirs.run(messages, false, &mut memory);
        let seen = ours.run(messages, by_sender, &mut memory);
        assert_eq!(seen.len(), expected.len(), "{messages:?} at {before}");
        for (seen, expected) in seen.iter().zip(&expected) {
            assert!(seen == expected, "{messages:?} at {before}:\n{seen:02x?}\n{expected:02x?}");
        }
        (theirs.posted().wrapping_sub(before) % blocks, blocks - theirs.posted() % blocks)
    };
    let mut total = 0;
    for message in &all {
        let fits_sender = message.op == Op::Send
            && (message.pieces.len() == 1 || (message.pieces.len() == 2 && !message.inline));
        for by_sender in [false, true].into_iter().filter(|&it| fits_sender || !it) {
            both(&[short.clone(), message.clone()], by_sender);
            let (len, mut left) = both(std::slice::from_ref(message), by_sender);
            // With the ring's end after each of its blocks.
            for wanted in 1..=len {
                while left != wanted {
                    left = both(std::slice::from_ref(&empty), false).1;
                    total += 1;
                }
                left = both(std::slice::from_ref(message), by_sender).1;
            }
        }
    }
    // Past the end of the 16-bit counters. A sender rings at once for a WQE that wraps, even in a
    // batch, so these go singly.
    while total < 1 << 16 {
        total += both(&all[50..51], true).0;
    }
}

#[test]
#[ignore = "runs on the mlx5 mock"]
fn on_rc() {
    compare(Kind::Rc);
}

#[test]
#[ignore = "runs on the mlx5 mock"]
fn on_xrc() {
    compare(Kind::Xrc);
}

#[test]
#[ignore = "runs on the mlx5 mock"]
fn on_ud() {
    compare(Kind::Ud);
}
