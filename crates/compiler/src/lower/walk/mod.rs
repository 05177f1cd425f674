//! Lowers a graph node by node. It keeps the array of each value, and tells the builder how that is used.

mod control;

use fusenest_graph::{
    Graph, GraphId, Limit, Limits, Module, Node, NodeId, OpError, Tensor, TensorType, ValueId,
};
use fusenest_interpreter::evaluate;
use fusenest_kernel::Target;
use rustc_hash::FxHashMap;

use super::array::{Array, ArrayBuilder, lane_of};
use super::exactness;
use super::notes::{Fallback, FallbackOperand, Interface, MeteredLoop, Notes};
use super::ops::{self, Operation};
use super::reasons::Unlowered;
use super::tables::{Chain, LookupTables, look_up};
use crate::loops::{BufferId, Program, Stmt};

struct Walk<'a> {
    module: &'a Module,
    target: Target,
    limits: &'a Limits,
    build: ArrayBuilder,
    tables: LookupTables,
    interface: Interface,
    fallbacks: Vec<Fallback>,
    loops: FxHashMap<BufferId, MeteredLoop>,
    /// The work of the operators in the innermost open loop, without that of the loops in it.
    work: u64,
    anything_decides: bool,
}

pub(super) fn lower(
    module: &Module,
    target: Target,
    limits: &Limits,
) -> Result<(Program, Interface, Notes), OpError> {
    // This also keeps every product of sizes in a lowering from overflowing.
    let works = module.graphs.iter().flat_map(|graph| graph.nodes().map(|node| work(graph, node)));
    limits.check(Limit::Work, works.fold(0, u64::saturating_add))?;

    let (entry, mut build) = (&module[GraphId(0)], ArrayBuilder::new(limits));
    let mut allocate = |ty: &TensorType| build.interface_buffer(ty.bytes());
    let inputs = Vec::from_iter(entry.inputs().iter().map(|&input| allocate(&entry[input].ty)));
    let outputs = Vec::from_iter(entry.outputs.iter().map(|&output| allocate(&entry[output].ty)));
    let variables = module.variables.iter().map(|variable| allocate(&variable.ty)).collect();
    let mut walk = Walk {
        module,
        target,
        limits,
        build,
        tables: LookupTables::new(limits),
        interface: Interface { variables, ..Interface::default() },
        fallbacks: Vec::new(),
        loops: FxHashMap::default(),
        work: 0,
        anything_decides: exactness::anything_decides(module),
    };
    walk.graph(GraphId(0), &inputs, &outputs);
    let Walk { build, interface, fallbacks, loops, .. } = walk;
    let (program, notes) = build.finish()?;
    Ok((program, Interface { inputs, outputs, ..interface }, Notes { fallbacks, loops, ..notes }))
}

fn types<'a>(graph: &'a Graph, values: &[ValueId]) -> Vec<&'a TensorType> {
    values.iter().map(|&value| &graph[value].ty).collect()
}

fn work(graph: &Graph, node: &Node) -> u64 {
    fusenest_graph::work(&node.op, &types(graph, &node.inputs), &types(graph, &node.outputs))
}

fn dense(buffer: BufferId, ty: &TensorType) -> Array {
    Array::dense(buffer, &ty.shape, lane_of(ty.dtype))
}

/// How often each result is read or returned. Zero means that it is dead.
///
/// A node that becomes the look-up of a chain reads the chain's source, and not its own operands.
fn readers(graph: &Graph, chains: &[Option<Chain>]) -> Vec<usize> {
    let mut readers = vec![0; graph.values().len()];
    for output in &graph.outputs {
        readers[output.0] += 1;
    }
    let mut reads_operands = vec![false; graph.nodes().len()];
    for (id, node) in graph.nodes().enumerate().rev() {
        for by in graph.consumers(NodeId(id)).filter(|by| reads_operands[by.node.0]) {
            readers[graph[by.node].inputs[by.operand].0] += 1;
        }
        if is_live(node, &readers) {
            match &chains[id] {
                Some(chain) => readers[chain.source.0] += 1,
                None => reads_operands[id] = true,
            }
        }
    }
    readers
}

fn is_live(node: &Node, readers: &[usize]) -> bool {
    !node.op.is_pure() || node.outputs.iter().any(|output| readers[output.0] > 0)
}

/// The arrays of one graph's values.
struct Values<'a> {
    graph: &'a Graph,
    arrays: Vec<Option<Array>>,
    /// For each result, the reads that are still to come.
    readers: Vec<usize>,
}

impl Values<'_> {
    /// The array of `value`. Its last reader takes it away.
    fn read(&mut self, build: &mut ArrayBuilder, value: ValueId) -> Array {
        if let Some(tensor) = self.graph[value].constant() {
            return build.constant(tensor);
        }
        let mut is_last = false;
        if self.graph.producer(value).is_some() {
            self.readers[value.0] -= 1;
            is_last = self.readers[value.0] == 0;
        }
        let array = if is_last { self.arrays[value.0].take() } else { self.arrays[value.0].clone() };
        array.expect("a value is lowered before it is read")
    }
}

impl Walk<'_> {
    /// Lowers a graph that reads and writes these buffers.
    fn graph(&mut self, id: GraphId, inputs: &[BufferId], outputs: &[BufferId]) {
        let graph = &self.module[id];
        let chains = self.tables.chains(graph);
        let exact = exactness::exact_nodes(self.module, graph, self.anything_decides);
        let mut values =
            Values { graph, arrays: vec![None; graph.values().len()], readers: readers(graph, &chains) };
        // The buffer that each input is in, and that each returned result is computed into.
        let mut homes = FxHashMap::default();
        for (&input, &buffer) in graph.inputs().iter().zip(inputs) {
            values.arrays[input.0] = Some(dense(buffer, &graph[input].ty));
            homes.insert(input, buffer);
        }
        let returned = || graph.outputs.iter().copied().zip(outputs.iter().copied());
        homes.extend(returned().filter(|&(value, _)| graph.producer(value).is_some()));

        for ((node, chain), is_exact) in graph.nodes().zip(chains).zip(exact) {
            if self.build.check_memory().is_err() {
                return;
            }
            if !is_live(node, &values.readers) {
                continue;
            }
            self.build.set_origin(node.origin);
            self.work = self.work.saturating_add(work(graph, node));
            let results = if let Some(Chain { source, table, steps, .. }) = chain {
                let x = values.read(&mut self.build, source);
                let mut result = look_up(&mut self.build, x, &table);
                result.attribute_to(&steps);
                vec![result]
            } else {
                let operands = node.inputs.iter().map(|&input| values.read(&mut self.build, input)).collect();
                self.node(graph, node, operands, is_exact)
            };
            for (&value, mut result) in node.outputs.iter().zip(results) {
                if result.as_strided().is_none() {
                    result.attribute_to(&[node.origin]);
                }
                values.arrays[value.0] = Some(match homes.get(&value) {
                    Some(&home) => {
                        self.build.store(result, home);
                        dense(home, &graph[value].ty)
                    }
                    None => self.build.result(result, values.readers[value.0]),
                });
            }
        }
        for (value, buffer) in returned() {
            if homes.get(&value) != Some(&buffer) {
                let array = values.read(&mut self.build, value);
                self.build.store(array, buffer);
            }
        }
    }

    fn node(&mut self, graph: &Graph, node: &Node, operands: Vec<Array>, is_exact: bool) -> Vec<Array> {
        let results = types(graph, &node.outputs);
        if !node.op.is_pure() {
            return self.effect(node, operands, &results);
        }
        if results.iter().all(|ty| ty.elements() == 0) {
            return results.iter().map(|ty| Array::empty(&ty.shape, lane_of(ty.dtype))).collect();
        }
        // An empty operand is as good as a constant.
        let contents = |&input: &ValueId| match &graph[input].ty {
            ty if ty.elements() == 0 => Tensor::zeroed(ty.clone()).ok(),
            _ => graph[input].constant().cloned(),
        };
        let constants: Vec<_> = node.inputs.iter().map(contents).collect();
        if operands.iter().any(|x| x.elements() == 0)
            && let Some(all) = constants.iter().map(Option::as_ref).collect::<Option<Vec<_>>>()
            && let Ok(tensors) = evaluate(&node.op, &all, &results, self.limits)
        {
            return tensors.iter().map(|tensor| self.build.constant(tensor)).collect();
        }
        let types = types(graph, &node.inputs);
        let operation =
            Operation { op: &node.op, types, constants, operands, results, is_exact, target: self.target };
        match self.build.attempt(|build| ops::lower(build, &mut self.tables, &operation)) {
            Ok(results) => results,
            Err(reason) => self.interpret(node, operation, reason),
        }
    }

    /// New buffers for results of these types, and the arrays in them.
    fn allocate(&mut self, types: &[&TensorType]) -> (Vec<BufferId>, Vec<Array>) {
        let allocate = |ty: &&TensorType| {
            let buffer = self.build.temporary_buffer(ty.bytes());
            (buffer, dense(buffer, ty))
        };
        types.iter().map(allocate).unzip()
    }

    fn interpret(&mut self, node: &Node, operation: Operation, reason: Unlowered) -> Vec<Array> {
        let Operation { types, constants, operands: arrays, results, .. } = operation;
        let (mut inputs, mut operands) = (Vec::new(), Vec::new());
        for ((x, constant), ty) in arrays.into_iter().zip(constants).zip(types) {
            operands.push(match constant {
                Some(tensor) => FallbackOperand::Constant(tensor),
                None => {
                    inputs.push(self.build.buffer_of(x));
                    FallbackOperand::Input(ty.clone())
                }
            });
        }
        let ((outputs, arrays), origin) = (self.allocate(&results), node.origin);
        self.build.push(Stmt::Interpret { fallback: self.fallbacks.len(), origin, inputs, outputs });
        let results = results.into_iter().cloned().collect();
        self.fallbacks.push(Fallback { op: node.op.clone(), origin, reason, operands, results });
        arrays
    }
}
