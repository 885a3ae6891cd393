//! Several ports and multicast on Soft-RoCE. `softroce` boots the guest.

use std::time::{Duration, Instant};

use tagwire::{ANY_SOURCE, Endpoint, Error, Peer, Settings};

use crate::choosing::row;
use crate::softroce::{counts, limited};
use crate::support::{TAGWIRE, TIMEOUT, command, job, run, tagwire};
use crate::{figures, guest};

fn shell(script: &str) {
    run(command("sh").args(["-ec", script])).ok();
}

/// Devices `a0` and `b0` at the ends of one cable, and `a1` and `b1` on another, in another subnet.
struct Cables;

impl Cables {
    fn lay() -> Self {
        guest::assert_inside();
        shell(
            "n=0; for subnet in 198.51.100 203.0.113; do
                ip link add va$n mtu 9000 type veth peer name vb$n mtu 9000
                host=1; for link in a$n b$n; do
                    ip addr add $subnet.$host/24 dev v$link
                    echo 1 > /proc/sys/net/ipv4/conf/v$link/accept_local
                    ip link set v$link up
                    rdma link add $link type rxe netdev v$link
                    host=2
                done
                n=1
            done",
        );
        Self
    }
}

impl Drop for Cables {
    fn drop(&mut self) {
        if !std::thread::panicking() {
            shell(
                "for link in a0 b0 a1 b1; do rdma link delete $link; done
                ip link del va0; ip link del va1",
            );
        }
    }
}

/// Two endpoints with progress threads, and each one's name for the other.
fn pair(devices: [&str; 2]) -> ([Endpoint; 2], [Peer; 2]) {
    let settings = Settings::default().set("transports", "rc,ud").unwrap();
    let settings = settings.set("progress", "thread").unwrap();
    let ends = devices
        .map(|it| Endpoint::open_with(&settings.clone().set("devices", it).unwrap()).unwrap());
    let peers = [0, 1].map(|side| ends[side].add_peer(ends[1 - side].address()).unwrap());
    (ends, peers)
}

#[test]
#[ignore = "runs in the Soft-RoCE guest"]
fn ports_and_groups_work_between_devices() {
    // Making the devices takes longer than any of these.
    let _cables = Cables::lay();
    a_group_carries_datagrams_from_one_device_to_another();
    info_and_the_report_show_each_port_and_its_share();
    stress_shows_the_losses_of_two_ports_on_rc_and_ud();
    both_devices_carry_data_and_one_carries_on_when_the_other_goes_down();
}

fn info_and_the_report_show_each_port_and_its_share() {
    let info = run(&mut limited(16 << 20, "info")).ok();
    assert_eq!(row(&info, "rc").split(',').count(), 2, "{info}");
    assert_eq!(info.matches("each port takes 8 MiB of the memlock limit").count(), 2, "{info}");
    assert!(info.contains("Left out: rxe0:1: it has 2.5 Gb/s, under half of the 10 of"), "{info}");
    let named = |devices| run(tagwire("info").env("TAGWIRE_DEVICES", devices));
    assert_eq!(row(&named("a1, A0, a1:1").ok(), "rc"), "usable on a1:1,a0:1");
    named("a0,a1,b0,b1,rxe0").fails(1, "names 5 usable ports, and an endpoint uses at most 4");

    let mut bench = tagwire("bench latency --sizes 8 --iterations 1 --validate");
    let settings = [
        ("DEVICES", "a0,a1"),
        ("TRANSPORTS", "rc"),
        ("REPORT", "1"),
        ("PIN_BUDGET", "6M"),
        ("MAX_CONNECTIONS", "5"),
    ];
    let ran = run(bench.envs(settings.map(|(name, value)| (format!("TAGWIRE_{name}"), value))));
    assert_eq!(ran.status, Some(0), "{ran:#?}");
    assert_eq!(counts(&ran.stderr, "pin_budget"), [3 << 20; 4], "{ran:#?}");
    assert_eq!(counts(&ran.stderr, "max_connections").iter().sum::<u64>(), 2 * 5);
    assert_eq!(ran.stderr.matches(" port=a1:1 state=up ").count(), 2, "{ran:#?}");
}

fn stress_shows_the_losses_of_two_ports_on_rc_and_ud() {
    // Without a timeout, RC waits a second for each packet that it loses last.
    let script = r#"ends=(a b); end=${ends[PMI_RANK]}; export TAGWIRE_PEER_TIMEOUT=30s
        TAGWIRE_DEVICES=${end}0,${end}1 exec "$0" stress --real --largest 96K --rounds 8 --burst 32 "$@""#;
    let connected = "promotions peak_connections adapter_retries";
    for (transport, loss, moved, inapplicable, of_port) in [
        ("rc", 5, connected, String::new(), "port_retries"),
        ("ud", 15, "resends", format!("{connected} evictions"), "port_resends"),
    ] {
        let lose = format!("tc qdisc replace dev $link root netem loss {loss}%");
        shell(&format!("for link in va0 va1; do {lose}; done"));
        let (figures, report) = figures::check(
            job(2, script).args([TAGWIRE, "--transports", transport]),
            &format!("retransmits peak_queue_pairs pinned_bytes {transport}_frames {moved}"),
            &format!("udp_packets {inapplicable}"),
        );
        println!("{figures}");
        assert!(counts(&report, of_port).iter().any(|&count| count > 0), "{report}");
    }
    shell("for link in va0 va1; do tc qdisc del dev $link root; done");
}

fn both_devices_carry_data_and_one_carries_on_when_the_other_goes_down() {
    let ([a, b], [to_b, to_a]) = pair(["a0,a1", "b1,b0"]);
    let mut round = 0;
    let mut transfer = |meanwhile: &str| {
        round += 1;
        let data: Vec<u8> = (0..1 << 20).map(|at| ((at + round) % 251) as u8).collect();
        let sends =
            [data[..8].to_vec(), data.clone()].map(|it| a.context(0).isend(to_b, 0, it).unwrap());
        shell(meanwhile);
        for expected in [&data[..8], &data] {
            let mut got = vec![0u8; data.len()];
            let status = b.context(0).recv(to_a, 0, &mut got).unwrap();
            assert!(got[..status.len] == *expected);
        }
        sends.into_iter().for_each(|mut send| _ = send.wait().unwrap());
    };
    // A path is used once it has answered. Half a message is 128 packets.
    let (packets, start) =
        (|| ["a0", "a1"].map(|it| guest::counter(it, "sent_pkts")), Instant::now());
    loop {
        let before = packets();
        transfer(":");
        let sent = [0, 1].map(|nth| packets()[nth] - before[nth]);
        println!("packets sent: {sent:?}");
        if sent.iter().all(|&count| count >= 128) {
            break;
        }
        assert!(start.elapsed() < TIMEOUT, "{sent:?}");
    }
    transfer("ip link set va0 down");
    let before = packets()[1];
    transfer(":");
    assert!(packets()[1] - before >= 256);
}

fn a_group_carries_datagrams_from_one_device_to_another() {
    // librdmacm keeps every device open until its process ends, and none can be deleted meanwhile.
    let mut child = command(std::env::current_exe().unwrap());
    let output = run(child.args(["--ignored", "--exact", "two_devices::members"])).ok();
    assert!(output.contains(" 1 passed"), "{output}");
    assert!(guest::counter("b0", "rcvd_pkts") >= 40 && guest::counter("b1", "rcvd_pkts") == 0);
}

#[test]
#[ignore = "a process of another test"]
fn members() {
    let (ends, peers) = pair(["a0", "b0"]);
    let [ours, theirs] = ends.each_ref().map(|end| end.context(3).with_word(9).join(5).unwrap());
    assert!(matches!(ends[0].context(4).join(5), Err(Error::Multicast(_))));
    assert_eq!((ours.number(), ours.max_len()), (5, 4056));
    assert!(matches!(ours.send(0, &[0u8; 4057]), Err(Error::Multicast(_))));
    for tag in 0..40 {
        ours.send(tag - 1, vec![tag as u8; ours.max_len()]).unwrap();
    }
    let start = Instant::now();
    while theirs.counts().is_ok_and(|it| it.received + it.missed < 40) {
        assert!(start.elapsed() < Duration::from_secs(30), "{:?}", theirs.counts());
        std::thread::sleep(Duration::from_millis(10));
    }
    assert_eq!((ours.counts().unwrap().sent, theirs.counts().unwrap().missed), (40, 0));
    theirs.leave();
    for tag in 0..40 {
        let mut got = [0u8; 4056];
        let status = ends[1].context(3).recv(ANY_SOURCE, tag - 1, &mut got).unwrap();
        assert!((status.source, status.word, got) == (peers[1], 9, [tag as u8; 4056]));
    }
    assert_eq!(ends[0].context(3).iprobe(ANY_SOURCE, 0).unwrap(), None);
}

#[test]
fn a_join_without_rdma_says_what_is_missing() {
    let endpoint =
        Endpoint::open_with(&Settings::default().set("transports", "shm").unwrap()).unwrap();
    let error = endpoint.context(0).join(1).unwrap_err().to_string();
    assert_eq!(error, "multicast failed: it needs an RDMA port: no RDMA transport is allowed");
}
