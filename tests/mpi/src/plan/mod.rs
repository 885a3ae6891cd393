//! Seeded random MPI programs. Every rank derives the same plan and performs its own steps.
//!
//! A program is a series of rounds with a barrier between them. A round is planned in three
//! passes: its messages, receives that take exactly those messages whatever the timing, and an
//! order of calls that cannot deadlock even if no standard send is buffered.

mod matching;
mod schedule;

use fastrand::Rng;

/// The communicators that messages use. Odd ones number the processes in reverse.
pub const COMMUNICATORS: usize = 3;
/// The most messages in a round.
const MAX_MESSAGES: usize = 96;
/// `MPI_TAG_UB` on both layers.
const MAX_TAG: i32 = i32::MAX;
/// No message carries it.
const UNUSED_TAG: i32 = 7;

/// Where a message's bytes lie in memory.
#[derive(Clone, Copy, Debug)]
pub enum Layout {
    /// A predefined datatype.
    Plain,
    /// A derived datatype, which is contiguous if `gap` is 0.
    Blocks {
        /// Bytes before the first block.
        lead: usize,
        /// Bytes in each block but the last.
        block: usize,
        /// Bytes between blocks.
        gap: usize,
    },
}

/// One message. Ranks in a plan are those of `MPI_COMM_WORLD`.
#[derive(Clone, Debug)]
pub struct Message {
    /// The sender.
    pub from: usize,
    /// The receiver.
    pub to: usize,
    /// Which communicator.
    pub communicator: usize,
    /// The tag.
    pub tag: i32,
    /// Bytes of payload.
    pub size: usize,
    /// The sender's layout.
    pub layout: Layout,
    /// Seeds the payload.
    pub content: u64,
}

/// What a receive asks for; `None` is a wildcard.
#[derive(Clone, Copy, Debug)]
pub struct Pattern {
    /// Which communicator.
    pub communicator: usize,
    /// The sender.
    pub from: Option<usize>,
    /// The tag.
    pub tag: Option<i32>,
}

/// One receive.
#[derive(Clone, Debug)]
pub struct Receive {
    /// The rank that posts it.
    pub at: usize,
    /// What it asks for.
    pub pattern: Pattern,
    /// Bytes of room.
    pub capacity: usize,
    /// The receiver's layout.
    pub layout: Layout,
    /// The messages it may get, in sending order; none if it is to be cancelled. Where senders
    /// race, as many receives in a row share the list as it has entries.
    pub candidates: Vec<usize>,
}

/// MPI's send modes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Mode {
    /// `MPI_Send`.
    Standard,
    /// `MPI_Ssend`.
    Synchronous,
    /// `MPI_Bsend`.
    Buffered,
    /// `MPI_Rsend`.
    Ready,
}

/// How a receive finds its message.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Lookup {
    /// No probe.
    Direct,
    /// `MPI_Probe`.
    Probe,
    /// `MPI_Iprobe` until it succeeds.
    PolledProbe,
    /// `MPI_Mprobe`.
    MatchedProbe,
    /// `MPI_Improbe` until it succeeds.
    PolledMatchedProbe,
}

/// Whether a call returns only when its operation is complete.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Call {
    /// It does.
    Blocking,
    /// It gives a request, which a later step finishes.
    Immediate,
}

/// How a request is finished.
#[derive(Clone, Copy, Debug)]
pub enum Finish {
    /// `MPI_Wait`.
    Wait,
    /// `MPI_Test` until it succeeds.
    Poll,
    /// `MPI_Cancel`, then `MPI_Wait`.
    Cancel,
}

/// One thing that a rank does. Numbers index the round's messages or receives.
#[derive(Clone, Copy, Debug)]
pub enum Step {
    /// Starts a send.
    Send(usize, Mode, Call),
    /// Starts a receive.
    Receive(usize, Lookup, Call),
    /// Finishes an immediate send.
    FinishSend(usize, Finish),
    /// Finishes an immediate receive.
    FinishReceive(usize, Finish),
    /// Tells a rank that the receive for its ready send is posted.
    Signal(usize),
    /// Waits for that rank's signal.
    AwaitSignal(usize),
    /// Meets the other ranks. No message of the round is sent before it.
    Barrier,
}

/// The work between two barriers.
#[derive(Debug)]
pub struct Round {
    /// The messages, in the order that each rank sends its own.
    pub messages: Vec<Message>,
    /// The receives, in the order that each rank posts its own.
    pub receives: Vec<Receive>,
    /// Each rank's steps.
    pub steps: Vec<Vec<Step>>,
}

/// The endless program for `seed` on `ranks` processes.
pub fn rounds(seed: u64, ranks: usize) -> impl Iterator<Item = Round> {
    let mut rng = Rng::with_seed(seed);
    std::iter::repeat_with(move || {
        let messages = messages(&mut rng, ranks);
        let receives = matching::receives(&mut rng, &messages, ranks);
        let steps = schedule::steps(&mut rng, &messages, &receives, ranks);
        Round { messages, receives, steps }
    })
}

fn messages(rng: &mut Rng, ranks: usize) -> Vec<Message> {
    // Few tags make patterns overlap. These differ only in bits that a narrow field would lose.
    let tags = [0, 1, 1 << 16, 1 << 30, MAX_TAG - 1, MAX_TAG, rng.i32(UNUSED_TAG + 1..=MAX_TAG)];
    let tags = [(); 3].map(|()| pick(rng, &tags));
    // A burst between one pair runs it out of credit.
    let burst = (rng.u8(..4) == 0).then(|| (rng.usize(..ranks), rng.usize(..ranks)));
    let count = rng.usize(1..=if burst.is_some() { MAX_MESSAGES } else { MAX_MESSAGES / 3 });
    let message = |_| {
        let any_pair = (rng.usize(..ranks), rng.usize(..ranks));
        let (from, to) = burst.filter(|_| rng.u8(..8) > 0).unwrap_or(any_pair);
        let size = size(rng);
        Message {
            from,
            to,
            communicator: rng.usize(..COMMUNICATORS),
            tag: pick(rng, &tags),
            size,
            layout: layout(rng, size),
            content: rng.u64(..),
        }
    };
    (0..count).map(message).collect()
}

/// Protocols switch at powers of two, less a header.
fn size(rng: &mut Rng) -> usize {
    let exponent = match rng.u8(..32) {
        0 => rng.u32(19..=22),
        1..=4 => rng.u32(15..=18),
        _ => rng.u32(..15),
    };
    let header = pick(rng, &[0, 0, 0, 8, 16, 24, 48]);
    ((1usize << exponent) + rng.usize(..3)).saturating_sub(header + 1)
}

fn layout(rng: &mut Rng, size: usize) -> Layout {
    if rng.u8(..3) > 0 {
        return Layout::Plain;
    }
    // Bounding the number of blocks keeps large messages quick.
    let block = pick(rng, &[1, 3, 8, 61, 1000, 4099, 70_001]).max(size / 4096);
    Layout::Blocks { lead: pick(rng, &[0, 5, 64]), block, gap: pick(rng, &[0, 1, 7, 64]) }
}

fn pick<T: Copy>(rng: &mut Rng, choices: &[T]) -> T {
    choices[rng.usize(..choices.len())]
}
