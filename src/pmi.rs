//! A client of the PMI-1 wire protocol, through which a launcher tells a process its rank and
//! lets the ranks swap addresses. `tagwire run`, MPICH's hydra and `srun --mpi=pmi2` serve it.
//!
//! A request is one line of `name=value` words and gets one line back. Servers differ in the
//! order of the words and in whether they send `rc`, so replies are read by name.

use std::io::{self, BufRead, BufReader, Read};
use std::os::fd::{AsRawFd, FromRawFd, RawFd};
use std::os::unix::net::UnixStream;
use std::sync::atomic::{AtomicBool, Ordering};
use std::{env, mem};

/// The most that a rank may contribute to an exchange: in hex, it fits a 512-byte value.
const MAX_BYTES: usize = tagwire_transports::MAX_ADDRESS;
const MAX_LINE: u64 = 4096;

/// Why a process could not join or leave its job through the launcher.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum PmiError {
    /// A variable that the launcher should have set is missing or wrong.
    #[error("{name} {problem}; start the program with `tagwire run` or another PMI-1 launcher")]
    Environment {
        /// The variable.
        name: &'static str,
        /// What is wrong with it.
        problem: String,
    },
    /// The connection to the launcher can be claimed only once.
    #[error("this process has already joined its job; join once and share the result")]
    AlreadyJoined,
    /// The launcher stopped answering.
    #[error("lost the launcher ({0}); it or another rank has probably failed")]
    Lost(String),
    /// The launcher refused a request, or its reply made no sense.
    #[error("the launcher answered the PMI-1 request `{request}` with `{reply}`")]
    Reply {
        /// The line sent.
        request: String,
        /// The line received.
        reply: String,
    },
    /// A key or value does not fit.
    #[error("a PMI {what} of {len} bytes is over the limit of {limit}")]
    TooLong {
        /// What did not fit.
        what: &'static str,
        /// Its length.
        len: usize,
        /// The most allowed.
        limit: usize,
    },
}

/// This process's session with its launcher.
#[derive(Debug)]
pub struct Pmi {
    wire: Wire,
    rank: usize,
    size: usize,
    store: String,
    max_key: usize,
    max_value: usize,
    /// Exchanges so far. A key may be written only once, so each exchange has its own.
    round: u64,
}

impl Pmi {
    /// Greets the launcher, or gives `None` if no launcher started this process.
    pub fn from_env() -> Result<Option<Pmi>, PmiError> {
        static CLAIMED: AtomicBool = AtomicBool::new(false);

        // With only some of these, carrying on as a job of one would hide a broken launch.
        if ["PMI_FD", "PMI_PORT", "PMI_SIZE"].iter().all(|name| env::var_os(name).is_none()) {
            return Ok(None);
        }
        let fd: RawFd = variable("PMI_FD")?;
        let (rank, size): (usize, usize) = (variable("PMI_RANK")?, variable("PMI_SIZE")?);
        if rank >= size {
            let problem = format!("is {rank}, which is not below PMI_SIZE ({size})");
            return Err(PmiError::Environment { name: "PMI_RANK", problem });
        }
        if CLAIMED.swap(true, Ordering::Relaxed) {
            return Err(PmiError::AlreadyJoined);
        }
        if !is_socket(fd) {
            CLAIMED.store(false, Ordering::Relaxed);
            let problem = format!("is {fd}, which is not an open socket in this process");
            return Err(PmiError::Environment { name: "PMI_FD", problem });
        }
        // SAFETY: the descriptor is open, the launcher passed it down for this use alone, and
        // `CLAIMED` lets only one caller get here. The flag keeps it from programs run later.
        let socket = unsafe {
            libc::fcntl(fd, libc::F_SETFD, libc::FD_CLOEXEC);
            UnixStream::from_raw_fd(fd)
        };
        Pmi::greet(socket, rank, size).map(Some)
    }

    fn greet(socket: UnixStream, rank: usize, size: usize) -> Result<Pmi, PmiError> {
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
        Ok(Pmi { wire, rank, size, store, max_key, max_value, round: 0 })
    }

    /// This process's number, from 0.
    pub fn rank(&self) -> usize {
        self.rank
    }

    /// How many ranks there are.
    pub fn size(&self) -> usize {
        self.size
    }

    /// Gives every rank's bytes, by rank. All ranks must call it, with at most 240 bytes each.
    pub fn exchange(&mut self, mine: &[u8]) -> Result<Vec<Vec<u8>>, PmiError> {
        let round = self.round;
        let key = |rank: usize| format!("tagwire-{round}-{rank}");
        let value = encode(mine);
        fits("contribution", mine.len(), MAX_BYTES)?;
        fits("key", key(self.size - 1).len(), self.max_key)?;
        fits("value", value.len(), self.max_value)?;
        self.round += 1;

        let put = format!("cmd=put kvsname={} key={} value={value}", self.store, key(self.rank));
        self.wire.call(&put, "put_result", |_| Some(()))?;
        self.barrier()?;
        (0..self.size)
            .map(|rank| {
                let get = format!("cmd=get kvsname={} key={}", self.store, key(rank));
                self.wire.call(&get, "get_result", |reply| decode(field(reply, "value")?))
            })
            .collect()
    }

    /// Blocks until every rank has called it.
    pub(crate) fn barrier(&mut self) -> Result<(), PmiError> {
        self.wire.call("cmd=barrier_in", "barrier_out", |_| Some(()))
    }

    /// Tells the launcher that this rank is leaving on purpose.
    pub fn finalize(mut self) -> Result<(), PmiError> {
        self.wire.call("cmd=finalize", "finalize_ack", |_| Some(()))
    }
}

#[derive(Debug)]
struct Wire(BufReader<UnixStream>);

impl Wire {
    /// Sends `request`, checks that the reply is a successful `expected`, and applies `read` to it.
    fn call<T>(
        &mut self,
        request: &str,
        expected: &str,
        read: impl FnOnce(&str) -> Option<T>,
    ) -> Result<T, PmiError> {
        self.send(format!("{request}\n").as_bytes()).map_err(lost)?;
        let mut line = String::new();
        if (&mut self.0).take(MAX_LINE).read_line(&mut line).map_err(lost)? == 0 {
            return Err(PmiError::Lost("it closed the connection".into()));
        }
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
    PmiError::Lost(error.to_string())
}

fn fits(what: &'static str, len: usize, limit: usize) -> Result<(), PmiError> {
    if len <= limit { Ok(()) } else { Err(PmiError::TooLong { what, len, limit }) }
}

fn field<'a>(line: &'a str, name: &str) -> Option<&'a str> {
    line.split_ascii_whitespace().find_map(|word| word.strip_prefix(name)?.strip_prefix('='))
}

/// Hex after an `x`, because servers refuse an empty value.
fn encode(bytes: &[u8]) -> String {
    bytes.iter().fold(String::from("x"), |text, byte| text + &format!("{byte:02x}"))
}

fn decode(value: &str) -> Option<Vec<u8>> {
    let hex = value.strip_prefix('x')?;
    (0..hex.len()).step_by(2).map(|at| u8::from_str_radix(hex.get(at..at + 2)?, 16).ok()).collect()
}

#[cfg(test)]
mod tests {
    use std::io::Write;
    use std::net::Shutdown;

    use super::*;

    const GREETING: &str = "cmd=response_to_init pmi_version=1 pmi_subversion=1 rc=0\n\
        cmd=maxes kvsname_max=256 keylen_max=64 vallen_max=8\n\
        cmd=my_kvsname kvsname=job\n";

    /// Rank 0 of 2, and the socket of a launcher that has these replies and no more.
    fn scripted(replies: &str) -> (Pmi, UnixStream) {
        let (client, mut launcher) = UnixStream::pair().unwrap();
        write!(launcher, "{GREETING}{replies}").unwrap();
        launcher.shutdown(Shutdown::Write).unwrap();
        (Pmi::greet(client, 0, 2).unwrap(), launcher)
    }

    #[test]
    fn reads_replies_whatever_their_order_and_optional_fields() {
        let (mut pmi, launcher) = scripted(
            "cmd=put_result rc=0 msg=success\ncmd=barrier_out\n\
             cmd=get_result value=x00ff0a found=TRUE rc=0\nrc=0  cmd=get_result value=x\n\
             cmd=finalize_ack\n",
        );
        assert_eq!((pmi.rank(), pmi.size()), (0, 2));
        assert_eq!(pmi.exchange(&[0, 255, 10]).unwrap(), [vec![0, 255, 10], vec![]]);
        pmi.finalize().unwrap();
        let requests = io::read_to_string(launcher).unwrap();
        assert!(requests.contains("cmd=put kvsname=job key=tagwire-0-0 value=x00ff0a\n"));
        assert!(requests.ends_with("cmd=get kvsname=job key=tagwire-0-1\ncmd=finalize\n"));
    }

    #[test]
    fn refuses_a_value_over_the_launchers_limit() {
        let error = scripted("").0.exchange(&[0; 4]).unwrap_err();
        assert_eq!(error, PmiError::TooLong { what: "value", len: 9, limit: 7 });
    }

    #[test]
    fn a_refusal_or_a_garbled_value_is_an_error_that_quotes_it() {
        for bad in ["cmd=get_result rc=-1 value=x00", "cmd=get_result value=x0", "cmd=maxes"] {
            let (mut pmi, _launcher) =
                scripted(&format!("cmd=put_result\ncmd=barrier_out\n{bad}\n"));
            assert!(pmi.exchange(&[]).unwrap_err().to_string().contains(bad));
        }
    }

    #[test]
    fn a_launcher_that_goes_away_is_an_error() {
        let (mut pmi, launcher) = scripted("");
        assert!(matches!(pmi.barrier(), Err(PmiError::Lost(_))));
        drop(launcher);
        assert!(matches!(pmi.finalize(), Err(PmiError::Lost(_))));
    }
}
