//! The calls that join a multicast group, against `stand_in_cm.c`.

use std::ffi::{CStr, c_char, c_int};
use std::process::Command;

use tagwire_transports::rdma::device::verbs::{Manager, PortOptions};
use tagwire_transports::rdma::device::*;

use crate::rig::End;
use crate::stand_in::{StandIn, with_gid};

struct Libraries {
    verbs: StandIn,
    manager: Manager,
    controls: libloading::Library,
}

impl Libraries {
    fn new() -> Self {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("libstand_in_cm.so");
        let mut cc = Command::new("cc");
        cc.args(["-shared", "-fPIC", "-Wall", "-Wextra", "-Werror", "-o"]).arg(&path);
        cc.arg(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/device/stand_in_cm.c"));
        assert!(cc.status().unwrap().success());
        // SAFETY: it is compiled against the real declarations.
        let (manager, controls) =
            unsafe { (Manager::load(&path), libloading::Library::new(&path)) };
        Self { verbs: StandIn::new(), manager: manager.unwrap(), controls: controls.unwrap() }
    }

    fn open(&self, name: &str, gid: Option<u8>) -> (End, Qp) {
        self.open_with(name, with_gid(gid))
    }

    fn open_with(&self, name: &str, options: PortOptions) -> (End, Qp) {
        let mut device = self.verbs.verbs.open(name, 1, options).unwrap();
        device.set_manager(self.manager);
        let mut end = End::new(Box::new(device), None);
        let qp = end.ud(end.own()).qp;
        self.verbs.log();
        (end, qp)
    }

    /// What was called since the last time, and how many objects and attachments are left.
    fn calls(&self) -> (Vec<String>, c_int) {
        // SAFETY: these are the functions' types, and the log is a C string in static memory.
        unsafe {
            let log = self.controls.get::<extern "C" fn() -> *const c_char>(b"stand_in_take_log");
            let live = self.controls.get::<extern "C" fn() -> c_int>(b"stand_in_live");
            let log = CStr::from_ptr(log.unwrap()()).to_str().unwrap();
            (log.lines().map(Into::into).collect(), live.unwrap()())
        }
    }
}

#[test]
fn on_infiniband_the_port_joins_by_its_gid_and_takes_the_administrators_path() {
    let libraries = Libraries::new();
    libraries.verbs.set_pkeys([0, 0x7f01, 0, 0]);
    let (mut end, qp) = libraries.open("ib0", None);
    let group = end.device.join_group(qp, 0x102).unwrap();
    let bind = format!("bind ib {} pkey=7f01", end.device.address().gid);
    let joined =
        [&bind, "join ib ff12:7477:ff01::102 pkey=7f01", "attach ff12:7477:ff01::102 lid=c002"];
    assert_eq!(libraries.calls(), (joined.map(String::from).into(), 3));
    assert_eq!(libraries.verbs.log(), ["ah port=1 lid=49154 gid=ff12:7477:ff01::102 from=0"]);
    assert_eq!(
        end.device.destroy_qp(qp),
        Err(Error::Invalid("the queue pair is still in a group"))
    );

    end.device.leave_group(group).unwrap();
    let left = ["detach ff12:7477:ff01::102 lid=c002", "leave"];
    assert_eq!(libraries.calls(), (left.map(String::from).into(), 0));
    end.device.join_group(qp, 3).unwrap();
    drop(end);
    assert_eq!((libraries.calls().1, libraries.verbs.live()), (0, 0));
}

#[test]
fn a_group_gets_the_ports_service_level_and_traffic_class() {
    let libraries = Libraries::new();
    let options =
        PortOptions { service_level: Some(3), traffic_class: Some(106), ..<_>::default() };
    for name in ["ib0", "eth0"] {
        let (mut end, qp) = libraries.open_with(name, options);
        end.device.join_group(qp, 1).unwrap();
        assert!(libraries.verbs.log()[0].contains(" sl=3 class=106 "), "{name}");
    }
}

#[test]
fn on_roce_a_group_is_an_ip_address_of_the_ports_own_version() {
    let libraries = Libraries::new();
    for (gid, expected) in
        [(None, "join ipv4 ::ffff:239.192.1.2"), (Some(5), "join ipv6 ff15::7477:102")]
    {
        let (mut end, qp) = libraries.open("eth0", gid);
        libraries.calls();
        end.device.join_group(qp, 0x102).unwrap();
        let (calls, _) = libraries.calls();
        assert!(calls[0].ends_with(&end.device.address().gid.to_string()), "{calls:?}");
        assert_eq!(calls[1], expected);
    }
}

#[test]
fn a_join_that_fails_says_why_and_leaves_nothing() {
    let libraries = Libraries::new();
    let (mut end, qp) = libraries.open("ib0", None);
    for (group, cause) in
        [(13, "check the subnet manager"), (14, "another key"), (15, "ibv_attach_mcast failed")]
    {
        let error = end.device.join_group(qp, group).unwrap_err().to_string();
        assert!(error.contains(cause) && libraries.calls().1 == 0, "{error}");
    }
    // SAFETY: there is no such library.
    let missing = unsafe { Manager::load("/nonexistent/librdmacm.so.1") }.err().unwrap();
    assert!(missing.to_string().starts_with("multicast needs librdmacm; install it"));
    // SAFETY: this is the real one, which has to have every function, or depend on one that has.
    assert!(unsafe { Manager::load("librdmacm.so.1") }.is_ok());
}
