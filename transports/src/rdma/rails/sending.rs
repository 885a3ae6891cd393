//! Sends a payload that is at hand by the right port, and has a bond keep it.

use super::{BOND, Rdma};
use crate::{Label, LinkId};

impl Rdma {
    #[inline(always)]
    pub(super) fn send_payload(
        &mut self,
        link: LinkId,
        label: Label,
        bits: u64,
        payload: &[u8],
    ) -> bool {
        match (link.split_port(), self.ports.first_mut()) {
            ((0, link), Some(first)) => first.send_payload(link, label, bits, payload),
            ((BOND, bond), _) => self.send_in_run(bond.0, label, bits, payload),
            _ => self.send_by_other(link, label, bits, payload),
        }
    }

    #[inline(never)]
    fn send_by_other(&mut self, link: LinkId, label: Label, bits: u64, payload: &[u8]) -> bool {
        let (port, link) = link.split_port();
        self.bonds.note_use(port);
        self.ports[port].send_payload(link, label, bits, payload)
    }

    /// A bond's open run keeps a short frame, which goes straight to the run's port.
    #[inline(never)]
    fn send_in_run(&mut self, bond: u32, label: Label, bits: u64, payload: &[u8]) -> bool {
        if let Some(run) = &mut self.bonds.table[bond as usize].outgoing.run
            && let Some(link) = run.push(label.with(bits), payload)
        {
            let is_sent = match (link.split_port(), self.ports.first_mut()) {
                ((0, link), Some(first)) => first.send_payload(link, label, bits, payload),
                _ => self.send_by_other(link, label, bits, payload),
            };
            return is_sent || self.resend_from_run(bond);
        }
        self.send_bonded(bond, label, bits, payload)
    }

    /// Takes the frame that a port has refused out of its run, and sends it as any other.
    #[cold]
    #[inline(never)]
    fn resend_from_run(&mut self, bond: u32) -> bool {
        let run = self.bonds.table[bond as usize].outgoing.run.as_mut().expect("it has the frame");
        let frame = run.pop();
        let (header, payload) = frame.parts();
        self.send_bonded(bond, header.label(), header.bits, payload)
    }

    #[inline(never)]
    fn send_bonded(&mut self, bond: u32, label: Label, bits: u64, payload: &[u8]) -> bool {
        self.bonds.send(&mut self.ports, bond, |port, link, keep| {
            let is_sent = port.send_payload(link, label, bits, payload);
            is_sent.then(|| keep(label.with(bits), payload)).is_some()
        })
    }
}
