//! Runs every rank in this process, on a simulated fabric, and audits what they leave behind.
//!
//! Nothing here depends on the wall clock, on addresses or on the order of a hash table, so the
//! same arguments give the same run.

use std::ops::ControlFlow;
use std::time::{Duration, Instant};

use indicatif::ProgressBar;
use tagwire::Settings;
use tagwire::raw::rdma::device::sim::{
    Fabric, Faults, NodeConfig, NodeId, RankConfig, RankId, Usage,
};
use tagwire::raw::rdma::port::{Pools, QpType};
use tagwire::raw::registration::{Cache, Change, ManualWatcher};
use tagwire::raw::{Engine, Simulated};

use super::buffers::OnFree;
use super::heap;
use super::huge_pages::NewHeap;
use super::plan::Plan;
use super::rank::{Rank, World};
use super::report::{Model, Report, Sample};
use super::schedule::{PATIENCE, Schedule};
use crate::Result;

/// Above this, an adapter's seven retries run out now and then, which rightly loses a peer.
const MAX_RELIABLE_LOSS: f64 = 0.02;
const PIN_BUDGET: usize = 1 << 20;
/// The most polls of a rank in one tick.
const TURNS: usize = 16;
/// A closing engine has timers that its deadline does not tell of.
const CLOSING_POLL: Duration = Duration::from_millis(5);
const SAMPLES: u64 = 200;
/// How many of the ranks that wait are described in a stall.
const WAITERS: usize = 5;

/// The machine that is simulated.
#[derive(Clone, Copy)]
pub struct Cluster {
    pub ranks_per_node: u32,
    pub loss: f64,
    pub reordering: f64,
    pub qp_refusal: f64,
    pub seed: u64,
}

pub fn run(plan: Plan, cluster: Cluster, settings: &Settings, bar: &ProgressBar) -> Result<Report> {
    let started = Instant::now();
    let mut job = Job::open(plan, cluster, settings)?;
    let mut report = Report::new(&job.world.plan, cluster.seed, settings);
    let observer = || {
        let fabric = Fabric::new(0);
        Ok(open(&fabric, fabric.add_node(NodeConfig::default()), 0, settings)?.0)
    };
    report.bytes_per_peer = heap::per_idle_peer(observer, &job.world.addresses)?;
    let fixed = job.fabric.usage(RankId(0)).pinned_bytes.live;

    let mut samples = Vec::new();
    let exchanged = job.exchange(&mut samples, bar);
    let time = job.fabric.now();
    job.audit_open(report.max_connections);
    if let Err(failure) = exchanged.and_then(|()| job.close()) {
        report.fail(failure);
    }
    job.fabric
        .violations()
        .iter()
        .for_each(|it| report.fail(format!("misuse of the adapter: {it}")));
    let mut heap_bytes = 0;
    for mut rank in job.ranks {
        report.tally.merge(&rank.tally);
        report.complaints.append(&mut rank.complaints);
        let (growth, ()) = heap::growth(|| drop(rank.engine));
        heap_bytes = heap_bytes.max((-growth as u64).saturating_sub(fixed));
    }
    report.model = Some(Model { cluster, time, heap_bytes, samples });
    report.elapsed = started.elapsed();
    Ok(report)
}

fn open(fabric: &Fabric, node: NodeId, id: u64, settings: &Settings) -> Result<(Engine, OnFree)> {
    let (device, (watcher, notifier)) = (fabric.open(node), ManualWatcher::new());
    let (rank, stepper, fabric) = (device.rank(), fabric.clone(), fabric.clone());
    let host = Simulated {
        id,
        device: Box::new(device),
        pins: Box::new(Cache::with_watcher(PIN_BUDGET, watcher)),
        pools: Pools::SMALL,
        pause: Box::new(move || _ = stepper.step()),
    };
    let engine = Engine::open_simulated(settings, [host])
        .map_err(|error| format!("{error} (a simulation has only rc, xrc and ud; see --real)"))?;
    let on_free: OnFree = Box::new(move |pages| {
        fabric.remapped(rank, std::ptr::without_provenance(pages.start), pages.len());
        notifier.notify(Change::Gone(pages));
    });
    Ok((engine, on_free))
}

struct Job {
    fabric: Fabric,
    world: World,
    ranks: Vec<Rank>,
    ranks_per_node: usize,
    heap: NewHeap,
}

impl Job {
    fn open(plan: Plan, cluster: Cluster, settings: &Settings) -> Result<Self> {
        let Cluster { ranks_per_node, loss, reordering, qp_refusal, seed } = cluster;
        let (fabric, mut ids) = (Fabric::new(seed), fastrand::Rng::with_seed(!seed));
        let (reliable_loss, duplication) = (loss.min(MAX_RELIABLE_LOSS), reordering / 4.0);
        fabric.set_faults(Faults {
            loss,
            reliable_loss,
            reordering,
            duplication,
            ..<_>::default()
        });
        let (heap, mut ranks) = (NewHeap::begin(), Vec::with_capacity(plan.ranks as usize));
        for me in 0..plan.ranks {
            if me % ranks_per_node == 0 {
                fabric.add_node(NodeConfig::default());
            }
            let (engine, on_free) =
                open(&fabric, NodeId(me / ranks_per_node), ids.u64(..), settings)?;
            fabric.configure(RankId(me), RankConfig { qp_refusal, ..RankConfig::default() });
            ranks.push(Rank::new(engine, me, on_free));
        }
        let addresses = ranks.iter().map(|rank| rank.engine.address().to_vec()).collect();
        Ok(Self {
            fabric,
            world: World { plan, addresses },
            ranks,
            ranks_per_node: ranks_per_node as usize,
            heap,
        })
    }

    /// Runs the plan to its end, or says why that is not reached.
    fn exchange(&mut self, samples: &mut Vec<Sample>, bar: &ProgressBar) -> Result<()> {
        let plan = &self.world.plan;
        let mut schedule = Schedule::new(&self.fabric, plan.ranks);
        let (total, mut steps) = (u64::from(plan.ranks) * u64::from(plan.steps()), 0);
        bar.set_length(total);
        bar.reset();
        samples.push(self.sample());
        while steps < total {
            let before = steps;
            for me in schedule.tick().ok_or_else(|| self.describe_stall())? {
                let rank = &mut self.ranks[me as usize];
                let had = (rank.steps_done(), rank.tally.messages);
                let mut turns = 0;
                while turns < TURNS
                    && rank.turn(&self.world).map_err(|it| format!("rank {me}: {it}"))?
                {
                    turns += 1;
                }
                schedule.wake(me, if turns == TURNS { Duration::ZERO } else { deadline(rank) });
                if (rank.steps_done(), rank.tally.messages) != had {
                    steps += u64::from(rank.steps_done() - had.0);
                    schedule.note_progress();
                }
            }
            if steps * SAMPLES / total > before * SAMPLES / total {
                samples.push(self.sample());
                bar.set_position(steps);
                self.heap.gather();
            }
        }
        Ok(())
    }

    fn sample(&self) -> Sample {
        let transports = self.ranks.iter().filter_map(|rank| rank.engine.routes().rdma());
        let held = transports.map(|rdma| rdma.connection_stats().connections);
        let (sum, most) = held.fold((0, 0), |(sum, most), it| (sum + u64::from(it), it.max(most)));
        let nodes = (0..).map(NodeId).zip(self.ranks.chunks(self.ranks_per_node));
        let shares = nodes.map(|(node, ranks)| self.fabric.node_qps(node).div_ceil(ranks.len()));
        Sample {
            queue_pairs: shares.max().unwrap_or(0) as u64,
            time: self.fabric.now(),
            messages: self.ranks.iter().map(|rank| rank.tally.messages).sum(),
            mean_connections: sum as f64 / self.ranks.len() as f64,
            most_connections: most,
        }
    }

    /// Those that are furthest behind come first, since the others usually wait for them.
    fn describe_stall(&self) -> String {
        let mut ranks: Vec<_> = self.ranks.iter().collect();
        ranks.sort_by_key(|rank| rank.steps_done());
        let lines: Vec<_> = ranks.into_iter().filter_map(Rank::waiting_for).collect();
        format!(
            "stalled: nothing completed in {PATIENCE:?} of simulated time, and {} ranks wait\n  {}",
            lines.len(),
            lines[..lines.len().min(WAITERS)].join("\n  "),
        )
    }

    /// Takes each rank's counts, and holds them against the cap and the fabric's own.
    fn audit_open(&mut self, cap: u64) {
        for (me, rank) in (0..).zip(&mut self.ranks) {
            rank.conclude(&self.world);
            let Usage { qps, reliable_qps, pinned_bytes, lost_buffers, .. } =
                self.fabric.usage(RankId(me));
            let rdma = rank.engine.routes().rdma().expect("a simulated engine has RDMA");
            let known = u64::from(rdma.connection_stats().queue_pairs);
            // Without XRC's shared ones, each connection is two queue pairs.
            let seen = rdma.unusable(QpType::Xrc).map_or(0, |_| reliable_qps.peak.div_ceil(2));
            let held = rank.tally.peak_connections.max(seen);
            if held > cap {
                rank.complain(format!("held {held} connections, and the cap is {cap}"));
            }
            if known != qps.live {
                rank.complain(format!("holds {} queue pairs, and knows of {known}", qps.live));
            }
            if lost_buffers > 0 {
                rank.complain(format!("leaked {lost_buffers} receive buffers"));
            }
            (rank.tally.peak_queue_pairs, rank.tally.pinned_bytes) = (qps.peak, pinned_bytes.peak);
        }
    }

    /// Closes every engine, and looks for what they did not give back.
    fn close(&mut self) -> Result<()> {
        let mut schedule = Schedule::new(&self.fabric, self.world.plan.ranks);
        let mut open = self.ranks.len();
        while open > 0 {
            for me in
                schedule.tick().ok_or_else(|| format!("stalled: {open} ranks cannot close"))?
            {
                let rank = &mut self.ranks[me as usize];
                if !rank.engine.is_open() {
                    continue;
                }
                let again = (0..TURNS).map(|_| rank.engine.close_step());
                match again.into_iter().find(|step| *step != ControlFlow::Continue(true)) {
                    None => schedule.wake(me, Duration::ZERO),
                    Some(ControlFlow::Continue(_)) => {
                        schedule.wake(me, deadline(rank).min(self.fabric.now() + CLOSING_POLL));
                    }
                    Some(ControlFlow::Break(())) => {
                        leaks(self.fabric.usage(RankId(me))).for_each(|it| rank.complain(it));
                        schedule.note_progress();
                        open -= 1;
                    }
                }
            }
        }
        Ok(())
    }
}

fn deadline(rank: &Rank) -> Duration {
    rank.engine.routes().rdma().map_or(Duration::MAX, |rdma| rdma.deadline())
}

fn leaks(usage: Usage) -> impl Iterator<Item = String> {
    let held = [
        (usage.qps, "queue pairs"),
        (usage.mrs, "registrations"),
        (usage.cqs, "completion queues"),
        (usage.srqs, "shared receive queues"),
        (usage.ahs, "address handles"),
    ];
    let left = held.into_iter().filter(|(gauge, _)| gauge.live > 0);
    left.map(|(gauge, what)| format!("leaked {} {what}", gauge.live))
}

#[cfg(test)]
mod tests {
    use tagwire::raw::rdma::device::Device;

    use super::*;
    use crate::stress::plan::Pattern;

    #[test]
    fn the_audit_finds_a_broken_cap_and_what_is_not_given_back() {
        let cluster =
            Cluster { ranks_per_node: 1, loss: 0.0, reordering: 0.0, qp_refusal: 0.0, seed: 1 };
        let settings = Settings::default().set("transports", "rc").unwrap();
        let plan = Plan::new(Pattern::Alltoall, 4, Some(1), 1, 1);
        let mut job = Job::open(plan, cluster, &settings).unwrap();
        job.exchange(&mut Vec::new(), &ProgressBar::hidden()).unwrap();
        job.audit_open(2);
        job.close().unwrap();
        assert_eq!(job.ranks[0].complaints, ["rank 0: held 3 connections, and the cap is 2"]);

        let mut device = job.fabric.open(NodeId(0));
        device.create_cq(1).unwrap();
        let found: Vec<_> = leaks(job.fabric.usage(device.rank())).collect();
        assert_eq!(found, ["leaked 1 completion queues"]);
    }
}
