//! A five-point stencil on a periodic 2-D grid, with one tile for each rank.
//!
//! Before each step, a rank swaps its edges with its four neighbours. Rows are contiguous and go
//! as slices; columns go through pack callbacks, with no copy of their own. At the end, each rank
//! checks its tile against the whole grid computed without messages.
//!
//! ```text
//! cargo build --release --example halo
//! tagwire run -n 6 target/release/examples/halo
//! ```

use std::error::Error;

use tagwire::{Context, Job, Pack, Packed, Peer, Unpack};

/// Cells along a tile's side.
const SIDE: usize = 32;
const STEPS: usize = 20;
const CELL: usize = size_of::<u64>();

// A tag is the direction of travel, since one rank can be the neighbour on several sides.
const NORTH: i32 = 0;
const SOUTH: i32 = 1;
const WEST: i32 = 2;
const EAST: i32 = 3;

/// A tile's rows, with a border one cell wide for the neighbours' edges.
type Tile = [[u64; SIDE + 2]; SIDE + 2];

/// One column of some rows, as a stream of bytes. A piece may start or end inside a cell.
struct Column<Rows> {
    rows: Rows,
    x: usize,
}

impl Pack for Column<&[[u64; SIDE + 2]]> {
    fn size(&self) -> usize {
        self.rows.len() * CELL
    }

    fn pack(&mut self, offset: usize, out: &mut [u8]) {
        for (at, byte) in (offset..).zip(out) {
            *byte = self.rows[at / CELL][self.x].to_le_bytes()[at % CELL];
        }
    }
}

impl Unpack for Column<&mut [[u64; SIDE + 2]]> {
    fn capacity(&self) -> usize {
        self.rows.len() * CELL
    }

    fn unpack(&mut self, offset: usize, data: &[u8]) {
        for (at, &byte) in (offset..).zip(data) {
            let cell = &mut self.rows[at / CELL][self.x];
            let mut bytes = cell.to_le_bytes();
            bytes[at % CELL] = byte;
            *cell = u64::from_le_bytes(bytes);
        }
    }
}

/// Sends the edges of `tile`, and receives the neighbours' into the border of `halo`.
fn exchange(
    world: Context<'_, 'static>,
    [north, south, west, east]: [Peer; 4],
    tile: &Tile,
    halo: &mut Tile,
) -> Result<(), tagwire::Error> {
    world.scope(|world| {
        let edge = |x| Packed::new(Column { rows: &tile[1..=SIDE], x });
        let mut rows =
            [world.isend(north, NORTH, &tile[1])?, world.isend(south, SOUTH, &tile[SIDE])?];
        let mut columns = [world.isend(west, WEST, edge(1))?, world.isend(east, EAST, edge(SIDE))?];

        world.recv(south, NORTH, &mut halo[SIDE + 1])?;
        world.recv(north, SOUTH, &mut halo[0])?;
        world.recv(east, WEST, Packed::new(Column { rows: &mut halo[1..=SIDE], x: SIDE + 1 }))?;
        world.recv(west, EAST, Packed::new(Column { rows: &mut halo[1..=SIDE], x: 0 }))?;

        tagwire::wait_all(&mut rows)?;
        tagwire::wait_all(&mut columns)
    })
}

fn initial(y: usize, x: usize) -> u64 {
    ((y << 20) + x) as u64
}

/// Each cell has its own weight, so an edge in the wrong place changes the result.
fn stencil(cells: [u64; 5]) -> u64 {
    cells.into_iter().fold(0, |sum, cell| sum.wrapping_mul(31).wrapping_add(cell))
}

/// The whole grid after all the steps, computed by one process.
fn reference(height: usize, width: usize) -> Vec<Vec<u64>> {
    let grid = |cell: &dyn Fn(usize, usize) -> u64| -> Vec<Vec<u64>> {
        (0..height).map(|y| (0..width).map(|x| cell(y, x)).collect()).collect()
    };
    (0..STEPS).fold(grid(&initial), |old, _| {
        grid(&|y, x| {
            let (up, down) = ((y + height - 1) % height, (y + 1) % height);
            let (left, right) = ((x + width - 1) % width, (x + 1) % width);
            stencil([old[y][x], old[up][x], old[down][x], old[y][left], old[y][right]])
        })
    })
}

fn main() -> Result<(), Box<dyn Error>> {
    let job = Job::join()?;
    let rows = (1..=job.size().isqrt()).rfind(|rows| job.size() % rows == 0).unwrap_or(1);
    let columns = job.size() / rows;
    let (row, column) = (job.rank() / columns, job.rank() % columns);
    let peer = |row, column| job.peer(row % rows * columns + column % columns);
    let neighbours = [
        peer(row + rows - 1, column)?,
        peer(row + 1, column)?,
        peer(row, column + columns - 1)?,
        peer(row, column + 1)?,
    ];
    let cells = || (1..=SIDE).flat_map(|y| (1..=SIDE).map(move |x| (y, x)));
    let in_grid = |y, x| (row * SIDE + y - 1, column * SIDE + x - 1);

    let mut tile: Tile = [[0; SIDE + 2]; SIDE + 2];
    for (y, x) in cells() {
        let (grid_y, grid_x) = in_grid(y, x);
        tile[y][x] = initial(grid_y, grid_x);
    }
    for _ in 0..STEPS {
        let mut old = tile;
        exchange(job.endpoint().context(0), neighbours, &tile, &mut old)?;
        for (y, x) in cells() {
            tile[y][x] =
                stencil([old[y][x], old[y - 1][x], old[y + 1][x], old[y][x - 1], old[y][x + 1]]);
        }
    }

    let expected = reference(rows * SIDE, columns * SIDE);
    for (y, x) in cells() {
        let (grid_y, grid_x) = in_grid(y, x);
        if tile[y][x] != expected[grid_y][grid_x] {
            return Err(format!("cell ({grid_y}, {grid_x}) is wrong").into());
        }
    }
    println!("tile ({row}, {column}) of {rows} x {columns} is correct after {STEPS} steps");
    Ok(job.close()?)
}
