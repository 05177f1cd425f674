//! The graph IR of [fusenest](https://docs.rs/fusenest): operators, shapes and quantization.
//!
//! This crate is internal. Its items and its text form may change in any release.

#![forbid(unsafe_code)]

mod error;
pub mod fixed;
mod graph;
mod limits;
pub mod op;
mod operands;
mod tensor;
mod text;
mod types;

pub use error::{NodeError, OpError};
pub use graph::{
    Graph, GraphId, Module, Node, NodeId, Origin, Signature, Source, Value, ValueId, Variable, VariableId,
};
pub use limits::{Limit, LimitError, Limits};
pub use op::Op;
pub use operands::Operand;
pub use tensor::{Element, Tensor};
pub use types::{DType, MAX_RANK, Quantization, Shape, TensorType};
