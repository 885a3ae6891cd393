//! The `tagwire` program.

fn main() {}
