//! Tests of the `tagwire` program, through real processes.

mod bench;
mod examples;
mod help;
mod joining;
mod launcher;
mod mpirun;
mod pmi;
mod stress;
mod support;
