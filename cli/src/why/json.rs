//! What `--json` prints.

use serde_json::{Value, json};
use tagwire::raw::why::{Absence, Diagnosis, Flow, Rank, State, Verdict};

use super::jobs::Job;

pub fn state(state: State) -> &'static str {
    match state {
        State::Absent(Absence::Unreached) => "unreached",
        State::Absent(Absence::Silent) => "silent",
        State::Absent(Absence::Stopped) => "stopped",
        State::Absent(Absence::Lost) => "lost",
        State::Absent(Absence::Ended) => "exited",
        State::Absent(Absence::Closed) => "finished",
        State::Absent(Absence::Died) => "died",
        State::Computing => "computing",
        State::Finalizing => "finalizing",
        State::Polling => "polling",
        State::Waiting => "waiting",
        State::Running => "running",
    }
}

fn verdict(verdict: Verdict) -> &'static str {
    match verdict {
        Verdict::Deadlock => "deadlock",
        Verdict::Stalled => "stalled",
        Verdict::Waiting => "waiting",
        Verdict::Running => "running",
        Verdict::Idle => "idle",
    }
}

fn flow(Flow { to, transport, messages, bytes, waiting }: &Flow) -> Value {
    json!({ "peer": to, "transport": transport, "messages": messages, "bytes": bytes, "waiting": waiting })
}

fn rank(rank: &Rank) -> Value {
    let (who, figures) = (&rank.who, rank.figures.as_ref());
    json!({
        "rank": who.rank,
        "pid": (who.pid != 0).then_some(who.pid),
        "host": (!who.host.is_empty()).then_some(&who.host),
        "state": state(rank.state),
        "doing": rank.doing,
        "hints": rank.hints,
        "deadlocked": rank.is_deadlocked,
        "waits_for": rank.waits_for,
        "waiting": figures.map(|it| it.waiting),
        "waiting_most_for": figures.and_then(|it| it.most_for),
        "sent_per_second": figures.map(|it| it.send_rate),
        "sent_bytes_per_second": figures.map(|it| it.byte_rate),
        "received_per_second": figures.map(|it| it.receive_rate),
        "posted": figures.map(|it| it.receives),
        "sends": figures.map(|it| it.sends),
        "unmatched": figures.map(|it| it.unmatched),
        "resends": figures.map(|it| it.resends),
        "transports": figures.map(|it| &it.transports),
        "peers": figures.map(|it| Vec::from_iter(it.flows.iter().map(flow))),
    })
}

pub fn of(job: &Job, diagnosis: &Diagnosis) -> Value {
    json!({
        "job": job.pid(),
        "program": job.program,
        "verdict": verdict(diagnosis.verdict),
        "summary": diagnosis.summary,
        "lines": diagnosis.lines,
        "quiet_seconds": diagnosis.quiet.as_secs_f64(),
        "ranks": Vec::from_iter(diagnosis.ranks.iter().map(rank)),
    })
}
