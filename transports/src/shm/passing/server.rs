//! The owner's end: it answers each connection once, and closes it.

use std::io::{self, ErrorKind};
use std::os::fd::BorrowedFd;

use zerocopy::IntoBytes;

use super::{BATCH, Ready, Request, Socket, Sockets, Status};
use crate::fork::CloseOnFork;
use crate::shm::address::Address;
use crate::shm::spares::Opened;

/// The most connections that are kept until their requests come. Beyond it the oldest is closed,
/// and its peer connects again.
const MOST_WAITING: usize = 64;

pub struct Server {
    /// `None` once the endpoint has shut down.
    listener: Option<CloseOnFork<Socket>>,
    password: u64,
    /// Whether connections may be queued that no event will tell of.
    is_behind: bool,
    waiting: Vec<Opened<Socket>>,
}

impl Server {
    pub fn new(address: &Address, sockets: &Sockets) -> io::Result<Self> {
        let listener = CloseOnFork::open(|| Socket::listen(address.name()))?;
        sockets.watch(&listener)?;
        let (listener, password) = (Some(listener), address.password());
        Ok(Self { listener, password, is_behind: false, waiting: Vec::new() })
    }

    /// Whether `serve` is due without an event.
    pub fn is_behind(&self) -> bool {
        self.is_behind
    }

    /// Answers the requests that have come, with the segment's file or the heap's.
    pub fn serve(&mut self, sockets: &Sockets, ready: &Ready, files: [Option<BorrowedFd>; 2]) {
        let Self { listener: Some(listener), password, is_behind, waiting } = self else { return };
        waiting
            .retain(|connection| !(ready.has(connection) && answer(connection, *password, files)));
        *is_behind |= ready.has(listener);
        for _ in 0..BATCH * usize::from(*is_behind) {
            let connection = match sockets.spares.open_if(waiting.is_empty(), || listener.accept())
            {
                Ok(connection) => connection,
                Err(error) => return *is_behind = error.kind() != ErrorKind::WouldBlock,
            };
            if connection.peer().is_ok_and(|peer| sockets.trusts(peer))
                && !answer(&connection, *password, files)
                && sockets.watch(&connection).is_ok()
            {
                if waiting.len() == MOST_WAITING {
                    waiting.remove(0).hang_up();
                }
                waiting.push(connection);
            } else {
                connection.hang_up();
            }
        }
    }

    /// Ends every connection, and refuses all later ones.
    pub fn close(&mut self) {
        self.waiting.drain(..).for_each(|connection| connection.hang_up());
        (self.listener, self.is_behind) = (None, false);
    }
}

/// False if the request has yet to come.
fn answer(connection: &Socket, password: u64, files: [Option<BorrowedFd>; 2]) -> bool {
    let mut request = Request::default();
    let file = match connection.receive(request.as_mut_bytes()) {
        Err(error) if error.kind() == ErrorKind::WouldBlock => return false,
        Ok(len) if len == size_of::<Request>() && request.password == password => {
            files[usize::from(request.is_for_heap != 0)].ok_or(libc::ENOENT)
        }
        _ => Err(libc::EACCES),
    };
    let send = |status: Status, file| connection.send(status.as_bytes(), file);
    let errno = |error: io::Error| error.raw_os_error().unwrap_or(libc::EIO);
    if let Err(status) = file.and_then(|file| send(0, Some(file)).map_err(errno)) {
        let _ = send(status, None);
    }
    connection.hang_up();
    true
}
