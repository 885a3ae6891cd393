//! Sends a payload that is at hand by the right port, and has a bond keep it.

use super::{BOND, Rdma};
use crate::{Header, LinkId, Transport};

impl Rdma {
    /// Only a short frame on RC is inlined. The rest takes the header in parts, so that it need not
    /// be put in memory.
    #[inline(always)]
    pub(super) fn send_payload(&mut self, link: LinkId, header: Header, payload: &[u8]) -> bool {
        let (Header { kind, word, bits }, mut path) = (header, link);
        if let (BOND, LinkId(number)) = link.split_port() {
            let run = self.bonds.table[number as usize].outgoing.run.as_mut();
            let Some(taker) = run.and_then(|run| run.push(header, payload)) else {
                return self.send_bonded(number, kind, word, bits, payload);
            };
            path = taker;
        }
        let (port, path) = path.split_port();
        self.ports.get_mut(port).is_some_and(
            #[inline(always)]
            |port| port.send_quickly(path, header, payload),
        ) || self.send_any(link, kind, word, bits, payload)
    }

    /// If the link is a bond's, the frame is in its run already.
    #[inline(never)]
    fn send_any(&mut self, link: LinkId, kind: u8, word: u32, bits: u64, payload: &[u8]) -> bool {
        let (header, (port, link)) = (Header { kind, word, bits }, link.split_port());
        if port == BOND {
            return self.send_from_run(link.0, header, payload);
        }
        self.bonds.note_use(port);
        self.ports[port].send_any(link, header, payload)
    }

    #[inline(never)]
    fn send_from_run(&mut self, bond: u32, header: Header, payload: &[u8]) -> bool {
        let run = self.bonds.table[bond as usize].outgoing.run.as_mut().expect("it has the frame");
        let (port, link) = run.link.split_port();
        if self.ports[port].send_any(link, header, payload) {
            self.bonds.note_use(port);
            return true;
        }
        run.pop();
        self.send_bonded(bond, header.kind, header.word, header.bits, payload)
    }

    #[inline(never)]
    fn send_bonded(&mut self, bond: u32, kind: u8, word: u32, bits: u64, payload: &[u8]) -> bool {
        let header = Header { kind, word, bits };
        self.bonds.send(&mut self.ports, bond, |port, link, keep| {
            port.send(link, header, payload).then(|| keep(header, payload)).is_some()
        })
    }
}
