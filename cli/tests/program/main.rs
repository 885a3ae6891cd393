//! Tests of the `tagwire` program, through real processes.

mod launcher;
mod mpirun;
mod pmi;
mod support;
