//! The content of validated messages: bytes that depend on the sender, the message's number and
//! size, and the offset, so that a stale, swapped or shifted byte shows.

use crate::Result;

/// Which message a buffer holds.
#[derive(Clone, Copy)]
pub struct Message {
    pub sender: usize,
    pub number: u64,
}

impl Message {
    pub fn plus(self, later: usize) -> Message {
        Message { number: self.number + later as u64, ..self }
    }

    pub fn fill(self, buffer: &mut [u8]) {
        self.write(buffer, 0);
    }

    /// Makes every byte wrong, so that one which the receive leaves alone cannot pass.
    pub fn spoil(self, buffer: &mut [u8]) {
        self.write(buffer, !0);
    }

    /// Checks a buffer into which `len` bytes were received.
    pub fn check(self, buffer: &[u8], len: usize) -> Result<()> {
        let fault = if len != buffer.len() {
            Some(format!("{len} bytes arrived"))
        } else {
            self.first_wrong_byte(buffer).map(|at| format!("byte {at} is wrong"))
        };
        let Some(fault) = fault else { return Ok(()) };
        let (Message { sender, number }, size) = (self, buffer.len());
        Err(format!(
            "validation failed: message {number} of {size} bytes from rank {sender}: {fault}"
        )
        .into())
    }

    fn first_wrong_byte(self, buffer: &[u8]) -> Option<usize> {
        let (words, tail) = buffer.as_chunks::<8>();
        let word = |index| self.word(buffer.len(), index).to_le_bytes();
        let index = (0..words.len()).find(|&index| words[index] != word(index));
        let (index, bytes) = index.map_or((words.len(), tail), |index| (index, &words[index]));
        bytes.iter().zip(word(index)).position(|(&got, want)| got != want).map(|at| 8 * index + at)
    }

    fn write(self, buffer: &mut [u8], flip: u64) {
        let size = buffer.len();
        let word = |index| (self.word(size, index) ^ flip).to_le_bytes();
        let (words, tail) = buffer.as_chunks_mut::<8>();
        words.iter_mut().enumerate().for_each(|(index, bytes)| *bytes = word(index));
        tail.copy_from_slice(&word(size / 8)[..size % 8]);
    }

    fn word(self, size: usize, index: usize) -> u64 {
        let mix = |state: u64, part: u64| {
            let product = (state ^ part).wrapping_mul(0x9e37_79b9_7f4a_7c15);
            product ^ (product >> 32)
        };
        [self.sender as u64, self.number, size as u64, index as u64].into_iter().fold(!0, mix)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MESSAGE: Message = Message { sender: 1, number: 5 };

    #[test]
    fn finds_any_one_byte_that_was_not_delivered() {
        let (mut sent, mut spoiled) = ([0; 21], [0; 21]);
        MESSAGE.fill(&mut sent);
        MESSAGE.spoil(&mut spoiled);
        MESSAGE.check(&sent, 21).unwrap();
        for at in 0..21 {
            let mut received = sent;
            received[at] = spoiled[at];
            let error = MESSAGE.check(&received, 21).unwrap_err().to_string();
            assert!(error.ends_with(&format!("byte {at} is wrong")), "{error}");
        }
    }

    #[test]
    fn refuses_a_short_message_or_another_one() {
        let mut sent = [0; 16];
        MESSAGE.fill(&mut sent);
        assert!(MESSAGE.check(&sent, 15).is_err());
        assert!(Message { number: 6, ..MESSAGE }.check(&sent, 16).is_err());
        assert!(Message { sender: 0, ..MESSAGE }.check(&sent, 16).is_err());
    }
}
