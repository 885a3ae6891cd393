//! An endpoint: the engine behind a safe, shared handle.

use std::cell::Cell;
use std::fmt;
use std::marker::PhantomData;
use std::os::fd::BorrowedFd;

use tagwire_matching::Pattern;
use tagwire_rendezvous::Target;

use crate::driver::{Driver, Sleep, Waiter};
use crate::engine::{Awaited, Engine, Found};
use crate::operations::{Operations, Scope};
use crate::tasks::Reactor;
use crate::{Context, Error, MatchBits, Memory, Peer, Result, Settings, Stats};

/// Marks an endpoint that one thread uses at a time, and that so needs no lock.
#[derive(Debug)]
pub struct OneThread(PhantomData<Cell<()>>);

/// Marks an endpoint that any number of threads use at once. See [`Endpoint::into_shared`].
#[derive(Debug)]
pub struct ManyThreads(());

/// One participant's end of all its conversations.
///
/// Messages move during its calls, and on a helper thread while the program is away. Endpoints share
/// no lock with each other. Dropping one [closes](Self::close) it, which may wait.
///
/// A panic inside one of its calls, or in a [scope](Context::scope) that has a transfer under way,
/// shuts it down. From then on, any call that can fail gives [`Error::Closed`]. A call from one of
/// its own pack or unpack callbacks panics, which fails that callback's message. A forked child
/// may drop it, and must not use it.
///
/// ```
/// let (a, b) = (tagwire::Endpoint::open()?, tagwire::Endpoint::open()?);
/// let b_at_a = a.add_peer(b.address())?;
/// let a_at_b = b.add_peer(a.address())?;
///
/// a.context(0).send(b_at_a, 1, b"hello")?;
/// let mut text = [0u8; 16];
/// let status = b.context(0).recv(a_at_b, 1, &mut text)?;
/// assert_eq!(&text[..status.len], b"hello");
/// # Ok::<(), tagwire::Error>(())
/// ```
pub struct Endpoint<T = OneThread> {
    open: Open,
    address: Box<[u8]>,
    /// The only type that is `Sync` and can get here is `ManyThreads`, whose driver is shared. So
    /// every call on the driver meets its requirement.
    threads: PhantomData<T>,
}

/// Closes when it is dropped.
struct Open(Driver<Operations>, Reactor);

impl Open {
    fn close(&mut self) -> Result<()> {
        self.1.stop(&self.0);
        if self.0.is_inherited() {
            return Ok(());
        }
        // SAFETY: the borrow is exclusive.
        unsafe { self.0.with(Operations::begin_close) }?;
        self.0.close();
        // SAFETY: as above.
        unsafe { self.0.with(Operations::end_close) }
    }
}

impl Drop for Open {
    fn drop(&mut self) {
        self.1.stop(&self.0);
        // A peer may be waiting for what the panicking code would have done next.
        if !std::thread::panicking() {
            let _ = self.close();
        }
    }
}

impl Endpoint {
    /// Opens an endpoint with the settings of the environment.
    ///
    /// # Errors
    /// [`Error::Settings`] if a `TAGWIRE_*` variable is not valid, and those of
    /// [`open_with`](Self::open_with).
    pub fn open() -> Result<Self> {
        Self::open_with(&Settings::from_env()?)
    }

    /// Opens an endpoint with these settings.
    ///
    /// # Errors
    /// [`Error::Open`] if the host lacks what they name, or refuses what a transport needs.
    pub fn open_with(settings: &Settings) -> Result<Self> {
        Self::around(Engine::open(settings)?, settings)
    }

    pub(crate) fn around(engine: Engine, settings: &Settings) -> Result<Self> {
        let address = engine.address().into();
        let open = Open(Driver::new(Operations::new(engine), settings)?, Reactor::default());
        Ok(Self { open, address, threads: PhantomData })
    }

    /// Makes it one that threads and async tasks can use at once, at the cost of a lock in each call.
    ///
    /// ```
    /// let endpoint = tagwire::Endpoint::open()?.into_shared();
    /// let (world, me) = (endpoint.context(0), endpoint.add_peer(endpoint.address())?);
    /// std::thread::scope(|threads| {
    ///     threads.spawn(|| world.ssend(me, 1, &[7u8]));
    ///     world.recv(me, 1, &mut [0u8])
    /// })?;
    /// # Ok::<(), tagwire::Error>(())
    /// ```
    ///
    /// Without it, that does not compile:
    ///
    /// ```compile_fail,E0277
    /// let endpoint = tagwire::Endpoint::open().unwrap();
    /// std::thread::scope(|threads| drop(threads.spawn(|| endpoint.progress())));
    /// ```
    pub fn into_shared(self) -> Endpoint<ManyThreads> {
        let Self { mut open, address, .. } = self;
        open.0.share();
        Endpoint { open, address, threads: PhantomData }
    }
}

impl Endpoint<ManyThreads> {
    /// Follows a task's beginning to wait.
    pub(crate) fn attend_to_tasks(&self) -> Result<()> {
        self.open.1.attend(&self.open.0)
    }
}

impl<T> Endpoint<T> {
    /// What a peer needs to reach this endpoint: at most 240 opaque bytes, which carry a version.
    pub fn address(&self) -> &[u8] {
        &self.address
    }

    /// The same in [`NAME_LEN`](crate::NAME_LEN) bytes, for a runtime that has no room for more.
    /// [`add_peer`](Self::add_peer) takes it too, and the peer is asked for the rest on first use.
    ///
    /// # Errors
    /// [`Error::Address`] if the endpoint has neither `udp` nor `tcp` to be asked by, and its other
    /// transports do not fit.
    pub fn name(&self) -> Result<[u8; crate::NAME_LEN]> {
        self.with(|it| it.engine.name())
    }

    /// The peer with this address or name, which may be the endpoint's own. The same address always gives
    /// the same peer, also if its messages came first. Nothing is connected until it is used.
    ///
    /// # Errors
    /// [`Error::Address`] if the bytes are damaged or from another version, and
    /// [`Error::Unreachable`] if the two endpoints have no transport in common.
    pub fn add_peer(&self, address: &[u8]) -> Result<Peer> {
        self.with(|it| it.engine.add_peer(address).map(Peer))
    }

    /// The space of messages with this number. A message matches only receives of its own context.
    pub fn context(&self, id: u32) -> Context<'_, 'static, T> {
        Context::new(self, id)
    }

    /// All of the endpoint's messages, by their 64 match bits. Its sends take those in place of a
    /// tag, and its receives and probes take them or a [`Masked`](crate::Masked). They are the bits of
    /// the C API, and a [`context`](Self::context)'s messages have its number as their upper half.
    ///
    /// ```
    /// # let endpoint = tagwire::Endpoint::open()?;
    /// # let me = endpoint.add_peer(endpoint.address())?;
    /// let all = endpoint.match_bits();
    /// all.send(me, 0xabc0_0000_0000_0007, b"hello")?;
    /// let any_number = tagwire::Masked { bits: 0xabc << 52, ignore: 0xffff };
    /// assert_eq!(all.recv(me, any_number, &mut [0u8; 8])?.bits & 0xffff, 7);
    /// # Ok::<(), tagwire::Error>(())
    /// ```
    pub fn match_bits(&self) -> Context<'_, 'static, T, MatchBits> {
        Context::new(self, 0)
    }

    /// A buffer of `len` zeroes that this endpoint's peers on the host copy from and to with no
    /// system call, and that is registered with its RDMA ports. Making one is slow, so keep it.
    ///
    /// ```
    /// let endpoint = tagwire::Endpoint::open()?;
    /// let (world, me) = (endpoint.context(0), endpoint.add_peer(endpoint.address())?);
    /// let (mut data, mut room) = (endpoint.alloc(1 << 20)?, endpoint.alloc(2 << 20)?);
    /// data.fill(7);
    /// let mut send = world.isend(me, 1, data)?;
    /// world.recv(me, 1, &mut room[1 << 20..])?;
    /// send.wait()?;
    /// assert_eq!((room[0], room[1 << 20]), (0, 7));
    /// # Ok::<(), tagwire::Error>(())
    /// ```
    ///
    /// # Errors
    /// [`Error::Alloc`] beyond 4096 buffers at a time, or half of the host's memory in all, and
    /// in a forked child.
    pub fn alloc(&self, len: usize) -> Result<Memory> {
        // SAFETY: see `threads`.
        unsafe { self.open.0.alloc(len) }
    }

    /// What it has counted so far. The call takes time in proportion to the peers in use.
    ///
    /// ```
    /// let endpoint = tagwire::Endpoint::open()?;
    /// let (world, me) = (endpoint.context(0), endpoint.add_peer(endpoint.address())?);
    /// world.send(me, 1, b"hello")?;
    /// world.recv(me, 1, &mut [0u8; 8])?;
    /// let stats = endpoint.stats();
    /// assert_eq!((stats.sent, stats.received_bytes), (1, 5));
    /// # Ok::<(), tagwire::Error>(())
    /// ```
    pub fn stats(&self) -> Stats {
        self.with_even_if_closed(|it| it.engine.stats())
    }

    /// Moves messages along, and says whether anything happened. After a pause in the program's
    /// calls it goes on for as long as data keeps coming, up to 20 ms.
    pub fn progress(&self) -> bool {
        let polled = self.with(|it| {
            let worked = it.engine.progress();
            let is_behind = worked && it.engine.is_behind();
            it.collect();
            Ok((worked, is_behind))
        });
        let (worked, is_behind) = polled.unwrap_or_default();
        if is_behind {
            self.catch_up();
        }
        worked
    }

    #[inline(never)]
    fn catch_up(&self) {
        // SAFETY: see `threads`.
        if unsafe { self.open.0.catch_up() } {
            self.poll_once();
        }
    }

    /// The least that [`progress`](Self::progress) does: for waits, and for tests that stop a
    /// transfer halfway.
    #[doc(hidden)]
    pub fn poll_once(&self) -> bool {
        self.with(|it| Ok(it.progress())).unwrap_or(false)
    }

    /// A descriptor for an event loop to wait on, each time after [`arm`](Self::arm).
    ///
    /// # Errors
    /// [`Error::Open`] if the process is out of descriptors.
    pub fn descriptor(&self) -> Result<BorrowedFd<'_>> {
        // SAFETY: see `threads`. The descriptor is open for as long as the driver exists.
        unsafe { Ok(BorrowedFd::borrow_raw(self.open.0.descriptor()?)) }
    }

    /// Says whether it is safe to wait for the [`descriptor`](Self::descriptor) to be readable. If
    /// not, something has happened since the last call: test the requests, and call it again.
    ///
    /// ```
    /// # let endpoint = tagwire::Endpoint::open()?;
    /// # let me = endpoint.add_peer(endpoint.address())?;
    /// # endpoint.context(0).send(me, 0, &[1u8])?;
    /// # let wait_until_readable = |_| ();
    /// let descriptor = endpoint.descriptor()?;
    /// let mut request = endpoint.context(0).irecv(me, 0, vec![0u8])?;
    /// while request.test()?.is_none() {
    ///     if endpoint.arm() {
    ///         wait_until_readable(descriptor);
    ///     }
    /// }
    /// # Ok::<(), tagwire::Error>(())
    /// ```
    pub fn arm(&self) -> bool {
        // SAFETY: see `threads`.
        unsafe { self.open.0.arm() }
    }

    /// Waits until every send has left or failed, and closes. Receives that have not matched are
    /// cancelled, and the senders of messages that still wait for a receive are told so.
    ///
    /// # Errors
    /// The first failure of a request that was dropped unfinished.
    pub fn close(mut self) -> Result<()> {
        self.open.close()
    }

    #[inline(always)]
    fn with_even_if_closed<R>(&self, action: impl FnOnce(&mut Operations) -> R) -> R {
        // SAFETY: see `threads`.
        unsafe { self.open.0.with(action) }
    }

    /// Uses the engine, unless it is shut down.
    #[inline(always)]
    pub(crate) fn with<R>(&self, action: impl FnOnce(&mut Operations) -> Result<R>) -> Result<R> {
        self.with_even_if_closed(
            #[inline(always)]
            move |operations| match operations.engine.is_open() {
                true => action(operations),
                false => Err(Error::Closed),
            },
        )
    }

    /// See [`Driver::send_short`].
    #[inline(always)]
    pub(crate) fn send_short(&self, to: Peer, bits: u64, word: u32, data: &[u8]) -> bool {
        // SAFETY: see `threads`.
        unsafe { self.open.0.send_short(to.0, bits, word, data) }
    }

    /// Receives a small message with no operation, if it is about to come or is waiting.
    #[inline(always)]
    pub(crate) fn recv_now(&self, pattern: Pattern, target: &mut Target) -> Option<Found> {
        let (driver, mut found) = (&self.open.0, None);
        // SAFETY: see `threads`.
        unsafe {
            if !driver.recv_now(pattern, target, |it| found = Some(it)) {
                driver.recv_waiting(pattern, target, |it| found = Some(it));
            }
        }
        found
    }

    /// Whether this is a forked child.
    pub(crate) fn is_inherited(&self) -> bool {
        self.open.0.is_inherited()
    }

    /// Follows a poll that did not end a wait for what is `awaited`.
    #[inline(always)]
    pub(crate) fn idle(&self, waiter: &mut Waiter, awaited: impl FnOnce() -> Awaited) {
        let driver = &self.open.0;
        // SAFETY: see `threads`.
        unsafe {
            if driver.idle(waiter, Sleep::Soundly) && driver.is_asked() {
                driver.declare(|_| awaited());
            }
        }
    }

    /// Polls until `check` gives something, which takes what is `awaited`.
    #[inline(always)]
    pub(crate) fn wait_for<R>(
        &self,
        awaited: impl FnOnce() -> Awaited + Copy,
        mut check: impl FnMut(&mut Operations) -> Result<Option<R>>,
    ) -> Result<R> {
        let mut waiter = Waiter::default();
        loop {
            let found = self.with(|operations| match check(operations)? {
                None if operations.progress() => check(operations),
                found => Ok(found),
            })?;
            match found {
                Some(found) => return Ok(found),
                None => self.idle(&mut waiter, awaited),
            }
        }
    }

    /// Runs `body`, and returns only when no operation of the scope that it is given uses a buffer.
    pub(crate) fn scope<R>(&self, body: impl FnOnce(Scope) -> R) -> R {
        struct Leave<'a, T>(&'a Endpoint<T>, Scope);

        impl<T> Drop for Leave<'_, T> {
            fn drop(&mut self) {
                self.0.with_even_if_closed(|it| it.leave_scope(self.1));
            }
        }

        let scope = Leave(self, self.with_even_if_closed(Operations::enter_scope));
        let result = body(scope.1);
        // Both fail only on an engine that is shut down, and so uses no buffer.
        let _ = self.with(|it| {
            it.orphan_forgotten(scope.1);
            Ok(())
        });
        let _ =
            self.wait_for(Awaited::default, |it| Ok((!it.scope_is_busy(scope.1)).then_some(())));
        result
    }
}

impl<T> fmt::Debug for Endpoint<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Endpoint").finish_non_exhaustive()
    }
}
