//! A round's communicators, and the messages that are left on them when they are freed.

use fastrand::Rng;

use super::{Features, LASTING, Receive, pick};

/// The call that makes a communicator.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Origin {
    /// None: it outlives the round.
    Lasting,
    /// `MPI_Comm_dup` of that lasting one.
    Dup(usize),
    /// `MPI_Comm_idup` of that lasting one, with traffic before its wait.
    Idup(usize),
    /// `MPI_Comm_split`, with a colour for each group.
    Split,
    /// `MPI_Comm_create`.
    Create,
    /// `MPI_Comm_create_group`.
    CreateGroup,
    /// `MPI_Intercomm_create` between the two groups, which are some [`halves`].
    Inter,
    /// `MPI_Intercomm_merge` of the group's first that many members with the rest.
    Merge(usize),
}

/// What one collective call makes.
#[derive(Clone, Debug)]
pub struct Communicator {
    /// The call.
    pub origin: Origin,
    /// The members of each group, in the order of their ranks in it.
    pub groups: Vec<Vec<usize>>,
    /// Messages that nobody receives. All go to one rank.
    pub leftovers: Vec<Leftover>,
}

/// Where a leftover is when its receiver frees the communicator.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Timing {
    /// A probe has seen it.
    Arrived,
    /// It races with the free.
    InFlight,
    /// It is sent on word that the receiver has freed the communicator.
    Unsent,
}

/// A message that must vanish with its communicator.
#[derive(Clone, Copy, Debug)]
pub struct Leftover {
    /// The sender.
    pub from: usize,
    /// The receiver.
    pub to: usize,
    /// One that other messages of the round have too.
    pub tag: i32,
    /// Bytes of payload.
    pub size: usize,
    /// Where it is at the free.
    pub timing: Timing,
}

impl Leftover {
    /// Whether ob1 completes its send with no receive.
    pub fn is_eager(&self) -> bool {
        self.size <= 900
    }
}

impl Communicator {
    /// Odd ones number the processes in reverse.
    pub fn lasting(index: usize, ranks: usize) -> Self {
        let mut members: Vec<_> = (0..ranks).collect();
        if index % 2 == 1 {
            members.reverse();
        }
        Self { origin: Origin::Lasting, groups: vec![members], leftovers: Vec::new() }
    }

    /// Which group a process is in.
    pub fn group_of(&self, process: usize) -> Option<usize> {
        self.groups.iter().position(|group| group.contains(&process))
    }

    /// A member's rank in its group.
    pub fn rank_of(&self, process: usize) -> i32 {
        let rank = self.groups.iter().find_map(|group| group.iter().position(|&it| it == process));
        rank.expect("a member") as i32
    }

    pub(super) fn connects(&self, from: usize, to: usize) -> bool {
        let groups = self.group_of(from).zip(self.group_of(to));
        groups.is_some_and(|(ours, theirs)| (ours != theirs) == (self.origin == Origin::Inter))
    }
}

/// The lasting ones come first.
pub(super) fn communicators(rng: &mut Rng, ranks: usize, features: Features) -> Vec<Communicator> {
    let passing = if features.has(Features::COMMUNICATORS) { pick(rng, &[0, 1, 2, 3]) } else { 0 };
    let lasting = (0..LASTING).map(|index| Communicator::lasting(index, ranks));
    lasting.chain((0..passing).map(|_| passing_one(rng, ranks, features))).collect()
}

/// The processes in two groups, of which the first has `cut` members.
pub fn halves(ranks: usize, cut: usize) -> Vec<Vec<usize>> {
    let members: Vec<_> = (1..ranks).step_by(2).rev().chain((0..ranks).step_by(2)).collect();
    vec![members[..cut].to_vec(), members[cut..].to_vec()]
}

fn passing_one(rng: &mut Rng, ranks: usize, features: Features) -> Communicator {
    let mut members: Vec<_> = (0..ranks).collect();
    rng.shuffle(&mut members);
    // The first lasting communicator has the round's other collectives.
    let (parent, cut) = (rng.usize(1..LASTING), rng.usize(1..ranks));
    let (origin, groups) = match rng.u8(..9) {
        0 | 1 => (Origin::Dup(parent), Communicator::lasting(parent, ranks).groups),
        2 => (Origin::Idup(parent), Communicator::lasting(parent, ranks).groups),
        3 => (Origin::Split, vec![members[..cut].to_vec(), members[cut..].to_vec()]),
        4 => (Origin::Split, vec![members]),
        5 => (Origin::Create, vec![members[..=cut].to_vec()]),
        6 => (Origin::CreateGroup, vec![members[..=cut].to_vec()]),
        7 if features.has(Features::INTER) => (Origin::Inter, halves(ranks, cut)),
        _ => (Origin::Merge(cut), vec![members]),
    };
    Communicator { origin, groups, leftovers: Vec::new() }
}

/// Leftovers for communicator `index`, in sending order. Each follows its sender's other messages,
/// so only a receive from any source could take it.
pub(super) fn leftovers(
    rng: &mut Rng,
    (index, communicator): (usize, &Communicator),
    tags: &[i32],
    receives: &[Receive],
) -> Vec<Leftover> {
    let members = communicator.groups.concat();
    let to = pick(rng, &members);
    let mut leftovers: Vec<Leftover> = Vec::new();
    for _ in 0..pick(rng, &[0, 2, 6]) {
        let (from, tag) = (pick(rng, &members), pick(rng, tags));
        let could_take_it = |Receive { at, pattern, .. }: &Receive| {
            (*at, pattern.communicator, pattern.from) == (to, index, None)
                && pattern.tag.is_none_or(|wanted| wanted == tag)
        };
        // A probe could not tell two with one envelope apart.
        let repeats = leftovers.iter().any(|other| (other.from, other.tag) == (from, tag));
        if from != to
            && communicator.connects(from, to)
            && !repeats
            && !receives.iter().any(could_take_it)
        {
            let size = pick(rng, &[0, 4, 4, 100, 900, 900, 900, 70_000]);
            let timing = pick(rng, &[Timing::Arrived, Timing::InFlight, Timing::Unsent]);
            leftovers.push(Leftover { from, to, tag, size, timing });
        }
    }
    leftovers.sort_by_key(|leftover| leftover.timing);
    leftovers
}
