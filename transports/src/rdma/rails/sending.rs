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
        match self.ports.first_mut() {
            Some(first) if link.is_of_first_port() => {
                first.send_payload(link, label, bits, payload)
            }
            _ if link.split_port().0 == BOND => {
                self.send_in_run(link.split_port().1.0, label, bits, payload)
            }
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
        let header = label.with(bits);
        if let Some(first) = self.ports.first_mut()
            && let Some(run) = self.bonds.run(bond).filter(|run| run.has_room(payload.len()))
            // A link on another port has a number that the first never reaches.
            && first.send_short_quickly(run.link, header, payload, #[inline(always)] || run.push(header, payload))
        {
            return true;
        }
        self.send_any_in_run(bond, label, bits, payload)
    }

    #[inline(never)]
    fn send_any_in_run(&mut self, bond: u32, label: Label, bits: u64, payload: &[u8]) -> bool {
        if let Some(run) = self.bonds.run(bond).filter(|run| run.has_room(payload.len()))
            && let (port, link) = run.link.split_port()
            && self.ports[port].send_payload(link, label, bits, payload)
        {
            run.push(label.with(bits), payload);
            self.bonds.note_use(port);
            return true;
        }
        self.send_bonded(bond, label, bits, payload)
    }

    #[inline(never)]
    fn send_bonded(&mut self, bond: u32, label: Label, bits: u64, payload: &[u8]) -> bool {
        self.bonds.send(&mut self.ports, bond, |port, link, keep| {
            let is_sent = port.send_payload(link, label, bits, payload);
            is_sent.then(|| keep(label.with(bits), payload)).is_some()
        })
    }
}
