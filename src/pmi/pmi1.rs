//! A client of the PMI-1 wire protocol, which `tagwire run`, MPICH's hydra and `srun --mpi=pmi2`
//! serve on an inherited socket.
//!
//! A request is one line of `name=value` words and gets one line back. Servers differ in the
//! order of the words and in whether they send `rc`, so replies are read by name. Bytes are put in
//! hex, under as many keys as the server's limit on a value makes necessary.

use std::io::{self, BufRead, BufReader, Read};
use std::os::fd::{AsRawFd, FromRawFd, RawFd};
use std::os::unix::net::UnixStream;
use std::{env, mem};

use tagwire_transports::fork::CloseOnFork;

use super::{Place, PmiError, Session, fits};

/// Slurm reads no more of a request, though it allows a value that is as long.
const MAX_REQUEST: usize = 1023;
const MAX_LINE: u64 = 4096;
const MAX_PARTS: usize = 1024;
/// One of these opens each value, which also keeps it from being empty.
const MORE: char = 'm';
const LAST: char = 'x';

/// The socket and the place that the environment names.
pub(super) fn offer() -> Result<(RawFd, Place), PmiError> {
    let fd: RawFd = variable("PMI_FD")?;
    let (rank, size): (usize, usize) = (variable("PMI_RANK")?, variable("PMI_SIZE")?);
    if rank >= size {
        let problem = format!("is {rank}, which is not below PMI_SIZE ({size})");
        return Err(PmiError::Environment { name: "PMI_RANK", problem });
    }
    if !is_socket(fd) {
        let problem = format!("is {fd}, which is not an open socket in this process");
        return Err(PmiError::Environment { name: "PMI_FD", problem });
    }
    Ok((fd, Place { rank, size }))
}

#[derive(Debug)]
pub(super) struct Pmi1 {
    wire: Wire,
    rank: usize,
    store: String,
    max_key: usize,
    max_value: usize,
}

impl Pmi1 {
    /// # Safety
    /// The descriptor is from `offer`, and has not been claimed before.
    pub unsafe fn claim(fd: RawFd, rank: usize) -> Result<Self, PmiError> {
        // SAFETY: the descriptor is open, and the launcher passed it down for this use alone. The
        // flag keeps it from programs run later.
        let socket = unsafe {
            libc::fcntl(fd, libc::F_SETFD, libc::FD_CLOEXEC);
            UnixStream::from_raw_fd(fd)
        };
        // Hydra kills the job when the socket closes early, so the inherited descriptor stays open
        // until the process ends: a rank that fails has time to say why. A forked child must not
        // keep it open beyond that.
        let inherited = mem::ManuallyDrop::new(CloseOnFork::open(|| Ok(socket)).map_err(lost)?);
        Self::greet(&inherited, rank)
    }

    pub fn greet(socket: &UnixStream, rank: usize) -> Result<Self, PmiError> {
        let socket = CloseOnFork::open(|| socket.try_clone()).map_err(lost)?;
        socket.set_nonblocking(false).map_err(lost)?;
        let mut wire = Wire(BufReader::new(socket));
        wire.call("cmd=init pmi_version=1 pmi_subversion=1", "response_to_init", |_| Some(()))?;
        let (max_key, max_value) = wire.call("cmd=get_maxes", "maxes", |reply| {
            // The limits count C's terminating NUL.
            let limit = |name| field(reply, name)?.parse::<usize>().ok()?.checked_sub(1);
            Some((limit("keylen_max")?, limit("vallen_max")?))
        })?;
        let store = wire.call("cmd=get_my_kvsname", "my_kvsname", |reply| {
            field(reply, "kvsname").map(str::to_owned)
        })?;
        Ok(Self { wire, rank, store, max_key, max_value })
    }

    /// The words that name one part of what a rank puts.
    fn locate(&self, name: &str, rank: usize, part: usize) -> Result<String, PmiError> {
        let key = format!("tw-{name}-{rank}-{part}");
        fits("key length", key.len(), self.max_key)?;
        Ok(format!("kvsname={} key={key}", self.store))
    }
}

impl Session for Pmi1 {
    fn is_tagwire_run(&self) -> bool {
        self.store.starts_with("tagwire_")
    }

    fn put(&mut self, name: &str, mut bytes: &[u8]) -> Result<(), PmiError> {
        for part in 0.. {
            fits("count of parts", part + 1, MAX_PARTS)?;
            let head = format!("cmd=put {} value=", self.locate(name, self.rank, part)?);
            let room = self.max_value.min(MAX_REQUEST.saturating_sub(head.len() + 1));
            fits("value length", encode(LAST, &[0]).len(), room)?;
            let (now, later) = bytes.split_at(bytes.len().min((room - 1) / 2));
            let value = encode(if later.is_empty() { LAST } else { MORE }, now);
            self.wire.call(&(head + &value), "put_result", |_| Some(()))?;
            bytes = later;
            if bytes.is_empty() {
                break;
            }
        }
        Ok(())
    }

    fn barrier(&mut self) -> Result<(), PmiError> {
        self.wire.call("cmd=barrier_in", "barrier_out", |_| Some(()))
    }

    fn get(&mut self, name: &str, rank: usize) -> Result<Vec<u8>, PmiError> {
        let mut bytes = Vec::new();
        for part in 0..MAX_PARTS {
            let get = format!("cmd=get {}", self.locate(name, rank, part)?);
            let (more, is_last) =
                self.wire.call(&get, "get_result", |reply| decode(field(reply, "value")?))?;
            bytes.extend(more);
            if is_last {
                return Ok(bytes);
            }
        }
        Err(PmiError::Foreign(rank))
    }

    fn finalize(&mut self) -> Result<(), PmiError> {
        self.wire.call("cmd=finalize", "finalize_ack", |_| Some(()))
    }
}

#[derive(Debug)]
struct Wire(BufReader<CloseOnFork<UnixStream>>);

impl Wire {
    /// Sends `request`, checks that the reply is a successful `expected`, and applies `read` to it.
    fn call<T>(
        &mut self,
        request: &str,
        expected: &str,
        read: impl FnOnce(&str) -> Option<T>,
    ) -> Result<T, PmiError> {
        self.send(format!("{request}\n").as_bytes()).map_err(lost)?;
        let mut line = Vec::new();
        if (&mut self.0).take(MAX_LINE).read_until(b'\n', &mut line).map_err(lost)? == 0 {
            return Err(PmiError::Lost("it closed the connection".into()));
        }
        let line = String::from_utf8_lossy(&line);
        let succeeded = line.ends_with('\n')
            && field(&line, "cmd") == Some(expected)
            && field(&line, "rc").is_none_or(|rc| rc == "0");
        succeeded.then(|| read(&line)).flatten().ok_or_else(|| PmiError::Reply {
            request: request.to_owned(),
            reply: line.trim_end().to_owned(),
        })
    }

    /// Unlike `write`, this cannot raise SIGPIPE, which a C program does not ignore.
    fn send(&self, mut bytes: &[u8]) -> io::Result<()> {
        let fd = self.0.get_ref().as_raw_fd();
        while !bytes.is_empty() {
            // SAFETY: the pointer and length describe a live slice.
            let sent =
                unsafe { libc::send(fd, bytes.as_ptr().cast(), bytes.len(), libc::MSG_NOSIGNAL) };
            match usize::try_from(sent).map_err(|_| io::Error::last_os_error()) {
                Ok(sent) => bytes = &bytes[sent..],
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }
}

fn variable<T: std::str::FromStr>(name: &'static str) -> Result<T, PmiError> {
    let error = |problem| PmiError::Environment { name, problem };
    let text = env::var_os(name).ok_or_else(|| error("is not set".into()))?;
    let text = text.to_string_lossy();
    text.trim().parse().map_err(|_| error(format!("is `{text}`, which is not a number in range")))
}

fn is_socket(fd: RawFd) -> bool {
    // SAFETY: all zeroes is a valid `stat`, and `fstat` only fills it in, or fails on a bad `fd`.
    unsafe {
        let mut stat: libc::stat = mem::zeroed();
        libc::fstat(fd, &mut stat) == 0 && stat.st_mode & libc::S_IFMT == libc::S_IFSOCK
    }
}

fn lost(error: io::Error) -> PmiError {
    PmiError::shortage(&error).unwrap_or_else(|| PmiError::Lost(error.to_string()))
}

pub(super) fn field<'a>(line: &'a str, name: &str) -> Option<&'a str> {
    line.split_ascii_whitespace().find_map(|word| word.strip_prefix(name)?.strip_prefix('='))
}

fn encode(mark: char, bytes: &[u8]) -> String {
    bytes.iter().fold(mark.into(), |text: String, byte| text + &format!("{byte:02x}"))
}

/// A part's bytes, and whether it is the last.
fn decode(value: &str) -> Option<(Vec<u8>, bool)> {
    let hex = value.strip_prefix([MORE, LAST])?;
    let byte = |at| u8::from_str_radix(hex.get(at..at + 2)?, 16).ok();
    Some(((0..hex.len()).step_by(2).map(byte).collect::<Option<_>>()?, value.starts_with(LAST)))
}
