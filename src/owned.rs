//! A request that keeps its endpoint alive, and so borrows nothing.

use std::mem::{ManuallyDrop, MaybeUninit};
use std::rc::Rc;
use std::sync::Arc;
use std::task::{self, Poll};
use std::{fmt, ptr};

use crate::{Endpoint, Job, ManyThreads, Request, Result, Status};

mod sealed {
    /// A clone gives the same endpoint, which stays where it is for as long as any clone exists.
    pub trait Sealed {}
}

/// An `Rc` or `Arc` of an [`Endpoint`] or a [`Job`].
pub trait Owner: sealed::Sealed + Clone {
    /// [`OneThread`](crate::OneThread) or [`ManyThreads`].
    type Threads: 'static;

    #[doc(hidden)]
    fn owned_endpoint(&self) -> &Endpoint<Self::Threads>;
}

macro_rules! owners {
    ($($owner:ty: $endpoint:expr,)*) => {$(
        impl<T> sealed::Sealed for $owner {}

        impl<T: 'static> Owner for $owner {
            type Threads = T;

            fn owned_endpoint(&self) -> &Endpoint<T> {
                $endpoint(self)
            }
        }
    )*};
}

owners! {
    Rc<Endpoint<T>>: Rc::as_ref,
    Arc<Endpoint<T>>: Arc::as_ref,
    Rc<Job<T>>: Job::endpoint,
    Arc<Job<T>>: Job::endpoint,
}

/// A [`Request`] that shares the ownership of its endpoint, so that a struct can hold both, and a
/// task can take it along. The endpoint closes when its last owner is dropped.
///
/// ```
/// use std::rc::Rc;
/// use tagwire::{ANY_SOURCE, Endpoint, OwnedRequest};
///
/// struct Server {
///     endpoint: Rc<Endpoint>,
///     next: OwnedRequest<Vec<u8>, Rc<Endpoint>>,
/// }
///
/// let endpoint = Rc::new(Endpoint::open()?);
/// let next = OwnedRequest::start(&endpoint, |it| it.context(0).irecv(ANY_SOURCE, 1, vec![0; 2]))?;
/// let mut server = Server { endpoint, next };
///
/// let me = server.endpoint.add_peer(server.endpoint.address())?;
/// server.endpoint.context(0).send(me, 1, b"hi")?;
/// server.next.wait()?;
/// assert_eq!(server.next.into_buffer(), b"hi");
/// # Ok::<(), tagwire::Error>(())
/// ```
///
/// It goes to another thread only if its endpoint is [shared](Endpoint::into_shared):
///
/// ```compile_fail,E0277
/// let endpoint = std::sync::Arc::new(tagwire::Endpoint::open().unwrap());
/// let request = tagwire::OwnedRequest::start(&endpoint, |it| it.context(0).irecv(None, 1, vec![0u8]));
/// std::thread::spawn(move || drop(request));
/// ```
#[must_use = "dropping a receive cancels it, and dropping a send hides its result"]
pub struct OwnedRequest<B: Send + 'static, O: Owner = Arc<Endpoint<ManyThreads>>> {
    /// Always initialised, and valid only while `owner` is, so it is never handed out. The wrapper
    /// keeps a move from asserting that the endpoint outlives the call that it is moved into.
    request: MaybeUninit<Request<'static, B, O::Threads>>,
    owner: O,
}

impl<B: Send + 'static, O: Owner> OwnedRequest<B, O> {
    /// Has `start` begin a send or receive on the owner's endpoint.
    ///
    /// A request of any other endpoint that could close first does not compile:
    ///
    /// ```compile_fail,E0597
    /// let owner = std::rc::Rc::new(tagwire::Endpoint::open().unwrap());
    /// let other = tagwire::Endpoint::open().unwrap();
    /// let borrowed = &other;
    /// tagwire::OwnedRequest::start(&owner, move |_| borrowed.context(0).irecv(None, 1, vec![0u8]));
    /// ```
    ///
    /// # Errors
    /// That of `start`.
    pub fn start(
        owner: &O,
        start: impl FnOnce(&Endpoint<O::Threads>) -> Result<Request<'_, B, O::Threads>>,
    ) -> Result<Self> {
        let owner = owner.clone();
        // SAFETY: `start` works for any lifetime, so only its result keeps the reference. That is
        // dropped before `owner`.
        let endpoint = unsafe { &*ptr::from_ref(owner.owned_endpoint()) };
        Ok(Self { request: MaybeUninit::new(start(endpoint)?), owner })
    }

    /// What it shares its endpoint through.
    pub fn owner(&self) -> &O {
        &self.owner
    }

    pub(crate) fn request(&self) -> &Request<'static, B, O::Threads> {
        // SAFETY: see the field.
        unsafe { self.request.assume_init_ref() }
    }

    pub(crate) fn request_mut(&mut self) -> &mut Request<'static, B, O::Threads> {
        // SAFETY: see the field.
        unsafe { self.request.assume_init_mut() }
    }

    /// See [`Request::wait`].
    ///
    /// # Errors
    /// The same.
    pub fn wait(&mut self) -> Result<Status> {
        self.request_mut().wait()
    }

    /// See [`Request::test`].
    ///
    /// # Errors
    /// The same.
    pub fn test(&mut self) -> Result<Option<Status>> {
        self.request_mut().test()
    }

    /// See [`Request::cancel`].
    pub fn cancel(&mut self) -> bool {
        self.request_mut().cancel()
    }

    /// See [`Request::into_buffer`].
    pub fn into_buffer(self) -> B {
        let this = ManuallyDrop::new(self);
        // SAFETY: each field is moved out once, and the owner is dropped last.
        let (_owner, request) =
            unsafe { (ptr::read(&this.owner), this.request.assume_init_read()) };
        request.into_buffer()
    }
}

impl<B: Send + 'static, O: Owner<Threads = ManyThreads>> OwnedRequest<B, O> {
    /// See [`Request::wait_async`].
    ///
    /// # Errors
    /// The same.
    pub async fn wait_async(&mut self) -> Result<Status> {
        self.request_mut().wait_async().await
    }

    /// See [`Request::poll_wait`].
    pub fn poll_wait(&mut self, task: &mut task::Context<'_>) -> Poll<Result<Status>> {
        self.request_mut().poll_wait(task)
    }
}

impl<B: Send + 'static, O: Owner> Drop for OwnedRequest<B, O> {
    fn drop(&mut self) {
        // SAFETY: it is initialised, and `owner` is dropped after this.
        unsafe { self.request.assume_init_drop() };
    }
}

impl<B: Send + 'static, O: Owner> fmt::Debug for OwnedRequest<B, O> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("OwnedRequest").finish_non_exhaustive()
    }
}
