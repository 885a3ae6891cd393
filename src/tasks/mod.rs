//! Waiting in an async task, on any executor.
//!
//! A poll looks and, if it must wait, leaves its waker under the same hold of the endpoint's lock.
//! No future owns a message that its drop would lose.

mod reactor;
mod waiting;

use std::alloc::{Layout, alloc_zeroed};
use std::future::poll_fn;
use std::task::{self, Poll, Waker, ready};

use tagwire_matching::{Envelope, Pattern};
use tagwire_rendezvous::{Completion, Target};

pub(crate) use self::reactor::Reactor;
pub(crate) use self::waiting::Tasks;
use self::waiting::Transfer;
use crate::operations::{Operations, Scope};
use crate::request::Progress;
use crate::{
    Context, Endpoint, Error, ManyThreads, Matching, Message, Peer, Request, Result, Status,
};

impl<B: Send> Request<'_, B, ManyThreads> {
    /// A [`wait`](Self::wait) for an async task, on any executor. The first task that has to wait
    /// starts a thread, which sleeps until the endpoint has something for one.
    ///
    /// Dropping the future leaves the request as it is, so it may lose a `select!` or time out. Keep
    /// the request meanwhile: a receive that has matched holds its message.
    ///
    /// # Errors
    /// As for [`wait`](Self::wait); and [`Error::Open`] if that thread cannot start, after which the
    /// request goes on.
    pub async fn wait_async(&mut self) -> Result<Status> {
        struct Waiting<'r, 'e, B: Send>(&'r mut Request<'e, B, ManyThreads>);

        impl<B: Send> Drop for Waiting<'_, '_, B> {
            fn drop(&mut self) {
                if let Progress::Running(key) = self.0.progress {
                    self.0.endpoint.withdraw(|it| it.stop_awaiting(key));
                }
            }
        }

        let waiting = Waiting(self);
        poll_fn(|task| waiting.0.poll_wait(task)).await
    }

    /// One poll of [`wait_async`](Self::wait_async), for a future or stream of your own. The task
    /// that polled last is woken.
    pub fn poll_wait(&mut self, task: &mut task::Context<'_>) -> Poll<Result<Status>> {
        if let Progress::Running(key) = self.progress {
            self.progress = Progress::Done(ready!(self.endpoint.poll_operation(key, task))?);
        }
        Poll::Ready(self.wait())
    }
}

impl<'e, 'b, K: Matching> Context<'e, 'b, ManyThreads, K> {
    /// Receives a message of any length into a new vector, in an async task.
    ///
    /// The future may be dropped at any time, and no message is lost. It takes one only when it is
    /// polled, so posted receives come first. If it is dropped while a large message is on its way,
    /// that goes to the next `recv_async` that matches it, before any other.
    ///
    /// Each arrival is compared with all of these futures. For thousands at a time, post receives
    /// and use [`Request::wait_async`].
    ///
    /// # Errors
    /// As for [`recv`](Self::recv) and [`Request::wait_async`]; and [`Error::Alloc`] if there is no
    /// memory for the message, which is then left to be received.
    pub async fn recv_async(
        self,
        from: impl Into<Option<Peer>>,
        tag: impl Into<K::Selector>,
    ) -> Result<(Status, Vec<u8>)> {
        struct Receiving<'e>(&'e Endpoint<ManyThreads>, Option<Transfer>);

        impl Drop for Receiving<'_> {
            fn drop(&mut self) {
                // It is leaked unless the endpoint takes it, since the receive may still write there.
                let Some(transfer) = self.1.take().map(std::mem::ManuallyDrop::new) else { return };
                self.0.withdraw(|it| {
                    let waker = it.stop_awaiting(transfer.key);
                    it.tasks.abandon(std::mem::ManuallyDrop::into_inner(transfer));
                    it.engine.stir();
                    waker
                });
            }
        }

        let (endpoint, pattern) = (self.endpoint, self.pattern(from, tag));
        let transfer = endpoint.watch(pattern, move |it| begin_transfer(it, pattern)).await?;
        let (key, mut receiving) = (transfer.key, Receiving(endpoint, Some(transfer)));
        let completion = poll_fn(|task| endpoint.poll_operation(key, task)).await?;
        let data = receiving.1.take().map(|it| it.data).unwrap_or_default();
        Ok((endpoint.with(|it| it.engine.result(&completion, data.len()))?, data))
    }

    /// An [`mprobe`](Self::mprobe) for an async task. It takes a message only in the poll that
    /// returns it, so the future may be dropped at any time.
    ///
    /// # Errors
    /// As for [`probe`](Self::probe) and [`Request::wait_async`].
    pub async fn mprobe_async(
        self,
        from: impl Into<Option<Peer>>,
        tag: impl Into<K::Selector>,
    ) -> Result<Message<'e, 'b, ManyThreads>> {
        let pattern = self.pattern(from, tag);
        let claimed = self.endpoint.watch(pattern, move |it| it.engine.claim(pattern)).await?;
        Ok(Message::new(self.with_tags(), claimed))
    }
}

/// Takes over an abandoned transfer, or else starts one for a message that has arrived.
fn begin_transfer(operations: &mut Operations, pattern: Pattern) -> Result<Option<Transfer>> {
    if let adopted @ Some(_) = operations.tasks.adopt(pattern) {
        return Ok(adopted);
    }
    let Some(found) = operations.engine.probe(pattern)? else { return Ok(None) };
    let mut data = zeroes(found.len).ok_or_else(|| {
        Error::Alloc(format!("{} bytes for a message from peer {}", found.len, found.peer))
    })?;
    // SAFETY: the transfer keeps the bytes, untouched, until the receive ends or the engine has.
    let target = unsafe { Target::new(data.as_mut_ptr(), data.len(), None) };
    let key = operations.recv(pattern, target, Scope::STATIC)?;
    let envelope = Envelope { source: found.peer, bits: found.bits };
    Ok(Some(Transfer { number: operations.tasks.next_transfer(), envelope, key, data }))
}

/// A peer chooses the length, so too great a one must not abort the process.
fn zeroes(len: usize) -> Option<Vec<u8>> {
    if len == 0 {
        return Some(Vec::new());
    }
    // SAFETY: the layout is not empty, and is that of a vector of so many bytes, which are all set.
    unsafe {
        let start = alloc_zeroed(Layout::array::<u8>(len).ok()?);
        (!start.is_null()).then(|| Vec::from_raw_parts(start, len, len))
    }
}

impl Endpoint<ManyThreads> {
    /// Gives what `look` finds. If that is nothing, `leave` swaps the task's waker for any before it.
    fn poll_or_wait<R>(
        &self,
        task: &task::Context<'_>,
        mut look: impl FnMut(&mut Operations) -> Result<Option<R>>,
        leave: impl FnOnce(&mut Operations, Waker) -> Option<Waker>,
    ) -> Poll<Result<R>> {
        let mut spare = Some(task.waker().clone());
        let found = self.with(|operations| {
            let found = match look(operations)? {
                None if operations.progress() => look(operations)?,
                found => found,
            };
            if found.is_none() {
                spare = spare.take().and_then(|waker| leave(operations, waker));
            }
            Ok(found)
        })?;
        match found {
            Some(found) => Poll::Ready(Ok(found)),
            None => {
                self.attend_to_tasks().map_or_else(|why| Poll::Ready(Err(why)), |()| Poll::Pending)
            }
        }
    }

    fn poll_operation(&self, key: usize, task: &task::Context<'_>) -> Poll<Result<Completion>> {
        self.poll_or_wait(task, |it| Ok(it.take(key)), |it, waker| it.await_end(key, waker))
    }

    /// Waits until `look` finds something, which only a message for this pattern can bring about.
    async fn watch<R>(
        &self,
        pattern: Pattern,
        mut look: impl FnMut(&mut Operations) -> Result<Option<R>>,
    ) -> Result<R> {
        struct Watching<'e>(&'e Endpoint<ManyThreads>, Option<usize>);

        impl Drop for Watching<'_> {
            fn drop(&mut self) {
                if let Some(place) = self.1 {
                    self.0.withdraw(|it| it.tasks.of_patterns.remove(place).1);
                }
            }
        }

        let mut watching = Watching(self, None);
        poll_fn(|task| {
            self.poll_or_wait(task, &mut look, |operations, waker| {
                let all = &mut operations.tasks.of_patterns;
                let place = *watching.1.get_or_insert_with(|| all.insert((pattern, None)));
                all[place].1.replace(waker)
            })
        })
        .await
    }

    /// Takes back the waker of a future that is dropped, and drops that outside the lock.
    fn withdraw(&self, take: impl FnOnce(&mut Operations) -> Option<Waker>) {
        if !self.is_inherited() {
            drop(self.with(|it| Ok(take(it))));
        }
    }
}
