//! The bytes of one peer's stream that it has not acknowledged.
//!
//! They are kept even once the kernel has them, so any connection may be dropped at any time, and
//! the next goes on where the peer has got to. Data of exposed buffers is kept by reference.

use std::collections::VecDeque;

/// What stands for bytes that the peer has had by another connection, and so will skip.
static FILLER: [u8; 4096] = [0; 4096];

enum Span {
    /// So many of `Outgoing::own`.
    Own(usize),
    Lent {
        exposure: u64,
        data: *const [u8],
    },
    /// What was lent, and had to be given back too early.
    Copied(Vec<u8>),
}

// SAFETY: a buffer is lent for reading, to whichever thread has the transport.
unsafe impl Send for Span {}

impl Span {
    fn len(&self) -> usize {
        match self {
            Self::Own(len) => *len,
            Self::Lent { data, .. } => data.len(),
            Self::Copied(data) => data.len(),
        }
    }
}

#[derive(Default)]
pub struct Outgoing {
    spans: VecDeque<Span>,
    /// In use from `head` to `tail`. The rest stays initialised, so room costs nothing to make.
    own: Vec<u8>,
    head: usize,
    tail: usize,
    acked: u64,
    end: u64,
}

impl Outgoing {
    /// The position of the first byte that is kept.
    #[inline]
    pub fn acked(&self) -> u64 {
        self.acked
    }

    #[inline]
    pub fn end(&self) -> u64 {
        self.end
    }

    /// How many bytes it has copies of.
    #[inline]
    pub fn held(&self) -> usize {
        self.tail - self.head
    }

    /// Room at the end. Pairs with `commit`.
    #[inline]
    pub fn room(&mut self, len: usize) -> &mut [u8] {
        if self.own.len() - self.tail < len {
            self.make_room(len);
        }
        &mut self.own[self.tail..][..len]
    }

    #[cold]
    fn make_room(&mut self, len: usize) {
        self.own.copy_within(self.head..self.tail, 0);
        (self.head, self.tail) = (0, self.held());
        // With as much again free, each byte is moved less than once on average.
        self.own.resize(self.own.len().max(2 * (self.tail + len)), 0);
    }

    /// Adds the first bytes of the room to the stream.
    #[inline]
    pub fn commit(&mut self, len: usize) {
        self.tail += len;
        self.end += len as u64;
        match self.spans.back_mut() {
            Some(Span::Own(own)) => *own += len,
            _ => self.spans.push_back(Span::Own(len)),
        }
    }

    /// # Safety
    /// The data stays readable and unchanged until `give_back`, or until this is dropped.
    pub unsafe fn lend(&mut self, exposure: u64, data: *const [u8]) {
        self.end += data.len() as u64;
        self.spans.push_back(Span::Lent { exposure, data });
    }

    pub fn give_back(&mut self, ended: u64) {
        for span in &mut self.spans {
            if let Span::Lent { exposure, data } = *span
                && exposure == ended
            {
                // SAFETY: the promise of `lend`.
                *span = Span::Copied(unsafe { &*data }.to_vec());
            }
        }
    }

    /// Forgets all before this position.
    #[inline]
    pub fn acknowledge(&mut self, position: u64) -> Result<(), &'static str> {
        if position > self.end {
            return Err("an acknowledgement of what was never sent");
        }
        while let Some(span) = self.spans.front_mut().filter(|_| self.acked < position) {
            let len = span.len().min((position - self.acked) as usize);
            self.acked += len as u64;
            match span {
                Span::Own(own) => (*own, self.head) = (*own - len, self.head + len),
                Span::Lent { data, .. } => {
                    let rest = data.cast::<u8>().wrapping_add(len);
                    *data = std::ptr::slice_from_raw_parts(rest, data.len() - len);
                }
                Span::Copied(data) => drop(data.drain(..len)),
            }
            self.spans.pop_front_if(|span| span.len() == 0);
        }
        if self.head == self.tail {
            (self.head, self.tail) = (0, 0);
        }
        Ok(())
    }

    /// The stream from a position on, in pieces that are not empty.
    #[inline]
    pub fn from(&self, position: u64) -> impl Iterator<Item = &[u8]> {
        let gap = self.acked.saturating_sub(position) as usize;
        let filler =
            (0..gap).step_by(FILLER.len()).map(move |at| &FILLER[..FILLER.len().min(gap - at)]);
        let mut skip = position.saturating_sub(self.acked) as usize;
        let mut own = &self.own[self.head..self.tail];
        filler.chain(self.spans.iter().filter_map(move |span| {
            let bytes = match span {
                Span::Own(len) => own.split_off(..*len)?,
                // SAFETY: the promise of `lend` holds for as long as the span is here.
                Span::Lent { data, .. } => unsafe { &**data },
                Span::Copied(data) => data,
            };
            let skipped = skip.min(bytes.len());
            skip -= skipped;
            Some(&bytes[skipped..]).filter(|rest| !rest.is_empty())
        }))
    }

    /// Frees the room that it does not use.
    pub fn trim(&mut self) {
        self.own = self.own[self.head..self.tail].to_vec();
        (self.head, self.tail) = (0, self.own.len());
    }
}
