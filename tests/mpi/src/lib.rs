//! Tests of tagwire under Open MPI.
