//! The server's side of PMI-1: a key-value store and a barrier, over one socket per rank.
//!
//! It never blocks on a rank. A value becomes visible at the barrier after its `put`, so a rank
//! that runs several programs in turn cannot overwrite what a slower rank has yet to read.
//!
//! A rank that has joined (`init`) must close (`finalize`), or the others could wait for it for ever.

use std::collections::HashMap;
use std::io::{ErrorKind, Read, Write};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::UnixStream;

use super::supervisor::Abort;

// These count C's terminating NUL, and are what MPICH's hydra allows.
const KEY_MAX: usize = 64;
const VALUE_MAX: usize = 1024;
const LINE_MAX: usize = 2048;

pub struct PmiServer {
    size: usize,
    clients: Vec<Client>,
    visible: HashMap<String, String>,
    staged: HashMap<String, String>,
    /// The ranks in the barrier.
    waiting: Vec<usize>,
    exited: Vec<usize>,
}

struct Client {
    /// `None` once the rank has closed its end.
    socket: Option<UnixStream>,
    partial_line: Vec<u8>,
    /// It has joined, and not closed since.
    is_joined: bool,
}

impl PmiServer {
    pub fn new(size: usize) -> PmiServer {
        // Tells MPICH that all ranks share one host.
        let mapping = ("PMI_process_mapping".into(), format!("(vector,(0,1,{size}))"));
        PmiServer {
            size,
            clients: Vec::new(),
            visible: HashMap::from([mapping]),
            staged: HashMap::new(),
            waiting: Vec::new(),
            exited: Vec::new(),
        }
    }

    /// Takes the next rank's socket, which must be non-blocking.
    pub fn add(&mut self, socket: UnixStream) {
        self.clients.push(Client {
            socket: Some(socket),
            partial_line: Vec::new(),
            is_joined: false,
        });
    }

    /// The open sockets, with their ranks.
    pub fn sockets(&self) -> impl Iterator<Item = (usize, BorrowedFd<'_>)> {
        let clients = self.clients.iter().enumerate();
        clients.filter_map(|(rank, client)| Some((rank, client.socket.as_ref()?.as_fd())))
    }

    /// Takes note of an exit with status 0. The socket tells nothing: a child may still hold it.
    pub fn rank_exited(&mut self, rank: usize) -> Result<(), Abort> {
        self.serve(rank)?;
        self.exited.push(rank);
        if self.clients[rank].is_joined {
            let advice = "every rank that joins must close before it exits";
            return Err(fault(rank, &format!("exited without closing its endpoint; {advice}")));
        }
        Ok(())
    }

    fn join(&mut self, rank: usize) -> Result<(), Abort> {
        if self.exited.contains(&rank) {
            return Err(fault(rank, "exited before its program joined; it must wait for that"));
        }
        if std::mem::replace(&mut self.clients[rank].is_joined, true) {
            let advice = "each of its programs must close before the next one joins";
            return Err(fault(rank, &format!("joined again without closing; {advice}")));
        }
        Ok(())
    }

    /// Fails if ranks wait in a barrier that can no longer complete.
    pub fn check_barrier(&self) -> Result<(), Abort> {
        let Some(waiter) = self.waiting.first() else { return Ok(()) };
        match self.exited.iter().find(|rank| !self.waiting.contains(rank)) {
            Some(&gone) => Err(fault(
                gone,
                &format!(
                    "exited, but rank {waiter} waits for it in a PMI barrier; \
                     every rank must join the job and close it"
                ),
            )),
            None => Ok(()),
        }
    }

    /// Answers what `rank` has sent.
    pub fn serve(&mut self, rank: usize) -> Result<(), Abort> {
        let client = &mut self.clients[rank];
        let Some(socket) = &mut client.socket else { return Ok(()) };
        let mut buffer = [0; LINE_MAX];
        match socket.read(&mut buffer) {
            Ok(len @ 1..) => client.partial_line.extend(&buffer[..len]),
            Err(error) if error.kind() == ErrorKind::WouldBlock => {}
            // Not a failure yet: the rank's exit status will say more.
            _ => client.socket = None,
        }
        loop {
            let pending = &mut self.clients[rank].partial_line;
            match pending.iter().position(|&byte| byte == b'\n') {
                Some(end) => {
                    let line: Vec<u8> = pending.drain(..=end).collect();
                    self.answer(rank, String::from_utf8_lossy(&line).trim())?;
                }
                None if pending.len() < LINE_MAX => return Ok(()),
                None => return Err(fault(rank, &format!("sent a PMI line over {LINE_MAX} bytes"))),
            }
        }
    }

    fn answer(&mut self, rank: usize, line: &str) -> Result<(), Abort> {
        let field = |name: &str| {
            line.split_whitespace().find_map(|word| word.strip_prefix(name)?.strip_prefix('='))
        };
        let reply = match field("cmd").unwrap_or_default() {
            "init" if field("pmi_version") == Some("1") => {
                self.join(rank)?;
                "response_to_init rc=0 pmi_version=1 pmi_subversion=1".into()
            }
            "init" => "response_to_init rc=-1 pmi_version=1 pmi_subversion=1".into(),
            "get_maxes" => {
                format!("maxes rc=0 kvsname_max=256 keylen_max={KEY_MAX} vallen_max={VALUE_MAX}")
            }
            "get_appnum" => "appnum rc=0 appnum=0".into(),
            "get_universe_size" => format!("universe_size rc=0 size={}", self.size),
            // Ranks know by this name that their job is on one host.
            "get_my_kvsname" => format!("my_kvsname rc=0 kvsname=tagwire_{}", std::process::id()),
            "put" => match (field("key"), field("value")) {
                (Some(key), Some(value)) if key.len() < KEY_MAX && value.len() < VALUE_MAX => {
                    self.staged.insert(key.into(), value.into());
                    "put_result rc=0".into()
                }
                _ => "put_result rc=-1 msg=key_or_value_missing_or_too_long".into(),
            },
            "get" => match field("key").and_then(|key| self.visible.get(key)) {
                Some(value) => format!("get_result rc=0 value={value}"),
                None => "get_result rc=-1 msg=key_not_found".into(),
            },
            "barrier_in" => return self.enter_barrier(rank),
            "finalize" => {
                self.clients[rank].is_joined = false;
                "finalize_ack rc=0".into()
            }
            "abort" => {
                let code = field("exitcode").and_then(|code| code.parse::<i32>().ok());
                let status = code.map_or(1, |code| (code as u8).max(1));
                return Err(Abort::Failed {
                    status,
                    reason: format!("rank {rank} aborted the job"),
                });
            }
            _ => return Err(fault(rank, &format!("sent the unsupported PMI-1 request {line:?}"))),
        };
        self.reply(rank, &reply)
    }

    fn enter_barrier(&mut self, rank: usize) -> Result<(), Abort> {
        if self.waiting.contains(&rank) {
            return Err(fault(rank, "entered a PMI barrier twice; only one process may be a rank"));
        }
        self.waiting.push(rank);
        if self.waiting.len() < self.size {
            return Ok(());
        }
        self.waiting.clear();
        self.visible.extend(self.staged.drain());
        (0..self.size).try_for_each(|rank| self.reply(rank, "barrier_out rc=0"))
    }

    fn reply(&mut self, rank: usize, reply: &str) -> Result<(), Abort> {
        let Some(socket) = &mut self.clients[rank].socket else { return Ok(()) };
        match socket.write_all(format!("cmd={reply}\n").as_bytes()) {
            Err(error) if error.kind() == ErrorKind::WouldBlock => {
                Err(fault(rank, "sends PMI requests without reading the replies"))
            }
            // Any other error means that the rank has gone, which the next read finds.
            _ => Ok(()),
        }
    }
}

fn fault(rank: usize, what: &str) -> Abort {
    Abort::Failed { status: 1, reason: format!("rank {rank} {what}") }
}
