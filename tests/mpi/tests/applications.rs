//! Debian's builds of HPC Challenge, NetPIPE and mpi4py pass their checks, carried by tagwire.

#[path = "workloads/netpipe.rs"]
mod netpipe;

use tagwire_mpi_tests::{Finished, Job, Layer, Traffic};

use crate::netpipe::Netpipe;

const HPL_ORDER: u64 = 256;
const NETPIPE: Netpipe = Netpipe { power: 23, repeats: 10 };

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

#[test]
fn hpcc_succeeds_on_ob1() {
    assert_eq!(hpcc(Layer::Own).traffic(0), Traffic::default());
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
    assert_eq!(NETPIPE.run(Job::new(Layer::Own, 2)).traffic(0), Traffic::default());
}

#[test]
fn netpipe_finds_data_intact_on_tagwire() {
    NETPIPE.run_on_tagwire(Job::new(Layer::Tagwire, 2));
}

/// Debian's Python, whatever comes first on PATH: only that one has Debian's mpi4py.
fn mpi4py(layer: Layer) -> Finished {
    let program = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/workloads/objects.py");
    // Through `-m mpi4py`, an exception in one rank ends the job.
    let job = Job::new(layer, 3).run(&["/usr/bin/python3", "-m", "mpi4py", program]);
    for rank in 0..3 {
        assert!(job.stderr(rank).contains(&format!("rank {rank} of 3 passed")), "{}", job.log);
    }
    job
}

#[test]
fn mpi4py_passes_objects_and_buffers_on_ob1() {
    assert_eq!(mpi4py(Layer::Own).traffic(0), Traffic::default());
}

#[test]
fn mpi4py_passes_objects_and_buffers_on_tagwire() {
    let job = mpi4py(Layer::Tagwire);
    (0..3).for_each(|rank| job.traffic(rank).assert_at_least(Traffic::each_way(6, 3 << 20)));
}
