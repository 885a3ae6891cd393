//! The socket on which `tagwire why` asks an endpoint of its own host.
//!
//! It has a name in the abstract namespace, so it is no network port and leaves no file. The kernel
//! says who has connected. No call blocks, and the engine is held only to ask it, never for I/O: so
//! an asker that is refused, is killed or stops reading takes nothing from the program.

use std::io::{self, ErrorKind, Read};
use std::net::Shutdown;
use std::os::fd::{AsRawFd, RawFd};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixListener, UnixStream};
use std::time::{Duration, Instant};

use nix::errno::Errno;
use nix::sys::signal::kill;
use nix::sys::socket::{MsgFlags, getsockopt, send, sockopt};
use nix::unistd::{Pid, geteuid};
use tagwire_transports::fork::CloseOnFork;

use crate::engine::{Asked, Engine};
use crate::report::answer::{Identity, Reply, Request};
use crate::report::wire::Wire;

/// Beyond so many connections, the oldest is closed.
const MOST_CONNECTIONS: usize = 16;
const LONGEST_REQUEST: usize = 4 << 20;
/// How long a connection may get nowhere.
const LIFETIME: Duration = Duration::from_secs(10);
/// Connections are looked at so often, or less often while they get nowhere.
const TICK: Duration = Duration::from_millis(1);
/// How long it stops listening after a failure, such as a lack of descriptors, or a stranger.
const REST: Duration = Duration::from_millis(20);
/// The most questions that are asked, and ranks that are looked up, at one time.
const BATCH: usize = 64;

/// Runs an action on the engine, unless that cannot be had now.
pub(super) type Visit<'a> = &'a mut dyn FnMut(&mut dyn FnMut(&mut Engine));

/// Whether the other end is this user's or root's. A user namespace shows all the users that it lacks
/// as one, which may be ours too; it is then the right to signal that tells them apart.
fn is_trusted(stream: &UnixStream) -> bool {
    getsockopt(stream, sockopt::PeerCredentials).is_ok_and(|peer| {
        let is_ours =
            || peer.pid() > 0 && kill(Pid::from_raw(peer.pid()), None) != Err(Errno::EPERM);
        peer.uid() == 0 || (peer.uid() == geteuid().as_raw() && is_ours())
    })
}

struct Connection {
    stream: UnixStream,
    /// When it last got somewhere.
    moved: Instant,
    input: Vec<u8>,
    request: Option<Request>,
    /// How many of its questions have been asked, and the numbers of those that were passed on.
    asked: usize,
    awaited: Vec<(u32, u64)>,
    output: Vec<u8>,
}

impl Connection {
    fn read(&mut self) -> io::Result<()> {
        let room = LONGEST_REQUEST - self.input.len();
        match (&self.stream).take(room as u64).read_to_end(&mut self.input) {
            Err(error) if error.kind() == ErrorKind::WouldBlock => {}
            result => return Err(result.err().unwrap_or(ErrorKind::UnexpectedEof.into())),
        }
        if self.request.is_none()
            && let Some(request) = Request::take_framed(&mut &self.input[..])
        {
            self.request = Some(request.ok_or(ErrorKind::InvalidData)?);
        }
        Ok(())
    }

    /// Makes contact with some of the request's missing ranks.
    fn meet(request: &mut Request, visit: Visit) {
        let mut runtime = None;
        visit(&mut |engine| {
            runtime = engine.runtime();
            let size = engine.identity().size;
            request.missing.retain(|&rank| rank < size);
            if runtime.is_none() && !std::mem::take(&mut request.missing).is_empty() {
                request.found.sort_unstable();
                engine.peers_other_than(&request.found).into_iter().for_each(|it| engine.meet(it));
            }
        });
        let Some(runtime) = runtime else { return };
        let rest = request.missing.len().saturating_sub(BATCH);
        let look_up = |&rank: &u32| Some((rank, runtime.address_of(rank)?));
        let addresses: Vec<_> = request.missing[rest..].iter().filter_map(look_up).collect();
        visit(&mut |engine| {
            request.missing.truncate(rest);
            for (rank, address) in &addresses {
                if let Ok(peer) = engine.add_peer(address) {
                    engine.name_peer(peer, Some(*rank));
                    engine.meet(peer);
                }
            }
        });
    }

    fn ask(&mut self, engine: &mut Engine) {
        let Self { request: Some(request), asked, awaited, output, .. } = self else { return };
        for question in request.questions.iter().skip(*asked).take(BATCH) {
            match engine.ask(question) {
                Asked::Answered(answer) => {
                    Reply { index: *asked as u32, answer }.put_framed(output)
                }
                Asked::PassedOn(serial) => awaited.push((*asked as u32, serial)),
            }
            *asked += 1;
        }
        awaited.retain(|&(index, serial)| {
            engine
                .take_answer(serial)
                .map(|answer| Reply { index, answer }.put_framed(output))
                .is_none()
        });
    }

    fn has_questions(&self) -> bool {
        let unasked = self.request.as_ref().is_some_and(|it| self.asked < it.questions.len());
        unasked || !self.awaited.is_empty()
    }

    /// Does what is due, and says whether it is to be kept.
    fn serve(&mut self, visit: Visit) -> io::Result<bool> {
        let state = |it: &Self| {
            (it.asked, it.awaited.len(), it.request.as_ref().map(|it| it.missing.len()))
        };
        let before = state(self);
        self.read()?;
        if let Some(request) = self.request.as_mut().filter(|it| !it.missing.is_empty()) {
            Self::meet(request, visit);
        } else if self.has_questions() && self.output.is_empty() {
            visit(&mut |engine| self.ask(engine));
        }
        let mut written = 0;
        if !self.output.is_empty() {
            match send(self.stream.as_raw_fd(), &self.output, MsgFlags::MSG_NOSIGNAL) {
                Err(Errno::EAGAIN) => {}
                result => written = self.output.drain(..result?).len(),
            }
        }
        if written > 0 || state(self) != before {
            self.moved = Instant::now();
        }
        let has_more = self.request.is_none() || self.has_questions() || !self.output.is_empty();
        Ok(has_more && self.moved.elapsed() < LIFETIME)
    }
}

impl Drop for Connection {
    /// A forked child may have it too.
    fn drop(&mut self) {
        let _ = self.stream.shutdown(Shutdown::Both);
    }
}

pub(super) struct Listener {
    socket: CloseOnFork<UnixListener>,
    connections: Vec<Connection>,
    rests_until: Option<Instant>,
}

impl Listener {
    pub fn open(who: &Identity) -> io::Result<Self> {
        let name = Identity { pid: std::process::id(), ..who.clone() }.socket_name();
        let address = SocketAddr::from_abstract_name(name)?;
        let socket = CloseOnFork::open(|| UnixListener::bind_addr(&address))?;
        socket.set_nonblocking(true)?;
        Ok(Self { socket, connections: Vec::new(), rests_until: None })
    }

    /// `serve` is due when that descriptor is readable, or after that time.
    pub fn alarms(&self) -> (Option<RawFd>, Duration) {
        let ticks = self.connections.iter().map(|it| TICK.max(it.moved.elapsed() / 4));
        let timeout = ticks.chain(self.rests_until.map(|_| REST)).min();
        let descriptor = self.rests_until.is_none().then(|| self.socket.as_raw_fd());
        (descriptor, timeout.unwrap_or(Duration::MAX))
    }

    /// Whether it is due in any case.
    pub fn is_active(&self) -> bool {
        self.rests_until.is_some() || !self.connections.is_empty()
    }

    pub fn serve(&mut self, visit: Visit) {
        self.rests_until.take_if(|until| *until <= Instant::now());
        if self.rests_until.is_none() && self.accept().is_err() {
            self.rests_until = Some(Instant::now() + REST);
        }
        self.connections.retain_mut(|it| it.serve(visit).unwrap_or(false));
    }

    fn accept(&mut self) -> io::Result<()> {
        let mut result = Ok(());
        for _ in 0..MOST_CONNECTIONS / 2 {
            let stream = match self.socket.accept() {
                Err(error) if error.kind() == ErrorKind::WouldBlock => break,
                accepted => accepted?.0,
            };
            if !is_trusted(&stream) {
                result = Err(ErrorKind::PermissionDenied.into());
                continue;
            }
            stream.set_nonblocking(true)?;
            if self.connections.len() == MOST_CONNECTIONS {
                self.connections.remove(0);
            }
            let (input, request, asked, awaited, output) = Default::default();
            let moved = Instant::now();
            self.connections.push(Connection {
                stream,
                moved,
                input,
                request,
                asked,
                awaited,
                output,
            });
        }
        result
    }
}
