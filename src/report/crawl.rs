//! Finds and asks all the ranks of a job, starting from those of one host. It does no I/O.
//!
//! A rank of that host is asked directly. Any other is asked along links that the job has used, as the
//! answers show them, since a new link would cost both its ends for the rest of the run. Only a rank
//! that no such path leads to is contacted anew.

use std::collections::{BTreeMap, BTreeSet};

use super::answer::*;

/// The most questions for other ranks that are under way at once.
const WINDOW: usize = 512;

/// The host that the asker is on.
pub trait Host {
    /// The endpoint with this key, if it is here and may be asked.
    fn find(&self, key: u64) -> Option<Identity>;

    /// Sends each request to the endpoint with its key. Gives each question's answer, if it comes.
    fn ask(&mut self, requests: &[(u64, Request)]) -> Vec<Vec<Option<Answer>>>;

    /// What to think of one of its processes that gives no answer.
    fn absence(&self, pid: u32) -> Absence;
}

/// A job at about one moment. Both maps are by key.
#[derive(Clone, Debug, Default)]
pub struct Look {
    /// What the ranks have answered.
    pub answers: BTreeMap<u64, Answer>,
    /// What is known of the others.
    pub absent: BTreeMap<u64, (Identity, Absence)>,
    /// The job's number in an [`Identity`], and its size or zero.
    pub job: (u64, u32),
}

impl Look {
    /// The rank that an endpoint has in this job. One that was spawned has it in another.
    pub(super) fn rank_of(&self, who: &Identity) -> Option<u32> {
        who.rank.filter(|&rank| rank < self.job.1 && (!who.is_whole || who.job == self.job.0))
    }

    /// The ranks of which it knows nothing.
    pub(super) fn missing(&self) -> Vec<u32> {
        let answering = self.answers.values().map(|it| &it.who);
        let known = answering.chain(self.absent.values().map(|it| &it.0));
        let known: BTreeSet<_> = known.filter_map(|who| self.rank_of(who)).collect();
        (0..self.job.1).filter(|rank| !known.contains(rank)).collect()
    }
}

#[derive(Clone)]
struct Route {
    who: Identity,
    /// The rank of this host that takes the question, and the way on from there.
    start: u64,
    path: Vec<u32>,
    /// The last rank that passes it on.
    parent: Option<u64>,
}

/// What is kept from one look to the next.
pub struct Crawl {
    job: (u64, u32),
    routes: BTreeMap<u64, Route>,
    /// The ranks that have been missing, and so were contacted.
    met: BTreeSet<u32>,
}

impl Route {
    fn direct(who: Identity) -> Self {
        Self { start: who.key, who, path: Vec::new(), parent: None }
    }
}

impl Crawl {
    /// Starts from these endpoints of the host, which are of one job.
    pub fn new(local: &[Identity]) -> Self {
        // A launcher's word for the size is not to cost all memory.
        let job = local.first().map_or((0, 0), |it| (it.job, it.size.min(1 << 24)));
        let routes = local.iter().map(|who| (who.key, Route::direct(who.clone()))).collect();
        Self { job, routes, met: BTreeSet::new() }
    }

    /// Asks every rank once.
    pub fn look(&mut self, host: &mut dyn Host) -> Look {
        let mut look = Look { job: self.job, ..Look::default() };
        let mut hearsay = BTreeMap::new();
        loop {
            let is_due =
                |key: &u64| !look.answers.contains_key(key) && !look.absent.contains_key(key);
            let due: Vec<_> = self.routes.keys().copied().filter(is_due).collect();
            let mut answered = self.ask(host, &due, &mut look);
            if due.is_empty() {
                for (key, absent) in std::mem::take(&mut hearsay) {
                    look.absent.entry(key).and_modify(|it| merge(it, &absent)).or_insert(absent);
                }
                let Some(relay) = self.meet(host, &mut look) else { break };
                answered.push(relay);
            }
            if self.drop_broken_routes(&mut look) {
                answered = look.answers.keys().copied().collect();
            }
            answered.sort_by_key(|key| self.routes.get(key).map(|it| it.path.len()));
            answered
                .iter()
                .for_each(|key| self.follow(host, &look, &look.answers[key], &mut hearsay));
        }
        look.absent.retain(|key, _| !look.answers.contains_key(key));
        self.inspect(host, &mut look);
        look
    }

    /// Puts each question to the rank with its key.
    fn put(
        &self,
        host: &mut dyn Host,
        questions: &[(u64, Vec<u32>)],
    ) -> Vec<(u64, Option<Answer>)> {
        let mut answers = Vec::new();
        for window in questions.chunks(WINDOW) {
            let mut by_start: BTreeMap<u64, (Request, Vec<u64>)> = BTreeMap::new();
            for (key, pids) in window {
                let Route { start, path, .. } = &self.routes[key];
                let (request, keys) = by_start.entry(*start).or_default();
                request.questions.push(Question { path: path.clone(), pids: pids.clone() });
                keys.push(*key);
            }
            let (requests, keys): (Vec<_>, Vec<_>) = by_start
                .into_iter()
                .map(|(start, (request, keys))| ((start, request), keys))
                .unzip();
            let got = host.ask(&requests).into_iter().flatten();
            let checked =
                |(key, it): (u64, Option<Answer>)| (key, it.filter(|it| it.who.key == key));
            answers.extend(keys.into_iter().flatten().zip(got).map(checked));
        }
        answers
    }

    /// Gives the keys of those that have answered.
    fn ask(&mut self, host: &mut dyn Host, keys: &[u64], look: &mut Look) -> Vec<u64> {
        let questions: Vec<_> = keys.iter().map(|&key| (key, Vec::new())).collect();
        for (key, answer) in self.put(host, &questions) {
            let Some(route) = self.routes.get_mut(&key) else { continue };
            if let Some(answer) = answer {
                route.who = answer.who.clone();
                look.answers.insert(key, answer);
            } else {
                let is_here = route.parent.is_none();
                let absence = if is_here { host.absence(route.who.pid) } else { Absence::Silent };
                look.absent.insert(key, (route.who.clone(), absence));
            }
        }
        keys.iter().copied().filter(|key| look.answers.contains_key(key)).collect()
    }

    /// Forgets the routes through silent ranks, and says whether there were any.
    fn drop_broken_routes(&mut self, look: &mut Look) -> bool {
        let is_broken = |(key, route): &(&u64, &Route)| {
            look.absent.contains_key(key)
                && route.parent.is_some_and(|it| !look.answers.contains_key(&it))
        };
        let broken: Vec<_> = self.routes.iter().filter(is_broken).map(|it| *it.0).collect();
        for key in &broken {
            self.routes.remove(key);
            look.absent.remove(key);
        }
        !broken.is_empty()
    }

    /// Takes routes to a rank's peers, and what it says of those that are silent or lost.
    fn follow(
        &mut self,
        host: &dyn Host,
        look: &Look,
        answer: &Answer,
        hearsay: &mut BTreeMap<u64, (Identity, Absence)>,
    ) {
        let (from, is_in_job) =
            (self.routes[&answer.who.key].clone(), look.rank_of(&answer.who).is_some());
        for peer in answer.peers.iter().filter(|it| !look.answers.contains_key(&it.key)) {
            let Traffic { key, pid, .. } = *peer;
            let (rank, host_name) = (peer.rank.filter(|_| is_in_job), peer.host.clone());
            let who = Identity { key, rank, pid, host: host_name, ..Identity::default() };
            let heard = (who.clone(), peer.absence.unwrap_or(Absence::Unreached));
            // One that is only out of reach counts as missing, and is contacted.
            if peer.absence.is_some() || self.routes.contains_key(&key) {
                hearsay.entry(key).and_modify(|it| merge(it, &heard)).or_insert(heard);
            }
            if self.routes.contains_key(&key) {
                continue;
            }
            if let Some(who) = host.find(key) {
                self.routes.insert(key, Route::direct(who));
            } else if peer.absence.is_none() && from.path.len() < LONGEST_PATH {
                let (path, parent) =
                    ([&from.path[..], &[peer.peer]].concat(), Some(answer.who.key));
                self.routes.insert(key, Route { who, start: from.start, path, parent });
            }
        }
    }

    /// Has a rank of this host make contact with those that are missing. Gives its key if it did.
    fn meet(&mut self, host: &mut dyn Host, look: &mut Look) -> Option<u64> {
        let is_relay = |it: &&Answer| {
            self.routes[&it.who.key].parent.is_none() && look.rank_of(&it.who).is_some()
        };
        // One that has links to other hosts already loses least.
        let has_links = |it: &&Answer| it.peers.iter().any(|peer| peer.host != it.who.host);
        let relay = look.answers.values().filter(is_relay).max_by_key(has_links)?.who.key;
        let missing: Vec<_> =
            look.missing().into_iter().filter(|&it| self.met.insert(it)).collect();
        let found = look.answers.keys().chain(look.absent.keys()).copied().collect();
        let request = Request { missing, found, questions: vec![Question::default()] };
        let requests = [Some((relay, request)).filter(|it| !it.1.missing.is_empty())?];
        let answer = host.ask(&requests).pop()?.pop()?.filter(|it| it.who.key == relay)?;
        look.answers.insert(relay, answer);
        Some(relay)
    }

    /// Has ranks of other hosts look at the processes of their silent neighbours.
    fn inspect(&self, host: &mut dyn Host, look: &mut Look) {
        let mut by_host: BTreeMap<String, Vec<_>> = BTreeMap::new();
        for (who, absence) in look.absent.values_mut() {
            let is_here = self.routes.get(&who.key).is_some_and(|it| it.parent.is_none());
            if !is_here && who.pid != 0 && matches!(absence, Absence::Silent | Absence::Lost) {
                by_host.entry(who.host.clone()).or_default().push((who.pid, absence));
            }
        }
        let (mut questions, mut subjects) = (Vec::new(), BTreeMap::new());
        for answer in look.answers.values() {
            if let Some(silent) = by_host.remove(&answer.who.host) {
                let pids = silent.iter().map(|it| it.0).take(MOST_PIDS).collect();
                questions.push((answer.who.key, pids));
                subjects.insert(answer.who.key, silent);
            }
        }
        for (key, answer) in self.put(host, &questions) {
            let found = answer.map(|it| it.processes).unwrap_or_default();
            for ((_, absence), found) in subjects.remove(&key).into_iter().flatten().zip(found) {
                *absence = found.max(*absence);
            }
        }
    }
}

/// Adds what another rank has said of an absent one.
fn merge((who, absence): &mut (Identity, Absence), (heard, theirs): &(Identity, Absence)) {
    *absence = (*absence).max(*theirs);
    who.rank = who.rank.or(heard.rank);
    if who.host.is_empty() && heard.pid != 0 {
        (who.pid, who.host) = (heard.pid, heard.host.clone());
    }
}
