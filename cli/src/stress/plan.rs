//! Who sends what to whom. Any rank can work out any part of it from the seed alone.
//!
//! A run is a row of steps. In each, a rank sends a burst to some ranks and receives one from some,
//! and it starts the next when all of that has completed.

use fastrand::Rng;

/// How many ranks an all-to-all sends to at a time.
const WINDOW: u32 = 16;
/// How many ranks `random` and `shifting` send to in a round.
const PARTNERS: u32 = 4;
/// After this many rounds, `shifting` drops half of its partners for new ones.
const PHASE: u32 = 4;
/// The longest of the usual messages, which are all that a simulation has memory for.
pub const USUAL_LARGEST: u32 = 96 << 10;
/// From this length, every transport takes a message by rendezvous. One in so many is that long.
const RENDEZVOUS: u32 = 256 << 10;
const RENDEZVOUS_ONE_IN: u32 = 64;

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Pattern {
    /// Every rank to every other, 16 at a time
    Alltoall,
    /// To the six neighbours in a three-dimensional grid that wraps around
    Stencil,
    /// To the next rank
    Ring,
    /// Every rank to rank 0
    Incast,
    /// To four ranks that are drawn anew each round
    Random,
    /// To four ranks, of which two change every four rounds
    Shifting,
}

/// How a rank asks for the messages of one step.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RecvMode {
    Exactly,
    AnyTag,
    AnySource,
    /// Exactly, but only once the first has arrived unexpected.
    Late,
}

/// One message of the plan.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PlannedMessage {
    pub from: u32,
    pub to: u32,
    pub step: u32,
    /// Its place in its burst.
    pub index: u8,
}

/// What a message is like.
pub struct MessageSpec {
    pub len: usize,
    pub synchronous: bool,
    /// Gives its bytes.
    pub content: Rng,
}

pub struct Plan {
    pub pattern: Pattern,
    pub ranks: u32,
    pub rounds: u32,
    /// The longest message.
    pub largest: u32,
    burst: u8,
    seed: u64,
    /// How far `shifting` has come in the plans before this one.
    shifted: u32,
    /// The ranks in a circle, on which partners are a distance apart; and each rank's position
    /// there.
    circle: Vec<u32>,
    positions: Vec<u32>,
}

/// Keeps the draws for different purposes apart.
#[derive(Clone, Copy)]
enum Draw {
    Circle,
    Distances,
    Burst,
    MessageSpec,
    RecvMode,
    Large,
    Sequel,
}

impl Plan {
    /// There are at least two ranks. By default a large job has fewer rounds.
    pub fn new(pattern: Pattern, ranks: u32, rounds: Option<u32>, burst: u8, seed: u64) -> Self {
        let usual = if pattern == Pattern::Alltoall {
            (1024 / ranks).clamp(1, 16)
        } else if ranks > 8192 {
            8
        } else {
            16
        };
        let (rounds, mut circle) = (rounds.unwrap_or(usual), Vec::from_iter(0..ranks));
        if pattern == Pattern::Random {
            draw(seed, Draw::Circle, []).shuffle(&mut circle);
        }
        let mut positions = circle.clone();
        (0..).zip(&circle).for_each(|(position, &rank)| positions[rank as usize] = position);
        Self {
            pattern,
            ranks,
            rounds,
            largest: USUAL_LARGEST,
            burst,
            seed,
            shifted: 0,
            circle,
            positions,
        }
    }

    /// Becomes the plan that follows it in a run without end: as long, with other messages.
    pub fn advance(&mut self) {
        self.seed = draw(self.seed, Draw::Sequel, []).u64(..);
        self.shifted = (self.shifted + self.rounds / PHASE * (PARTNERS / 2)) % (self.ranks - 1);
    }

    fn steps_per_round(&self) -> u32 {
        if self.pattern == Pattern::Alltoall { (self.ranks - 1).div_ceil(WINDOW) } else { 1 }
    }

    pub fn steps(&self) -> u32 {
        self.rounds * self.steps_per_round()
    }

    fn distances(&self, step: u32) -> Vec<u32> {
        let ranks = self.ranks;
        let mut distances: Vec<_> = match self.pattern {
            Pattern::Alltoall => {
                let first = 1 + step % self.steps_per_round() * WINDOW;
                (first..ranks.min(first + WINDOW)).collect()
            }
            Pattern::Stencil => {
                let side = (1..ranks).take_while(|side| side.pow(3) <= ranks).last().unwrap_or(1);
                [1, side, side * side].into_iter().flat_map(|it| [it, ranks - it]).collect()
            }
            Pattern::Ring | Pattern::Incast => vec![1],
            Pattern::Random => {
                let mut random = draw(self.seed, Draw::Distances, [step]);
                (0..PARTNERS).map(|_| random.u32(1..ranks)).collect()
            }
            Pattern::Shifting => {
                let first = self.shifted + step / PHASE * (PARTNERS / 2);
                (first..first + PARTNERS).map(|it| 1 + it % (ranks - 1)).collect()
            }
        };
        distances.sort_unstable();
        distances.dedup();
        distances
    }

    fn along(&self, rank: u32, distance: u32) -> u32 {
        self.circle[((self.positions[rank as usize] + distance) % self.ranks) as usize]
    }

    fn burst(&self, from: u32, to: u32, step: u32) -> impl Iterator<Item = PlannedMessage> + use<> {
        let count = draw(self.seed, Draw::Burst, [from, to, step]).u8(1..=self.burst);
        (0..count).map(move |index| PlannedMessage { from, to, step, index })
    }

    /// What a rank sends in a step, in order.
    pub fn sent_by(&self, rank: u32, step: u32) -> Vec<PlannedMessage> {
        let targets = match self.pattern {
            Pattern::Incast => Vec::from_iter((rank != 0).then_some(0)),
            _ => self.distances(step).into_iter().map(|it| self.along(rank, it)).collect(),
        };
        targets.into_iter().flat_map(|to| self.burst(rank, to, step)).collect()
    }

    /// What a rank receives in a step, by sender and then in order.
    pub fn sent_to(&self, rank: u32, step: u32) -> Vec<PlannedMessage> {
        let back = |distance| self.along(rank, self.ranks - distance);
        let mut sources: Vec<_> = match self.pattern {
            Pattern::Incast => (1..if rank == 0 { self.ranks } else { 1 }).collect(),
            _ => self.distances(step).into_iter().map(back).collect(),
        };
        sources.sort_unstable();
        sources.into_iter().flat_map(|from| self.burst(from, rank, step)).collect()
    }

    /// The sizes cover inline, one-frame and several-frame messages, and rendezvous on RC, XRC and
    /// UD.
    pub fn spec(&self, planned: PlannedMessage) -> MessageSpec {
        let PlannedMessage { from, to, step, index } = planned;
        let mut random = draw(self.seed, Draw::MessageSpec, [from, to, step, index.into()]);
        let len = match random.u32(..100) {
            0..85 => random.u32(..=256),
            85..97 => random.u32(257..=4 << 10),
            97..99 => random.u32(4 << 10..=32 << 10),
            _ => random.u32(32 << 10..=USUAL_LARGEST),
        };
        let len = self.large_len(planned).unwrap_or(len);
        MessageSpec { len: len as usize, synchronous: random.u32(..32) == 0, content: random }
    }

    /// Each doubling up to the largest is about as likely as another.
    fn large_len(&self, PlannedMessage { from, to, step, index }: PlannedMessage) -> Option<u32> {
        if self.largest == USUAL_LARGEST {
            return None;
        }
        let mut random = draw(self.seed, Draw::Large, [from, to, step, index.into()]);
        let most = self.largest >> random.u32(..(self.largest / RENDEZVOUS).max(2).ilog2());
        (random.u32(..RENDEZVOUS_ONE_IN) == 0).then(|| random.u32(most / 2..=most))
    }

    pub fn recv_mode(&self, rank: u32, step: u32) -> RecvMode {
        match draw(self.seed, Draw::RecvMode, [rank, step]).u32(..8) {
            0 => RecvMode::AnyTag,
            1 => RecvMode::AnySource,
            2 => RecvMode::Late,
            _ => RecvMode::Exactly,
        }
    }
}

fn draw<const N: usize>(seed: u64, purpose: Draw, parts: [u32; N]) -> Rng {
    let mix = |state: u64, part: u32| Rng::with_seed(state).u64(..) ^ u64::from(part);
    Rng::with_seed(mix(parts.into_iter().fold(mix(seed, purpose as u32), mix), 0))
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use clap::ValueEnum;

    use super::*;

    #[test]
    fn senders_and_receivers_agree_in_every_pattern() {
        for &pattern in Pattern::value_variants() {
            for ranks in [2, 3, 8, 17, 18, 40] {
                let plan = Plan::new(pattern, ranks, Some(9), 3, 1);
                for step in 0..plan.steps() {
                    let mut sent: Vec<_> =
                        (0..ranks).flat_map(|it| plan.sent_by(it, step)).collect();
                    sent.sort_by_key(|planned| (planned.to, planned.from));
                    let due: Vec<_> = (0..ranks).flat_map(|it| plan.sent_to(it, step)).collect();
                    assert!(!sent.is_empty() && sent == due, "{pattern:?} of {ranks}");
                }
            }
        }
    }

    #[test]
    fn each_pattern_has_the_partners_that_its_name_says() {
        let partners = |pattern| {
            let plan = Plan::new(pattern, 64, Some(8), 1, 1);
            let planned_messages = (0..plan.steps()).flat_map(|step| plan.sent_by(21, step));
            Vec::from_iter(planned_messages.map(|planned| planned.to).collect::<BTreeSet<_>>())
        };
        assert_eq!(partners(Pattern::Alltoall).len(), 63);
        assert_eq!(partners(Pattern::Stencil), [5, 17, 20, 22, 25, 37]);
        assert_eq!(partners(Pattern::Ring), [22]);
        assert_eq!(partners(Pattern::Incast), [0]);
        assert_eq!(partners(Pattern::Shifting), [22, 23, 24, 25, 26, 27]);
        assert!(partners(Pattern::Random).len() > 16);
    }
}
