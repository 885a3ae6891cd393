//! MPI's tag matching.
