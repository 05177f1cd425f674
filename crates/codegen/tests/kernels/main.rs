//! Kernels at every level that this processor has, against a scalar model of the kernel IR.

mod assembly;
mod control;
mod encodings;
mod fusions;
mod harness;
mod model;
mod operations;
mod shuffles;
