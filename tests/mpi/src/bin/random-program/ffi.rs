//! MPI's C interface, as `build.rs` has bound it for this program.

#![allow(dead_code, non_camel_case_types, non_snake_case, non_upper_case_globals, clippy::all)]

include!(concat!(env!("OUT_DIR"), "/", env!("CARGO_BIN_NAME"), ".rs"));
