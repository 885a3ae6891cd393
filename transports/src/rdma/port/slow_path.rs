//! Everything off the path of a frame: hands records, notices and changes to the part that they
//! concern, and releases what each departing peer held.
//!
//! A peer is reported lost only after its queue pairs are gone, its fetches have ended, and the
//! completion queue has been emptied of its frames.

use std::time::Duration;

use super::connections::Connections;
use super::exposures::Exposures;
use super::hub::Hub;
use super::keepalive::Keepalive;
use super::loans::Loans;
use super::nic::CqMark;
use super::outbox::{Notice, Owner};
use super::peer::{Change, Slot, State};
use super::reads::Reads;
use super::silence;
use super::wire::{self, Envelope, Record};
use super::zero_copy::{Transfer, ZeroCopyReceiver, ZeroCopySender};
use crate::rdma::device::{Event, QpNum, Remote, RemoteKey};
use crate::reliable::close::GOODBYE_COPIES;
use crate::reliable::close::LEAVING_PATIENCE;
use crate::reliable::{Nanos, Seq};
use crate::{Fault, Sink};

/// How long a goodbye waits for frames that it overtook.
const LEAVING_WAIT: Nanos = 20_000_000;
/// How often the device is asked for events, which costs a system call.
const EVENT_INTERVAL: Nanos = 10_000_000;
/// How long the UD layer must be quiet before it frees what a burst made it allocate.
const TRIM_INTERVAL: Nanos = 10_000_000;

enum Phase {
    /// Until the frames before this one have come, or the time.
    Leaving(Seq, Nanos),
    /// Its endpoint is gone, but its last frames and its goodbye may be in the completion queue.
    Ended(CqMark),
    Ending(CqMark),
}

#[derive(Default)]
pub struct SlowPath {
    pub connections: Connections,
    pub exposures: Exposures,
    pub reads: Reads,
    pub loans: Loans,
    pub zero_copy_receiver: ZeroCopyReceiver,
    pub zero_copy_sender: ZeroCopySender,
    pub keepalive: Keepalive,
    departures: Vec<(Slot, Phase, Fault)>,
    /// Peers to ask the sink about, with the length of a silence that it is to hear of.
    quiet: Vec<(Slot, Option<Duration>)>,
    events_at: Nanos,
    trim_at: Nanos,
    /// Why the device is of no further use.
    pub failure: Option<String>,
    pub link_is_down: bool,
}

impl SlowPath {
    #[inline(never)]
    pub fn on_record(&mut self, hub: &mut Hub, peer: Slot, record: Record, tail: &[u8]) {
        if hub.peers[peer].is_live() && self.dispatch(hub, peer, record, tail).is_none() {
            hub.peers.reject(peer, "a handshake that is damaged or for the wrong transport");
        }
    }

    fn dispatch(&mut self, hub: &mut Hub, peer: Slot, record: Record, tail: &[u8]) -> Option<()> {
        match record {
            Record::Hello {} | Record::Credit {} | Record::Salvaged { .. } => {}
            Record::Aside { .. } => {}
            Record::Leaving {} => {
                hub.peers[peer].is_leaving = true;
                hub.ud.reliable.limit_patience(peer.channel(), LEAVING_PATIENCE);
                hub.ud.reliable.hasten_ack(peer.channel());
            }
            Record::Handshake { .. } => {
                let (conn, signal) = wire::signal(peer.0, record)?;
                self.connections.on_signal(hub, conn, signal)?;
            }
            Record::Crowded {} => self.connections.on_crowded(peer),
            Record::Pull { exposure, piece, offset, len } => {
                self.exposures.on_pull(hub, peer, exposure, piece, (offset, len));
            }
            Record::Grant { piece, addr, rkey } => {
                self.reads.on_answer(
                    hub,
                    peer,
                    piece,
                    Some(Remote { addr, rkey: RemoteKey(rkey) }),
                );
            }
            Record::Deny { piece } => self.reads.on_answer(hub, peer, piece, None),
            Record::Release { exposure, piece } => {
                self.exposures.on_release(hub, peer, exposure, piece);
            }
            Record::Stream { exposure, transfer: id, qp, first, count } => {
                let transfer = Transfer { peer, exposure, id };
                self.zero_copy_sender.on_stream(
                    hub,
                    &self.exposures,
                    transfer,
                    (QpNum(qp), first, count),
                );
            }
            Record::Repair { exposure, transfer: id, offset, len } => {
                let transfer = Transfer { peer, exposure, id };
                self.zero_copy_sender.on_repair(
                    hub,
                    &self.exposures,
                    transfer,
                    (offset, len as usize),
                );
            }
            Record::Streamed { transfer, first } => {
                self.zero_copy_receiver.on_streamed(hub, peer, transfer, first)
            }
            Record::Patch { transfer, offset } => {
                self.zero_copy_receiver.on_patch(peer, transfer, offset, tail)
            }
            Record::Withdrawn { transfer } => self.zero_copy_receiver.on_withdrawn(peer, transfer),
        }
        Some(())
    }

    /// Whether something is under way that a poll may move on without any packet or timer.
    #[inline(always)]
    pub fn is_busy(&self, hub: &Hub) -> bool {
        !hub.peers.changes.is_empty()
            || !hub.outbox.notices.is_empty()
            || hub.outbox.is_retiring()
            || !self.departures.is_empty()
            || !self.loans.ended.is_empty()
            || self.reads.is_busy()
            || self.zero_copy_receiver.is_busy()
            || self.zero_copy_sender.is_busy()
            || self.connections.is_busy()
    }

    /// The part of `is_busy` that takes a step with each poll, and waits for no peer.
    pub fn is_stepping(&self, hub: &Hub) -> bool {
        !hub.peers.changes.is_empty()
            || !hub.outbox.notices.is_empty()
            || hub.outbox.is_retiring()
            || !self.departures.is_empty()
            || !self.loans.ended.is_empty()
            || self.reads.is_stepping()
            || self.connections.has_grace_periods()
    }

    /// Has the next poll ask the device for events.
    pub fn hasten_events(&mut self) {
        self.events_at = 0;
    }

    /// When a timer next has something to look at.
    pub fn deadline(&self, hub: &Hub) -> Nanos {
        let tick = self.connections.deadline(hub).min(self.loans.deadline());
        self.keepalive.deadline().min(tick.max(self.events_at))
    }

    /// Whether a timer has run out.
    #[inline(always)]
    pub fn is_due(&self, now: Nanos) -> bool {
        now >= self.events_at.min(self.keepalive.deadline())
    }

    /// Says whether anything came of it.
    #[inline(never)]
    pub fn advance(&mut self, hub: &mut Hub, sink: &mut impl Sink) -> bool {
        let mut worked = false;
        if hub.now >= self.events_at || hub.outbox.is_retiring() {
            self.events_at = hub.now + EVENT_INTERVAL;
            self.take_events(hub);
            hub.nic.collect_pins();
            self.connections.tick(hub, &self.reads);
            // A loan that has ended must not count.
            worked = self.settle(hub);
            for slot in self.loans.overdue(&hub.nic, hub.now) {
                self.connections.break_off_rc(hub, slot);
            }
        }
        if hub.now >= self.trim_at {
            self.trim_at = hub.now + TRIM_INTERVAL;
            hub.ud.reliable.trim();
        }
        hub.outbox.advance(&mut hub.nic, hub.now);
        self.keepalive.advance(hub);
        self.connections.watch_new(hub);
        worked |= self.settle(hub) || !self.loans.ended.is_empty();
        while let Some((slot, waited)) = self.quiet.pop() {
            if silence::has_ended(hub, slot, waited, sink) {
                self.departures.push((slot, Phase::Ended(hub.nic.cq_mark()), Fault::Gone));
            } else if let Some(waited) = waited {
                silence::report(hub, slot, waited, self.link_is_down, sink);
            }
        }
        self.loans.ended.drain(..).for_each(|token| sink.returned(token));
        self.reads.advance(hub, &mut self.connections.cache);
        let mut fetched = |token, complete| {
            worked = true;
            sink.fetched(token, complete);
        };
        self.reads.ended.drain(..).for_each(|(token, complete)| fetched(token, complete));
        self.zero_copy_receiver.advance(hub, fetched);
        worked |= self.zero_copy_sender.advance(hub, &self.exposures);
        worked | self.advance_departures(hub, sink)
    }

    fn take_events(&mut self, hub: &mut Hub) {
        while let Some(event) = hub.nic.device.next_event() {
            self.link_is_down =
                event == Event::PortDown || (self.link_is_down && event != Event::PortUp);
            match event {
                Event::LastWqe(number) => hub.outbox.stopped(number, true),
                Event::QpFatal(number) => hub.outbox.stopped(number, false),
                // The link may be back before any peer's time is up.
                Event::PortDown => log::warn!("{} has lost its link", hub.nic.device.name()),
                Event::PortUp => log::info!("{} has its link again", hub.nic.device.name()),
                Event::CqFatal(_) => self.fail(hub, &"its completion queue overran"),
                Event::SrqFatal(_) => self.fail(hub, &"a shared receive queue broke"),
                Event::DeviceFatal => self.fail(hub, &"the adapter reported a fatal error"),
            }
        }
    }

    /// Gives up on every peer, because the device cannot be relied on.
    #[cold]
    pub fn fail(&mut self, hub: &mut Hub, cause: &dyn std::fmt::Display) {
        if self.failure.is_none() {
            let device = hub.nic.device.name();
            let why = format!("this side's {device} failed ({cause}); check the kernel log here");
            for slot in hub.peers.slots() {
                hub.peers.end(slot, State::Ending, Fault::Other(why.clone()));
            }
            self.failure = Some(why);
        }
    }

    /// Acts on every notice and change, and says whether there were any.
    pub fn settle(&mut self, hub: &mut Hub) -> bool {
        let mut any = false;
        hub.pace.hasten();
        loop {
            if let Some(notice) = hub.outbox.notices.pop_front() {
                self.on_notice(hub, notice);
            } else if let Some((slot, change)) = hub.peers.changes.pop_front() {
                self.on_change(hub, slot, change);
            } else if !self.connections.advance(hub) {
                return any;
            }
            any = true;
        }
    }

    fn on_notice(&mut self, hub: &mut Hub, notice: Notice) {
        let (owner, queue, cause) = match notice {
            Notice::Read { piece, complete } => {
                return self.reads.end_piece(hub, piece as usize, complete);
            }
            Notice::Returned { loan } => return self.loans.end(&mut hub.nic, loan),
            Notice::Failed { owner, queue, cause } => (owner, queue, cause),
        };
        let cause = cause.map_or("the adapter stopped the queue pair".into(), |s| s.to_string());
        match owner {
            Owner::Rc(slot) if hub.peers[slot].is_leaving && hub.peers[slot].is_live() => {
                hub.peers.end(slot, State::Ending, Fault::Closed);
            }
            Owner::Rc(slot) => {
                log::info!("an rc connection of {} failed: {cause}", hub.nic.device.name());
                self.connections.on_rc_failure(hub, slot, queue);
            }
            Owner::Xrc(node) => self.connections.on_xrc_failure(hub, node, queue),
            Owner::Ud => self.fail(hub, &cause),
        }
    }

    fn on_change(&mut self, hub: &mut Hub, slot: Slot, change: Change) {
        match change {
            Change::Leaving(fault, next_frame) => {
                let phase = Phase::Leaving(next_frame, hub.now + LEAVING_WAIT);
                self.departures.push((slot, phase, fault));
            }
            Change::Ending(fault) => self.end(hub, slot, fault),
            Change::Rerouted => self.reads.wake(slot),
            _ if !hub.peers[slot].is_live() => {}
            Change::OwedCredit(qp_type) => hub.return_credit(slot, qp_type),
            Change::Quiet => self.quiet.push((slot, None)),
            Change::Overdue(waited) => self.quiet.push((slot, Some(waited))),
            Change::WantsConnection => self.connections.want(hub, slot),
        }
    }

    fn end(&mut self, hub: &mut Hub, slot: Slot, fault: Fault) {
        hub.ud.reliable.close(slot.channel());
        self.connections.cache.forget(slot.0);
        // Its queue pairs must stop before the buffers that it may be reading are let go.
        self.connections.advance(hub);
        self.exposures.forget(hub, slot);
        self.reads.forget(slot);
        if fault != Fault::Closed {
            // If this is lost, whatever the peer sends next is answered with `GAVE_UP`.
            let to = (slot, &hub.peers[slot]);
            let (kind, copies) = match fault {
                Fault::Removed => (Envelope::CLOSED, GOODBYE_COPIES),
                _ => (Envelope::GAVE_UP, 1),
            };
            for _ in 0..copies {
                hub.ud.goodbye(&mut hub.nic, &mut hub.outbox, to, kind);
            }
        }
        self.departures.push((slot, Phase::Ending(hub.nic.cq_mark()), fault));
    }

    fn advance_departures(&mut self, hub: &mut Hub, sink: &mut impl Sink) -> bool {
        let before = self.departures.len();
        self.departures.retain(|&(slot, ref phase, ref fault)| match *phase {
            Phase::Leaving(next_frame, until) => {
                let waits = hub.peers[slot].order.expected != next_frame && hub.now < until;
                if !waits {
                    hub.peers.end(slot, State::Ending, fault.clone());
                }
                waits
            }
            Phase::Ended(cq_mark) => {
                let waits = !hub.nic.has_passed(cq_mark);
                if !waits {
                    silence::end(hub, slot);
                }
                waits
            }
            Phase::Ending(cq_mark) => {
                let waits = !hub.nic.has_passed(cq_mark)
                    || self.reads.involves(slot)
                    || self.zero_copy_receiver.involves(slot)
                    || self.connections.cache.connections(slot.0).next().is_some();
                if !waits {
                    hub.peers[slot].state = State::Deaf;
                    hub.early.forget(slot);
                    sink.lost(hub.peers[slot].name, fault.clone());
                }
                waits
            }
        });
        self.departures.len() < before
    }
}
