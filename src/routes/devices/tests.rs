//! Lists of devices on a made-up host with two adapters and a few interfaces. Nothing is opened.

use tagwire_transports::ip::IfAddr;

use super::*;

fn with(transports: &str, devices: &str) -> Settings {
    Settings::default().set("transports", transports).unwrap().set("devices", devices).unwrap()
}

/// What RDMA is asked to open and to leave out, and what IP would use; or for each why nothing.
fn share_out(settings: &Settings) -> Result<[String; 2]> {
    let up =
        |ip: &str| Ok(IfAddr { ip: ip.parse().unwrap(), prefix: 24, mtu: 1500, routed: false });
    let all = [
        ("lo", up("127.0.0.1")),
        ("lo", up("::1")),
        ("eth0", up("192.0.2.1")),
        ("eth0", up("fd00::1")),
        ("eth0:1", up("192.0.2.2")),
        ("eth1", up("10.1.0.1")),
        ("ib0", Err("it is down")),
    ];
    let all = Ok(all.map(|(name, if_addr)| Interface { name: name.into(), if_addr }).into());
    let ports =
        [("mlx5_0", 1, None), ("mlx5_1", 1, None), ("mlx5_1", 2, Some([10, 1, 0, 1].into()))];
    let port = |(device, number, ip): (&str, _, _)| Port {
        device: device.into(),
        number: Some(number),
        ip,
    };
    let host = Devices { settings, interfaces: all, ports: ports.map(port).into() };
    let rdma = host.open_rdma(|Settings { devices, .. }| {
        let unwanted = devices.unwanted.iter().map(|name| format!("^{name}"));
        Ok(Ok(devices.iter().map(ToString::to_string).chain(unwanted).collect()))
    })?;
    let ip = host.chosen().map(|all| all.iter().map(|it| it.1.ip.to_string()).collect::<Vec<_>>());
    Ok([rdma, ip].map(|it| it.map_or_else(|why| why.reason().into(), |names| names.join(" "))))
}

const EVERY_ADDRESS: &str = "192.0.2.1 192.0.2.2 10.1.0.1 fd00::1 127.0.0.1";
const NO_RDMA: &str = "TAGWIRE_DEVICES names no RDMA device";
const NO_IP: &str = "TAGWIRE_DEVICES names no network interface";

#[track_caller]
fn check(rows: &[(&str, &str, &str)]) {
    for &(devices, rdma, ip) in rows {
        assert_eq!(share_out(&with("all", devices)).unwrap(), [rdma, ip], "{devices}");
    }
}

#[test]
fn a_mixed_list_gives_each_network_its_own_names_in_their_order() {
    check(&[
        ("auto", "", EVERY_ADDRESS),
        (
            "MLX5_1:2, eth0:1, mlx5_0, ETH0, eth0",
            "mlx5_1:2 mlx5_0 ^mlx5_1:1",
            "192.0.2.2 192.0.2.1 fd00::1",
        ),
        ("ib0,mlx5_1", "mlx5_1 ^mlx5_0:1", "ib0 is unusable: it is down"),
    ]);
}

#[test]
fn a_list_of_one_kind_leaves_the_other_out() {
    check(&[("mlx5_*", "", NO_IP), ("eth0", NO_RDMA, "192.0.2.1"), ("lo", NO_RDMA, "127.0.0.1")]);
}

#[test]
fn globs_and_subnets_select_and_a_caret_leaves_out() {
    check(&[
        ("eth?", NO_RDMA, "192.0.2.1 10.1.0.1 fd00::1"),
        ("eth*,^eth[0]*", NO_RDMA, "10.1.0.1"),
        ("fd00::/8", NO_RDMA, "fd00::1"),
        ("10.0.0.0/8, 192.0.2.2", "^mlx5_0:1 ^mlx5_1:1", "10.1.0.1 192.0.2.2"),
        ("^eth0*,mlx5_1:1", "^mlx5_1:1", "10.1.0.1 127.0.0.1"),
        ("^10.1.0.0/24,::/0", "^mlx5_1:2", "192.0.2.1 192.0.2.2 127.0.0.1"),
        ("^mlx*", NO_RDMA, EVERY_ADDRESS),
        ("^nonesuch", "", EVERY_ADDRESS),
        ("^*", NO_RDMA, NO_IP),
    ]);
}

#[test]
fn one_list_serves_unlike_hosts_but_has_to_name_something_on_each() {
    check(&[("eno1,mlx4_0,eth1,mlx5_1:3,mlx5_1:1", "mlx5_1:1 ^mlx5_0:1 ^mlx5_1:2", "10.1.0.1")]);
    assert_eq!(
        share_out(&with("udp", "eth9,172.16.0.0/12")).unwrap_err().to_string(),
        "cannot open an endpoint: TAGWIRE_DEVICES names eth9, which this host lacks; \
         its network interfaces are: lo, eth0, eth0:1, eth1, ib0"
    );
}

#[test]
fn a_job_on_one_host_keeps_to_loopback_unless_it_is_told_otherwise() {
    let shares = |devices| share_out(&with("all", devices).on_one_host()).unwrap();
    assert_eq!(shares("auto"), ["", "127.0.0.1"]);
    assert_eq!(shares("^eth1")[1], "127.0.0.1");
    assert_eq!(shares("eth1")[1], "10.1.0.1");
    assert_eq!(shares("all")[1], EVERY_ADDRESS);
}

#[test]
fn a_sites_interfaces_leave_rdma_alone_and_yield_to_the_users() {
    let shares = |devices, site| {
        share_out(&with("all", devices).or_interfaces("if_include", site).unwrap()).unwrap()
    };
    assert_eq!(shares("auto", "eno1,10.1.0.0/16"), ["", "10.1.0.1"]);
    assert_eq!(shares("auto", "^127.0.0.1/8,eth0,eth1"), ["", "192.0.2.2 ::1"]);
    assert_eq!(shares("all", "eth1")[1], EVERY_ADDRESS);
    assert!(shares("auto", "eno1")[1].starts_with("if_include leaves this host no network"));
}
