//! A rank against a sender that makes mistakes on purpose.

use tagwire::Settings;

use super::*;
use crate::stress::plan::Pattern;

type Outgoing = Vec<(PlannedMessage, Vec<u8>)>;

/// All that rank 0 has to say once rank 1 has sent its burst of three, as `tamper` leaves it.
fn verdict(recv_mode: RecvMode, tamper: impl FnOnce(&mut Outgoing)) -> String {
    let suits = |plan: &Plan| {
        let planned_messages = plan.sent_by(1, 0);
        let is_small = |&planned: &PlannedMessage| (8..=256).contains(&plan.spec(planned).len);
        planned_messages.len() == 3
            && planned_messages.iter().all(is_small)
            && plan.recv_mode(0, 0) == recv_mode
    };
    let plan = (0..1000).map(|seed| Plan::new(Pattern::Incast, 2, Some(1), 3, seed)).find(suits);
    let settings = Settings::default().set("transports", "shm").unwrap();
    let [receiver, mut sender] = [(); 2].map(|()| Engine::open(&settings).unwrap());
    let addresses = [&receiver, &sender].map(|it| it.address().to_vec()).into();
    let world = World { plan: plan.unwrap(), addresses };
    let write = |planned| {
        let mut spec = world.plan.spec(planned);
        let mut bytes = vec![0; spec.len];
        spec.content.fill(&mut bytes);
        (planned, bytes)
    };
    let mut outgoing: Outgoing = world.plan.sent_by(1, 0).into_iter().map(write).collect();
    tamper(&mut outgoing);

    let peer = sender.add_peer(&world.addresses[0]).unwrap();
    for (planned, bytes) in &outgoing {
        // SAFETY: the sender is shut down before `outgoing` is dropped.
        let source = unsafe { Source::new(bytes.as_ptr(), bytes.len(), None) };
        let word = word(*planned);
        sender
            .start_send(raw::Send {
                source,
                bits: 0,
                token: 0,
                peer,
                word,
                synchronous: false,
                awaited: false,
            })
            .unwrap();
    }
    let mut rank = Rank::new(receiver, 0, Box::new(drop));
    for _ in 0..10_000 {
        sender.progress();
        rank.turn(&world).unwrap();
    }
    sender.shut_down();
    rank.conclude(&world);
    assert_eq!(rank.tally.errors as usize, rank.complaints.len());
    rank.complaints.iter().cloned().chain(rank.waiting_for()).collect::<Vec<_>>().join("\n")
}

#[track_caller]
fn catches(tamper: impl Fn(&mut Outgoing), complaint: &str) {
    for recv_mode in [RecvMode::Exactly, RecvMode::AnyTag, RecvMode::AnySource, RecvMode::Late] {
        assert_eq!(verdict(recv_mode, |_| ()), "");
        let verdict = verdict(recv_mode, &tamper);
        assert!(verdict.contains(complaint), "{recv_mode:?}: {verdict:?}");
    }
}

#[test]
fn catches_a_corrupted_message() {
    catches(
        |outgoing| outgoing[1].1[5] ^= 1,
        "message 1 of step 0 from rank 1 is corrupted at byte 5",
    );
    catches(|outgoing| outgoing[1].1.truncate(3), "message 1 of step 0 from rank 1 has 3 bytes");
}

#[test]
fn catches_a_reordered_message() {
    catches(|outgoing| outgoing.swap(1, 2), "message 1 of step 0 from rank 1 was matched after");
}

#[test]
fn catches_a_duplicated_message() {
    catches(
        |outgoing| outgoing.insert(1, outgoing[0].clone()),
        "message 0 of step 0 from rank 1 was delivered twice",
    );
    catches(
        |outgoing| outgoing.push(outgoing[2].clone()),
        "message 2 of step 0 from rank 1 was not due",
    );
}

#[test]
fn catches_a_lost_message() {
    catches(|outgoing| drop(outgoing.remove(1)), "message 1 of step 0 from rank 1 never came");
}

#[test]
fn plan_after_plan_leaves_the_heap_as_it_was() {
    let settings = Settings::default().set("transports", "shm").unwrap();
    let mut ranks =
        [0, 1, 2].map(|me| Rank::new(Engine::open(&settings).unwrap(), me, Box::new(drop)));
    let addresses = ranks.iter().map(|it| it.engine.address().to_vec()).collect();
    let mut world = World { plan: Plan::new(Pattern::Alltoall, 3, Some(4), 4, 1), addresses };
    let mut run = |plans| {
        for _ in 0..plans {
            while ranks.iter().any(|it| it.steps_done() < world.plan.steps()) {
                ranks.iter_mut().for_each(|it| _ = it.turn(&world).unwrap());
            }
            world.plan.advance();
            ranks.iter_mut().for_each(Rank::rewind);
        }
    };
    run(500);
    // Each rank's spare buffer varies, by less than 16 bytes for each of these messages would add.
    let (growth, ()) = crate::stress::heap::growth(|| run(1000));
    assert!(growth < 512 << 10, "{growth}");
    assert!(ranks.iter().all(|it| it.tally.errors == 0 && it.tally.messages > 25_000));
}
