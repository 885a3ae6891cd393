//! The point-to-point messaging core of an MPI runtime.
