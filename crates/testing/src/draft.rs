//! A graph as it grows, and the means by which recipes find operands and add nodes.

use std::ops::RangeInclusive;

use fusenest_graph::{
    DType, Graph, GraphId, Module, Op, Operand, Origin, Shape, Source, TensorType, Value, ValueId, Variable,
    infer, work,
};

use crate::accuracy::Accuracy;
use crate::data::{self, Contents, TAME};
use crate::{Case, Dice, Family};

pub struct Draft {
    pub dice: Dice,
    pub scope: Scope,
    pub variables: Vec<Variable>,
    /// The graphs from 1 on.
    callees: Vec<Graph>,
    /// About how many elements a tensor may have. A few cases are large enough for threads.
    pub room: usize,
    floats: Contents,
    /// How many graphs enclose the one in `scope`.
    pub depth: usize,
}

/// What belongs to one graph.
#[derive(Clone, Default)]
pub struct Scope {
    pub graph: Graph,
    /// The values that recipes may take as data, oldest first.
    pub pool: Vec<ValueId>,
    /// By value; those past the end are exact.
    accuracies: Vec<Accuracy>,
    /// By input.
    contents: Vec<Contents>,
}

impl Draft {
    pub fn new(mut dice: Dice) -> Self {
        let room = if dice.one_in(24) { 60_000 } else { dice.pick(&[60, 400, 1500]) };
        let floats = if dice.one_in(4) { Contents::Wild } else { Contents::Tame };
        Self {
            dice,
            scope: Scope::default(),
            variables: Vec::new(),
            callees: Vec::new(),
            room,
            floats,
            depth: 0,
        }
    }

    /// Follows recipes until `steps` of them have worked out.
    pub fn grow(&mut self, families: &[Family], steps: usize) {
        let mut done = 0;
        for _ in 0..40 * steps {
            let recipes = self.dice.pick(families).recipes();
            let before = (self.scope.clone(), self.callees.len(), self.variables.len());
            if self.dice.pick(recipes)(self).is_none() {
                self.scope = before.0;
                self.callees.truncate(before.1);
                self.variables.truncate(before.2);
                continue;
            }
            done += 1;
            if done == steps {
                break;
            }
        }
    }

    /// Makes outputs of the results that nothing reads, and of a few other values.
    pub fn finish(mut self) -> Case {
        let uses = self.scope.graph.use_counts();
        let mut outputs = self.scope.pool.clone();
        outputs.retain(|&value| match self.scope.graph[value].source {
            Source::Result(_) => uses[value.0] == 0 || self.dice.one_in(8),
            _ => self.dice.one_in(40),
        });
        if let Some(&first) = outputs.first().filter(|_| self.dice.one_in(20)) {
            outputs.push(first);
        }
        let tolerances = outputs.iter().map(|&output| self.accuracy(output).error).collect();
        let Scope { mut graph, contents, .. } = self.scope;
        graph.outputs = outputs;
        let mut run = |_| {
            let inputs = graph.inputs().iter().zip(&contents);
            inputs.map(|(&input, &contents)| self.dice.tensor(&graph[input].ty, contents)).collect()
        };
        let runs = (0..if self.variables.is_empty() { 2 } else { 3 }).map(&mut run).collect();
        let graphs = [graph].into_iter().chain(self.callees).collect();
        Case {
            module: Module { graphs, variables: self.variables, signatures: Vec::new() },
            runs,
            tolerances,
            is_ordinary: true,
        }
    }

    pub fn ty(&self, value: ValueId) -> TensorType {
        self.scope.graph[value].ty.clone()
    }

    pub fn is_exact(&self, value: ValueId) -> bool {
        self.accuracy(value).error == 0.0
    }

    fn accuracy(&self, value: ValueId) -> Accuracy {
        self.scope.accuracies.get(value.0).copied().unwrap_or(Accuracy::EXACT)
    }

    fn set_accuracy(&mut self, value: ValueId, accuracy: Accuracy) {
        self.scope.accuracies.resize(self.scope.graph.values().len(), Accuracy::EXACT);
        self.scope.accuracies[value.0] = accuracy;
    }

    /// A value of the pool that is `wanted`, most often the latest.
    pub fn find(&mut self, wanted: impl Fn(&TensorType) -> bool) -> Option<ValueId> {
        let Scope { pool, graph, .. } = &self.scope;
        let found: Vec<_> = pool.iter().copied().filter(|&value| wanted(&graph[value].ty)).collect();
        let &latest = found.last()?;
        Some(if self.dice.one_in(3) { self.dice.pick(&found) } else { latest })
    }

    /// A recipe's main operand: a value that is there already if one fits, and else a new one.
    pub fn subject(&mut self, dtypes: &[DType], ranks: RangeInclusive<usize>) -> (ValueId, TensorType) {
        let found = self.find(|ty| dtypes.contains(&ty.dtype) && ranks.contains(&ty.rank()));
        let value = found.filter(|_| !self.dice.one_in(12)).unwrap_or_else(|| {
            let (dtype, shape) = (self.dice.pick(dtypes), self.dice.shape(ranks, self.room));
            let ty = self.dice.tensor_type(dtype, shape);
            self.fresh(ty, 12)
        });
        (value, self.ty(value))
    }

    /// Some value of exactly this type.
    pub fn exactly(&mut self, ty: TensorType) -> ValueId {
        self.find(|other| *other == ty).filter(|_| self.dice.flip()).unwrap_or_else(|| self.fresh(ty, 3))
    }

    /// Some value of this element type and shape, with any quantization.
    pub fn alike(&mut self, dtype: DType, shape: Shape) -> ValueId {
        self.find(|ty| ty.dtype == dtype && ty.shape == shape).filter(|_| self.dice.flip()).unwrap_or_else(
            || {
                let ty = self.dice.tensor_type(dtype, shape);
                self.fresh(ty, 3)
            },
        )
    }

    /// A new value for the pool: an input, or once in `constant_odds` a constant.
    fn fresh(&mut self, ty: TensorType, constant_odds: usize) -> ValueId {
        let is_constant = self.dice.one_in(constant_odds);
        let value = self.source(ty, self.floats, is_constant);
        self.scope.pool.push(value);
        value
    }

    /// A new value that stays out of the pool. A subgraph's inputs are fixed, so there it is a constant.
    pub fn source(&mut self, ty: TensorType, contents: Contents, is_constant: bool) -> ValueId {
        let value = if is_constant || self.depth > 0 {
            let tensor = self.dice.tensor(&ty, contents);
            self.scope.graph.add_constant(Value::new("", ty), tensor)
        } else {
            self.scope.contents.push(contents);
            let name = format!("x{}", self.scope.graph.inputs().len());
            self.scope.graph.add_input(Value::new(name, ty))
        };
        if contents == Contents::Tame {
            self.set_accuracy(value, Accuracy { magnitude: TAME, error: 0.0 });
        }
        value
    }

    /// Weights or a bias, which only now and then arrive at run time.
    pub fn weights(&mut self, ty: TensorType, contents: Contents) -> ValueId {
        let is_constant = !self.dice.one_in(12);
        self.source(ty, contents, is_constant)
    }

    /// An int32 constant.
    pub fn integers(&mut self, shape: impl Into<Shape>, elements: impl IntoIterator<Item = i64>) -> ValueId {
        let ty = TensorType::new(DType::I32, shape);
        self.scope.graph.add_constant(Value::new("", ty.clone()), data::integers(ty, elements))
    }

    pub fn scalar(&mut self, number: impl Into<i64>) -> ValueId {
        self.integers([], [number.into()])
    }

    pub fn vector<T: Copy + TryInto<i64>>(&mut self, elements: &[T]) -> ValueId {
        self.integers([elements.len()], elements.iter().filter_map(|&element| element.try_into().ok()))
    }

    /// Adds a node with one result, if the shape rules accept it. The shape of `result` is ignored.
    pub fn apply(&mut self, op: Op, operands: &[ValueId], result: TensorType) -> Option<ValueId> {
        Some(self.apply_many(op, operands, vec![result])?[0])
    }

    pub fn apply_many(
        &mut self,
        op: Op,
        operands: &[ValueId],
        results: Vec<TensorType>,
    ) -> Option<Vec<ValueId>> {
        let known: Vec<_> = operands.iter().map(|&value| Operand::from(&self.scope.graph[value])).collect();
        let shapes = infer(&op, &known, &results.iter().collect::<Vec<_>>()).ok()??;
        let results: Vec<_> = results.iter().zip(shapes).map(|(ty, shape)| ty.with_shape(shape)).collect();
        let types: Vec<_> = known.iter().map(|operand| operand.ty).collect();
        let is_roomy =
            |ty: &TensorType| ty.shape.iter().map(|&size| size.max(1)).product::<usize>() <= 4 * self.room;
        let steps = work(&op, &types, &results.iter().collect::<Vec<_>>());
        if !results.iter().all(is_roomy) || steps > 200_000 + 20 * self.room as u64 {
            return None;
        }
        let operand_accuracies: Vec<_> =
            types.into_iter().zip(operands.iter().map(|&value| self.accuracy(value))).collect();
        let accuracy = Accuracy::of(&op, &operand_accuracies, results.first()?)?;
        let values = self.add(op, operands, results);
        values.iter().for_each(|&value| self.set_accuracy(value, accuracy));
        Some(values)
    }

    /// Adds a node unchecked. Its results count as exact.
    pub fn add(&mut self, op: Op, operands: &[ValueId], results: Vec<TensorType>) -> Vec<ValueId> {
        let origin = Origin { graph: self.depth, index: self.scope.graph.nodes().len(), name: "RANDOM" };
        let results = results.into_iter().map(|ty| Value::new("", ty)).collect();
        let values = self.scope.graph.add_node(op, operands.to_vec(), results, origin);
        self.scope.pool.extend(&values);
        values
    }

    /// Adds a graph that takes `inputs`, and returns what `body` makes of them.
    pub fn subgraph(
        &mut self,
        inputs: &[TensorType],
        body: impl FnOnce(&mut Self, Vec<ValueId>) -> Option<Vec<ValueId>>,
    ) -> Option<GraphId> {
        let outer = std::mem::take(&mut self.scope);
        let arguments = inputs.iter().map(|ty| self.scope.graph.add_input(Value::new("", ty.clone())));
        self.scope.pool = arguments.collect();
        self.depth += 1;
        let outputs = body(self, self.scope.pool.clone());
        let outputs = outputs.filter(|outputs| outputs.iter().all(|&output| self.is_exact(output)));
        self.depth -= 1;
        let mut graph = std::mem::replace(&mut self.scope, outer).graph;
        graph.outputs = outputs?;
        self.callees.push(graph);
        Some(GraphId(self.callees.len()))
    }
}
