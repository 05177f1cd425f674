//! Lowers a graph node by node, and decides which results are stored.

use fusenest_graph::{Graph, GraphId, Node, Tensor, TensorType, ValueId};
use fusenest_interpreter::evaluate;
use rustc_hash::FxHashMap;

use super::array::{Array, Strided, lane_of};
use super::ops::Operation;
use super::pointwise::Function;
use super::{Fallback, Lowering, exactness};
use crate::loops::{BufferId, Role, Stmt};

/// A copy with several consumers stays a view while it has no more pieces than this.
const MAX_SHARED_PIECES: usize = 16;

fn types<'a>(graph: &'a Graph, values: &[ValueId]) -> Vec<&'a TensorType> {
    values.iter().map(|&value| &graph[value].ty).collect()
}

pub(super) fn work(graph: &Graph, node: &Node) -> u64 {
    fusenest_graph::work(&node.op, &types(graph, &node.inputs), &types(graph, &node.outputs))
}

/// How often each value is read, when a table reads only its source. Zero means that it is dead.
fn uses(graph: &Graph, tables: &[Option<Function>]) -> Vec<usize> {
    let mut uses = vec![0; graph.values().len()];
    graph.outputs.iter().for_each(|output| uses[output.0] += 1);
    for node in graph.nodes().rev() {
        if !node.op.is_pure() || node.outputs.iter().any(|output| uses[output.0] > 0) {
            let table = node.outputs.first().and_then(|output| tables[output.0].as_ref());
            table
                .map_or(&node.inputs[..], |table| std::slice::from_ref(&table.source))
                .iter()
                .for_each(|input| uses[input.0] += 1);
        }
    }
    uses
}

impl Lowering<'_> {
    /// Lowers a graph that reads and writes these buffers.
    pub(super) fn graph(&mut self, id: GraphId, inputs: &[BufferId], outputs: &[BufferId]) {
        let graph = &self.module[id];
        let dense = |buffer: BufferId, value: ValueId| {
            Array::dense(buffer, &graph[value].ty.shape, lane_of(graph[value].ty.dtype))
        };
        let mut tables = self.tables.functions(graph);
        tables.iter_mut().for_each(|table| *table = table.take().filter(|table| table.is_looked_up));
        let (mut uses, exact) =
            (uses(graph, &tables), exactness::exact_nodes(self.module, graph, self.anything_decides));
        let mut arrays: Vec<Option<Array>> = vec![None; uses.len()];
        graph
            .inputs()
            .iter()
            .zip(inputs)
            .for_each(|(&input, &buffer)| arrays[input.0] = Some(dense(buffer, input)));
        let homes: FxHashMap<_, _> = graph.outputs.iter().copied().zip(outputs.iter().copied()).collect();

        for (node, is_exact) in graph.nodes().zip(exact) {
            if self.check_memory().is_err() {
                return;
            }
            if node.op.is_pure() && node.outputs.iter().all(|output| uses[output.0] == 0) {
                continue;
            }
            (self.origin, self.is_exact) = (Some(node.origin), is_exact);
            self.work = self.work.saturating_add(work(graph, node));
            let mut take = |this: &mut Self, value: ValueId| {
                uses[value.0] -= 1;
                let array = if uses[value.0] == 0 { arrays[value.0].take() } else { arrays[value.0].clone() };
                array.or_else(|| graph[value].constant().map(|tensor| this.constant(tensor)))
            };
            let results = match node.outputs.first().and_then(|output| tables[output.0].take()) {
                Some(Function { source, table, steps, .. }) => {
                    let mut results: Vec<_> =
                        take(self, source).map(|x| self.look_up(x, &table)).into_iter().collect();
                    steps
                        .into_iter()
                        .for_each(|step| results.iter_mut().for_each(|result| result.credit(step)));
                    results
                }
                None => {
                    let operands = node.inputs.iter().filter_map(|&input| take(self, input)).collect();
                    self.node(graph, node, operands)
                }
            };
            for (&value, mut result) in node.outputs.iter().zip(results) {
                if result.in_memory().is_none() {
                    result.credit(node.origin);
                }
                if let Some(&home) = homes.get(&value) {
                    self.store_into(result, home);
                    result = dense(home, value);
                } else if uses[value.0] > 1
                    && !(result.is_copy() && result.piece_count() <= MAX_SHARED_PIECES)
                {
                    result = self.stored(result, "it has several consumers");
                } else if uses[value.0] == 1
                    && self.notes.fallible.contains_key(&node.origin)
                    && result.in_memory().is_none()
                {
                    result = self.stored(result, "every element of it must be checked");
                }
                arrays[value.0] = Some(result);
            }
        }
        let arguments: FxHashMap<_, _> = graph.inputs().iter().zip(inputs).collect();
        for (&value, &buffer) in graph.outputs.iter().zip(outputs) {
            let is_written = graph.producer(value).is_some() && homes.get(&value) == Some(&buffer);
            let is_passed_through = arguments.get(&value) == Some(&&buffer);
            let array = arrays[value.0]
                .clone()
                .or_else(|| graph[value].constant().map(|tensor| self.constant(tensor)));
            if let Some(array) = array.filter(|_| !is_written && !is_passed_through) {
                self.store_into(array, buffer);
            }
        }
    }

    fn node(&mut self, graph: &Graph, node: &Node, operands: Vec<Array>) -> Vec<Array> {
        let results = types(graph, &node.outputs);
        if !node.op.is_pure() {
            return self.effect(node, operands, &results);
        }
        if results.iter().all(|ty| ty.elements() == 0) {
            return results.iter().map(|ty| Array::empty(&ty.shape, lane_of(ty.dtype))).collect();
        }
        // An empty operand is as good as a constant.
        let contents = |&input: &ValueId| {
            let ty = &graph[input].ty;
            graph[input]
                .constant()
                .cloned()
                .or_else(|| (ty.elements() == 0).then(|| Tensor::zeroed(ty.clone()).ok()).flatten())
        };
        let constants: Vec<_> = node.inputs.iter().map(contents).collect();
        if operands.iter().any(|x| x.elements() == 0)
            && let Some(all) = constants.iter().map(Option::as_ref).collect::<Option<Vec<_>>>()
            && let Ok(tensors) = evaluate(&node.op, &all, &results, self.limits)
        {
            return tensors.iter().map(|tensor| self.constant(tensor)).collect();
        }
        let operation =
            Operation { op: &node.op, types: types(graph, &node.inputs), constants, operands, results };
        let (stmts, notes) = (self.block.len(), self.notes.unfused.len());
        self.operation(&operation).unwrap_or_else(|reason| {
            self.block.truncate(stmts);
            self.notes.unfused.truncate(notes);
            self.interpret(node, operation, reason)
        })
    }

    /// A buffer that holds just `x`.
    pub(super) fn buffer_of(&mut self, x: Array) -> BufferId {
        let is_whole = |at: &Strided| {
            let dense = Strided::dense(at.buffer, &x.shape, x.lane).strides;
            let is_dense = (0..dense.len()).all(|axis| x.shape[axis] == 1 || at.strides[axis] == dense[axis]);
            is_dense && at.offset == 0 && self.buffers[at.buffer].bytes == x.bytes()
        };
        x.in_memory()
            .filter(is_whole)
            .map_or_else(|| self.store(x.clone(), "its consumer is not a loop nest"), |at| at.buffer)
    }

    /// New buffers for results of these types, and the arrays in them.
    pub(super) fn results(&mut self, types: &[&TensorType]) -> (Vec<BufferId>, Vec<Array>) {
        let allocate = |ty: &&TensorType| {
            let buffer = self.buffers.add(ty.bytes(), Role::Temporary);
            (buffer, Array::dense(buffer, &ty.shape, lane_of(ty.dtype)))
        };
        types.iter().map(allocate).unzip()
    }

    fn interpret(&mut self, node: &Node, operation: Operation, reason: &'static str) -> Vec<Array> {
        let Operation { types, constants, operands, results, .. } = operation;
        let variables = operands.into_iter().zip(&constants).filter(|(_, constant)| constant.is_none());
        let inputs = variables.map(|(x, _)| self.buffer_of(x)).collect();
        let (outputs, arrays) = self.results(&results);
        self.block.push(Stmt::Interpret {
            fallback: self.notes.fallbacks.len(),
            origin: node.origin,
            inputs,
            outputs,
        });
        self.notes.fallbacks.push(Fallback {
            op: node.op.clone(),
            origin: node.origin,
            reason,
            operands: constants
                .into_iter()
                .zip(types)
                .map(|(constant, ty)| constant.ok_or_else(|| ty.clone()))
                .collect(),
            results: results.into_iter().cloned().collect(),
        });
        arrays
    }
}
