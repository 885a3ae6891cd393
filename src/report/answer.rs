//! What `tagwire why` asks a rank, and what that answers. No answer has payload, an address or a
//! pointer. Times are in microseconds, and counts run from the endpoint's opening.

use super::wire::{Bytes, choices, records};

/// The most ranks that pass on one question.
pub const LONGEST_PATH: usize = 32;
/// The most operations that are named for one wait.
pub const MOST_AWAITED: usize = 64;
/// The most processes that one question asks about.
pub const MOST_PIDS: usize = 256;

choices! {
    /// How an endpoint's match bits are read.
    enum Dialect {
        /// As a communicator and a tag.
        Mpi,
        /// As a context and a tag.
        Context,
        /// Not at all.
        Bits,
    }

    /// What an [`Operation`] is.
    enum Kind {
        /// A receive that has not matched.
        Receive,
        /// A probe that has found nothing.
        Probe,
        /// A standard send that has not ended.
        Send,
        /// A synchronous one.
        SynchronousSend,
        /// A message that has not matched.
        Message,
    }

    /// What is known of a rank that gives no answer, from the least telling.
    enum Absence {
        /// No way to it was found.
        Unreached,
        /// It was asked.
        Silent,
        /// A signal or a debugger has stopped its process.
        Stopped,
        /// A peer has given up on it.
        Lost,
        /// Its process is gone.
        Ended,
        /// It has closed its endpoint.
        Closed,
        /// Its process ended with the endpoint open.
        Died,
    }
}

records! {
    /// A question for the rank that is asked, or for one that it passes it on to.
    #[derive(Default)]
    struct Question {
        /// Each rank's number for the next.
        path: Vec<u32>,
        /// Processes of the last one's host, to find out whether they run.
        pids: Vec<u32>,
    }

    /// All that comes over one connection to a rank of this host.
    #[derive(Default)]
    struct Request {
        /// Ranks that no path leads to. It first makes contact with them.
        missing: Vec<u32>,
        /// If it cannot tell its peers' ranks, it does so with all that have none of these keys.
        found: Vec<u64>,
        /// Each gets a [`Reply`], unless its rank is silent.
        questions: Vec<Question>,
    }

    /// What comes back.
    struct Reply {
        /// Which question it is for.
        index: u32,
        /// An [`Answer`].
        answer: Bytes,
    }

    /// Who an endpoint is.
    #[derive(Default)]
    struct Identity {
        /// A digest of its id, which is a secret of its job.
        key: u64,
        /// The same on all the job's hosts if `is_whole`, and else on one.
        job: u64,
        /// Its rank, if it knows.
        rank: Option<u32>,
        /// How many ranks there are, or zero.
        size: u32,
        /// Whether messages come from no others than those ranks and its present peers.
        is_whole: bool,
        /// Its process.
        pid: u32,
        /// Its host's name.
        host: String,
    }

    /// Something that waits to be matched.
    struct Operation {
        /// What it is.
        kind: Kind,
        /// The number of the other side, or `None` for any.
        peer: Option<u32>,
        /// Its match bits.
        bits: u64,
        /// Those that are not compared.
        ignore: u64,
        /// The bytes of a send or a message.
        len: u64,
        /// The collective that it is part of, if any.
        collective: Option<String>,
    }

    /// The wait that a thread was last seen in. It may have ended.
    struct Wait {
        /// The thread.
        thread: u32,
        /// How often it has been seen in a wait.
        turns: u64,
        /// The MPI call that it is in, if that is known.
        call: Option<String>,
        /// Whether one of the operations is enough.
        is_for_any: bool,
        /// Whether any other operation of the endpoint may make it send, too.
        is_open: bool,
        /// Whether some of its operations have matched or ended.
        has_matched: bool,
        /// Those that have not.
        operations: Vec<Operation>,
    }

    /// A peer that is in use.
    #[derive(Default)]
    struct Traffic {
        /// Its number.
        peer: u32,
        /// See [`Identity`], as for the next three.
        key: u64,
        /// Its rank in the same job.
        rank: Option<u32>,
        /// Its process, or zero.
        pid: u32,
        /// Its host.
        host: String,
        /// What carries it.
        transport: String,
        /// Why it is lost, if it is.
        absence: Option<Absence>,
        /// Messages to it.
        sent: u64,
        /// Their bytes.
        sent_bytes: u64,
        /// Messages from it.
        received: u64,
        /// Packets that were sent again.
        resends: u64,
        /// How long it was waited for, while questions came.
        waited: u64,
        /// The sends to it that have not ended.
        sends: u64,
        /// Its unmatched messages whose sends wait for their match.
        held: u64,
        /// Whether a receive names it.
        is_source: bool,
    }

    /// One that the rank is in.
    #[derive(Default)]
    struct Communicator {
        /// The upper half of its match bits.
        context: u32,
        /// Whatever the program has called it.
        name: String,
        /// The rank's own number there.
        rank: u32,
        /// How many processes are in it.
        size: u32,
        /// Whether some of them are of another job.
        has_outsiders: bool,
    }

    /// A rank at one moment. Its lists, other than `peers`, may be cut short.
    struct Answer {
        /// Who it is.
        who: Identity,
        /// How to read its match bits.
        dialect: Dialect,
        /// Its clock.
        time: u64,
        /// For how long at least no message has moved.
        quiet: u64,
        /// How long it has waited, while questions came.
        waited: u64,
        /// Changes between two answers if the program has called.
        calls: u64,
        /// Changes whenever a message moves.
        moves: u64,
        /// Changes with that, and with what is pending.
        digest: u64,
        /// Whether something may end with no call by any program.
        is_busy: bool,
        /// Whether it is in `MPI_Finalize`, and so sends no more.
        is_finalizing: bool,
        /// How many threads could call at once.
        threads: u32,
        /// The MPI call that one of them polls in, if that is known.
        polls_in: Option<String>,
        /// What they wait in.
        waits: Vec<Wait>,
        /// Its receives, sends and last probe.
        pending: Vec<Operation>,
        /// How many receives there are.
        receives: u64,
        /// Whether one of them is from any source.
        takes_any_source: bool,
        /// One of each kind of unmatched message.
        unmatched: Vec<Operation>,
        /// How many there are in all.
        unmatched_count: u64,
        /// By number.
        peers: Vec<Traffic>,
        /// By context.
        communicators: Vec<Communicator>,
        /// What it has found for each process of the question.
        processes: Vec<Absence>,
    }
}

impl Operation {
    /// Whether it is a send of either kind.
    pub fn is_send(&self) -> bool {
        matches!(self.kind, Kind::Send | Kind::SynchronousSend)
    }

    /// The upper half of its match bits.
    pub fn context(&self) -> u32 {
        (self.bits >> 32) as u32
    }
}

impl Answer {
    /// The peer with this number.
    pub fn peer(&self, number: u32) -> Option<&Traffic> {
        self.peers.binary_search_by_key(&number, |it| it.peer).ok().map(|at| &self.peers[at])
    }

    /// The communicator with this context.
    pub fn communicator(&self, context: u32) -> Option<&Communicator> {
        let all = &self.communicators;
        all.binary_search_by_key(&context, |it| it.context).ok().map(|at| &all[at])
    }
}

impl Absence {
    /// What to think of a process of this host if it gives no answer.
    pub fn of_process(pid: u32) -> Self {
        let state = |pid: &str| {
            let line = std::fs::read(format!("/proc/{pid}/stat"))?;
            let end_of_name = line.iter().rposition(|&it| it == b')');
            std::io::Result::Ok(end_of_name.and_then(|at| line.get(at + 2).copied()))
        };
        match state(&pid.to_string()) {
            Ok(Some(b'T' | b't')) => Self::Stopped,
            Ok(Some(b'Z' | b'X')) => Self::Ended,
            Err(error) if error.kind() == std::io::ErrorKind::NotFound && state("self").is_ok() => {
                Self::Ended
            }
            _ => Self::Silent,
        }
    }
}
