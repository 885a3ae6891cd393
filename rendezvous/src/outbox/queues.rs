//! All that waits to go to one peer, and the writing of it.
//!
//! Control records go first, then messages in order, then the data of accepted offers. Whatever
//! can go at once does; only what has had to wait is coalesced.

use std::collections::VecDeque;

use crate::credit::{Allowance, Request};
use tagwire_transports::bytes::Store;
use tagwire_transports::{Handle, Header, Lane, LinkId, Transport};

use super::backlog::{self, Backlog, Cancellation, Step};
use super::{Send, SendParams, WaitingFor};
use crate::channel::Counts;
use crate::completion::Completions;
use crate::wire::{self, Control, Offer, SendId, Violation};
use crate::{Completion, Outcome, Unwanted, batch};

/// The most that one batch asks of a transport.
const BATCH_BYTES: usize = 8 << 10;
/// How many frames of a stream go before other work does.
const STREAM_BATCH: usize = 32;

/// An offer that the peer has accepted the first `len` bytes of.
struct Stream {
    send: Send,
    id: SendId,
    sent: usize,
    len: usize,
}

/// Sends a frame of a message, which `fill` copies from memory or else has packed.
#[inline(always)]
fn send_data(
    via: &mut impl Transport,
    link: LinkId,
    is_copy: bool,
    want: usize,
    fill: impl FnOnce(&mut [u8], Store) -> (Header, usize),
) -> bool {
    match is_copy {
        true => via.send_copy(link, want, fill),
        false => via.send_with(link, Lane::Data, want, |room| fill(room, Store::Plain)),
    }
}

#[derive(Default)]
pub(crate) struct Queues {
    controls: VecDeque<Header>,
    backlog: Backlog,
    streams: VecDeque<Stream>,
    /// Exposures that the peer has finished with, and the completions that follow their end.
    retractions: Vec<(Handle, Option<Completion>)>,
}

impl Queues {
    /// Whether a new message would overtake nothing that it has to follow.
    #[inline(always)]
    pub fn is_clear(&self) -> bool {
        self.backlog.is_empty() && self.controls.is_empty()
    }

    #[inline]
    pub fn push(&mut self, send: Send) {
        self.backlog.push(send);
    }

    pub(super) fn sends(&self) -> impl Iterator<Item = (Send, WaitingFor)> {
        self.backlog
            .sends()
            .chain(self.streams.iter().map(|stream| (stream.send, WaitingFor::Credit)))
    }

    pub(super) fn queued(&mut self) -> impl Iterator<Item = &mut Send> {
        self.backlog.queued()
    }

    pub fn tell(&mut self, control: Control) {
        self.controls.push_back(control.header());
    }

    /// Takes a CTS: the peer wants `len` bytes of an offer in frames.
    pub fn on_accept(&mut self, id: SendId, len: usize) -> Result<(), Violation> {
        let sound = |it: &backlog::Awaiting| it.offer.is_some() && len <= it.send.source.len();
        let accepted = self.backlog.answered(id, sound)?;
        self.retractions.extend(accepted.offer.flatten().map(|handle| (handle, None)));
        self.streams.push_back(Stream { send: accepted.send, id, sent: 0, len });
        Ok(())
    }

    /// The peer has finished with a send.
    pub fn on_done(
        &mut self,
        id: SendId,
        declined: Option<Unwanted>,
        done: &mut Completions,
    ) -> Result<(), Violation> {
        let sound =
            |it: &backlog::Awaiting| it.is_cancelled || declined != Some(Unwanted::Cancelled);
        let answered = self.backlog.answered(id, sound)?;
        let completion = answered.send.completion(match declined {
            None => Outcome::Done,
            Some(_) if answered.is_cancelled => Outcome::Cancelled,
            Some(Unwanted::Retired) if !answered.send.synchronous => Outcome::Done,
            Some(_) => Outcome::Declined,
        });
        self.end(completion, answered.offer.flatten(), done);
        Ok(())
    }

    /// Completes a send, after the end of its exposure if it has one.
    #[inline]
    fn end(&mut self, completion: Completion, handle: Option<Handle>, done: &mut Completions) {
        match handle {
            Some(handle) => self.retractions.push((handle, Some(completion))),
            None => done.push(completion),
        }
    }

    /// See [`Protocol::cancel_send`](crate::Protocol::cancel_send).
    pub fn cancel(
        &mut self,
        token: u64,
        allowance: &mut Allowance,
        done: &mut Completions,
    ) -> bool {
        match self.backlog.cancel(token, allowance) {
            Some(Cancellation::Unsent { send, handle, paid }) => {
                paid.into_iter().for_each(|cost| self.tell(Control::Request(Request::Repay(cost))));
                self.end(send.completion(Outcome::Cancelled), handle, done);
            }
            Some(Cancellation::Ask(id)) => self.tell(Control::Cancel(id)),
            Some(Cancellation::AskLater) => {}
            None => return false,
        }
        true
    }

    pub fn forget_cancels(&mut self) {
        self.backlog.forget_cancels();
    }

    /// Whether anything has yet to be written.
    pub fn has_work(&self) -> bool {
        !(self.controls.is_empty()
            && self.backlog.is_empty()
            && self.streams.is_empty()
            && self.retractions.is_empty())
    }

    pub fn is_quiet(&self) -> bool {
        !self.has_work() && !self.backlog.awaits_answers()
    }

    /// Writes as many records and messages as the transport takes. True if what is left, if any,
    /// waits for eager credit.
    pub(super) fn flush(
        &mut self,
        params: &mut SendParams,
        via: &mut impl Transport,
        coalesce: bool,
        counts: &mut Counts,
        done: &mut Completions,
    ) -> bool {
        let (link, mut caught_up) = (params.link, false);
        if !self.retractions.is_empty() {
            self.retract(link, via, done);
        }
        while self.flush_controls(link, via, coalesce) {
            let want = match self.backlog.step(&mut params.allowance, params.eager_limit as usize) {
                Step::Write(_) if self.backlog.must_wait() => break,
                Step::Write(want) => want,
                Step::Request(request) => {
                    self.tell(Control::Request(request));
                    continue;
                }
                Step::Choose(data, len, awaited) => {
                    self.backlog.chosen(via.prefers_frames(link, data, len, awaited));
                    continue;
                }
                Step::Expose(data, len) => {
                    // SAFETY: a send completes only after `retract` has ended its exposure.
                    self.backlog.exposed(unsafe { via.expose(link, data, len) });
                    continue;
                }
                Step::Nothing => {
                    caught_up = true;
                    break;
                }
            };
            let sent = if coalesce && self.backlog.small_lengths().nth(1).is_some() {
                self.send_batch(params, via, counts, done)
            } else {
                let is_copy = self.backlog.is_contiguous();
                send_data(via, link, is_copy, want, |room, store| {
                    self.backlog.write(room, store, done)
                })
            };
            if !sent {
                break;
            }
            counts.frames += 1;
        }
        if let Some(id) = self.backlog.take_due_cancel() {
            self.tell(Control::Cancel(id));
            caught_up &= self.flush_controls(link, via, coalesce);
        }
        caught_up
    }

    fn retract(&mut self, link: LinkId, via: &mut impl Transport, done: &mut Completions) {
        for (handle, completion) in self.retractions.drain(..) {
            via.retract(link, handle);
            done.extend(completion);
        }
    }

    /// True once no control record waits.
    #[inline]
    fn flush_controls(&mut self, link: LinkId, via: &mut impl Transport, coalesce: bool) -> bool {
        while let Some(&first) = self.controls.front() {
            let several = coalesce && self.controls.len() > 1;
            let want = if several { self.controls.len() * batch::OVERHEAD } else { 0 };
            let sent = via.send_with(link, Lane::Control, want.min(BATCH_BYTES), |room| {
                if !several {
                    self.controls.pop_front();
                    return (first, 0);
                }
                let mut batch = batch::Writer::new(room);
                while self.controls.pop_front_if(|it| batch.push(0, |_| (*it, 0))).is_some() {}
                (Header { kind: wire::BATCH, ..Header::default() }, batch.used())
            });
            if !sent {
                return false;
            }
        }
        true
    }

    /// Packs the small messages that wait into one frame.
    fn send_batch(
        &mut self,
        params: &mut SendParams,
        via: &mut impl Transport,
        counts: &mut Counts,
        done: &mut Completions,
    ) -> bool {
        let record =
            |len: usize| batch::OVERHEAD + Offer::SIZE.max(len + size_of::<wire::Trailer>());
        let want = self.backlog.small_lengths().try_fold(0, |sum, len| {
            let sum = sum + record(len);
            (sum < BATCH_BYTES).then_some(sum)
        });
        via.send_with(params.link, Lane::Data, want.unwrap_or(BATCH_BYTES), |room| {
            let (mut batch, mut packed) = (batch::Writer::new(room), 0);
            while self.backlog.small_lengths().next().is_some() {
                match self.backlog.step(&mut params.allowance, params.eager_limit as usize) {
                    Step::Write(_) if self.backlog.must_wait() => break,
                    Step::Write(len)
                        if batch.push(len, |room| self.backlog.write(room, Store::Plain, done)) => {
                    }
                    Step::Request(request) => {
                        self.controls.push_back(Control::Request(request).header());
                        break;
                    }
                    _ => break,
                }
                packed += 1;
            }
            counts.coalesced += packed;
            match batch.used() {
                // The transport's frames are too short for even the first.
                0 => self.backlog.write(room, Store::Plain, done),
                used => (Header { kind: wire::BATCH, ..Header::default() }, used),
            }
        })
    }

    /// Writes some of the data of accepted offers. True if none is left.
    #[inline]
    pub(super) fn flush_streams(
        &mut self,
        link: LinkId,
        via: &mut impl Transport,
        counts: &mut Counts,
        done: &mut Completions,
    ) -> bool {
        for _ in 0..STREAM_BATCH {
            let Some(stream) = self.streams.front_mut() else { break };
            if stream.send.source.must_wait() {
                break;
            }
            let mut packed = true;
            let is_copy = stream.send.source.bytes().is_some();
            let sent = send_data(via, link, is_copy, stream.len - stream.sent, |room, store| {
                packed = stream.send.source.read_by(store, stream.sent, room);
                stream.sent += room.len();
                let (kind, len) =
                    if packed { (wire::DATA, room.len()) } else { (wire::ABANDON_DATA, 0) };
                (Header { kind, word: stream.id.0, bits: 0 }, len)
            });
            if !sent {
                break;
            }
            counts.frames += 1;
            if !packed || stream.sent == stream.len {
                let outcome = if packed { Outcome::Done } else { Outcome::CallbackFailed };
                done.push(stream.send.completion(outcome));
                self.streams.pop_front();
            }
        }
        self.streams.is_empty()
    }

    /// Fails every send, for a peer that is lost.
    pub fn fail(&mut self, link: LinkId, via: &mut impl Transport, done: &mut Completions) {
        let lost = |send: Send| send.completion(Outcome::PeerLost);
        for (completion, handle) in self.backlog.drain() {
            self.end(completion, handle, done);
        }
        done.extend(self.streams.drain(..).map(|stream| lost(stream.send)));
        self.retract(link, via, done);
        self.controls.clear();
    }
}
