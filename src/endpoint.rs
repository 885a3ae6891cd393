//! An endpoint: the engine behind a safe, shared handle.

use std::cell::RefCell;
use std::fmt;

use crate::engine::{Backoff, Engine};
use crate::operations::{Depth, Operations};
use crate::{Context, Peer, Result, Settings};

/// One participant's end of all its conversations.
///
/// It can move between threads, and is used by one at a time. Messages move only during its calls.
/// Dropping it closes it.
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
pub struct Endpoint {
    operations: RefCell<Operations>,
    address: Box<[u8]>,
}

/// Shuts the engine down unless it is forgotten. A panic would otherwise free the buffer of a
/// blocking call while the engine still has it.
struct ShutDownOnUnwind<'a>(&'a mut Operations);

impl Drop for ShutDownOnUnwind<'_> {
    fn drop(&mut self) {
        self.0.engine.shut_down();
    }
}

impl Endpoint {
    /// Opens an endpoint with the settings of the environment.
    pub fn open() -> Result<Self> {
        Self::open_with(&Settings::from_env()?)
    }

    /// Opens an endpoint with these settings.
    pub fn open_with(settings: &Settings) -> Result<Self> {
        Engine::open(settings).map(Self::new)
    }

    pub(crate) fn new(engine: Engine) -> Self {
        Self { address: engine.address().into(), operations: RefCell::new(Operations::new(engine)) }
    }

    /// What a peer needs to reach this endpoint: at most 120 opaque bytes, which carry a version.
    pub fn address(&self) -> &[u8] {
        &self.address
    }

    /// The peer with this address, which may be the endpoint's own. The same address always gives
    /// the same peer, also if its messages came first. Nothing is connected until it is used.
    pub fn add_peer(&self, address: &[u8]) -> Result<Peer> {
        self.with(|it| it.engine.add_peer(address).map(Peer))
    }

    /// The space of messages with this number. A message matches only receives of its own context.
    pub fn context(&self, id: u32) -> Context<'_, 'static> {
        Context::new(self, id)
    }

    /// Moves messages along without waiting, and says whether anything happened.
    pub fn progress(&self) -> bool {
        self.with(|it| Ok(it.progress())).unwrap_or(false)
    }

    /// Waits until every send has left or failed, and closes. Receives that have not matched are
    /// cancelled, and the senders of messages that still wait for a receive are told so.
    ///
    /// # Errors
    /// The first failure of a request that was dropped unfinished.
    pub fn close(mut self) -> Result<()> {
        self.operations.get_mut().close()
    }

    /// Uses the engine, unless it is shut down.
    #[inline(always)]
    pub(crate) fn with<T>(&self, action: impl FnOnce(&mut Operations) -> Result<T>) -> Result<T> {
        let mut operations = self.operations.borrow_mut();
        operations.engine.check_open()?;
        let guard = ShutDownOnUnwind(&mut operations);
        let result = action(guard.0);
        std::mem::forget(guard);
        result
    }

    /// Polls until `check` gives something.
    #[inline(always)]
    pub(crate) fn wait_for<T>(
        &self,
        mut check: impl FnMut(&mut Operations) -> Result<Option<T>>,
    ) -> Result<T> {
        self.with(|operations| {
            let mut backoff = Backoff::default();
            loop {
                if let Some(found) = check(operations)? {
                    return Ok(found);
                }
                backoff.after(operations.progress());
            }
        })
    }

    /// Runs `body`, and returns only when no operation of the scope that it is given uses a buffer.
    pub(crate) fn scope<R>(&self, body: impl FnOnce(Depth) -> R) -> R {
        struct Leave<'a>(&'a Endpoint, Depth);

        impl Drop for Leave<'_> {
            fn drop(&mut self) {
                self.0.operations.borrow_mut().leave_scope(self.1);
            }
        }

        let scope = Leave(self, self.operations.borrow_mut().enter_scope());
        let result = body(scope.1);
        // Both fail only on an engine that is shut down, and so uses no buffer.
        let _ = self.with(|it| {
            it.orphan_forgotten(scope.1);
            Ok(())
        });
        let _ = self.wait_for(|it| Ok((!it.scope_is_busy(scope.1)).then_some(())));
        result
    }
}

impl Drop for Endpoint {
    fn drop(&mut self) {
        // A peer may be waiting for what the panicking code would have done next.
        if !std::thread::panicking() {
            let _ = self.operations.get_mut().close();
        }
    }
}

impl fmt::Debug for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Endpoint").finish_non_exhaustive()
    }
}
