//! One thread's series of rounds, with the communicators that last through them.

use tagwire_mpi_tests::plan::{self, Communicator, LASTING, Round};

use crate::{communicator::Comm, library::check, round::Performance, verify};

/// More than `MPI_BSEND_OVERHEAD`.
const BUFFERED_OVERHEAD: usize = 1024;

pub struct Lane<'a> {
    /// What its lines in the transcript start with.
    name: String,
    /// It carries no planned message, so signals are out of the wildcards' reach.
    pub base: Comm,
    pub lasting: Vec<Comm>,
    pub sides: &'a [Comm],
    transcript: String,
}

/// Runs `length` rounds of each plan among the members of `comm`, and gives this rank's transcript.
/// All plans but the first get a thread of their own, and each gets one list of [`Comm::sides`].
pub fn run(
    name: &str,
    comm: &Comm,
    sides: &[Vec<Comm>],
    plans: &[plan::Lane],
    length: u64,
) -> String {
    let (rank, ranks) = (comm.rank(), comm.size());
    let lanes = (0..plans.len())
        .map(|index| Lane::new(format!("{name} lane {index}"), comm, &sides[index]));
    let mut lanes: Vec<_> = lanes.collect();
    let mut plans: Vec<_> =
        plans.iter().map(|it| plan::rounds(it.seed, ranks, it.features)).collect();
    for number in 0..length {
        let rounds: Vec<_> = plans.iter_mut().flat_map(Iterator::next).collect();
        // Twice the need, for an allocator that rounds up to powers of two.
        let sent = rounds.iter().flat_map(|round| &round.messages).filter(|it| it.from == rank);
        let room = sent.map(|message| 2 * message.size + BUFFERED_OVERHEAD).sum();
        with_attached_buffer(room, || {
            std::thread::scope(|scope| {
                let (first, others) = lanes.split_first_mut().expect("a plan");
                for (lane, round) in others.iter_mut().zip(&rounds[1..]) {
                    scope.spawn(move || lane.perform(number, round));
                }
                first.perform(number, &rounds[0]);
            });
        });
    }
    comm.barrier();
    lanes.into_iter().map(|lane| lane.transcript).collect()
}

fn with_attached_buffer(room: usize, work: impl FnOnce()) {
    let mut memory = vec![0u8; room + BUFFERED_OVERHEAD];
    let (mut start, mut len) = (memory.as_mut_ptr(), memory.len() as i32);
    // SAFETY: the memory lasts until it is detached.
    check(unsafe { crate::ffi::MPI_Buffer_attach(start.cast(), len) });
    work();
    // SAFETY: it only writes an address and a length.
    check(unsafe { crate::ffi::MPI_Buffer_detach((&raw mut start).cast(), &mut len) });
}

impl<'a> Lane<'a> {
    fn new(name: String, comm: &Comm, sides: &'a [Comm]) -> Self {
        let base = comm.dup();
        let plans = (0..LASTING).map(|index| Communicator::lasting(index, base.size()));
        let lasting = plans.flat_map(|plan| base.make(&plan, &[], &[])).collect();
        Self { name, base, lasting, sides, transcript: String::new() }
    }

    fn perform(&mut self, number: u64, round: &Round) {
        let place = format!("{} round {number}", self.name);
        crate::PLACE.set(format!("{place}, rank {}", self.base.rank()));
        let (outcomes, others) = Performance::run(self, round);
        let lines = verify::transcript(round, &outcomes).unwrap_or_else(|error| panic!("{error}"));
        self.transcript
            .extend(lines.iter().chain(&others).map(|line| format!("{place}: {line}\n")));
    }
}
