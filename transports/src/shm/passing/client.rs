//! The peer's end: it asks until it has the file, or knows that it never will.

use std::fs::File;
use std::io::{self, ErrorKind};
use std::os::unix::net::UnixDatagram;

use zerocopy::IntoBytes;

use super::{Ready, Request, Socket, Sockets, Status, Wanted};
use crate::shm::address::Address;
use crate::shm::process;
use crate::shm::spares::{Opened, is_out_of_descriptors};
use crate::{Fault, LinkId, host};

/// How many connections an owner that is still there may close unanswered. It does that to a peer
/// that it does not trust, and now and then to one that is slow to send its request.
const MOST_HANG_UPS: u32 = 16;

/// Why no file comes.
#[derive(Debug)]
pub enum Failure {
    /// The owner has shut down or ended.
    Gone,
    /// This process does not trust the owner.
    OtherUser,
    /// The owner does not trust this process.
    Refused,
    /// It has another number here than its address says.
    OtherProcess,
    Withheld,
    Here(io::Error),
    There(io::Error),
}

impl From<Failure> for Fault {
    fn from(failure: Failure) -> Self {
        let cause = match failure {
            Failure::Gone => return Self::Gone,
            Failure::OtherUser => {
                "it runs as another user or group; run both as the same user, or \
                                   set TAGWIRE_TRANSPORTS=^shm"
                    .into()
            }
            Failure::Refused => "it takes this process for another user's; run both as the same \
                                 user, or set TAGWIRE_TRANSPORTS=^shm"
                .into(),
            Failure::OtherProcess => "it is in another PID namespace, which neither can tell \
                                      without /proc; mount that, or set TAGWIRE_TRANSPORTS=^shm"
                .into(),
            Failure::Withheld => "the kernel withholds the descriptor that it sent; look for a \
                                  denial by SELinux or AppArmor"
                .into(),
            Failure::Here(error) => host::explain(&error),
            Failure::There(error) => format!("it fails to send it: {}", host::explain(&error)),
        };
        Self::Other(format!("its shared memory cannot be used: {cause}"))
    }
}

/// The end of a request.
pub struct Answer {
    pub link: LinkId,
    pub wanted: Wanted,
    pub file: Result<Opened<File>, Failure>,
}

struct Call {
    link: LinkId,
    wanted: Wanted,
    address: Address,
    /// `None` until the request has been sent, and again if it has to be repeated.
    connection: Option<Opened<Socket>>,
    hang_ups: u32,
}

#[derive(Default)]
pub struct Client {
    calls: Vec<Call>,
}

impl Client {
    /// Unless it fails at once, this pairs with an [`Answer`] or with `cancel`.
    pub fn ask(
        &mut self,
        sockets: &Sockets,
        (link, address): (LinkId, Address),
        wanted: Wanted,
    ) -> Result<(), Failure> {
        if self.calls.iter().all(|call| (call.link, call.wanted) != (link, wanted)) {
            let mut call = Call { link, wanted, address, connection: None, hang_ups: 0 };
            call.dial(sockets, self.has_no_connection())?;
            self.calls.push(call);
        }
        Ok(())
    }

    pub fn cancel(&mut self, link: LinkId) {
        self.calls.retain(|call| call.link != link);
    }

    /// Whether a request waits for `retry`.
    pub fn is_behind(&self) -> bool {
        self.calls.iter().any(|call| call.connection.is_none())
    }

    fn has_no_connection(&self) -> bool {
        self.calls.iter().all(|call| call.connection.is_none())
    }

    /// Takes the answers that have come, and with `retry` sends the requests that are not under way.
    pub fn work(
        &mut self,
        sockets: &Sockets,
        ready: &Ready,
        retry: bool,
        mut take: impl FnMut(Answer),
    ) {
        let mut index = 0;
        while index < self.calls.len() {
            let dials = retry && self.calls[index].connection.is_none();
            let is_alone = dials && self.has_no_connection();
            let call = &mut self.calls[index];
            let file = match &call.connection {
                Some(connection) if ready.has(connection) => call.receive(sockets).transpose(),
                None if dials => call.dial(sockets, is_alone).err().map(Err),
                _ => None,
            };
            match file {
                Some(file) => {
                    let Call { link, wanted, .. } = self.calls.remove(index);
                    take(Answer { link, wanted, file });
                }
                None => index += 1,
            }
        }
    }
}

/// The owner's queue is full, or the user has too many descriptors on their way.
fn is_passing(error: &io::Error) -> bool {
    matches!(error.raw_os_error(), Some(libc::EAGAIN | libc::ETOOMANYREFS))
}

impl Call {
    /// Sends the request, unless that has to wait. Only a call that `is_alone` may take a spare.
    fn dial(&mut self, sockets: &Sockets, is_alone: bool) -> Result<(), Failure> {
        let connect = || Socket::connect(self.address.name());
        let connection = match sockets.spares.open_if(is_alone, connect) {
            Ok(connection) => connection,
            Err(error) if error.kind() == ErrorKind::ConnectionRefused => {
                return Err(Failure::Gone);
            }
            Err(error) if is_passing(&error) || (!is_alone && is_out_of_descriptors(&error)) => {
                return Ok(());
            }
            Err(error) => return Err(Failure::Here(error)),
        };
        let (owner, pid) = (connection.peer().map_err(Failure::Here)?, self.address.part.pid());
        if owner.pid() as u32 != pid {
            return Err(Failure::OtherProcess);
        }
        if !sockets.trusts(owner) {
            return Err(if process::is_gone(pid) { Failure::Gone } else { Failure::OtherUser });
        }
        let is_for_heap = (self.wanted != Wanted::Segment).into();
        let request = Request { password: self.address.password(), is_for_heap };
        match connection.send(request.as_bytes(), None) {
            Ok(()) => sockets.watch(&connection).map_err(Failure::Here)?,
            Err(error) => return self.on_error(error),
        }
        self.connection = Some(connection);
        Ok(())
    }

    /// `None` if the request goes on.
    fn receive(&mut self, sockets: &Sockets) -> Result<Option<Opened<File>>, Failure> {
        let Some(connection) = &self.connection else { return Ok(None) };
        let error = match sockets.spares.open(|| connection.peek_file()) {
            Ok(file) => return Ok(Some(file)),
            Err(error) => error,
        };
        match error.kind() {
            ErrorKind::WouldBlock => {}
            ErrorKind::NotFound => {
                let mut status: Status = 0;
                let _ = connection.receive(status.as_mut_bytes());
                match io::Error::from_raw_os_error(status) {
                    _ if status == 0 => self.on_error(ErrorKind::ConnectionReset.into())?,
                    error if is_passing(&error) => self.connection = None,
                    error => return Err(Failure::There(error)),
                }
            }
            _ if is_out_of_descriptors(&error) && UnixDatagram::unbound().is_ok() => {
                return Err(Failure::Withheld);
            }
            _ => self.on_error(error)?,
        }
        Ok(None)
    }

    /// After a hang-up, the next connection finds out whether the owner is still there.
    fn on_error(&mut self, error: io::Error) -> Result<(), Failure> {
        if !matches!(error.kind(), ErrorKind::BrokenPipe | ErrorKind::ConnectionReset) {
            return Err(Failure::Here(error));
        }
        (self.connection, self.hang_ups) = (None, self.hang_ups + 1);
        if self.hang_ups > MOST_HANG_UPS { Err(Failure::Refused) } else { Ok(()) }
    }
}
