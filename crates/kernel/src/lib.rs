//! The kernel IR of [fusenest](https://docs.rs/fusenest), the plans that call kernels, the
//! verifier that proves a plan safe to run, and the images that plans become.
//!
//! This crate is internal. Its items and its text form may change in any release.

#![forbid(unsafe_code)]

mod builder;
mod image;
mod ir;
mod lane;
mod layout;
mod matrix;
mod plan;
mod print;
mod target;
mod verify;

pub use builder::Builder;
pub use image::{CODE_ALIGNMENT, Entry, Image};
pub use ir::{
    Address, Binary, Bytes, Carry, Cursor, Fault, Index, Kernel, Load, Loop, Op, Pattern, Pointer, Stmt,
    Unary, Vector, pick,
};
pub use lane::Lane;
pub use layout::Layout;
pub use matrix::{Matrix, MatrixOp, MatrixShape, Rows};
pub use plan::{
    ALIGNMENT, Argument, Buffer, BufferId, Call, ConstantPool, Control, Plan, Region, SLACK, Step, Task,
};
pub use target::{
    BLOCK, Broadcast, Caches, Core, Costs, Features, Goal, Level, MAX_WIDTH, Permutes, Processor,
    ProductForm, ProductInstruction, Target,
};
pub use verify::{Footprint, VerifiedPlan, VerifyError, writes_are_disjoint};
