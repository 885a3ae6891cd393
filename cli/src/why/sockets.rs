//! Asks the endpoints of this host, all at once, each on its own socket.

use std::collections::BTreeMap;
use std::io::{self, ErrorKind, Read, Write};
use std::os::fd::{AsFd, AsRawFd};
use std::os::unix::net::UnixStream;
use std::time::{Duration, Instant};

use nix::poll::{PollFd, PollFlags, poll};
use nix::sys::socket::{self, AddressFamily, SockFlag, SockType, UnixAddr, sockopt};
use tagwire::raw::why::{Absence, Answer, Host, Identity, Reply, Request, Wire};

/// It gives up on the rest once no byte has come for so long.
const TIMEOUT: Duration = Duration::from_millis(1500);
/// It allows so much more for each rank that has to be looked up.
const LOOKUP: Duration = Duration::from_millis(5);
/// The most connections at a time.
const BATCH: usize = 256;

/// Anyone can take any name, so the kernel has to say that it is that process which listens.
fn connect(who: &Identity) -> io::Result<UnixStream> {
    let flags = SockFlag::SOCK_CLOEXEC | SockFlag::SOCK_NONBLOCK;
    let stream = socket::socket(AddressFamily::Unix, SockType::Stream, flags, None)?;
    socket::connect(stream.as_raw_fd(), &UnixAddr::new_abstract(who.socket_name().as_bytes())?)?;
    match socket::getsockopt(&stream, sockopt::PeerCredentials)?.pid() as u32 == who.pid {
        true => Ok(stream.into()),
        false => Err(ErrorKind::PermissionDenied.into()),
    }
}

/// Whether the process that a socket's name gives does listen there. A stopped one may have no room
/// for another connection.
pub fn is_genuine(who: &Identity) -> bool {
    connect(who).map_or_else(|error| error.kind() == ErrorKind::WouldBlock, |_| true)
}

struct Exchange<'a> {
    stream: UnixStream,
    output: Vec<u8>,
    input: Vec<u8>,
    answers: &'a mut Vec<Option<Answer>>,
}

impl Exchange<'_> {
    /// Does what it can without waiting. Gives how many bytes have moved, or `None` at the end.
    fn advance(&mut self) -> Option<usize> {
        let (written, had) = (self.stream.write(&self.output).unwrap_or(0), self.input.len());
        self.output.drain(..written);
        let is_open = self
            .stream
            .read_to_end(&mut self.input)
            .is_err_and(|it| it.kind() == ErrorKind::WouldBlock);
        let (moved, mut rest) = (written + self.input.len() - had, &self.input[..]);
        while let Some(reply) = Reply::take_framed(&mut rest) {
            let Reply { index, answer } = reply?;
            *self.answers.get_mut(index as usize)? = Answer::decode(&answer.0);
        }
        self.input.drain(..self.input.len() - rest.len());
        is_open.then_some(moved)
    }
}

pub struct Sockets(BTreeMap<u64, Identity>);

impl Sockets {
    pub fn new(endpoints: Vec<Identity>) -> Self {
        Self(endpoints.into_iter().map(|who| (who.key, who)).collect())
    }

    fn ask_together(&self, requests: &[(u64, Request)]) -> Vec<Vec<Option<Answer>>> {
        let mut answers: Vec<_> =
            requests.iter().map(|it| vec![None; it.1.questions.len()]).collect();
        let mut open = Vec::new();
        for ((key, request), answers) in requests.iter().zip(&mut answers) {
            let who = self.0.get(key).filter(|who| self.absence(who.pid) != Absence::Stopped);
            if let Some(stream) = who.and_then(|who| connect(who).ok()) {
                let mut output = Vec::new();
                request.put_framed(&mut output);
                open.push(Exchange { stream, output, input: Vec::new(), answers });
            }
        }
        let missing: usize = requests.iter().map(|it| it.1.missing.len()).sum();
        let (timeout, mut heard) = (TIMEOUT + LOOKUP * missing as u32, Instant::now());
        loop {
            open.retain_mut(|exchange| {
                let moved = exchange.advance();
                heard = if moved == Some(0) { heard } else { Instant::now() };
                moved.is_some()
            });
            if open.is_empty() || heard.elapsed() >= timeout {
                return answers;
            }
            let events = |it: &Exchange| {
                if it.output.is_empty() { PollFlags::POLLIN } else { PollFlags::POLLOUT }
            };
            let mut all: Vec<_> =
                open.iter().map(|it| PollFd::new(it.stream.as_fd(), events(it))).collect();
            let _ = poll(&mut all, 50u8);
        }
    }
}

impl Host for Sockets {
    fn find(&self, key: u64) -> Option<Identity> {
        self.0.get(&key).cloned()
    }

    fn ask(&mut self, requests: &[(u64, Request)]) -> Vec<Vec<Option<Answer>>> {
        requests.chunks(BATCH).flat_map(|batch| self.ask_together(batch)).collect()
    }

    fn absence(&self, pid: u32) -> Absence {
        Absence::of_process(pid)
    }
}
