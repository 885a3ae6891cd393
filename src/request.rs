//! An operation that is under way, and the buffer that it owns meanwhile.

use std::fmt;
use std::mem::{ManuallyDrop, MaybeUninit};

use tagwire_rendezvous::Completion;

use crate::engine::Awaited;
use crate::{Endpoint, Error, OneThread, Result, Status};

/// An operation, without its buffer.
#[derive(Clone, Copy)]
pub(crate) enum Progress {
    /// With its key in the endpoint's table.
    Running(usize),
    Done(Completion),
}

impl Progress {
    #[inline(always)]
    pub fn token(&self) -> Option<u64> {
        if let &Self::Running(key) = self { Some(key as u64) } else { None }
    }
}

/// A send or receive that owns its buffer `B` until it ends.
///
/// Dropping it cancels a receive that has not matched; anything else runs on, and the endpoint
/// keeps the buffer meanwhile. So a receive that has matched takes its message with it: to be sure of
/// none, [`cancel`](Self::cancel) it and read its result.
///
/// ```
/// # let endpoint = tagwire::Endpoint::open()?;
/// # let (world, peer) = (endpoint.context(0), endpoint.add_peer(endpoint.address())?);
/// let mut receive = world.irecv(peer, 1, vec![0u8; 64])?;
/// world.send(peer, 1, b"hello")?;
/// let len = receive.wait()?.len;
/// assert_eq!(&receive.into_buffer()[..len], b"hello");
/// # Ok::<(), tagwire::Error>(())
/// ```
#[must_use = "dropping a receive cancels it, and dropping a send hides its result"]
pub struct Request<'e, B: Send, T = OneThread> {
    pub(crate) endpoint: &'e Endpoint<T>,
    pub(crate) progress: Progress,
    capacity: usize,
    /// Whether a wait or a test has given its result.
    pub(crate) reported: bool,
    /// Always initialised. The wrapper keeps a move from asserting that nobody else has a pointer.
    buffer: MaybeUninit<B>,
}

impl<'e, B: Send, T> Request<'e, B, T> {
    /// Makes a request of what `start` does with the buffer, which gives its capacity too.
    ///
    /// # Safety
    /// `B` outlives the scope that `start` files the operation under.
    #[inline(always)]
    pub(crate) unsafe fn start(
        endpoint: &'e Endpoint<T>,
        buffer: B,
        start: impl FnOnce(&mut B) -> Result<(Progress, usize)>,
    ) -> Result<Self> {
        let mut buffer = MaybeUninit::new(buffer);
        // SAFETY: it was just initialised.
        match start(unsafe { buffer.assume_init_mut() }) {
            Ok((progress, capacity)) => {
                Ok(Self { endpoint, progress, capacity, reported: false, buffer })
            }
            Err(error) => {
                // SAFETY: it is initialised, and an operation that failed to start does not use it.
                unsafe { buffer.assume_init_drop() };
                Err(error)
            }
        }
    }

    /// Waits for the end. Once there is a result, every call gives it again.
    ///
    /// # Errors
    /// Those of [`Context::send`](crate::Context::send) or [`Context::recv`](crate::Context::recv),
    /// and [`Error::Cancelled`].
    #[inline]
    pub fn wait(&mut self) -> Result<Status> {
        self.reported = true;
        wait(self.endpoint, &mut self.progress, self.capacity)
    }

    /// Makes progress once, and gives the result if there is one.
    ///
    /// # Errors
    /// As for [`wait`](Self::wait).
    pub fn test(&mut self) -> Result<Option<Status>> {
        if !self.has_ended() {
            self.endpoint.progress();
        }
        self.has_ended().then(|| self.wait()).transpose()
    }

    /// Cancels a send or receive that has not matched, and does not wait. Returns false if it is
    /// too late; the request then goes on.
    ///
    /// After true, a receive's result is [`Error::Cancelled`]. A send may have to ask its receiver,
    /// so its result tells: either that error, and the message is never received, or the usual one.
    ///
    /// ```
    /// # let endpoint = tagwire::Endpoint::open()?;
    /// # let (world, peer) = (endpoint.context(0), endpoint.add_peer(endpoint.address())?);
    /// let mut send = world.issend(peer, 1, b"never mind")?;
    /// send.cancel();
    /// assert_eq!(send.wait(), Err(tagwire::Error::Cancelled));
    /// # Ok::<(), tagwire::Error>(())
    /// ```
    pub fn cancel(&mut self) -> bool {
        let Progress::Running(key) = self.progress else { return false };
        self.endpoint.with(|it| Ok(it.cancel(key))).unwrap_or(false)
    }

    /// Waits for the end, if that has not come, and gives the buffer back.
    pub fn into_buffer(mut self) -> B {
        // A wait returns early only if the engine is shut down, which frees the buffer too.
        let _ = self.wait();
        // SAFETY: it is initialised, and is not dropped a second time.
        unsafe { ManuallyDrop::new(self).buffer.assume_init_read() }
    }

    pub(crate) fn has_ended(&mut self) -> bool {
        let Progress::Running(key) = self.progress else { return true };
        match self.endpoint.with(|it| Ok(it.take(key))) {
            Ok(None) => return false,
            Ok(Some(completion)) => self.progress = Progress::Done(completion),
            Err(_) => {}
        }
        true
    }
}

/// Waits for an operation whose buffer has this capacity.
#[inline]
pub(crate) fn wait<T>(
    endpoint: &Endpoint<T>,
    progress: &mut Progress,
    capacity: usize,
) -> Result<Status> {
    let token = progress.token();
    endpoint.wait_for(
        move || Awaited::all(token),
        |operations| {
            let completion = match *progress {
                Progress::Done(completion) => Some(completion),
                Progress::Running(key) => operations.take(key),
            };
            let Some(completion) = completion else { return Ok(None) };
            *progress = Progress::Done(completion);
            operations.engine.result(&completion, capacity).map(Some)
        },
    )
}

impl<B: Send, T> Drop for Request<'_, B, T> {
    #[inline]
    fn drop(&mut self) {
        let Progress::Running(key) = self.progress else {
            // SAFETY: it is initialised, and the engine has finished with it.
            return unsafe { self.buffer.assume_init_drop() };
        };
        // A forked child leaves the engine alone: its lock may be held by a thread that is not there.
        if self.endpoint.is_inherited() {
            return;
        }
        let kept: Box<dyn Send + '_> =
            Box::new(Kept(std::mem::replace(&mut self.buffer, MaybeUninit::uninit())));
        // SAFETY: an orphan is dropped before its scope ends, and `B` outlives that.
        let kept = unsafe { std::mem::transmute::<Box<dyn Send + '_>, Box<dyn Send>>(kept) };
        // In a callback the call panics and the operation runs on, so the buffer has to be leaked.
        let mut kept = ManuallyDrop::new(Some(kept));
        let _: Result<(), Error> = self.endpoint.with(|operations| {
            kept.take().into_iter().for_each(|kept| operations.orphan(key, kept));
            Ok(())
        });
        drop(ManuallyDrop::into_inner(kept));
    }
}

/// The buffer of a request that was dropped.
struct Kept<B>(MaybeUninit<B>);

impl<B> Drop for Kept<B> {
    fn drop(&mut self) {
        // SAFETY: it came from a request, initialised, and is dropped once its operation has ended.
        unsafe { self.0.assume_init_drop() };
    }
}

impl<B: Send, T> fmt::Debug for Request<'_, B, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Request").finish_non_exhaustive()
    }
}
