//! The walk over a graph that gives each node's results their shapes, or their contents.

mod control;

use fusenest_graph::{Graph, GraphId, Limits, Module, NodeId, Op, Source, Value, ValueId};
use rustc_hash::{FxHashMap, FxHashSet};

use crate::error::check_port;
use crate::expansion::Size;
use crate::inference::{self, Inference};
use crate::site::Site;
use crate::state::Variables;
use crate::{Error, Settings, fold, index, lookup, update};

pub(crate) struct Specializer<'a> {
    source: &'a Module,
    limits: &'a Limits,
    /// The graphs made so far. A graph follows those that it calls; some are never called.
    graphs: Vec<Graph>,
    variables: Variables,
    /// How many source graphs are being specialized, one inside the other.
    depth: usize,
    /// What became of each graph that a CALL_ONCE names; `None` if nothing is left to run.
    initializers: FxHashMap<GraphId, Option<GraphId>>,
    inference: Inference<'a>,
    /// All that has been specialized, which includes each attempt at a loop's body.
    effort: Size,
}

impl<'a> Specializer<'a> {
    pub fn new(source: &'a Module, limits: &'a Limits) -> Self {
        Self {
            source,
            limits,
            graphs: Vec::new(),
            variables: Variables::new(&source.variables),
            depth: 0,
            initializers: FxHashMap::default(),
            inference: Inference::new(source, limits),
            effort: Size::default(),
        }
    }

    /// Specializes the entry and all that it calls. Gives the entry's id in the new module.
    pub fn entry(mut self, settings: &Settings) -> Result<(Module, GraphId), Error> {
        let source = &self.source[settings.entry];
        let (given, count) = (settings.input_shapes.len(), source.inputs().len());
        if given > count {
            return Err(Error::Invalid(format!("{given} input shapes are given for {count} inputs")));
        }
        let mut graph = Graph::with_room_for(source);
        let mut arguments = Vec::new();
        for (position, &input) in source.inputs().iter().enumerate() {
            let mut value = source[input].clone();
            if let Some(Some(shape)) = settings.input_shapes.get(position) {
                value.ty.shape.clone_from(shape);
            }
            check_port("input", &value.name, &value.ty, self.limits)?;
            arguments.push(graph.add_input(value));
        }
        graph.name.clone_from(&source.name);
        graph.outputs = self.expand(settings.entry, &arguments, &mut graph)?;
        for output in graph.outputs.iter().map(|&output| &graph[output]) {
            if !output.shape_depends_on_data {
                check_port("output", &output.name, &output.ty, self.limits)?;
            }
        }
        let entry = self.push(graph);
        let variables = self.variables.finish(self.limits)?;
        Ok((Module { graphs: self.graphs, variables, signatures: Vec::new() }, entry))
    }

    fn push(&mut self, graph: Graph) -> GraphId {
        self.graphs.push(graph);
        GraphId(self.graphs.len() - 1)
    }

    /// Adds the nodes of the source graph `id` to `graph`, applied to one argument for each of its
    /// inputs, and gives its outputs.
    fn expand(
        &mut self,
        id: GraphId,
        arguments: &[ValueId],
        graph: &mut Graph,
    ) -> Result<Vec<ValueId>, Error> {
        let source = &self.source[id];
        self.effort.grow(Size::of(source), self.limits)?;
        self.depth += 1;
        // Only the entry's tensors can be observed.
        let is_entry = self.depth == 1;
        let declared =
            |value: &Value| Value { file_index: value.file_index.filter(|_| is_entry), ..value.clone() };

        // A node follows what it reads, so that each placeholder is replaced before it is used.
        let mut values = vec![ValueId(usize::MAX); source.values().len()];
        for (&input, &argument) in source.inputs().iter().zip(arguments) {
            values[input.0] = argument;
        }
        for (index, value) in source.values().iter().enumerate() {
            if let Source::Constant(tensor) = &value.source {
                values[index] = graph.add_constant(declared(value), tensor.clone());
            }
        }
        let returned: FxHashSet<_> = source.outputs.iter().collect();
        // For each result of a dequantization: its operator, and its operand in `graph`.
        let mut tables = FxHashMap::default();
        for (id, node) in source.nodes().enumerate() {
            let operands = node.inputs.iter().map(|input| values[input.0]).collect();
            let results = node.outputs.iter().map(|&output| declared(&source[output])).collect();
            let mut site = Site { op: &node.op, origin: node.origin, operands, results };
            if node.op == Op::Dequantize && inference::shapes(&site, graph)?.is_some() {
                tables.insert(node.outputs[0], (node.origin, site.operands[0]));
                if lookup::is_only_looked_up(source, NodeId(id)) && !returned.contains(&node.outputs[0]) {
                    continue;
                }
                if fold::stays_quantized(source, NodeId(id)) {
                    values[node.outputs[0].0] = self.inference.add_unfolded(site, graph)?[0];
                    continue;
                }
            }
            let results = match node.inputs.first().and_then(|input| tables.get(input)) {
                Some(&(dequantize, table)) if lookup::is_lookup(&node.op) => {
                    site.operands[0] = table;
                    self.effort.grow(Size::of_scales(&graph[table].ty), self.limits)?;
                    lookup::look_up_first(&mut self.inference, site, dequantize, graph)?
                }
                _ => self.node(site, graph)?,
            };
            for (output, result) in node.outputs.iter().zip(results) {
                values[output.0] = result;
            }
        }
        self.depth -= 1;
        Ok(source.outputs.iter().map(|output| values[output.0]).collect())
    }

    fn node(&mut self, site: Site, graph: &mut Graph) -> Result<Vec<ValueId>, Error> {
        match *site.op {
            Op::ReadVariable(variable) => self.variables.read(variable, site, graph),
            Op::AssignVariable(variable) => self.variables.assign(variable, site, graph),
            Op::If { then, otherwise } => self.branch([then, otherwise], site, graph),
            Op::While { condition, body } => self.repeat(condition, body, site, graph),
            Op::Call(callee) => self.call(callee, &site, graph),
            Op::CallOnce(initializer) => self.call_once(initializer, site, graph),
            _ => {
                if let Some((op, operands)) = update::recognize(&site, graph) {
                    self.inference.add(Site { op: &op, operands, ..site }, graph)
                } else if let Some(axis) = index::indexed_axis(&site, graph) {
                    index::as_gather(&mut self.inference, axis, site, graph)
                } else {
                    self.inference.add(site, graph)
                }
            }
        }
    }
}
