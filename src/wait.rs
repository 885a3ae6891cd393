//! Waiting for several requests at once.

use crate::driver::Waiter;
use crate::engine::Awaited;
use crate::{OwnedRequest, Owner, Request, Result, Status};

mod sealed {
    use crate::driver::Waiter;
    use crate::engine::Awaited;
    use crate::{Result, Status};

    pub trait Sealed {
        /// Whether its result has been given.
        fn is_reported(&self) -> bool;
        /// The address of its endpoint.
        fn endpoint(&self) -> *const ();
        /// Its token, while it runs.
        fn token(&self) -> Option<u64>;
        /// Makes progress on its endpoint. With a waiter, that is one turn of waiting there.
        fn poll(&self, waiter: Option<(&mut Waiter, &dyn Fn() -> Awaited)>);
        /// Its result, waiting for that only if `block`.
        fn result(&mut self, block: bool) -> Option<Result<Status>>;
    }
}

/// A [`Request`], an [`OwnedRequest`] or a reference to one. Requests with different buffers can be
/// waited for together as `&mut dyn Wait`.
pub trait Wait: sealed::Sealed {}

impl<B: Send, T> Wait for Request<'_, B, T> {}
impl<B: Send, O: Owner> Wait for OwnedRequest<B, O> {}
impl<W: Wait + ?Sized> Wait for &mut W {}

impl<B: Send, T> sealed::Sealed for Request<'_, B, T> {
    fn is_reported(&self) -> bool {
        self.reported
    }

    fn endpoint(&self) -> *const () {
        std::ptr::from_ref(self.endpoint).cast()
    }

    fn token(&self) -> Option<u64> {
        self.progress.token()
    }

    fn poll(&self, waiter: Option<(&mut Waiter, &dyn Fn() -> Awaited)>) {
        if !self.endpoint.poll_once()
            && let Some((waiter, awaited)) = waiter
        {
            self.endpoint.idle(waiter, awaited);
        }
    }

    #[inline]
    fn result(&mut self, block: bool) -> Option<Result<Status>> {
        (block || self.has_ended()).then(|| self.wait())
    }
}

impl<B: Send, O: Owner> sealed::Sealed for OwnedRequest<B, O> {
    fn is_reported(&self) -> bool {
        self.request().is_reported()
    }

    fn endpoint(&self) -> *const () {
        self.request().endpoint()
    }

    fn token(&self) -> Option<u64> {
        self.request().token()
    }

    fn poll(&self, waiter: Option<(&mut Waiter, &dyn Fn() -> Awaited)>) {
        self.request().poll(waiter);
    }

    fn result(&mut self, block: bool) -> Option<Result<Status>> {
        self.request_mut().result(block)
    }
}

impl<W: Wait + ?Sized> sealed::Sealed for &mut W {
    fn is_reported(&self) -> bool {
        (**self).is_reported()
    }

    fn endpoint(&self) -> *const () {
        (**self).endpoint()
    }

    fn token(&self) -> Option<u64> {
        (**self).token()
    }

    fn poll(&self, waiter: Option<(&mut Waiter, &dyn Fn() -> Awaited)>) {
        (**self).poll(waiter);
    }

    fn result(&mut self, block: bool) -> Option<Result<Status>> {
        (**self).result(block)
    }
}

/// Waits for all `requests`. Each one's own result is then at hand from [`Request::wait`].
///
/// They may be of several endpoints, but such a wait polls and never sleeps.
///
/// ```
/// # let endpoint = tagwire::Endpoint::open()?;
/// # let (world, peer) = (endpoint.context(0), endpoint.add_peer(endpoint.address())?);
/// let mut receive = world.irecv(peer, 1, vec![0u32; 2])?;
/// let mut send = world.isend(peer, 1, &[4u32, 2])?;
/// tagwire::wait_all(&mut [&mut receive as &mut dyn tagwire::Wait, &mut send])?;
/// assert_eq!(receive.into_buffer(), [4, 2]);
/// # Ok::<(), tagwire::Error>(())
/// ```
///
/// # Errors
/// That of the first of them that failed.
pub fn wait_all(requests: &mut [impl Wait]) -> Result<()> {
    if !share_endpoint(requests.iter()) {
        while wait_any(requests).is_some() {}
    }
    let errors = requests.iter_mut().filter_map(|request| request.result(true)?.err());
    errors.reduce(|first, _| first).map_or(Ok(()), Err)
}

/// Waits for one of the `requests` whose result has not been given yet, and gives its index and
/// that result; `None` if none is left.
///
/// They may be of several endpoints, but such a wait polls and never sleeps.
pub fn wait_any(requests: &mut [impl Wait]) -> Option<(usize, Result<Status>)> {
    let (mut waiter, mut shared) = (Waiter::default(), None);
    loop {
        for (index, request) in requests.iter_mut().enumerate() {
            if !request.is_reported()
                && let Some(result) = request.result(false)
            {
                return Some((index, result));
            }
        }
        let pending = requests.iter().filter(|request| !request.is_reported());
        if *shared.get_or_insert_with(|| share_endpoint(pending.clone())) {
            let awaited = || Awaited::any(pending.clone().filter_map(|request| request.token()));
            pending.clone().next()?.poll(Some((&mut waiter, &awaited)));
        } else {
            // Asleep on one endpoint, it would miss the others' messages.
            pending.for_each(|request| request.poll(None));
            std::thread::yield_now();
        }
    }
}

fn share_endpoint<'a, W: Wait + 'a>(requests: impl Iterator<Item = &'a W>) -> bool {
    let mut endpoints = requests.map(W::endpoint);
    endpoints.next().is_none_or(|first| endpoints.all(|other| other == first))
}
