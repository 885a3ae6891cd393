//! A rank against a sender that makes mistakes on purpose.

use tagwire::Settings;

use super::*;
use crate::stress::plan::Pattern;

type Mail = Vec<(Letter, Vec<u8>)>;

/// All that rank 0 has to say once rank 1 has sent its burst of three, as `tamper` leaves it.
fn verdict(asking: Asking, tamper: impl FnOnce(&mut Mail)) -> String {
    let suits = |plan: &Plan| {
        let letters = plan.sent_by(1, 0);
        let is_small = |&letter: &Letter| (8..=256).contains(&plan.form(letter).len);
        letters.len() == 3 && letters.iter().all(is_small) && plan.asking(0, 0) == asking
    };
    let plan = (0..1000).map(|seed| Plan::new(Pattern::Incast, 2, Some(1), 3, seed)).find(suits);
    let settings = Settings::default().set("transports", "shm").unwrap();
    let [receiver, mut sender] = [(); 2].map(|()| Engine::open(&settings).unwrap());
    let addresses = [&receiver, &sender].map(|it| it.address().to_vec()).into();
    let world = World { plan: plan.unwrap(), addresses };
    let write = |letter| {
        let mut form = world.plan.form(letter);
        let mut bytes = vec![0; form.len];
        form.content.fill(&mut bytes);
        (letter, bytes)
    };
    let mut mail: Mail = world.plan.sent_by(1, 0).into_iter().map(write).collect();
    tamper(&mut mail);

    let peer = sender.add_peer(&world.addresses[0]).unwrap();
    for (letter, bytes) in &mail {
        // SAFETY: the sender is shut down before `mail` is dropped.
        let source = unsafe { Source::new(bytes.as_ptr(), bytes.len(), None) };
        let word = word(*letter);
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
fn catches(tamper: impl Fn(&mut Mail), complaint: &str) {
    for asking in [Asking::Exactly, Asking::AnyTag, Asking::AnySource, Asking::Late] {
        assert_eq!(verdict(asking, |_| ()), "");
        let verdict = verdict(asking, &tamper);
        assert!(verdict.contains(complaint), "{asking:?}: {verdict:?}");
    }
}

#[test]
fn catches_a_corrupted_message() {
    catches(|mail| mail[1].1[5] ^= 1, "message 1 of step 0 from rank 1 is corrupted at byte 5");
    catches(|mail| mail[1].1.truncate(3), "message 1 of step 0 from rank 1 has 3 bytes");
}

#[test]
fn catches_a_reordered_message() {
    catches(|mail| mail.swap(1, 2), "message 1 of step 0 from rank 1 was matched after");
}

#[test]
fn catches_a_duplicated_message() {
    catches(
        |mail| mail.insert(1, mail[0].clone()),
        "message 0 of step 0 from rank 1 was delivered twice",
    );
    catches(|mail| mail.push(mail[2].clone()), "message 2 of step 0 from rank 1 was not due");
}

#[test]
fn catches_a_lost_message() {
    catches(|mail| drop(mail.remove(1)), "message 1 of step 0 from rank 1 never came");
}
