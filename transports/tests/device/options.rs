//! Partitions, service levels, traffic classes and EFA, against `stand_in.c`.

use tagwire_transports::rdma::device::verbs::PortOptions;
use tagwire_transports::rdma::device::*;

use crate::rig::End;
use crate::stand_in::{StandIn, connection};

#[test]
fn the_first_full_member_is_taken_unless_a_partition_is_named() {
    let library = StandIn::new();
    let chosen = |name, table, wanted: Option<u16>| {
        library.set_pkeys(table);
        let options = PortOptions { pkey: wanted.map(PKey), ..PortOptions::default() };
        let device = library.verbs.open(name, 1, options).map_err(|error| error.to_string());
        device.map(|device| device.address().pkey.0)
    };
    let table = [0x7fff, 0x8000, 0x8003, 0x8001];
    assert_eq!(chosen("ib0", table, None), Ok(0x8003));
    assert_eq!(chosen("ib0", table, Some(1)), Ok(0x8001));
    assert_eq!(chosen("ib0", table, Some(0xffff)), Ok(0x7fff));
    assert_eq!(chosen("ib0", [0, 3, 0x8003, 0], Some(3)), Ok(0x8003));
    assert_eq!(chosen("ib0", [0, 5, 4, 0], None), Ok(5));
    assert_eq!(chosen("eth0", [0xffff, 0, 0, 0], Some(3)), Ok(0xffff));
    let refusal =
        "ib0:1 is unusable: TAGWIRE_PKEY is 0x0009, but its P_Keys are: 0x7fff, 0x8003, 0x8001";
    assert_eq!(chosen("ib0", table, Some(9)), Err(refusal.into()));
}

#[test]
fn the_choices_reach_each_queue_pair_and_address_handle() {
    let library = StandIn::new();
    library.set_pkeys([0x7fff, 0x8003, 0, 0]);
    let options =
        PortOptions { service_level: Some(3), traffic_class: Some(106), ..<_>::default() };
    let mut end = End::new(Box::new(library.verbs.open("eth0", 1, options).unwrap()), None);
    library.log();
    let (port, ud, rc) = (end.device.address(), end.ud(end.own()), end.rc(end.own()));
    end.device.reset_ud(ud.qp, QKey::new(1)).unwrap();
    end.device.connect(rc.qp, &Connection { port, ..connection() }).unwrap();
    end.device.create_ah(&port).unwrap();
    let count = |log: &[String], part| log.iter().filter(|line| line.contains(part)).count();
    let log = library.log();
    let counts = ["init", " pkey_index=1", " gid=", " sl=3 class=106 "].map(|it| count(&log, it));
    assert_eq!(counts, [3, 3, 2, 2], "{log:?}");

    let too_high = PortOptions { service_level: Some(8), ..options };
    assert!(library.verbs.open("ib0", 1, too_high).is_ok());
    let refusal = library.verbs.open("eth0", 1, too_high).err().unwrap().to_string();
    assert!(refusal.contains("TAGWIRE_SL is over 7"), "{refusal}");
}

#[test]
fn efa_opens_without_rc_and_is_addressed_by_gid() {
    let library = StandIn::with_devices(3);
    let mut device = library.verbs.open("efa0", 1, PortOptions::default()).unwrap();
    let (address, limits) = (device.address(), device.limits().clone());
    assert_eq!((address.link, limits.max_srq_depth, limits.max_inline), (LinkLayer::Efa, 0, 32));
    assert!(!limits.ordered_sends && !limits.clean_resets);
    library.log();
    device.create_ah(&address).unwrap();
    assert_eq!(library.log(), ["ah port=1 lid=0 gid=fe80::1 from=0"]);
}
