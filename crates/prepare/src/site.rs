//! A node on its way from the source into the graph that is being built.

use fusenest_graph::{Graph, Op, OpError, Origin, Value, ValueId};

use crate::Error;

/// A node of the source, with its operands in the graph that is being built.
pub(crate) struct Site<'a> {
    pub op: &'a Op,
    pub origin: Origin,
    pub operands: Vec<ValueId>,
    /// The results as the source declares them.
    pub results: Vec<Value>,
}

impl Site<'_> {
    pub fn invalid(&self, problem: String) -> Error {
        OpError::Invalid(problem).at(self.origin).into()
    }

    /// Adds the node as it stands.
    pub fn add_to(self, graph: &mut Graph) -> Vec<ValueId> {
        graph.add_node(self.op.clone(), self.operands, self.results, self.origin)
    }
}
