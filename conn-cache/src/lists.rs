//! A few lists in order of use, over small numbers. Every operation takes constant time.
//!
//! Each list is a ring through a head of its own, so no operation has an empty case.

#[derive(Clone, Copy, Debug, Hash)]
struct Node {
    older: u32,
    newer: u32,
    head: u32,
}

/// The first `N` nodes are the heads. Every item is on exactly one list.
#[derive(Clone, Debug, Hash)]
pub struct Lists<const N: usize> {
    nodes: Vec<Node>,
    lens: [u32; N],
}

impl<const N: usize> Lists<N> {
    pub fn new() -> Self {
        let nodes = (0..N as u32).map(|head| Node { older: head, newer: head, head }).collect();
        Self { nodes, lens: [0; N] }
    }

    /// Adds the next item, counting from zero, as the newest of a list.
    pub fn add(&mut self, list: usize) -> u32 {
        let at = self.nodes.len() as u32;
        self.nodes.push(Node { older: at, newer: at, head: list as u32 });
        self.lens[list] += 1;
        self.relink(at, list as u32);
        at - N as u32
    }

    pub fn len(&self, list: usize) -> u32 {
        self.lens[list]
    }

    pub fn oldest(&self, list: usize) -> Option<u32> {
        self.nodes[list].newer.checked_sub(N as u32)
    }

    /// Makes an item the newest of its list.
    #[inline]
    pub fn touch(&mut self, item: u32) {
        let at = item + N as u32;
        let Node { newer, head, .. } = self.nodes[at as usize];
        if newer != head {
            self.relink(at, head);
        }
    }

    /// Makes an item the newest of a list, unless it is on that list already.
    pub fn put(&mut self, item: u32, list: usize) {
        let at = item + N as u32;
        let from = self.nodes[at as usize].head as usize;
        if from != list {
            self.lens[from] -= 1;
            self.lens[list] += 1;
            self.relink(at, list as u32);
        }
    }

    #[inline]
    fn relink(&mut self, at: u32, head: u32) {
        let Node { older, newer, .. } = self.nodes[at as usize];
        self.nodes[older as usize].newer = newer;
        self.nodes[newer as usize].older = older;
        let older = std::mem::replace(&mut self.nodes[head as usize].older, at);
        self.nodes[older as usize].newer = at;
        self.nodes[at as usize] = Node { older, newer: head, head };
    }
}
