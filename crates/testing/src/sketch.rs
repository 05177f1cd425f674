//! Cases that are written by hand.

use fusenest_graph::{
    DType, Graph, Module, Op, OpError, Operand, Origin, Source, Tensor, TensorType, Value, ValueId, infer,
};

use crate::data::{self, Contents};
use crate::{Case, Dice};

/// A graph and the inputs of one run. Its outputs are the results that nothing reads.
pub struct Sketch {
    graph: Graph,
    inputs: Vec<Tensor>,
    dice: Dice,
}

impl Sketch {
    /// `seed` decides the contents of [`random`](Self::random) tensors.
    pub fn new(seed: u64) -> Self {
        Self { graph: Graph::default(), inputs: Vec::new(), dice: Dice::from_seed(seed) }
    }

    /// Small floats or any integers, now and then only extreme ones.
    pub fn random(&mut self, ty: &TensorType) -> Tensor {
        self.dice.tensor(ty, Contents::Tame)
    }

    /// An input with these contents.
    pub fn input(&mut self, contents: Tensor) -> ValueId {
        let value = Value::new(format!("x{}", self.inputs.len()), contents.ty().clone());
        self.inputs.push(contents);
        self.graph.add_input(value)
    }

    /// A constant.
    pub fn constant(&mut self, contents: Tensor) -> ValueId {
        self.graph.add_constant(Value::new("", contents.ty().clone()), contents)
    }

    /// An input with random contents.
    pub fn any_input(&mut self, ty: TensorType) -> ValueId {
        let contents = self.random(&ty);
        self.input(contents)
    }

    /// A constant with random contents.
    pub fn any_constant(&mut self, ty: TensorType) -> ValueId {
        let contents = self.random(&ty);
        self.constant(contents)
    }

    /// An int32 constant.
    pub fn parameter(&mut self, shape: &[usize], elements: &[i64]) -> ValueId {
        self.constant(data::integers(TensorType::new(DType::I32, shape), elements.iter().copied()))
    }

    /// Adds a node, if the shape rules accept it. The shapes of `results` are ignored.
    pub fn try_apply(
        &mut self,
        op: Op,
        operands: &[ValueId],
        results: &[&TensorType],
    ) -> Result<Vec<ValueId>, OpError> {
        let known: Vec<_> = operands.iter().map(|&value| Operand::from(&self.graph[value])).collect();
        let shapes = infer(&op, &known, results)?
            .ok_or_else(|| OpError::Unsupported("a sketch has only static shapes".into()))?;
        let results = results.iter().zip(shapes).map(|(ty, shape)| Value::new("", ty.with_shape(shape)));
        let origin =
            Origin { graph: 0, index: self.graph.nodes().len(), name: op.name().to_uppercase().leak() };
        Ok(self.graph.add_node(op, operands.to_vec(), results.collect(), origin))
    }

    /// Adds a valid node with one result.
    pub fn apply(&mut self, op: Op, operands: &[ValueId], result: &TensorType) -> ValueId {
        self.try_apply(op, operands, &[result]).expect("the node is valid")[0]
    }

    /// A case whose floats may be off by `tolerance`.
    pub fn finish(mut self, tolerance: f32) -> Case {
        let uses = self.graph.use_counts();
        let is_output =
            |value: &ValueId| uses[value.0] == 0 && matches!(self.graph[*value].source, Source::Result(_));
        self.graph.outputs = (0..uses.len()).map(ValueId).filter(is_output).collect();
        let tolerances = vec![tolerance; self.graph.outputs.len()];
        let module = Module { graphs: vec![self.graph], variables: Vec::new(), signatures: Vec::new() };
        Case { module, runs: vec![self.inputs], tolerances, is_ordinary: true }
    }

    /// See [`Case::exact`].
    pub fn finish_exact(self) -> Case {
        self.finish(0.0).exact()
    }
}
