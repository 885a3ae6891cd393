//! The conformance cases of `Sender`, `Poller` and `Receiver`.

use tagwire_transports::rdma::device::*;

use crate::rig::*;

const BUFFERS: u64 = 24;
const BUFFER: usize = 512;
const SLOTS: u32 = 20;

/// A small send queue, so that a few hundred messages go round it many times.
fn send_queue(end: &End) -> SendQueue {
    let inline = end.device.limits().max_inline.min(200);
    SendQueue { cq: end.cq, depth: SLOTS, sges: 2, inline }
}

fn next(end: &mut End, poller: &mut Poller) -> Polled {
    // SAFETY: the queue exists, and its buffers are long enough.
    end.wait(|end| unsafe { poller.next(&mut *end.device) }.unwrap())
}

fn send_inline(end: &mut End, sender: &mut Sender, post: Post, room: usize, bytes: &[u8]) {
    let fill = |room: &mut [u8]| {
        room[..bytes.len()].copy_from_slice(bytes);
        bytes.len()
    };
    // SAFETY: the callers keep to the queue pair's limits.
    unsafe { sender.send_inline(&mut *end.device, post, room, fill) }.unwrap();
}

/// Sends bursts of messages of every form, and checks each as it arrives.
fn stream(a: &mut End, (pair, target): (QueuePair, Target), b: &mut End, queue: ReceiveQueue) {
    let skipped = if matches!(target, Target::Datagram { .. }) { GRH_LEN } else { 0 };
    let (mut sender, most) = (Sender::new(&mut *a.device, &pair, false), pair.max_inline as usize);
    let mut receiver = Receiver::new(&mut *b.device, queue, 4);
    let [mut sent, mut received] = [&mut *a, &mut *b].map(|it| Poller::new(&mut *it.device, it.cq));
    let mut post_buffer = |b: &mut End, id: u64| {
        let buffer = b.sge(id as usize * BUFFER, BUFFER);
        // SAFETY: the buffer is free, and the queue has room for them all.
        unsafe { receiver.post(&mut *b.device, id, buffer) }.unwrap();
    };
    (0..BUFFERS).for_each(|id| post_buffer(b, id));
    let mut random = fastrand::Rng::with_seed(1);
    for round in 0..60 {
        let count = random.u64(1..=SLOTS.min(pair.send.depth).into());
        let is_flushed = random.bool();
        let messages = (1..=count).map(|id| {
            let more = if id == count { is_flushed } else { round % 3 != 0 };
            let post = Post { id, target, signalled: id == count, more };
            let longest = if random.bool() { 40 } else { 240 };
            let (bytes, at) = (pattern(random.usize(2..longest), random.u64(..)), id as usize);
            a.write(at * BUFFER, &bytes);
            let piece = |from: usize, to: usize| a.sge(at * BUFFER + from, to - from);
            let (whole, halves) = (piece(0, bytes.len()), [piece(0, 1), piece(1, bytes.len())]);
            match random.u8(..4) {
                // SAFETY: a slot is free, and the pieces stay until the burst has completed.
                0 => unsafe { sender.send(&mut *a.device, post, halves) }.unwrap(),
                1.. if bytes.len() <= most => {
                    send_inline(a, &mut sender, post, random.usize(bytes.len()..=most), &bytes);
                    a.write(at * BUFFER, &[0; BUFFER]);
                }
                // SAFETY: as above.
                _ => unsafe { sender.send(&mut *a.device, post, [whole]) }.unwrap(),
            }
            bytes
        });
        let messages: Vec<_> = messages.collect();
        if is_flushed {
            // SAFETY: the queue pair exists.
            unsafe { sender.flush(&mut *a.device) }.unwrap();
        }
        for bytes in messages {
            let done = next(b, &mut received);
            assert_eq!((done.status(), done.byte_len()), (Ok(()), skipped + bytes.len()));
            let data = done.data(b.at(done.id() as usize * BUFFER));
            // SAFETY: so many bytes have arrived there.
            let arrived = unsafe { std::slice::from_raw_parts(data.add(skipped), bytes.len()) };
            assert_eq!(arrived, bytes);
            post_buffer(b, done.id());
        }
        // SAFETY: the queues exist.
        unsafe {
            a.wait(|a| (sent.front(&mut *a.device, true) != Front::Nothing).then_some(()));
            assert!(sent.has_more());
            let done = next(a, &mut sent);
            assert_eq!((done.id(), done.status()), (count, Ok(())));
            assert!(received.front(&mut *b.device, true) == Front::Nothing && !received.has_more());
        }
    }
}

fn small_srq(end: &mut End) -> Srq {
    end.device.create_srq(BUFFERS as u32, 1).unwrap().0
}

fn small_rc(a: &mut End, b: &mut End, recv: RecvQueue, retry: Retry) -> (QueuePair, QueuePair) {
    let spec = QpSpec::Rc { send: send_queue(a), recv: a.own(), access: Access::NONE };
    let (qa, qb) = (a.device.create_qp(&spec).unwrap(), b.rc(recv));
    connect(a, qa, b, qb, retry);
    (qa, qb)
}

pub fn single_sends_of_every_form_arrive_on_rc(a: &mut End, b: &mut End) {
    let srq = small_srq(b);
    let (qa, _) = small_rc(a, b, RecvQueue::Shared { cq: b.cq, srq }, Retry::default());
    stream(a, (qa, Target::Connected), b, ReceiveQueue::Shared(srq));
}

pub fn single_sends_of_every_form_arrive_on_ud(a: &mut End, b: &mut End) {
    let spec = QpSpec::Ud { send: send_queue(a), recv: a.own(), qkey: KEY };
    let qa = a.device.create_qp(&spec).unwrap();
    let qb = b.ud(RecvQueue::Own { cq: b.cq, depth: BUFFERS as u32, sges: 1 });
    let target = a.datagram_to(b, qb);
    stream(a, (qa, target), b, ReceiveQueue::Own(qb.qp));
}

pub fn single_sends_of_every_form_arrive_on_xrc(a: &mut End, b: &mut End) {
    if let Err(why) = &a.device.limits().xrc {
        return println!("skipped: {why}");
    }
    for end in [&mut *a, &mut *b] {
        end.device.join_xrc_domain(std::process::id().into()).unwrap();
    }
    // The one in use is neither the first nor the last.
    let queues = [(); 3].map(|()| b.device.create_xrc_srq(b.cq, BUFFERS as u32, 1).unwrap());
    let qa = a.device.create_qp(&QpSpec::XrcSend { send: send_queue(a) }).unwrap();
    let qb = b.device.create_qp(&QpSpec::XrcRecv { access: Access::NONE }).unwrap();
    connect(a, qa, b, qb, Retry::default());
    stream(a, (qa, Target::Xrc(queues[1].1)), b, ReceiveQueue::Shared(queues[1].0));
}

pub fn inline_sends_are_kept_until_they_are_confirmed(a: &mut End, b: &mut End) {
    let (qa, qb) = small_rc(a, b, b.own(), Retry::default());
    let most = qa.max_inline as usize;
    if most == 0 {
        return println!("skipped: no inline bytes are granted");
    }
    let mut sender = Sender::new(&mut *a.device, &qa, true);
    let message = |id: u64| pattern(1 + id as usize * 37 % most, id);
    let check = |sender: &Sender, ids: std::ops::Range<u64>| {
        // SAFETY: the queue pair exists.
        ids.for_each(|id| assert_eq!(unsafe { sender.kept(id) }, Some(message(id)), "{id}"));
    };
    // The queue is always full, and so some of what it holds lies round its end.
    let (slots, last) = (u64::from(qa.send.depth), 300);
    for id in 0..last {
        if id >= slots {
            b.recv(qb, 0, 0, BUFFER);
            b.done(0);
            a.done(id - slots);
        }
        let post = Post { id, target: Target::Connected, signalled: true, more: false };
        send_inline(a, &mut sender, post, message(id).len(), &message(id));
        check(&sender, (id + 1).saturating_sub(slots)..id + 1);
    }
    a.device.set_error(qa.qp).unwrap();
    (last - slots..last).for_each(|id| a.failed(id, Status::Flushed));
    check(&sender, last - slots..last);
    // SAFETY: the queue pair exists.
    assert_eq!(unsafe { sender.kept(last) }, None);
}

/// A device may give the next queue pair all that the last one had, its number too.
pub fn an_unpolled_completion_never_names_a_later_request(a: &mut End, b: &mut End) {
    let (qa, mut qb, _) = ud_pair(a, b);
    for (old, is_reset) in [(10, true), (20, false)] {
        b.recv(qb, old, 0, 100);
        b.device.arm(b.cq).unwrap();
        let target = a.datagram_to(b, qb);
        a.post(qa, SendRequest { target, ..send(1, &[a.sge(0, 1)]) });
        b.await_readable();
        if is_reset {
            b.device.reset_ud(qb.qp, KEY).unwrap();
        } else {
            b.device.destroy_qp(qb.qp).unwrap();
            qb = b.ud(b.own());
        }
        b.recv(qb, old + 1, 0, 100);
        assert!(b.poll().is_none_or(|done| done.id() == old));
        let target = a.datagram_to(b, qb);
        a.post(qa, SendRequest { target, ..send(2, &[a.sge(0, 2)]) });
        assert_eq!(b.done(old + 1).byte_len(), GRH_LEN + 2);
    }
}
