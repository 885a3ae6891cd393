//! The contract between a transport that pins user memory and the cache that keeps it pinned.
//!
//! The transport owns the device and lends it to each call as a [`Registrar`], always the same one.
//! Every [`Pin`] goes back through [`PinCache::release`], once the device is done with it.
//!
//! A buffer is pinned whole or in chunks, as [`PinCache::lookup`] advises. A new one goes in
//! chunks, so that pinning overlaps the transfer. When it comes again it is found in
//! [`Lookup::Pieces`]; acquiring it whole then replaces the chunks, and from there on it is one
//! hit. A buffer that is used only once is thus never registered twice.

use std::io;

/// Up to this size, copying a buffer is taken to be quicker than registering it for one transfer.
pub const COPIED_IF_UNCACHED: usize = 1 << 20;

/// Bytes of this process's address space.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Span {
    /// The address of the first byte.
    pub start: usize,
    /// How many bytes. An empty span cannot be pinned.
    pub len: usize,
}

impl Span {
    /// The span of a buffer.
    pub fn new(data: *const u8, len: usize) -> Self {
        Self { start: data.expose_provenance(), len }
    }
}

/// What the device may do with pinned bytes. It may always read them; no peer ever writes them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Access {
    /// Nothing more: the source of a send. Works on read-only mappings.
    LocalRead,
    /// Write them: the target of a receive or of an RDMA read.
    LocalWrite,
    /// Let a peer read them. Works on read-only mappings.
    RemoteRead,
}

/// What work requests quote, along with the bytes' own virtual addresses.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Keys {
    /// For this process's work requests.
    pub local: u32,
    /// For a peer's; of use only with [`Access::RemoteRead`].
    pub remote: u32,
}

/// One registration with a device.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Region {
    /// The registrar's own name for it.
    pub id: u64,
    /// Its keys.
    pub keys: Keys,
}

/// The device's side: makes and ends registrations.
pub trait Registrar {
    /// Pins the pages under `span` and grants `access` to exactly its bytes. Pairs with
    /// `deregister`. An error of kind [`io::ErrorKind::OutOfMemory`] (`ENOMEM`, which is how the
    /// memlock limit shows) or [`io::ErrorKind::WouldBlock`] (`EAGAIN`) says that ending other
    /// registrations could help.
    fn register(&mut self, span: Span, access: Access) -> io::Result<Region>;

    /// Ends a registration. Its memory may have been unmapped since.
    fn deregister(&mut self, region: Region);
}

/// One use of a registration, which lasts at least until this is released.
#[derive(Debug, PartialEq, Eq)]
#[must_use = "a pin that is not released keeps its pages pinned"]
pub struct Pin {
    /// The cache's own name for the registration.
    pub entry: u32,
    /// Valid for every byte that was asked for.
    pub keys: Keys,
}

/// What a cache holds of a span.
#[derive(Debug, PartialEq, Eq)]
#[must_use = "a hit holds a pin"]
pub enum Lookup {
    /// One registration covers it. Pairs with [`PinCache::release`].
    Hit(Pin),
    /// Several cover it together, so it is being reused: acquire it whole.
    Pieces,
    /// Some of it is new.
    Miss,
}

/// Why a span was not pinned.
#[derive(Debug, thiserror::Error)]
pub enum PinError {
    /// Pins in use hold the room that it needs. The only error that waiting can cure.
    #[error("transfers in progress hold all the memory that may be pinned")]
    Busy,
    /// It would not fit even alone. Smaller chunks may.
    #[error("pinning {need} bytes would exceed the pin budget of {budget}")]
    OverBudget {
        /// The size of the pages under the span.
        need: usize,
        /// The cache's budget.
        budget: usize,
    },
    /// The device refused it, and no release would change that. Copy instead.
    #[error("the memory could not be registered: {0}")]
    Refused(io::Error),
}

/// A cache's counts since it was made.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct PinStats {
    /// Pins served from an existing registration.
    pub hits: u64,
    /// Pins that took a new registration.
    pub misses: u64,
    /// Those of the misses that could not be kept, because their memory cannot be watched.
    pub uncached: u64,
    /// Idle registrations ended to make room.
    pub evictions: u64,
    /// Registrations given up because their memory was, or may have been, unmapped or discarded.
    pub invalidations: u64,
    /// The size of the pages pinned now. As for the memlock limit, a page counts once for each
    /// registration that holds it.
    pub pinned_bytes: usize,
}

/// The cache's side. A pin always refers to the pages that its span had when it was handed out.
pub trait PinCache: Send {
    /// Pins `span`, registering it if need be. Pairs with `release`.
    fn acquire(
        &mut self,
        device: &mut dyn Registrar,
        span: Span,
        access: Access,
    ) -> Result<Pin, PinError>;

    /// Pins `span` only if that takes no new registration.
    fn lookup(&mut self, device: &mut dyn Registrar, span: Span, access: Access) -> Lookup;

    /// Whether `lookup` is likely to hit. It takes no system call.
    fn may_hit(&self, span: Span, access: Access) -> bool;

    /// Whether a registration of `span` is likely to stay for the next use.
    fn may_keep(&mut self, span: Span) -> bool;

    /// Ends one use. The registration may stay for the next.
    fn release(&mut self, device: &mut dyn Registrar, pin: Pin);

    /// The most that is ever pinned at once, in bytes of whole pages.
    fn budget(&self) -> usize;

    /// Ends idle registrations whose memory is gone, so that the system gets their pages back.
    /// Cheap enough for every poll: no system call, lock or allocation when nothing was unmapped.
    fn collect(&mut self, device: &mut dyn Registrar);

    /// Ends every idle registration now, and each of the others at its last release.
    fn clear(&mut self, device: &mut dyn Registrar);

    /// The counts so far.
    fn stats(&self) -> PinStats;
}
