//! Where the cells of a square table lie on a page.

#[derive(Clone, Copy)]
pub struct Grid {
    /// The top left corner and the side, in pixels.
    pub origin: (i32, i32),
    pub side: i32,
    /// Along each side.
    pub cells: usize,
}

impl Grid {
    /// The top left corner of a cell, or of one just beyond the last.
    pub fn corner(self, row: usize, column: usize) -> (i32, i32) {
        let edge = |nth: usize| self.side * nth.min(self.cells) as i32 / self.cells as i32;
        (self.origin.0 + edge(column), self.origin.1 + edge(row))
    }

    pub fn corners(self, row: usize, column: usize) -> [(i32, i32); 2] {
        [self.corner(row, column), self.corner(row + 1, column + 1)]
    }

    pub fn middle(self, row: usize, column: usize) -> (i32, i32) {
        let [near, far] = self.corners(row, column);
        (near.0.midpoint(far.0), near.1.midpoint(far.1))
    }
}
