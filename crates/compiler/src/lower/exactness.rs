//! Finds the float operators on which integers depend. Those keep the interpreter's order and
//! functions, so that no integer depends on the backend or the processor.
//!
//! In `softmax(dense(x))` the sums may be taken in any order. Add an arg-max, and the last bit of one can decide
//! the answer: that node *decides*, and it and all of its ancestors are exact.

use fusenest_graph::op::{BinaryOp, UnaryOp};
use fusenest_graph::{Graph, Module, Node, NodeId, Op, ValueId};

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
