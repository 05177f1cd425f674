//! The graph IR of [fusenest](https://docs.rs/fusenest): operators, shapes and quantization.
//!
//! This crate is internal. Its items and its text form may change in any release.

#![forbid(unsafe_code)]

mod graph;
pub mod op;
mod tensor;
mod types;

pub use graph::{
    Graph, GraphId, Module, Node, NodeId, Origin, Signature, Source, Value, ValueId, Variable, VariableId,
};
pub use op::Op;
pub use tensor::{Element, Tensor};
pub use types::{DType, MAX_RANK, Quantization, Shape, TensorType};
