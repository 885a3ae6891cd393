//! The message that a device sends itself before the direct path is trusted.
//!
//! It is an inline datagram, so it takes a WQE of two blocks, BlueFlame, an address vector, a
//! receive WQE and both kinds of CQE.

use std::thread;
use std::time::Duration;

use crate::rdma::device::*;

const MESSAGE: &[u8] = b"tagwire sends this to its own port";
const QKEY: QKey = QKey::new(0x7465_7374);
const SENT: u64 = 1;
const RECEIVED: u64 = 2;
/// An adapter takes microseconds. The wait is counted in pauses, so that a process that was
/// stopped for a while does not give up as it wakes.
const POLLS: u32 = 100;
const PAUSES: u32 = 4000;
const PAUSE: Duration = Duration::from_micros(200);

/// Frees one thing that the test has made.
type Release = Box<dyn FnOnce(&mut dyn Device) -> Result<()>>;

/// Fails with what went wrong. Either way, the device is left with no object of the test's.
pub fn self_test(device: &mut dyn Device) -> Result<(), String> {
    let mut memory = vec![0; 4096];
    let mut made = Vec::new();
    // SAFETY: the memory is kept until all that uses it is gone.
    let result = unsafe { exchange(device, memory.as_mut_ptr(), &mut made) };
    for release in made.into_iter().rev() {
        if let Err(error) = release(device) {
            memory.leak();
            return Err(error.to_string());
        }
    }
    result.map_err(|error| error.to_string())
}

/// # Safety
/// `memory` has 4096 bytes, which stay until all in `made` is released.
unsafe fn exchange(
    device: &mut dyn Device,
    memory: *mut u8,
    made: &mut Vec<Release>,
) -> Result<(), Box<dyn std::error::Error>> {
    // SAFETY: the caller guarantees the memory.
    let Region { mr, lkey, .. } = unsafe { device.register(memory, 256, Access::LOCAL_WRITE) }?;
    made.push(Box::new(move |device| device.deregister(mr)));
    let ah = device.create_ah(&device.address())?;
    made.push(Box::new(move |device| device.destroy_ah(ah)));
    let (cq, _) = device.create_cq(2)?;
    made.push(Box::new(move |device| device.destroy_cq(cq)));
    let send = SendQueue { cq, depth: 1, sges: 1, inline: device.limits().max_inline.min(64) };
    let recv = RecvQueue::Own { cq, depth: 1, sges: 1 };
    let pair = device.create_qp(&QpSpec::Ud { send, recv, qkey: QKEY })?;
    made.push(Box::new(move |device| device.destroy_qp(pair.qp)));

    let mut receiver = Receiver::new(device, ReceiveQueue::Own(pair.qp), 1);
    let (mut sender, mut poller) = (Sender::new(device, &pair, false), Poller::new(device, cq));
    let target = Target::Datagram { ah, qp: pair.number, qkey: QKEY };
    let post = Post { id: SENT, target, signalled: true, more: false };
    let (incoming, outgoing, len) = (memory, memory.wrapping_add(128), MESSAGE.len());
    // SAFETY: the queues exist and are empty, and the pieces are apart within the registration.
    unsafe {
        receiver.post(device, RECEIVED, Sge::new(incoming, 128, lkey))?;
        if len <= pair.max_inline as usize {
            let fill = |room: &mut [u8]| {
                room.copy_from_slice(MESSAGE);
                len
            };
            sender.send_inline(device, post, len, fill)?;
        } else {
            outgoing.copy_from(MESSAGE.as_ptr(), len);
            sender.send(device, post, [Sge::new(outgoing, len as u32, lkey)])?;
        }
    }

    let mut awaited = vec![SENT, RECEIVED];
    for polls in 0..POLLS + PAUSES {
        // SAFETY: the queue exists, and its one buffer has 128 bytes.
        while let Some(done) = unsafe { poller.next(device) }? {
            done.status()?;
            let place = awaited.iter().position(|&id| id == done.id());
            awaited.swap_remove(place.ok_or("a completion named the wrong request")?);
            // SAFETY: the receive has completed.
            let arrived = || unsafe { std::slice::from_raw_parts(incoming.add(GRH_LEN), len) };
            if done.id() == RECEIVED && (done.byte_len() != GRH_LEN + len || arrived() != MESSAGE) {
                return Err("it arrived with other bytes".into());
            }
        }
        if awaited.is_empty() {
            return Ok(());
        }
        if polls >= POLLS {
            thread::sleep(PAUSE);
        }
    }
    Err(if awaited.contains(&SENT) { "it was not sent" } else { "it did not arrive" }.into())
}
