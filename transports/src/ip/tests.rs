//! The choice of addresses and ports, which needs no socket.

use std::io::ErrorKind;

use super::ports::bind_free;
use super::*;

/// An address is written as `10.0.0.1/24`, with `*` after it if it is routed.
fn if_addr(text: &str, mtu: u16) -> IfAddr {
    let Subnet { ip, prefix } = Subnet::parse(text.trim_end_matches('*')).unwrap();
    IfAddr { ip, prefix, mtu, routed: text.ends_with('*') }
}

#[test]
fn large_frames_come_first_and_the_hosts_own_name_is_the_last_to_go() {
    let all = [
        ("lo", "127.0.0.1/8", 65535),
        ("lo", "::1/128", 65535),
        ("docker0", "172.17.0.1/16", 1500),
        ("eth0", "10.0.0.1/24*", 1500),
        ("eth0", "fd00::1/64*", 1500),
        ("eth1", "10.1.0.1/24", 9000),
        ("eth2", "10.2.0.1/24", 1500),
        ("eth2", "10.3.0.1/24", 1500),
    ];
    let all = all
        .map(|(name, text, mtu)| Interface { name: name.into(), if_addr: Ok(if_addr(text, mtu)) });
    let kept = |room: usize| {
        let ranked = preferred(&all).into_iter().map(|it| (it.name, it.if_addr.unwrap()));
        let mut kept = ranked.collect();
        fit(&mut kept, address::Address::FIXED_LEN + room, || {
            assert!(room < 68, "the name is looked up only if not all fit");
            vec![[127, 0, 0, 1].into(), [10, 3, 0, 1].into()]
        });
        kept.iter().map(|it| it.1.ip.to_string()).collect::<Vec<_>>().join(" ")
    };
    assert_eq!(kept(68), "10.1.0.1 10.0.0.1 172.17.0.1 10.2.0.1 fd00::1 10.3.0.1 127.0.0.1");
    assert_eq!(kept(24), "10.1.0.1 10.0.0.1 10.3.0.1");
    assert_eq!(kept(8), "10.3.0.1");
}

#[test]
fn every_port_of_a_range_is_tried_and_no_other() {
    for id in 0..300 {
        let mut tried = Vec::new();
        let refusal = bind_free::<()>(id, Some(&(65530..=65535)), |port| {
            tried.push(port);
            Err(ErrorKind::AddrInUse.into())
        });
        tried.sort_unstable();
        assert!(tried.into_iter().eq(65530..=65535));
        assert!(refusal.unwrap_err().to_string().contains("no port from 65530 to 65535 is free"));
    }
}
