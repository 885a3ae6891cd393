//! Debian's builds of HPC Challenge and NetPIPE pass their own checks, carried by tagwire.

use tagwire_mpi_tests::{Finished, Job, Layer, Traffic};

const HPL_ORDER: u64 = 256;
const NETPIPE_REPEATS: u64 = 10;

/// hpcc reads one value from the start of each line, and skips lines 1, 2 and 32.
fn hpcc_input() -> String {
    format!(
        "\
A small problem
on a 2 x 2 grid
HPL.out  output file
8        output device
1        number of problem sizes
{HPL_ORDER}      N
1        number of block sizes
32       NB
0        process mapping
1        number of grids
2        P
2        Q
16.0     residual threshold
1        number of panel factorisations
2        PFACT
1        number of stopping criteria
4        NBMIN
1        number of panel divisions
2        NDIV
1        number of recursive factorisations
1        RFACT
1        number of broadcasts
1        BCAST
1        number of look-ahead depths
1        DEPTH
2        SWAP
64       swapping threshold
0        L1 form
0        U form
1        equilibration
8        alignment
PTRANS
0        number of further problem sizes
0        N
0        number of further block sizes
0        NB
"
    )
}

fn hpcc(layer: Layer) -> Finished {
    let job = Job::new(layer, 4).input("hpccinf.txt", &hpcc_input()).run(&["hpcc"]);
    let results = job.file("hpccoutf.txt");
    // hpcc falls back to a default problem if it cannot read its input, and its Success leaves out
    // RandomAccess.
    let order = format!("HPL_N={HPL_ORDER}");
    for wanted in ["Success=1", "CommWorldProcs=4", &order, "MPIRandomAccess_Errors=0"] {
        assert!(results.lines().any(|line| line == wanted), "no {wanted} in:\n{results}");
    }
    assert!(!results.contains("FAILED"), "{results}");
    job
}

/// Also gives the sum of the sizes that were checked.
fn netpipe(layer: Layer) -> (Finished, u64) {
    let repeats = NETPIPE_REPEATS.to_string();
    let job = Job::new(layer, 2).run(&["NPopenmpi", "-i", "-u", "8388608", "-n", &repeats]);
    // Its sizes are one more than 4, 6, 8, 12, 16, 24 and so on.
    let sizes: Vec<u64> = (1..22).flat_map(|shift| [(2 << shift) + 1, (3 << shift) + 1]).collect();
    let expected: Vec<_> = (sizes.iter().enumerate())
        .map(|(row, size)| {
            format!("{row:3}: {size:7} bytes {repeats:>6} times -->  Integrity check passed")
        })
        .collect();
    let output = job.stderr(0);
    let rows: Vec<_> = output.lines().filter(|line| line.contains(" times --> ")).collect();
    assert_eq!(rows, expected);
    assert!(!job.log.contains("failed"), "{}", job.log);
    (job, sizes.iter().sum())
}

#[test]
fn hpcc_succeeds_on_ob1() {
    assert_eq!(hpcc(Layer::Ob1).traffic(0), Traffic::default());
}

#[test]
fn hpcc_succeeds_on_tagwire() {
    let job = hpcc(Layer::Tagwire);
    for rank in 0..4 {
        // Its ring benchmarks alone pass several 2,000,000-byte messages to each neighbour.
        job.traffic(rank).assert_at_least(Traffic::each_way(1000, 8_000_000));
    }
}

#[test]
fn netpipe_finds_data_intact_on_ob1() {
    assert_eq!(netpipe(Layer::Ob1).0.traffic(0), Traffic::default());
}

#[test]
fn netpipe_finds_data_intact_on_tagwire() {
    let (job, bytes) = netpipe(Layer::Tagwire);
    let (first, second) = (job.traffic(0), job.traffic(1));
    first.assert_at_least(Traffic::each_way(42 * NETPIPE_REPEATS, bytes * NETPIPE_REPEATS));
    assert_eq!((first.sent, first.sent_bytes), (second.received, second.received_bytes));
    assert_eq!((second.sent, second.sent_bytes), (first.received, first.received_bytes));
}
