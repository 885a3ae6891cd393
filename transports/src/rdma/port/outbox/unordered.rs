//! Puts in order the completions of a device that ends sends in any order, as EFA does.
//!
//! Every request is signalled there. The rest of the outbox hears of one only when all before it
//! have completed too.

/// Which of a queue's outstanding requests have completed, by the low bits of their numbers.
pub struct Unordered(Box<[bool]>);

impl Unordered {
    pub fn new(depth: usize) -> Self {
        Self(vec![false; depth.next_power_of_two()].into())
    }

    /// Takes the completion of `number`, and gives what the queue's `completed` now is.
    #[cold]
    pub fn complete(&mut self, number: u32, mut completed: u32) -> u32 {
        let mask = self.0.len() - 1;
        self.0[number as usize & mask] = true;
        while std::mem::take(&mut self.0[completed.wrapping_add(1) as usize & mask]) {
            completed = completed.wrapping_add(1);
        }
        completed
    }
}
