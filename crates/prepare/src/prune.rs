//! Dead-code removal.

use fusenest_graph::{Graph, GraphId, Module, Node, NodeId, Op, Source, ValueId};

/// `entry`, and then each graph that it may come to call.
pub(crate) fn reachable(graphs: &[Graph], entry: GraphId) -> Vec<GraphId> {
    let mut seen = vec![false; graphs.len()];
    seen[entry.0] = true;
    let mut found = vec![entry];
    let mut visited = 0;
    while let Some(&id) = found.get(visited) {
        let callees = graphs[id.0].nodes().flat_map(|node| node.op.callees());
        for callee in callees {
            if !seen[callee.0] {
                seen[callee.0] = true;
                found.push(callee);
            }
        }
        visited += 1;
    }
    found
}

/// What `entry` needs of a module whose graphs follow those that they call, with `entry` as graph 0.
pub(crate) fn module(mut module: Module, entry: GraphId) -> Module {
    let mut changes_state = Vec::new();
    for graph in &mut module.graphs {
        let has_effect = |node: &Node| {
            matches!(node.op, Op::AssignVariable(_))
                || node.op.callees().iter().any(|callee| changes_state[callee.0])
        };
        let effects: Vec<_> = graph
            .nodes()
            .enumerate()
            .filter(|(_, node)| has_effect(node))
            .map(|(id, _)| NodeId(id))
            .collect();
        changes_state.push(!effects.is_empty());
        *graph = live_part(graph, effects);
    }

    let order = reachable(&module.graphs, entry);
    let mut new_ids = vec![GraphId(0); module.graphs.len()];
    for (new, old) in order.iter().enumerate() {
        new_ids[old.0] = GraphId(new);
    }
    let mut graphs: Vec<_> = order.iter().map(|old| std::mem::take(&mut module.graphs[old.0])).collect();
    for callee in graphs.iter_mut().flat_map(Graph::ops_mut).flat_map(Op::callees_mut) {
        *callee = new_ids[callee.0];
    }
    Module { graphs, ..module }
}

/// The inputs, and whatever the outputs and the nodes with `effects` depend on.
fn live_part(graph: &Graph, effects: Vec<NodeId>) -> Graph {
    let producers = graph.outputs.iter().filter_map(|&output| graph.producer(output));
    let is_live = graph.ancestors(producers.chain(effects));
    let mut live = Graph::with_room_for(graph);
    let mut ids = vec![None; graph.values().len()];
    for &input in graph.inputs() {
        ids[input.0] = Some(live.add_input(graph[input].clone()));
    }
    // Only a constant has no id by the time that it is used.
    let renamed = |ids: &mut [Option<ValueId>], live: &mut Graph, old: &[ValueId]| {
        let new = old.iter().filter_map(|&old| {
            if let (None, Source::Constant(tensor)) = (ids[old.0], &graph[old].source) {
                ids[old.0] = Some(live.add_constant(graph[old].clone(), tensor.clone()));
            }
            ids[old.0]
        });
        new.collect::<Vec<_>>()
    };
    for (node, _) in graph.nodes().zip(is_live).filter(|&(_, is_live)| is_live) {
        let inputs = renamed(&mut ids, &mut live, &node.inputs);
        let results = node.outputs.iter().map(|&output| graph[output].clone()).collect();
        let results = live.add_node(node.op.clone(), inputs, results, node.origin);
        for (old, new) in node.outputs.iter().zip(results) {
            ids[old.0] = Some(new);
        }
    }
    live.name.clone_from(&graph.name);
    live.outputs = renamed(&mut ids, &mut live, &graph.outputs);
    live
}
