//! A registrar that is a real RDMA device. A connection to itself shows what a region's pages hold.

use std::time::{Duration, Instant};
use std::{io, thread};

use tagwire_transports::rdma::device::verbs::{self, VerbsDevice};
use tagwire_transports::rdma::device::{self, Device as _, *};
use tagwire_transports::rdma::pins::{self, Keys, Registrar, Span};

use crate::{guest, rig};

pub struct Verbs {
    device: VerbsDevice,
    cq: Cq,
    qp: Qp,
    /// Where the device writes what it reads.
    landing: (Span, RemoteKey),
    regions: slab::Slab<Mr>,
    owner: u32,
}

impl Verbs {
    fn connect() -> device::Result<Self> {
        let mut device = verbs::open(guest::DEVICE, 1)?;
        let (cq, _) = device.create_cq(8)?;
        let send = SendQueue { cq, depth: 2, sges: 1, inline: 0 };
        let recv = RecvQueue::Own { cq, depth: 1, sges: 1 };
        let pair = device.create_qp(&QpSpec::Rc { send, recv, access: Access::REMOTE_WRITE })?;
        let (port, mtu) = (device.address(), device.limits().mtu);
        let retry = Retry { timeout: 20, retries: 6, rnr_retries: 6, rnr_timer: 8 };
        let to =
            Connection { port, qp: pair.number, send_psn: 0, recv_psn: 0, mtu, reads: 1, retry };
        device.connect(pair.qp, &to)?;

        let span = rig::map_new(rig::size());
        // SAFETY: the memory is new, is never unmapped, and is read only between writes.
        let region = unsafe { device.register(span.start as _, span.len, Access::REMOTE_WRITE)? };
        Ok(Self {
            device,
            cq,
            qp: pair.qp,
            landing: (span, region.rkey),
            regions: slab::Slab::new(),
            owner: std::process::id(),
        })
    }
}

impl Registrar for Verbs {
    fn register(&mut self, span: Span, _: pins::Access) -> io::Result<pins::Region> {
        // SAFETY: the device only ever reads the buffer, through pages that it holds itself.
        let region =
            unsafe { self.device.register(span.start as _, span.len, Access::REMOTE_READ) };
        let Region { mr, lkey, rkey } = region.map_err(io::Error::other)?;
        let keys = Keys { local: lkey.0, remote: rkey.0 };
        Ok(pins::Region { id: self.regions.insert(mr) as u64, keys })
    }

    fn deregister(&mut self, region: pins::Region) {
        self.device.deregister(self.regions.remove(region.id as usize)).unwrap();
    }
}

impl rig::Device for Verbs {
    /// The guest is there to have it, so its absence is a failure and no reason to skip.
    fn open() -> io::Result<Self> {
        Ok(Self::connect().expect("this test runs under scripts/softroce-run"))
    }

    fn read(&mut self, keys: Keys, span: Span) -> Vec<u8> {
        // The kernel keeps a forked child from its parent's device, so no byte gets through. Trying
        // would leave a request in the queue that the two share, for the parent's next call to run.
        if std::process::id() != self.owner {
            return Vec::new();
        }
        let (landing, rkey) = self.landing;
        let request = SendRequest {
            id: 0,
            op: Op::Write(Remote { addr: landing.start as u64, rkey }),
            target: Target::Connected,
            sges: &[Sge::new(span.start as _, span.len as u32, LocalKey(keys.local))],
            signalled: true,
            inline: false,
        };
        // SAFETY: both regions outlive the write, which is awaited here.
        unsafe { self.device.post_send(self.qp, &[request]) }.unwrap();
        let (start, mut done) = (Instant::now(), [Completion::default()]);
        while self.device.poll(self.cq, &mut done).unwrap() == 0 {
            assert!(start.elapsed() < Duration::from_secs(60), "the write did not complete");
            thread::yield_now();
        }
        done[0].status().unwrap();
        // SAFETY: the write fitted the landing area, and has ended.
        unsafe { std::slice::from_raw_parts(landing.start as *const u8, span.len) }.to_vec()
    }
}
