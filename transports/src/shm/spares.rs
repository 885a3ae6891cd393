//! Descriptors that are kept only to be closed, so that an endpoint can go on making contacts and
//! waking peers when its process has used up all the others.

use std::io;
use std::ops::Deref;
use std::os::unix::net::UnixDatagram;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

/// One for a request of ours, one for a peer's, and one for whatever is closed at once.
const SPARES: usize = 3;

pub(super) fn is_out_of_descriptors(error: &io::Error) -> bool {
    matches!(error.raw_os_error(), Some(libc::EMFILE | libc::ENFILE))
}

#[derive(Default)]
struct Pool {
    kept: Vec<UnixDatagram>,
    lent: usize,
}

#[derive(Clone, Default)]
pub(super) struct Spares(Arc<Mutex<Pool>>);

impl Spares {
    fn pool(&self) -> MutexGuard<'_, Pool> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Takes those that are missing, if it can. Another thread may get one that has been closed.
    pub fn replenish(&self) {
        let mut pool = self.pool();
        let missing = SPARES - pool.kept.len() - pool.lent;
        pool.kept.extend((0..missing).map_while(|_| UnixDatagram::unbound().ok()));
    }

    /// Has `open` make one descriptor, in the place of a spare if there is no other.
    pub fn open<T>(&self, open: impl FnMut() -> io::Result<T>) -> io::Result<Opened<T>> {
        self.open_if(true, open)
    }

    /// The same, with no spare unless one `may_be_taken`.
    pub fn open_if<T>(
        &self,
        may_be_taken: bool,
        mut open: impl FnMut() -> io::Result<T>,
    ) -> io::Result<Opened<T>> {
        match open() {
            Err(error) if may_be_taken && is_out_of_descriptors(&error) => {
                let loan = self.lend().ok_or(error)?;
                Ok(Opened { value: open()?, _loan: Some(loan) })
            }
            result => result.map(|value| Opened { value, _loan: None }),
        }
    }

    fn lend(&self) -> Option<Loan> {
        let mut pool = self.pool();
        pool.kept.pop()?;
        pool.lent += 1;
        Some(Loan(self.clone()))
    }
}

struct Loan(Spares);

impl Drop for Loan {
    fn drop(&mut self) {
        self.0.pool().lent -= 1;
        self.0.replenish();
    }
}

/// Something that has a descriptor. A spare that made room for it comes back when it is dropped.
pub(super) struct Opened<T> {
    value: T,
    _loan: Option<Loan>,
}

impl<T> Deref for Opened<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.value
    }
}
