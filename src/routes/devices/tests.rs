//! Lists of devices on a made-up host with two adapters and three interfaces. Nothing is opened.

use tagwire_transports::ip::IfAddr;

use super::*;

/// What RDMA is asked to open and what UDP would use, or for each why nothing.
fn share_out(transports: &str, devices: &str) -> Result<[String; 2]> {
    let settings = Settings::default().set("transports", transports)?.set("devices", devices)?;
    let up =
        |host| Ok(IfAddr { ip: [192, 0, 2, host].into(), prefix: 24, mtu: 1500, routed: false });
    let all = [("eth0", up(1)), ("eth0:1", up(2)), ("ib0", Err("it is down"))];
    let all = Ok(all.map(|(name, if_addr)| Interface { name: name.into(), if_addr }).into());
    let host = Devices {
        settings: &settings,
        interfaces: all,
        adapters: vec!["mlx5_0".into(), "mlx5_1".into()],
    };
    let rdma = host.open_rdma(|it| Ok(Ok(it.devices.iter().map(ToString::to_string).collect())))?;
    let udp = host.chosen().map(|all| all.into_iter().map(|(name, _)| name).collect::<Vec<_>>());
    Ok([rdma, udp].map(|it| it.map_or_else(|why| why.reason().into(), |names| names.join(" "))))
}

#[test]
fn a_mixed_list_gives_each_network_its_own_names_in_their_order() {
    let shares = share_out("all", "MLX5_1:2, eth0:1, mlx5_0, ETH0, eth0").unwrap();
    assert_eq!(shares, ["mlx5_1:2 mlx5_0", "eth0:1 eth0"]);
    assert_eq!(share_out("all", "ib0,mlx5_0").unwrap(), ["mlx5_0", "ib0 is unusable: it is down"]);
}

#[test]
fn a_list_of_one_kind_leaves_the_other_out() {
    let no_udp = ["mlx5_0", "TAGWIRE_DEVICES names no network interface"];
    assert_eq!(share_out("all", "mlx5_0").unwrap(), no_udp);
    assert_eq!(share_out("all", "eth0").unwrap(), ["TAGWIRE_DEVICES names no RDMA device", "eth0"]);
}

#[test]
fn a_name_of_neither_kind_is_refused_even_if_rdma_is_not_allowed() {
    assert_eq!(share_out("udp", "mlx5_0,eth0").unwrap()[1], "eth0");
    assert_eq!(
        share_out("udp", "mlx5_0,eth9,eth0").unwrap_err().to_string(),
        "cannot open an endpoint: TAGWIRE_DEVICES names eth9, which this host lacks; \
         its network interfaces are: eth0, eth0:1, ib0"
    );
}
