//! Waits, threads and a kill through the public API, on Soft-RoCE. `softroce` boots the guest.

use std::io::{BufRead, BufReader, Read};
use std::process::Stdio;
use std::time::{Duration, Instant};
use std::{env, thread};

use nix::sys::resource::{UsageWho, getrusage};
use nix::sys::time::TimeValLike;
use tagwire::{Endpoint, Peer, Settings};

use crate::guest;
use crate::support::{command, run};

const QP_TYPES: [&str; 2] = ["rc", "ud"];

fn over(transports: &str) -> Settings {
    Settings::default().set("transports", transports).unwrap()
}

fn pair(settings: [&Settings; 2]) -> [(Endpoint, Peer); 2] {
    let [a, b] = settings.map(|settings| Endpoint::open_with(settings).unwrap());
    let (to_b, to_a) = (a.add_peer(b.address()).unwrap(), b.add_peer(a.address()).unwrap());
    [(a, to_b), (b, to_a)]
}

/// This thread's sleeps and CPU time so far.
fn usage() -> (i64, Duration) {
    let usage = getrusage(UsageWho::RUSAGE_THREAD).unwrap();
    let micros = (usage.user_time() + usage.system_time()).num_microseconds();
    (usage.voluntary_context_switches(), Duration::from_micros(micros as u64))
}

#[test]
#[ignore = "runs in the Soft-RoCE guest"]
fn a_blocked_receive_sleeps_until_its_message_comes() {
    const QUIET: Duration = Duration::from_secs(3);
    for transport in QP_TYPES {
        // With this timeout no timer could stand in for the wake-up.
        let settings = over(transport).set("peer-timeout", "100 h").unwrap();
        let [(ours, peer), (theirs, us)] = pair([&settings; 2]);
        let sender = thread::spawn(move || {
            theirs.context(0).ssend(us, 0, &[1u8]).unwrap();
            thread::sleep(QUIET);
            theirs.context(0).ssend(us, 0, &[2u8]).unwrap();
        });
        let mut got = [0u8];
        ours.context(0).recv(peer, 0, &mut got).unwrap();
        let before = usage();
        ours.context(0).recv(peer, 0, &mut got).unwrap();
        let (sleeps, cpu) = (usage().0 - before.0, usage().1 - before.1);
        println!("{transport}: {sleeps} sleeps and {cpu:?} of CPU time");
        assert!(got == [2] && (1..100).contains(&sleeps) && cpu < QUIET / 2, "{sleeps} {cpu:?}");
        ours.close().unwrap();
        sender.join().unwrap();
    }
}

/// The second endpoint starts its requests, and gets no further call until the first has closed.
fn move_without_calls(settings: [Settings; 2]) {
    let [ours, theirs] = settings;
    let [(ours, peer), (theirs, us)] = pair([&ours, &theirs.set("progress", "thread").unwrap()]);
    let data: Vec<u8> = (0..1 << 20).map(|at| (at % 251) as u8).collect();
    let mut taken = theirs.context(0).irecv(us, 0, vec![0u8; data.len()]).unwrap();
    let given: Vec<_> = (0..100)
        .map(|tag| theirs.context(1).issend(us, tag, vec![tag as u8; 3000]).unwrap())
        .collect();

    ours.context(0).ssend(peer, 0, &data[..]).unwrap();
    for tag in 0..100 {
        let mut got = [0u8; 3000];
        ours.context(1).recv(peer, tag, &mut got).unwrap();
        assert!(got == [tag as u8; 3000]);
    }
    ours.close().unwrap();
    taken.wait().unwrap();
    assert!(taken.into_buffer() == data);
    given.into_iter().for_each(|mut send| _ = send.wait().unwrap());
}

#[test]
#[ignore = "runs in the Soft-RoCE guest"]
fn the_progress_thread_connects_and_moves_a_rendezvous_with_no_call() {
    QP_TYPES.into_iter().for_each(|it| move_without_calls([over(it), over(it)]));
}

#[test]
#[ignore = "runs in the Soft-RoCE guest"]
fn the_progress_thread_resends_with_no_call_after_the_first_arp_packets_are_lost() {
    guest::assert_inside();
    let shell = |script| run(command("sh").args(["-ec", script])).ok();
    shell(
        "ip link add left mtu 9000 type veth peer name right mtu 9000
        host=1
        for link in left right; do
            ip addr add 198.51.100.$host/24 dev $link
            echo 1 > /proc/sys/net/ipv4/conf/$link/accept_local
            ip link set $link up
            rdma link add rxe_$link type rxe netdev $link
            host=2
        done
        tc qdisc add dev right root netem loss 100%",
    );
    let repair =
        thread::spawn(move || shell("sleep 3; tc qdisc change dev right root netem loss 20%"));
    move_without_calls(["rxe_left", "rxe_right"].map(|it| over("ud").set("devices", it).unwrap()));
    repair.join().unwrap();
    let queue = shell("tc -s qdisc show dev right");
    assert!(queue.contains("(dropped ") && !queue.contains("(dropped 0,"), "{queue}");
    shell("rdma link delete rxe_left; rdma link delete rxe_right; ip link delete left");
}

#[test]
#[ignore = "runs in the Soft-RoCE guest"]
fn threads_that_sleep_on_one_endpoint_each_get_their_messages() {
    for transport in QP_TYPES {
        let settings = over(transport).set("prefer", "cpu").unwrap();
        let settings = settings.set("peer-timeout", "100 h").unwrap();
        let ends = pair([&settings; 2]).map(|(endpoint, peer)| (endpoint.into_shared(), peer));
        let play = |side: usize, tag: i32| {
            let (context, peer) = (ends[side].0.context(0), ends[side].1);
            for turn in 0..20 {
                let data = vec![tag as u8 * 20 + turn; if turn % 5 == 4 { 100_000 } else { 8 }];
                if usize::from(turn % 2) == side {
                    thread::sleep(Duration::from_millis(3 * tag as u64));
                    context.send(peer, tag, &data[..]).unwrap();
                } else {
                    let mut got = vec![0u8; data.len()];
                    context.recv(peer, tag, &mut got[..]).unwrap();
                    assert!(got == data);
                }
            }
            // Keeps this side polling until the other has all that it is owed.
            context.ssend(peer, 10 + tag, &[0u8; 0]).unwrap();
        };
        thread::scope(|threads| {
            for (side, (endpoint, peer)) in ends.iter().enumerate() {
                for tag in 0..4 {
                    let mut last = endpoint.context(0).irecv(*peer, 10 + tag, vec![0u8]).unwrap();
                    threads.spawn(move || {
                        play(side, tag);
                        last.wait().unwrap();
                    });
                }
            }
        });
        thread::scope(|threads| ends.map(|(it, _)| drop(threads.spawn(|| it.close().unwrap()))));
    }
}

#[test]
#[ignore = "a child process of another test"]
fn victim() {
    let endpoint = Endpoint::open().unwrap();
    let mut address = Vec::new();
    std::io::stdin().read_to_end(&mut address).unwrap();
    let peer = endpoint.add_peer(&address).unwrap();
    println!("address={}", serde_json::to_string(endpoint.address()).unwrap());
    endpoint.context(0).send(peer, 0, &[1u8]).unwrap();
    endpoint.context(0).recv(peer, 0, &mut [0u8]).unwrap();
}

#[test]
#[ignore = "runs in the Soft-RoCE guest"]
fn a_killed_peer_fails_the_requests_of_a_sleeper() {
    for transport in QP_TYPES {
        let settings = over(transport).set("peer-timeout", "4 s").unwrap();
        let ours = Endpoint::open_with(&settings).unwrap();
        let mut child = command(env::current_exe().unwrap());
        child.args(["--ignored", "--exact", "--nocapture", "sleeping::victim"]);
        child.env("TAGWIRE_TRANSPORTS", transport).stdin(Stdio::piped());
        let mut child = child.spawn().unwrap();
        std::io::Write::write_all(&mut child.stdin.take().unwrap(), ours.address()).unwrap();
        let mut lines = BufReader::new(child.stdout.as_mut().unwrap()).lines().map(Result::unwrap);
        let address = lines.find_map(|it| serde_json::from_str(it.split_once("address=")?.1).ok());
        let address: Vec<u8> = address.expect("the victim failed");
        let peer = ours.add_peer(&address).unwrap();
        ours.context(0).recv(peer, 0, &mut [0u8]).unwrap();

        let mut send = ours.context(0).isend(peer, 1, vec![0u8; 1 << 20]).unwrap();
        child.kill().unwrap();
        child.wait().unwrap();
        let killed = Instant::now();
        let start = format!("peer 0 (process {} on softroce, over {transport}) is", child.id());
        for result in [ours.context(0).recv(peer, 0, &mut [0u8]), send.wait()] {
            let error = result.unwrap_err().to_string();
            // The kernel is asked too, which may tell sooner than the timeout.
            let says_why =
                ["check that its", "its process ended"].iter().any(|it| error.contains(it));
            assert!(error.starts_with(&start) && says_why, "{error}");
        }
        println!("{transport}: found after {:?}", killed.elapsed());
    }
}
