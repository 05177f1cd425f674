//! Finds the float operators on which integers depend. Those keep the interpreter's order and
//! functions, so that no integer depends on the backend or the processor.
//!
//! In `softmax(dense(x))` the sums may be taken in any order. Add an arg-max, and the last bit of one can decide
//! the answer: that node *decides*, and it and all of its ancestors are exact.

use fusenest_graph::op::{BinaryOp, UnaryOp};
use fusenest_graph::{Graph, Module, Node, NodeId, Op, Use, ValueId};

/// Whether the least change in a float operand can change the result by a whole step.
fn decides(graph: &Graph, node: &Node) -> bool {
    let is_float = |&value: &ValueId| graph[value].ty.dtype.is_float();
    let is_hybrid = |&value: &ValueId| graph[value].ty.quantization.is_some() && !is_float(&value);
    let rounds = matches!(
        node.op,
        Op::Unary(UnaryOp::Floor | UnaryOp::Ceil | UnaryOp::Round | UnaryOp::Sign)
            | Op::Binary(BinaryOp::FloorDiv | BinaryOp::FloorMod, _)
            | Op::Range
            | Op::BlockwiseFullyConnected { .. }
            | Op::DetectionPostProcess(_)
    );
    node.op.is_pure()
        && node.inputs.iter().any(is_float)
        && (rounds || !node.outputs.iter().all(is_float) || node.inputs.iter().any(is_hybrid))
}

/// For each node of `graph`, whether it must be exact.
pub(crate) fn exact_nodes(module: &Module, graph: &Graph, anything_decides: bool) -> Vec<bool> {
    // Floats that pass through variables or subgraphs are not followed.
    let may_escape = |node: &Node| anything_decides && !node.op.is_pure();
    let is_called = !std::ptr::eq(graph, &module.graphs[0]);
    let roots = graph
        .nodes()
        .enumerate()
        .filter(|(_, node)| decides(graph, node) || may_escape(node) || (is_called && anything_decides));
    let returned = graph.exact_outputs.iter().filter_map(|&output| graph.producer(output));
    graph.ancestors(roots.map(|(index, _)| NodeId(index)).chain(returned))
}

pub(crate) fn anything_decides(module: &Module) -> bool {
    let decides = |graph: &Graph| graph.nodes().any(|node| decides(graph, node));
    module.graphs.iter().any(|graph| !graph.exact_outputs.is_empty() || decides(graph))
}

/// What the readers of a node ask of its floats.
#[derive(Clone, Copy)]
pub(super) struct Demand {
    pub is_exact: bool,
    /// Whether they only become factors in sums of products, so that a subnormal one is as good as zero.
    pub is_only_multiplied: bool,
}

/// The demand on each node of `graph`.
pub(super) fn demands(module: &Module, graph: &Graph, anything_decides: bool) -> Vec<Demand> {
    let mut is_only_multiplied = vec![true; graph.nodes().len()];
    for returned in graph.outputs.iter().filter_map(|&output| graph.producer(output)) {
        is_only_multiplied[returned.0] = false;
    }
    for id in (0..graph.nodes().len()).rev() {
        let multiplies = |by: Use| match graph[by.node].op {
            Op::Reshape | Op::Transpose | Op::Slice | Op::StridedSlice(_) => is_only_multiplied[by.node.0],
            ref op => op.product().is_some() && by.operand < 2,
        };
        let all_multiply = graph.consumers(NodeId(id)).all(multiplies);
        is_only_multiplied[id] &= all_multiply;
    }
    let both = exact_nodes(module, graph, anything_decides).into_iter().zip(is_only_multiplied);
    both.map(|(is_exact, is_only_multiplied)| Demand { is_exact, is_only_multiplied }).collect()
}
