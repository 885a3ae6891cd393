//! The sockets on which descriptors are passed. No call blocks, or raises a signal.

use std::fs::File;
use std::io::{self, IoSlice, IoSliceMut};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd, RawFd};

use nix::sys::socket::{
    self, AddressFamily, Backlog, ControlMessage, ControlMessageOwned, MsgFlags, SockFlag,
    SockType, UnixAddr, UnixCredentials, sockopt,
};

use crate::shm::address::Name;

const FLAGS: SockFlag = SockFlag::SOCK_CLOEXEC.union(SockFlag::SOCK_NONBLOCK);

fn address(name: Name) -> nix::Result<UnixAddr> {
    UnixAddr::new_abstract(format!("{name}-memory").as_bytes())
}

pub struct Socket(OwnedFd);

impl Socket {
    fn new() -> nix::Result<Self> {
        socket::socket(AddressFamily::Unix, SockType::SeqPacket, FLAGS, None).map(Self)
    }

    pub fn listen(name: Name) -> io::Result<Self> {
        let listener = Self::new()?;
        socket::bind(listener.as_raw_fd(), &address(name)?)?;
        socket::listen(&listener.0, Backlog::MAXALLOWABLE)?;
        Ok(listener)
    }

    /// The listener need not be running.
    pub fn connect(name: Name) -> io::Result<Self> {
        let connection = Self::new()?;
        socket::connect(connection.as_raw_fd(), &address(name)?)?;
        Ok(connection)
    }

    pub fn accept(&self) -> io::Result<Self> {
        let connection = socket::accept4(self.as_raw_fd(), FLAGS)?;
        // SAFETY: the call has just opened it.
        Ok(Self(unsafe { OwnedFd::from_raw_fd(connection) }))
    }

    /// Who has listened or connected at the other end, in the numbers of our namespaces.
    pub fn peer(&self) -> io::Result<UnixCredentials> {
        Ok(socket::getsockopt(&self.0, sockopt::PeerCredentials)?)
    }

    pub fn send(&self, bytes: &[u8], file: Option<BorrowedFd>) -> io::Result<()> {
        let files = file.map(|file| [file.as_raw_fd()]);
        let rights = files.as_ref().map(|files| ControlMessage::ScmRights(files));
        let (bytes, flags) = ([IoSlice::new(bytes)], MsgFlags::MSG_NOSIGNAL);
        socket::sendmsg::<()>(self.as_raw_fd(), &bytes, rights.as_slice(), flags, None)?;
        Ok(())
    }

    /// Takes a message without any file, and says how long it is.
    pub fn receive(&self, into: &mut [u8]) -> io::Result<usize> {
        Ok(socket::recv(self.as_raw_fd(), into, MsgFlags::MSG_TRUNC)?)
    }

    /// Opens the file that comes with the next message, which stays. The kernel does not say why it
    /// withholds one, so that is taken for a lack of descriptors. With none, it is `NotFound`.
    pub fn peek_file(&self) -> io::Result<File> {
        let (mut byte, mut room) = ([0], nix::cmsg_space!(RawFd));
        let (mut into, flags) =
            ([IoSliceMut::new(&mut byte)], MsgFlags::MSG_PEEK | MsgFlags::MSG_CMSG_CLOEXEC);
        let message = socket::recvmsg::<()>(self.as_raw_fd(), &mut into, Some(&mut room), flags)?;
        let files = match message.cmsgs().or(Err(nix::Error::EMFILE))?.next() {
            Some(ControlMessageOwned::ScmRights(files)) => files,
            _ => Vec::new(),
        };
        // SAFETY: the call has just opened them.
        let files = files.into_iter().map(|file| unsafe { File::from_raw_fd(file) });
        files.reduce(|first, _| first).ok_or(io::ErrorKind::NotFound.into())
    }

    /// Ends the connection, even if a forked child has it too.
    pub fn hang_up(&self) {
        let _ = socket::shutdown(self.as_raw_fd(), socket::Shutdown::Both);
    }
}

impl AsFd for Socket {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

impl AsRawFd for Socket {
    fn as_raw_fd(&self) -> RawFd {
        self.0.as_raw_fd()
    }
}
