//! Time per message against queue depth. Rank 0 fills one of its queues, which is then emptied
//! newest entry first: the order in which a list would be searched to its end every time.
//!
//! Entries differ by tag. Receives for any tag would all match the oldest, so theirs differ by
//! context instead.

use std::time::{Duration, Instant};

use tagwire::{ANY_SOURCE, ANY_TAG, Context, Peer, Request};

use super::Rounds;
use super::laps::Histogram;
use super::payload::Message;
use super::team::Team;
use crate::{Result, parse};

const MAX_DEPTH: usize = 1 << 20;
const SIZE: usize = 8;

#[derive(Clone, Copy, clap::Args)]
pub struct Options {
    /// The queue to fill
    #[arg(long, default_value = "posted", value_parser = parse::word::<Queue>())]
    pub queue: Queue,
    /// What the receives leave open
    #[arg(long, default_value = "none", value_parser = parse::word::<Wildcard>())]
    pub wildcard: Wildcard,
}

#[derive(Clone, Copy, Debug, clap::ValueEnum)]
pub enum Queue {
    /// Receives wait for messages; the time includes the transfer
    Posted,
    /// Messages wait for receives
    Unexpected,
}

#[derive(Clone, Copy, Debug, clap::ValueEnum)]
pub enum Wildcard {
    None,
    Source,
    Tag,
    Both,
}

pub fn check_depth(depth: usize) -> Result<()> {
    if (1..=MAX_DEPTH).contains(&depth) {
        return Ok(());
    }
    Err(format!("--sizes gives a queue depth of {depth}; depths go from 1 to 1M").into())
}

/// Seconds per message, on rank 0: the mean, median and 99th percentile of the rounds.
pub fn time(
    team: &Team,
    options: Options,
    depth: usize,
    rounds: Rounds,
    validate: bool,
) -> Result<[f64; 3]> {
    let (mut total, mut histogram) = (Duration::ZERO, Histogram::default());
    let partner = team.partner()?;
    for round in 0..u64::from(rounds.warm_up) + u64::from(rounds.timed) {
        let first = validate.then_some(Message { sender: 1, number: round * depth as u64 });
        let this = Round { team, partner, options, depth, first };
        if !team.is_root() {
            this.send()?;
            continue;
        }
        let time = this.receive()?;
        if round >= rounds.warm_up.into() {
            total += time;
            histogram.add(time);
        }
    }
    Ok(histogram.beside(total.as_secs_f64() / f64::from(rounds.timed)).divided_by(depth as f64).0)
}

/// One filling and emptying of the queue.
struct Round<'a> {
    team: &'a Team<'a>,
    partner: Peer,
    options: Options,
    depth: usize,
    /// What entry 0 holds, if messages are validated.
    first: Option<Message>,
}

impl<'a> Round<'a> {
    fn send(&self) -> Result<()> {
        let mut buffers = self.buffers(Message::fill);
        let mut requests = Vec::with_capacity(self.depth);
        let mut start = |(entry, buffer)| {
            let (context, tag) = self.address(entry);
            context.isend(self.partner, tag, buffer).map(|request| requests.push(request))
        };
        match self.options.queue {
            Queue::Posted => {
                self.team.barrier()?;
                buffers.drain(..).enumerate().rev().try_for_each(&mut start)?;
            }
            Queue::Unexpected => {
                buffers.drain(..).enumerate().try_for_each(&mut start)?;
                self.team.barrier()?;
            }
        }
        tagwire::wait_all(&mut requests)?;
        // Keeps the next round's messages out of this round's time.
        self.team.barrier()
    }

    fn receive(&self) -> Result<Duration> {
        let mut buffers = self.buffers(Message::spoil);
        let mut requests = Vec::with_capacity(self.depth);
        let mut post = |(entry, buffer)| {
            self.post(entry, buffer).map(|request| requests.push((entry, request)))
        };
        let start;
        match self.options.queue {
            Queue::Posted => {
                buffers.drain(..).enumerate().try_for_each(&mut post)?;
                self.team.barrier()?;
                start = Instant::now();
            }
            Queue::Unexpected => {
                self.team.barrier()?;
                start = Instant::now();
                buffers.drain(..).enumerate().rev().try_for_each(&mut post)?;
            }
        }
        let mut lens = Vec::with_capacity(self.depth);
        for (_, request) in &mut requests {
            lens.push(request.wait()?.len);
        }
        let time = start.elapsed();
        if let Some(first) = self.first {
            for ((entry, request), len) in requests.into_iter().zip(lens) {
                first.plus(entry).check(&request.into_buffer(), len)?;
            }
        }
        self.team.barrier()?;
        Ok(time)
    }

    fn buffers(&self, write: fn(Message, &mut [u8])) -> Vec<Vec<u8>> {
        let mut buffers = vec![vec![0; SIZE]; self.depth];
        if let Some(first) = self.first {
            buffers
                .iter_mut()
                .enumerate()
                .for_each(|(entry, buffer)| write(first.plus(entry), buffer));
        }
        buffers
    }

    fn address(&self, entry: usize) -> (Context<'a, 'static>, i32) {
        match self.options.wildcard {
            Wildcard::None | Wildcard::Source => (self.team.context(0), entry as i32),
            Wildcard::Tag | Wildcard::Both => (self.team.context(entry as u32), 0),
        }
    }

    fn post(&self, entry: usize, buffer: Vec<u8>) -> Result<Request<'a, Vec<u8>>> {
        let (context, tag) = self.address(entry);
        Ok(match self.options.wildcard {
            Wildcard::None => context.irecv(self.partner, tag, buffer),
            Wildcard::Source => context.irecv(ANY_SOURCE, tag, buffer),
            Wildcard::Tag => context.irecv(self.partner, ANY_TAG, buffer),
            Wildcard::Both => context.irecv(ANY_SOURCE, ANY_TAG, buffer),
        }?)
    }
}
