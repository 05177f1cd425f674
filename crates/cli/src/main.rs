//! The `fusenest` command line.

fn main() {}
