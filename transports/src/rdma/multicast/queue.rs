//! The one UD queue pair that all of an endpoint's groups share, with its buffers.
//!
//! Every send is signalled and they complete in order, so two counts tell which buffers are free.

use crate::rdma::device::{
    self, Ah, Completion, Cq, GRH_LEN, GROUP_QKEY, GROUP_QP, Op, Qp, QpSpec, RecvQueue,
    RecvRequest, SendQueue, SendRequest, Target,
};
use crate::rdma::port::nic::{Block, Nic, note};

/// The depths that are asked for.
const SENDS: u32 = 16;
const RECEIVES: u32 = 128;
const BATCH: usize = 16;

pub struct Queue {
    cq: Cq,
    pub qp: Qp,
    /// The send buffers, then the receive buffers. A request's id is its buffer's place.
    block: Block,
    sends: u32,
    mtu: usize,
    pub posted: u64,
    pub completed: u64,
    /// Why it is of no further use.
    pub failure: Option<String>,
}

impl Queue {
    /// Pairs with `close`.
    pub fn open(nic: &mut Nic) -> device::Result<Self> {
        let limits = nic.device.limits().clone();
        let (cq, entries) = nic.device.create_cq(limits.max_cq_depth.min(SENDS + RECEIVES))?;
        let sends = (entries * SENDS / (SENDS + RECEIVES)).max(1);
        let [sends, receives] = [sends, entries - sends].map(|it| it.min(limits.max_qp_depth));
        let send = SendQueue { cq, depth: sends, sges: 1, inline: 0 };
        let recv = RecvQueue::Own { cq, depth: receives, sges: 1 };
        let mtu = limits.mtu.bytes();
        let made = nic.block(sends + receives, GRH_LEN + mtu).and_then(|block| {
            if receives == 0 {
                return Err(device::Error::Exhausted("completion queue of two entries"));
            }
            Ok((block, nic.create_qp(&QpSpec::Ud { send, recv, qkey: GROUP_QKEY })?))
        });
        let (block, pair) = made.inspect_err(|_| note(nic.device.destroy_cq(cq)))?;
        let (qp, sends) = (pair.qp, pair.send.depth);
        let mut queue = Self { cq, qp, block, sends, mtu, posted: 0, completed: 0, failure: None };
        (sends..sends + pair.recv.depth).for_each(|buffer| queue.post_receive(nic, buffer));
        Ok(queue)
    }

    fn note<E: ToString>(&mut self, result: Result<(), E>) {
        self.failure = self.failure.take().or(result.err().map(|error| error.to_string()));
    }

    fn post_receive(&mut self, nic: &mut Nic, buffer: u32) {
        let sges = &[self.block.sge(buffer, GRH_LEN + self.mtu)];
        // SAFETY: the buffer outlives the device, and is read only between completion and here.
        let posted =
            unsafe { nic.device.post_recv(self.qp, &[RecvRequest { id: buffer.into(), sges }]) };
        self.note(posted);
    }

    pub fn has_room(&self) -> bool {
        self.failure.is_none() && self.posted - self.completed < self.sends.into()
    }

    /// Sends the `len` bytes that `fill` writes, unless that returns false. There has to be room.
    pub fn send(
        &mut self,
        nic: &mut Nic,
        ah: Ah,
        len: usize,
        fill: impl FnOnce(&mut [u8]) -> bool,
    ) -> bool {
        assert!(self.has_room());
        let buffer = (self.posted % u64::from(self.sends)) as u32;
        // SAFETY: with room, the buffer's last request has completed.
        if !fill(unsafe { self.block.get_mut(buffer, len) }) {
            return false;
        }
        let (target, sges) = (
            Target::Datagram { ah, qp: GROUP_QP, qkey: GROUP_QKEY },
            &[self.block.sge(buffer, len)],
        );
        let request = SendRequest {
            id: buffer.into(),
            op: Op::Send,
            target,
            sges,
            signalled: true,
            inline: false,
        };
        self.posted += 1;
        // SAFETY: the buffer outlives the device, and is not written until this completes.
        let posted = unsafe { nic.device.post_send(self.qp, &[request]) };
        self.note(posted);
        true
    }

    /// Gives each datagram of one batch to `take`, and says whether anything completed.
    pub fn poll(&mut self, nic: &mut Nic, mut take: impl FnMut(&[u8])) -> bool {
        if self.failure.is_some() {
            return false;
        }
        let mut batch = [Completion::default(); BATCH];
        let polled = nic.device.poll(self.cq, &mut batch);
        let count = *polled.as_ref().unwrap_or(&0);
        self.note(polled.map(drop));
        for done in &batch[..count] {
            self.note(done.status());
            match done.id() as u32 {
                _ if self.failure.is_some() => {}
                buffer if buffer < self.sends => self.completed += 1,
                buffer => {
                    let len = done.byte_len().clamp(GRH_LEN, GRH_LEN + self.mtu);
                    // SAFETY: its request has completed, and it is posted again only afterwards.
                    take(&unsafe { self.block.get(buffer, len) }[GRH_LEN..]);
                    self.post_receive(nic, buffer);
                }
            }
        }
        count > 0 || self.failure.is_some()
    }

    pub fn arm(&mut self, nic: &mut Nic) {
        if self.failure.is_none() {
            self.note(nic.device.arm(self.cq));
        }
    }

    /// Leaves these groups, which are all that it is in, and destroys it.
    pub fn close(self, nic: &mut Nic, groups: impl Iterator<Item = Ah>) {
        // Stops the sends that still use the groups' address handles.
        note(nic.device.set_error(self.qp));
        groups.for_each(|group| note(nic.device.leave_group(group)));
        nic.destroy_qp(self.qp);
        note(nic.device.destroy_cq(self.cq));
    }
}
