//! The emitters of [fusenest](https://docs.rs/fusenest): kernel IR to machine code.
//!
//! Cranelift compiles kernels on every machine, but its vectors end at 128 bits. So a [`Machine`] first
//! offers each kernel to a native emitter, which may decline it. Those emitters share one register
//! allocator, in `native`, and each adds the selection and encoding of its instruction set.
//!
//! A kernel's code has the C signature `int64_t (void **arguments)`,
//! with the System V convention on all of x86-64. It returns 0 or a [`Fault`](fusenest_kernel::Fault).
//! It embeds no address and may be placed anywhere at [`CODE_ALIGNMENT`].
//!
//! This crate is internal. Its items and its text form may change in any release.

#![forbid(unsafe_code)]

mod aarch64;
mod cranelift;
mod error;
mod image;
mod machine;
mod native;
mod pieces;
mod x86;

pub use error::{CodegenError, Declined};
pub use image::{CODE_ALIGNMENT, Image};
pub use machine::{Code, Emitter, Machine};
