//! Entry points.

use fusenest_graph::{GraphId, Module, ValueId};

use crate::ports::Ports;
use crate::{Error, Key, TensorInfo};

/// An entry point of a model, with its inputs and outputs in the order of its subgraph.
#[derive(Clone, Debug)]
pub struct Signature {
    name: String,
    pub(crate) graph: GraphId,
    pub(crate) inputs: Ports,
    pub(crate) outputs: Ports,
    /// The last of the outputs, which the subgraph itself does not return.
    pub(crate) inner_outputs: Vec<ValueId>,
}

impl Signature {
    pub(crate) fn new(module: &Module, signature: &fusenest_graph::Signature) -> Self {
        let graph = &module[signature.graph];
        let outputs = [&graph.outputs[..], &signature.inner_outputs].concat();
        Self {
            name: signature.name.clone(),
            graph: signature.graph,
            inputs: Ports::new("input", graph, graph.inputs(), &signature.inputs),
            outputs: Ports::new("output", graph, &outputs, &signature.outputs),
            inner_outputs: signature.inner_outputs.clone(),
        }
    }

    /// The name, such as `serving_default`. It is empty if the file gives none.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The number of the subgraph in the file.
    pub fn subgraph(&self) -> usize {
        self.graph.0
    }

    /// The inputs.
    pub fn inputs(&self) -> &[TensorInfo] {
        &self.inputs.tensors
    }

    /// The outputs: those of the subgraph, and then any inner tensors that the signature names as outputs.
    pub fn outputs(&self) -> &[TensorInfo] {
        &self.outputs.tensors
    }

    /// The first of the [`outputs`](Self::outputs), which the subgraph itself returns.
    pub fn subgraph_outputs(&self) -> &[TensorInfo] {
        &self.outputs.tensors[..self.outputs.tensors.len() - self.inner_outputs.len()]
    }

    /// The signature's own names for inputs, each with a position in [`inputs`](Self::inputs).
    pub fn input_names(&self) -> impl Iterator<Item = (&str, usize)> {
        self.inputs.aliases()
    }

    /// The signature's own names for outputs, each with a position in [`outputs`](Self::outputs).
    pub fn output_names(&self) -> impl Iterator<Item = (&str, usize)> {
        self.outputs.aliases()
    }

    /// Finds an input.
    pub fn input_position<'k>(&self, input: impl Into<Key<'k>>) -> Result<usize, Error> {
        self.inputs.find(&input.into())
    }

    /// Finds an output.
    pub fn output_position<'k>(&self, output: impl Into<Key<'k>>) -> Result<usize, Error> {
        self.outputs.find(&output.into())
    }
}
