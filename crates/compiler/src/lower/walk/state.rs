//! Which variables may be read and updated where they are.
//!
//! A variable's value is mostly copied when it is read, since its readers are lazy and may run after the next
//! assignment. That is needless in two cases, which make up a cache of keys in attention:
//!
//! ```text
//! old   = read v                   the next write only updates it
//! new   = update(old, row, at)     in place: the contents of v are dead, since its next access is a write
//! assign v, new                    nothing left to do
//! again = read v                   no write follows
//! ```

use fusenest_graph::{Graph, Module, NodeId, Op, ValueId, VariableId};
use rustc_hash::FxHashMap;

use crate::lower::ops;

/// How many changes of shape are looked through.
const MAX_RESHAPES: usize = 4;

/// The variables that graphs other than the entry access.
pub(super) fn shared_variables(module: &Module) -> Vec<bool> {
    let mut is_shared = vec![false; module.variables.len()];
    for node in module.graphs.iter().skip(1).flat_map(Graph::nodes) {
        if let Op::ReadVariable(variable) | Op::AssignVariable(variable) = node.op {
            is_shared[variable.0] = true;
        }
    }
    is_shared
}

/// Where the nodes of one graph access variables, in order.
#[derive(Default)]
pub(super) struct Accesses {
    reads: FxHashMap<VariableId, Vec<NodeId>>,
    writes: FxHashMap<VariableId, Vec<NodeId>>,
    /// The nodes that call graphs, and so may access any shared variable.
    calls: Vec<NodeId>,
}

impl Accesses {
    pub fn new(graph: &Graph) -> Self {
        let mut accesses = Self::default();
        for (id, node) in graph.nodes().enumerate() {
            match node.op {
                Op::ReadVariable(variable) => accesses.reads.entry(variable).or_default().push(NodeId(id)),
                Op::AssignVariable(variable) => accesses.writes.entry(variable).or_default().push(NodeId(id)),
                _ if !node.op.is_pure() => accesses.calls.push(NodeId(id)),
                _ => {}
            }
        }
        accesses
    }

    /// Whether the read at `now` can do without a copy, and is better off so. No callee writes what it gives.
    pub fn reads_in_place(&self, graph: &Graph, variable: VariableId, is_shared: bool, now: NodeId) -> bool {
        let is_called = is_shared && next(Some(&self.calls), now).is_some();
        let write = next(self.writes.get(&variable), now);
        !is_called && write.is_none_or(|write| is_updated(graph, graph[write].inputs[0]))
    }

    /// Whether the variable is assigned after `now` before anything can read it.
    pub fn is_dead(&self, variable: VariableId, is_shared: bool, now: NodeId) -> bool {
        let reads =
            [next(self.reads.get(&variable), now), next(Some(&self.calls).filter(|_| is_shared), now)];
        next(self.writes.get(&variable), now)
            .is_some_and(|write| reads.into_iter().flatten().all(|read| write < read))
    }
}

fn next(nodes: Option<&Vec<NodeId>>, now: NodeId) -> Option<NodeId> {
    let nodes = nodes?;
    nodes.get(nodes.partition_point(|&node| node <= now)).copied()
}

fn is_updated(graph: &Graph, mut value: ValueId) -> bool {
    for _ in 0..=MAX_RESHAPES {
        let Some(producer) = graph.producer(value) else { break };
        match graph[producer].op {
            _ if ops::overwrites(graph, &graph[producer]) => return true,
            Op::Transpose | Op::Reshape | Op::Squeeze { .. } | Op::ExpandDims => {
                value = graph[producer].inputs[0]
            }
            _ => break,
        }
    }
    false
}
