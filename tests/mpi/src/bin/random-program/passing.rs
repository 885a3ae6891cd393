//! The communicators of one round, and the messages that are left on them.

use std::{collections::HashMap, ffi::c_int};

use tagwire_mpi_tests::plan::{Call, Communicator, LASTING, Leftover, Mode, Origin, Timing};

use crate::{
    buffer::Buffer,
    calls::{self, Pending},
    communicator::{Comm, Idup},
    completion,
    lane::Lane,
    library::{SUCCESS, note, on_libfabric, on_ob1},
};

pub struct Communicators<'a> {
    base: &'a Comm,
    lasting: &'a [Comm],
    sides: &'a [Comm],
    plans: &'a [Communicator],
    passing: HashMap<usize, Comm>,
    idup: Option<Idup>,
    leftover_sends: Vec<Pending>,
    has_freed: bool,
}

impl<'a> Communicators<'a> {
    pub fn new(lane: &'a Lane, plans: &'a [Communicator]) -> Self {
        let Lane { base, lasting, sides, .. } = lane;
        let (passing, leftover_sends) = (HashMap::new(), Vec::new());
        Self { base, lasting, sides, plans, passing, idup: None, leftover_sends, has_freed: false }
    }

    pub fn get(&self, index: usize) -> &Comm {
        self.lasting.get(index).unwrap_or_else(|| &self.passing[&index])
    }

    pub fn is_freed(&self, index: usize) -> bool {
        index >= LASTING && !self.passing.contains_key(&index)
    }

    pub fn start_idup(&mut self, index: usize) {
        if let Origin::Idup(parent) = self.plans[index].origin {
            self.idup = Some(self.lasting[parent].idup());
        }
    }

    pub fn make(&mut self, index: usize) {
        let (plan, rank) = (&self.plans[index], self.base.rank());
        let made = match self.idup.take() {
            Some(idup) => Some(idup.wait()),
            None => self.base.make(plan, self.lasting, self.sides),
        };
        let planned = plan.group_of(rank).map(|_| plan.rank_of(rank));
        assert_eq!(made.as_ref().map(|comm| comm.rank() as c_int), planned, "the rank in {plan:?}");
        self.passing.extend(made.map(|comm| (index, comm)));
        note(
            format!("communicator by {:?}", plan.origin)
                .trim_end_matches(|it: char| !it.is_alphabetic()),
        );
        if self.has_freed {
            note("communicator made after a free");
        }
    }

    pub fn free(&mut self, index: usize) {
        let (plan, rank) = (&self.plans[index], self.base.rank());
        let comm = self.passing.remove(&index).expect("a communicator that was made");
        // ob1 gives a leftover that comes after the free to the next communicator with its context,
        // and never ends a large one's send. So there all arrive first, and large ones are received.
        // The layers over libfabric bear no leftover at all, so there every one is received.
        let come_first = on_ob1() || on_libfabric();
        let timing = |it: &Leftover| if come_first { Timing::Arrived } else { it.timing };
        for leftover in plan.leftovers.iter().filter(|leftover| leftover.from == rank) {
            if timing(leftover) == Timing::Unsent {
                self.base.await_signal(leftover.to);
            }
            let (to, buffer) = (plan.rank_of(leftover.to), Buffer::bytes(&vec![1; leftover.size]));
            let send =
                calls::send(&comm, (to, leftover.tag), buffer, Mode::Standard, Call::Immediate);
            if leftover.is_eager() {
                self.leftover_sends.push(send);
            } else {
                note("large leftover");
                let _leaked = send.free();
            }
        }
        let ours = || plan.leftovers.iter().filter(|leftover| leftover.to == rank);
        for leftover in ours() {
            let from = plan.rank_of(leftover.from);
            if timing(leftover) == Timing::Arrived {
                assert_eq!(comm.probe(from, leftover.tag).size as usize, leftover.size);
            }
            if on_libfabric() || on_ob1() && !leftover.is_eager() {
                comm.receive(from as usize, leftover.tag, leftover.size);
            }
            note(format!("leftover {:?}", timing(leftover)));
        }
        drop(comm);
        self.has_freed = true;
        ours().filter(|it| timing(it) == Timing::Unsent).for_each(|it| self.base.signal(it.from));
    }

    /// Waits for the small leftovers' sends, which ob1 completes with no receive. The rank's other
    /// requests must be gone, for they keep their communicators.
    pub fn end(self) {
        for mut send in self.leftover_sends {
            assert_eq!(completion::wait(&mut send).error, SUCCESS, "a leftover's send");
            send.into_buffer();
        }
    }
}
