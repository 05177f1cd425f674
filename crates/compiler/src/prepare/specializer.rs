//! The walk over a graph that gives each node's results their shapes, or their contents.

use fusenest_graph::{
    DType, Graph, GraphId, Limits, MAX_RANK, Module, Node, Op, OpError, Operand, Origin, Source, TensorType,
    Value, ValueId, infer, quoted,
};
use rustc_hash::FxHashMap;

use super::error::mention;
use super::expansion::Size;
use super::fold::Folder;
use super::state::Variables;
use super::{Error, Settings, index, update};

/// A node of the source, with its operands in the graph that is being built.
pub(super) struct Site<'a> {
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

pub(super) struct Specializer<'a> {
    pub source: &'a Module,
    pub limits: &'a Limits,
    /// The graphs made so far. A graph follows those that it calls; some are never called.
    pub graphs: Vec<Graph>,
    pub variables: Variables,
    /// How many source graphs are being specialized, one inside the other.
    pub depth: usize,
    /// What became of each graph that a CALL_ONCE names; `None` if nothing is left to run.
    pub initializers: FxHashMap<GraphId, Option<GraphId>>,
    folder: Folder<'a>,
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
            folder: Folder::new(source, limits),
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

    pub fn push(&mut self, graph: Graph) -> GraphId {
        self.graphs.push(graph);
        GraphId(self.graphs.len() - 1)
    }

    /// Adds the nodes of the source graph `id` to `graph`, applied to one argument for each of its
    /// inputs, and gives its outputs.
    pub fn expand(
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
        for Node { op, inputs, outputs, origin } in source.nodes() {
            let operands = inputs.iter().map(|input| values[input.0]).collect();
            let results = outputs.iter().map(|&output| declared(&source[output])).collect();
            let results = self.node(Site { op, origin: *origin, operands, results }, graph)?;
            for (output, result) in outputs.iter().zip(results) {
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
            Op::CallOnce(initializer) => self.call_once(initializer, site, graph),
            _ => {
                if let Some((op, operands)) = update::recognize(&site, graph) {
                    self.pure(Site { op: &op, operands, ..site }, graph)
                } else if let Some(axis) = index::indexed_axis(&site, graph) {
                    self.index(axis, site, graph)
                } else {
                    self.pure(site, graph)
                }
            }
        }
    }

    /// Adds a node that the source does not have, with one unquantized result.
    pub fn step(
        &mut self,
        op: &Op,
        operands: &[ValueId],
        dtype: DType,
        origin: Origin,
        graph: &mut Graph,
    ) -> Result<ValueId, Error> {
        let results = vec![Value::new("", TensorType::new(dtype, []))];
        Ok(self.pure(Site { op, origin, operands: operands.to_vec(), results }, graph)?[0])
    }

    pub fn pure(&mut self, mut site: Site, graph: &mut Graph) -> Result<Vec<ValueId>, Error> {
        let values = || site.operands.iter().map(|&operand| &graph[operand]);
        let operands: Vec<_> = values().map(Operand::from).collect();
        let declared: Vec<_> = site.results.iter().map(|result| &result.ty).collect();
        let failed = |error| match error {
            OpError::Invalid(problem) => OpError::Invalid(problem + &mention(values())).at(site.origin),
            error => error.at(site.origin),
        };
        let shapes = if values().any(|value| value.shape_depends_on_data) {
            None
        } else {
            infer(site.op, &operands, &declared).map_err(failed)?
        };
        let Some(shapes) = shapes else {
            site.results.iter_mut().for_each(|result| result.shape_depends_on_data = true);
            return Ok(site.add_to(graph));
        };

        for (result, shape) in site.results.iter_mut().zip(shapes) {
            (result.ty.shape, result.shape_depends_on_data) = (shape, false);
            self.limits.check_tensor(&result.ty).map_err(|error| OpError::from(error).at(site.origin))?;
        }
        let types: Vec<_> = site.results.iter().map(|result| &result.ty).collect();
        Ok(match self.folder.fold(site.op, &operands, &types) {
            Some(tensors) => site
                .results
                .into_iter()
                .zip(tensors)
                .map(|(result, tensor)| graph.add_constant(result, tensor))
                .collect(),
            None => site.add_to(graph),
        })
    }
}

/// Checks a tensor that the caller sees.
pub(super) fn check_port(kind: &str, name: &str, ty: &TensorType, limits: &Limits) -> Result<(), Error> {
    let port = || format!("{kind} {}", quoted(name));
    if ty.dtype == DType::Opaque {
        return Err(Error::Invalid(format!("{} has a type that cannot be computed with", port())));
    }
    if ty.rank() > MAX_RANK {
        return Err(Error::Invalid(format!(
            "{} has rank {}, past the limit of {MAX_RANK}",
            port(),
            ty.rank()
        )));
    }
    limits.check_tensor(ty).map_err(|error| Error::Tensor { tensor: format!("{}, {ty}", port()), error })
}
