//! Polls the two transports, each as often as its peers call for, and passes on their losses.

use super::Ip;
use super::peers::Way;
use super::tap::{Event, Tap};
use crate::ip::tcp::declined;
use crate::reliable::Nanos;
use crate::{Fault, PeerId, Sink, Transport};

/// How often a transport that no peer uses is polled, while the other is.
const UNUSED_REST: Nanos = 2_000_000;

/// When each transport is next polled even if it is unused, by the other's clock.
#[derive(Default)]
pub struct Turns {
    udp: Nanos,
    tcp: Nanos,
}

impl Ip {
    #[inline]
    pub(super) fn poll_both(&mut self, sink: &mut impl Sink) -> bool {
        let tcp_time = self.tcp.as_ref().filter(|it| it.is_in_use()).map(|it| it.last_time());
        let mut worked = false;
        if let Some(udp) = &mut self.udp
            && tcp_time.is_none_or(|now| self.peers.any_is_on_udp() || now >= self.turns.udp)
        {
            worked = udp.poll(&mut Tap { sink, events: &mut self.events, beside_tcp: None });
            self.turns.udp = tcp_time.filter(|_| !worked).map_or(0, |now| now + UNUSED_REST);
            let now = udp.last_time();
            while let Some(sign) = self.udp.as_mut().and_then(|udp| udp.take_sign()) {
                self.on_sign(sign);
            }
            if self.searches_due <= now {
                self.advance_searches(now, !worked);
            }
        }
        let udp_time = self.udp.as_ref().map(|it| it.last_time());
        if tcp_time.is_some() || udp_time.is_none_or(|now| now >= self.turns.tcp) {
            self.turns.tcp = udp_time.map_or(0, |now| now + UNUSED_REST);
            worked |= self.poll_tcp(sink);
        }
        if self.lookups.deadline().is_some() {
            worked |= self.advance_lookups(sink);
        }
        if !self.events.is_empty() {
            self.pass_events(sink);
            return true;
        }
        worked
    }

    #[inline(never)]
    fn poll_tcp(&mut self, sink: &mut impl Sink) -> bool {
        let beside_tcp = Some((&mut self.peers, self.udp.as_mut()));
        let mut tap = Tap { sink, events: &mut self.events, beside_tcp };
        self.tcp.as_mut().is_some_and(|tcp| tcp.poll(&mut tap))
    }

    #[cold]
    fn pass_events(&mut self, sink: &mut impl Sink) {
        for (name, event) in std::mem::take(&mut self.events) {
            let slot = self.peers.find(name);
            let is_carrier = |by| match slot.map(|slot| self.peers[slot].way) {
                Some(Way::Trial) => by == Way::Udp,
                way => way.is_none_or(|way| way == by),
            };
            let tried = || slot.and_then(|slot| self.findings(slot)).map(|it| format!("; {it}"));
            match event {
                Event::Note(word, payload) => _ = self.on_note(name, word, &payload),
                Event::Learned(address) => sink.learned(name, &address),
                Event::Silent(by, mut silence) if is_carrier(by) => {
                    silence.description.extend(tried());
                    sink.silent(name, silence);
                }
                Event::Silent(..) => {}
                Event::Lost(by, mut fault) if is_carrier(by) => {
                    if let Fault::Unanswered(why) | Fault::Other(why) = &mut fault
                        && why.contains("TAGWIRE_PEER_TIMEOUT")
                    {
                        why.extend(tried());
                    }
                    self.forget(name, &fault);
                    sink.lost(name, fault);
                }
                Event::Lost(_, fault) => {
                    _ = slot.and_then(|slot| self.on_loss_in_trial(slot, fault))
                }
            }
        }
    }

    fn forget(&mut self, name: PeerId, fault: &Fault) {
        let slot = self.peers.find(name).unwrap_or_else(|| self.peers.add(name, Way::Lost));
        self.peers.set_way(slot, Way::Lost);
        self.peers[slot].search = None;
        self.peers.repeats.remove(&name);
        if let Some(tcp) = &mut self.tcp {
            tcp.disconnect(self.peers[slot].tcp, fault.clone());
        }
    }

    /// Takes what tcp has found. It is udp that reports it, once its fetches have ended.
    fn on_loss_in_trial(&mut self, slot: u32, fault: Fault) -> Option<()> {
        let link = Some(self.peers[slot].udp).filter(|_| self.peers[slot].way == Way::Trial)?;
        match fault == declined() {
            true => self.stay_on_udp(slot),
            false => self.udp.as_mut()?.disconnect(link, fault),
        }
        Some(())
    }

    /// Adds a peer that no transport has, which the next poll reports.
    pub(super) fn add_lost(&mut self, name: PeerId, fault: Fault) -> u32 {
        self.events.push((name, Event::Lost(Way::Udp, fault)));
        self.peers.add(name, Way::Udp)
    }
}
