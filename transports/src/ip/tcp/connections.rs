//! The open sockets, the epoll set that watches them, and how far each has got in the two streams.

use std::io::{self, IoSlice};
use std::net::{Shutdown, TcpListener};
use std::ops::{Index, IndexMut};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};

use nix::errno::Errno;
use nix::sys::epoll::{Epoll, EpollCreateFlags, EpollEvent, EpollFlags};
use slab::Slab;

use super::outgoing::Outgoing;
use super::socket::{self, Socket};
use crate::fork::CloseOnFork;
use crate::reliable::Nanos;

/// What a connection carries until it is answered. Any socket buffer takes that, read or not.
const UNANSWERED_BYTES: u64 = 32 << 10;
const PIECES: usize = 16;
/// What the listener's events have in place of a connection's key.
pub const LISTENER: u64 = u64::MAX;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// It was accepted, and has not presented this endpoint's identity yet.
    Stranger,
    /// This endpoint has dialled the peer in this slot, and has no answer yet.
    Dialled(u32),
    /// It is the one that carries that peer.
    Carrier(u32),
}

/// Of two connections between the same endpoints, both keep the greater.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Rank {
    pub generation: u32,
    pub is_from_lower_id: bool,
    pub preference: std::cmp::Reverse<u8>,
}

pub struct Connection {
    pub socket: Socket,
    role: Role,
    pub rank: Rank,
    /// When it got its role.
    pub since: Nanos,
    /// What has come of the peer's hello, and what has yet to go of ours.
    pub hello_in: Vec<u8>,
    hello_out: Vec<u8>,
    /// Its positions in the peer's stream and in ours.
    pub read: u64,
    pub written: u64,
    /// How far it may write until it is a carrier.
    limit: u64,
    pub is_established: bool,
    /// The error that a write has taken from the socket, and so a read will not find.
    pub error: Option<Errno>,
    awaits_room: bool,
}

impl Connection {
    #[inline]
    pub fn role(&self) -> Role {
        self.role
    }

    /// Sets what it sends: a hello, and our stream from this position on.
    pub fn begin(&mut self, hello: Vec<u8>, start: u64) {
        (self.hello_out, self.written, self.limit) = (hello, start, start + UNANSWERED_BYTES);
    }

    /// Writes once, and says whether it has more to write.
    #[inline]
    pub fn write(&mut self, outgoing: &Outgoing) -> bool {
        let is_carrier = matches!(self.role, Role::Carrier(_));
        let end = if is_carrier { outgoing.end() } else { outgoing.end().min(self.limit) };
        let has_more =
            |it: &Self| it.error.is_none() && (it.written < end || !it.hello_out.is_empty());
        if !has_more(self) {
            return false;
        }
        let (mut pieces, mut count) = ([IoSlice::new(&self.hello_out); PIECES], 0);
        count += usize::from(!self.hello_out.is_empty());
        let mut left = end.saturating_sub(self.written) as usize;
        for bytes in outgoing.from(self.written).take(PIECES - 1) {
            if left == 0 {
                break;
            }
            pieces[count] = IoSlice::new(&bytes[..bytes.len().min(left)]);
            (left, count) = (left - pieces[count].len(), count + 1);
        }
        match socket::write(&self.socket, &pieces[..count]) {
            Ok(len) => {
                let of_hello = len.min(self.hello_out.len());
                self.hello_out.drain(..of_hello);
                self.written += (len - of_hello) as u64;
                self.is_established = true;
            }
            Err(Errno::EAGAIN | Errno::EINTR | Errno::ENOBUFS | Errno::ENOMEM) => {}
            Err(error) => self.error = Some(error),
        }
        has_more(self)
    }

    /// Whether the kernel has all of the stream.
    pub fn has_written(&self, outgoing: &Outgoing) -> bool {
        self.hello_out.is_empty() && self.written == outgoing.end()
    }
}

/// Lets a forked child close an epoll set, so that it cannot change its parent's.
struct Watcher(Epoll);

impl AsRawFd for Watcher {
    fn as_raw_fd(&self) -> std::os::fd::RawFd {
        self.0.0.as_raw_fd()
    }
}

pub struct Connections {
    table: Slab<Connection>,
    watcher: CloseOnFork<Watcher>,
    /// `None` once it is shut down.
    pub listener: Option<CloseOnFork<TcpListener>>,
    /// How many are strangers, dialled, and carriers.
    counts: [usize; 3],
}

fn place(role: Role) -> usize {
    match role {
        Role::Stranger => 0,
        Role::Dialled(_) => 1,
        Role::Carrier(_) => 2,
    }
}

impl Connections {
    pub fn new(listener: CloseOnFork<TcpListener>) -> io::Result<Self> {
        let watcher =
            CloseOnFork::open(|| Epoll::new(EpollCreateFlags::EPOLL_CLOEXEC).map(Watcher))?;
        watcher.0.add(&*listener, EpollEvent::new(EpollFlags::EPOLLIN, LISTENER))?;
        Ok(Self { table: Slab::new(), watcher, listener: Some(listener), counts: [0; 3] })
    }

    pub fn descriptor(&self) -> BorrowedFd<'_> {
        self.watcher.0.0.as_fd()
    }

    #[inline]
    pub fn ready<'a>(&self, room: &'a mut [EpollEvent]) -> &'a [EpollEvent] {
        let count = self.watcher.0.wait(room, 0u8).unwrap_or(0);
        &room[..count]
    }

    /// Says whether connections that wait to be accepted are events.
    pub fn watch_listener(&self, on: bool) {
        let flags = if on { EpollFlags::EPOLLIN } else { EpollFlags::empty() };
        if let Some(listener) = &self.listener {
            let _ = self.watcher.0.modify(&**listener, &mut EpollEvent::new(flags, LISTENER));
        }
    }

    pub fn add(&mut self, socket: Socket, role: Role, now: Nanos) -> nix::Result<usize> {
        let entry = self.table.vacant_entry();
        let key = entry.key();
        (self.watcher.0.add(&*socket, EpollEvent::new(EpollFlags::EPOLLIN, key as u64)))
            .inspect_err(|_| socket::reset_on_close(&socket))?;
        let (rank, hello_in, hello_out, read, written, limit) = Default::default();
        entry.insert(Connection {
            socket,
            role,
            rank,
            since: now,
            hello_in,
            hello_out,
            read,
            written,
            limit,
            is_established: role == Role::Stranger,
            error: None,
            awaits_room: false,
        });
        self.counts[place(role)] += 1;
        Ok(key)
    }

    pub fn make_carrier(&mut self, key: usize, slot: u32, now: Nanos) {
        let connection = &mut self.table[key];
        self.counts[place(connection.role)] -= 1;
        (connection.role, connection.since) = (Role::Carrier(slot), now);
        self.counts[place(connection.role)] += 1;
    }

    /// Says whether room to write on it is an event.
    #[inline]
    pub fn await_room(&mut self, key: usize, on: bool) {
        let connection = &mut self.table[key];
        if std::mem::replace(&mut connection.awaits_room, on) != on {
            let flags =
                EpollFlags::EPOLLIN | if on { EpollFlags::EPOLLOUT } else { EpollFlags::empty() };
            let _ =
                self.watcher.0.modify(&*connection.socket, &mut EpollEvent::new(flags, key as u64));
        }
    }

    fn remove(&mut self, key: usize) -> Socket {
        let Connection { socket, role, .. } = self.table.remove(key);
        self.counts[place(role)] -= 1;
        let _ = self.watcher.0.delete(&*socket);
        socket
    }

    /// Drops one, and what it has not sent. Its peer may connect again.
    pub fn reset(&mut self, key: usize) {
        socket::reset_on_close(&self.remove(key));
    }

    /// Closes one after what it has written, which has to be a last word.
    pub fn close(&mut self, key: usize) {
        let _ = self.remove(key).shutdown(Shutdown::Write);
    }

    /// How many have a role of this kind.
    #[inline]
    pub fn count(&self, role: Role) -> usize {
        self.counts[place(role)]
    }

    #[inline]
    pub fn len(&self) -> usize {
        self.table.len()
    }

    /// Whether this is the only one, and has nothing to write.
    #[inline]
    pub fn is_lone_reader(&self, key: usize) -> bool {
        self.table.len() == 1 && self.table.get(key).is_some_and(|it| !it.awaits_room)
    }

    #[inline]
    pub fn get(&self, key: usize) -> Option<&Connection> {
        self.table.get(key)
    }

    /// Those that have a role of this kind.
    pub fn with(&self, role: Role) -> impl Iterator<Item = (usize, &Connection)> + Clone {
        self.table.iter().filter(move |(_, it)| place(it.role) == place(role))
    }
}

impl Index<usize> for Connections {
    type Output = Connection;

    #[inline]
    fn index(&self, key: usize) -> &Connection {
        &self.table[key]
    }
}

impl IndexMut<usize> for Connections {
    #[inline]
    fn index_mut(&mut self, key: usize) -> &mut Connection {
        &mut self.table[key]
    }
}
