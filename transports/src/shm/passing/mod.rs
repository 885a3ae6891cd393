//! Passing a segment's or a heap's descriptor to a peer that cannot open it through `/proc`.
//!
//! The peer connects to the owner's socket and sends a [`Request`] (`client`). When the owner next
//! polls, it answers on that connection (`server`). The kernel queues the connection meanwhile, and
//! ends it if the owner does.
//!
//! Anyone can list the socket's name, and take it once it is free. So each side first asks the
//! kernel who the other is, and goes on only with a process of its own user, group and PID
//! namespace. The request must also have the password that only the owner's address gives.

mod client;
mod server;
mod socket;
#[cfg(test)]
mod tests;

use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};

use nix::poll::{PollFd, PollFlags, poll};
use nix::sys::epoll::{Epoll, EpollCreateFlags, EpollEvent, EpollFlags};
use nix::sys::socket::UnixCredentials;
use nix::unistd::{getegid, geteuid};
use zerocopy::{FromBytes, Immutable, IntoBytes};

pub(super) use self::client::{Answer, Client, Failure};
pub(super) use self::server::Server;
use self::socket::Socket;
use super::process;
use super::spares::Spares;

/// How many connections are dealt with at a time.
const BATCH: usize = 32;

/// One of an endpoint's two files.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Wanted {
    Segment,
    /// For a window at this offset.
    Heap(u64),
}

#[derive(Default, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Request {
    password: u64,
    /// Zero for the segment.
    is_for_heap: u64,
}

/// Zero with a file, and otherwise the error that kept the owner from sending it.
type Status = i32;

fn own_ids() -> (u32, u32) {
    (geteuid().as_raw(), getegid().as_raw())
}

/// What both ends use.
pub(super) struct Sockets {
    epoll: Epoll,
    pub spares: Spares,
    /// What peers see of the listener, even if the process has changed its user since.
    first_ids: (u32, u32),
}

impl Sockets {
    pub fn new(spares: Spares) -> io::Result<Self> {
        Ok(Self {
            epoll: Epoll::new(EpollCreateFlags::EPOLL_CLOEXEC)?,
            spares,
            first_ids: own_ids(),
        })
    }

    /// It is readable from when a request or an answer comes until `ready` has told of that.
    pub fn descriptor(&self) -> BorrowedFd<'_> {
        self.epoll.0.as_fd()
    }

    pub fn has_news(&self) -> bool {
        poll(&mut [PollFd::new(self.descriptor(), PollFlags::POLLIN)], 0u8) != Ok(0)
    }

    /// The sockets that something has come to, each told of once.
    pub fn ready(&self) -> Ready {
        let mut events = [EpollEvent::empty(); BATCH];
        let count = self.epoll.wait(&mut events, 0u8).unwrap_or(0);
        Ready { events, count }
    }

    fn watch(&self, socket: &Socket) -> io::Result<()> {
        let flags = EpollFlags::EPOLLIN | EpollFlags::EPOLLET;
        Ok(self.epoll.add(socket, EpollEvent::new(flags, socket.as_raw_fd() as u64))?)
    }

    /// A user namespace shows all the ids that it lacks as one, which may be this process's too.
    /// It is then the right to signal that tells users apart.
    fn trusts(&self, peer: UnixCredentials) -> bool {
        [self.first_ids, own_ids()].contains(&(peer.uid(), peer.gid()))
            && peer.pid() > 0
            && !process::is_foreign(peer.pid() as u32)
            // Whose it was can no longer be asked.
            && !process::is_gone(peer.pid() as u32)
    }
}

pub(super) struct Ready {
    events: [EpollEvent; BATCH],
    count: usize,
}

impl Ready {
    pub fn any(&self) -> bool {
        self.count > 0
    }

    fn has(&self, socket: &Socket) -> bool {
        self.events[..self.count].iter().any(|event| event.data() == socket.as_raw_fd() as u64)
    }
}
