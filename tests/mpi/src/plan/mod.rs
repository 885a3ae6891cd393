//! Seeded random MPI programs. Every rank derives the same plan and performs its own steps.
//!
//! A program is a series of rounds with a barrier between them. A round is planned in three
//! passes: its messages, receives that take exactly those messages whatever the timing, and an
//! order of calls that cannot deadlock even if no standard send is buffered.

mod communicators;
mod elements;
mod features;
mod finishes;
mod layout;
mod matching;
mod outline;
mod schedule;
mod steps;
mod windows;

use fastrand::Rng;

pub use self::{
    communicators::{Communicator, Leftover, Origin, Timing, halves},
    elements::{ELEMENTS, Element},
    features::Features,
    layout::{Arrangement, Layout, Record},
    outline::{Blocked, Lane, MAX_LANES, Outline, Spawn},
    steps::{Call, Completion, Finish, Lookup, Mode, Request, Step},
    windows::{Access, Epoch, Operation, Synchronization, Window},
};

/// How many communicators outlive the rounds.
pub const LASTING: usize = 3;
/// The most messages in a round.
const MAX_MESSAGES: usize = 96;
/// `MPI_TAG_UB` on ob1, and on tagwire's component.
const MAX_TAG: i32 = i32::MAX;
/// No message carries it.
const UNUSED_TAG: i32 = 7;

/// One message. Ranks in a plan are those of the communicator that its lane was made from.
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
    /// Seeds the choice of calls. Messages that repeat another share it, so that persistent
    /// requests fit them again.
    pub series: u64,
}

/// What a receive asks for; `None` is a wildcard.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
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
    /// Whether its one candidate is longer than its room.
    pub truncates: bool,
    /// Whether it uses a persistent request.
    pub persistent: bool,
}

/// The work between two barriers.
#[derive(Debug)]
pub struct Round {
    /// The lasting communicators, and then those of this round in the order of their making.
    pub communicators: Vec<Communicator>,
    /// The messages, in the order that each rank sends its own.
    pub messages: Vec<Message>,
    /// The receives, in the order that each rank posts its own.
    pub receives: Vec<Receive>,
    /// It is made before the first step, and freed after the last.
    pub window: Option<Window>,
    /// Each rank's steps.
    pub steps: Vec<Vec<Step>>,
}

/// The endless rounds for `seed` on `ranks` processes, of which there are at least two.
pub fn rounds(seed: u64, ranks: usize, features: Features) -> impl Iterator<Item = Round> {
    let mut rng = Rng::with_seed(seed);
    std::iter::repeat_with(move || round(&mut rng, ranks, features))
}

fn round(rng: &mut Rng, ranks: usize, features: Features) -> Round {
    // Few tags make patterns overlap. These differ only in bits that a narrow field would lose.
    let most = if features.has(Features::SMALL_TAGS) { (1 << 19) - 1 } else { MAX_TAG };
    let tags = [0, 1, 1 << 16, most / 2 + 1, most - 1, most, rng.i32(UNUSED_TAG + 1..=most)];
    let tags = [(); 3].map(|()| pick(rng, &tags));
    let mut communicators = communicators::communicators(rng, ranks, features);
    let messages = messages(rng, ranks, features, &communicators, &tags);
    let receives = matching::receives(rng, &messages, ranks, features);
    for (index, communicator) in communicators.iter_mut().enumerate().skip(LASTING) {
        communicator.leftovers =
            communicators::leftovers(rng, (index, communicator), &tags, &receives);
    }
    let has_window = features.has(Features::WINDOWS) && rng.u8(..4) == 0;
    let window = has_window.then(|| windows::window(rng, ranks, features));
    let round = Round { communicators, messages, receives, window, steps: Vec::new() };
    Round { steps: schedule::steps(rng, &round, ranks, features), ..round }
}

fn messages(
    rng: &mut Rng,
    ranks: usize,
    features: Features,
    communicators: &[Communicator],
    tags: &[i32],
) -> Vec<Message> {
    // A burst between one pair runs it out of credit.
    let burst = (rng.u8(..4) == 0).then(|| (rng.usize(..ranks), rng.usize(..ranks)));
    let count = rng.usize(1..=if burst.is_some() { MAX_MESSAGES } else { MAX_MESSAGES / 3 });
    let mut messages: Vec<Message> = Vec::new();
    for number in 0..count {
        let content = rng.u64(..);
        if features.has(Features::PERSISTENT) && number > 0 && rng.u8(..4) == 0 {
            let earlier = messages[number - rng.usize(1..=number.min(2))].clone();
            messages.push(Message { content, ..earlier });
            continue;
        }
        let any_pair = (rng.usize(..ranks), rng.usize(..ranks));
        let (from, to) = burst.filter(|_| rng.u8(..8) > 0).unwrap_or(any_pair);
        // The round's own communicators take turns, so one is often freed before the next is made.
        let turn = LASTING + number * (communicators.len() - LASTING) / count;
        let fits = communicators.get(turn).is_some_and(|it| it.connects(from, to));
        let communicator = if fits && rng.u8(..3) > 0 { turn } else { rng.usize(..LASTING) };

        let (mut record, mut size) = (Layout::bytes().record, size(rng));
        if features.has(Features::DATATYPES) && rng.u8(..5) < 2 {
            record = layout::record(rng);
            let each = layout::size_of_record(&record);
            // A little over 64 KiB crosses the ends of every transport's fragments.
            let most = (1 << 16) + rng.usize(1..4096 * each);
            size = (size << pick(rng, &[0, 4, 10])).min(most).div_ceil(each) * each;
        }
        let (tag, layout) = (pick(rng, tags), layout::layout(rng, record, size));
        let series = rng.u64(..);
        messages.push(Message { from, to, communicator, tag, size, layout, content, series });
    }
    messages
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

fn pick<T: Copy>(rng: &mut Rng, choices: &[T]) -> T {
    choices[rng.usize(..choices.len())]
}
