//! Callbacks run under an endpoint's lock.

use std::sync::{Arc, Barrier};
use std::thread;

use tagwire::{Error, Pack, Packed};

use crate::common::{LARGE, Pair, data, open};

/// A message of eight bytes, whose packing runs a closure.
pub struct Calling<F>(pub F);

impl<F: FnMut()> Pack for Calling<F> {
    fn size(&self) -> usize {
        8
    }

    fn pack(&mut self, _: usize, out: &mut [u8]) {
        (self.0)();
        out.fill(7);
    }
}

#[test]
fn endpoint_held_in_a_callback_holds_up_no_other() {
    let held = open(&[]).into_shared();
    let me = held.add_peer(held.address()).unwrap();
    let meeting = Barrier::new(2);
    let stay = Calling(|| (0..2).for_each(|_| _ = meeting.wait()));
    thread::scope(|threads| {
        threads.spawn(|| held.context(0).send(me, 1, Packed::new(stay)).unwrap());
        meeting.wait();
        Pair::new(&[("progress", "thread")]).assert_works(1, LARGE);
        meeting.wait();
    });
    assert_eq!(held.context(0).recv(me, 1, &mut [0u8; 8]).unwrap().len, 8);
}

#[test]
fn call_from_a_callback_fails_that_message_alone() {
    let endpoint = open(&[]).into_shared();
    let (world, me) = (endpoint.context(0), endpoint.add_peer(endpoint.address()).unwrap());
    let sent = world.send(me, 1, Packed::new(Calling(|| _ = endpoint.progress())));
    assert!(matches!(sent, Err(Error::Callback)), "{sent:?}");
    world.send(me, 2, b"next").unwrap();
    assert_eq!(world.recv(me, 2, &mut [0u8; 8]).unwrap().len, 4);
}

#[test]
fn request_dropped_in_a_callback_keeps_its_buffer() {
    let endpoint = open(&[]).into_shared();
    let (world, me) = (endpoint.context(0), endpoint.add_peer(endpoint.address()).unwrap());
    let bytes: Arc<[u8]> = data(1, LARGE).into();
    let mut request = Some(world.isend(me, 1, bytes.clone()).unwrap());
    world.send(me, 2, Packed::new(Calling(|| drop(request.take())))).unwrap_err();
    assert_eq!(Arc::strong_count(&bytes), 2, "it was released while its send could read it");
    let mut room = vec![0u8; LARGE];
    world.recv(me, 1, &mut room).unwrap();
    assert!(room[..] == bytes[..]);
}
