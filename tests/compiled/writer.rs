//! Graphs that a [`Sketch`](fusenest_testing::Sketch) cannot make: with calls, state, or shapes that depend on data.

use fusenest_graph::DType::{self, I32};
use fusenest_graph::op::{Activation, BinaryOp};
use fusenest_graph::{Graph, Op, Origin, Tensor, TensorType, Value, ValueId};
use fusenest_testing::integers;

pub const ADD: Op = Op::Binary(BinaryOp::Add { power_of_two: false }, Activation::None);

#[derive(Default)]
pub struct Writer(Graph);

impl Writer {
    pub fn input(&mut self, dtype: DType, shape: &[usize]) -> ValueId {
        self.0.add_input(Value::new("", TensorType::new(dtype, shape)))
    }

    pub fn constant(&mut self, contents: Tensor) -> ValueId {
        self.0.add_constant(Value::new("", contents.ty().clone()), contents)
    }

    pub fn numbers(&mut self, shape: &[usize], elements: &[i64]) -> ValueId {
        self.constant(integers(TensorType::new(I32, shape), elements.iter().copied()))
    }

    pub fn nodes(
        &mut self,
        name: &'static str,
        op: Op,
        operands: &[ValueId],
        types: &[DType],
    ) -> Vec<ValueId> {
        let results = types.iter().map(|&dtype| Value::new("", TensorType::new(dtype, []))).collect();
        let origin = Origin { graph: 0, index: self.0.nodes().len(), name };
        self.0.add_node(op, operands.to_vec(), results, origin)
    }

    pub fn node(&mut self, name: &'static str, op: Op, operands: &[ValueId], dtype: DType) -> ValueId {
        self.nodes(name, op, operands, &[dtype])[0]
    }

    pub fn returning(mut self, outputs: &[ValueId]) -> Graph {
        self.0.outputs = outputs.to_vec();
        self.0
    }
}
