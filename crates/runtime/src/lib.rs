//! The runtime of [fusenest](https://docs.rs/fusenest): executable memory, arenas, threads and
//! their floating-point mode.
//!
//! All of fusenest's `unsafe` code is here. It is sound because it takes only plans that have passed
//! the verifier.
//!
//! This crate is internal. Its items may change in any release.

#![allow(unsafe_code, reason = "calling generated code is this crate's job")]

mod chunk;
#[cfg(not(target_family = "wasm"))]
mod code_memory;
mod executable;
mod float_mode;
mod instance;
mod memory;
#[cfg(not(target_family = "wasm"))]
mod pages;
mod pool;
mod processor;
#[cfg(target_family = "wasm")]
mod wasm;

pub use executable::Executable;
pub use float_mode::with_default_float_mode;
use fusenest_codegen::CodegenError;
use fusenest_kernel::{Fault, Level};
pub use instance::{Buffers, Host, Instance};
pub use processor::{has_level, host_machine};
#[cfg(target_family = "wasm")]
use wasm::{code_memory, pages};

/// Why a plan could not be made ready to run.
#[derive(Debug, thiserror::Error)]
pub enum LoadError {
    /// No code could be made.
    #[error(transparent)]
    Codegen(#[from] CodegenError),
    /// Code would use instructions that this processor lacks, or that the system does not allow.
    #[error("this processor does not have the instructions of level {0}")]
    MissingLevel(Level),
    /// The system does not let this process run code that it made.
    #[error("the system refuses executable memory: {0}")]
    NoExecutableMemory(String),
    /// An allocation failed.
    #[error("could not allocate {0} bytes")]
    OutOfMemory(usize),
}

/// Why a run ended early. The instance stays usable.
#[derive(Debug)]
pub enum RunError<E> {
    /// A kernel found fault with the data.
    Fault {
        /// The step that it belongs to.
        step: usize,
        /// What it found.
        fault: Fault,
        /// The offending index, if there is one.
        index: i64,
    },
    /// The host failed a step or ended a loop.
    Host(E),
}
