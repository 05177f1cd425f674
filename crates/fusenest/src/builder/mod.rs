//! Graphs built in Rust. Each operator is checked when it is added.

mod elementwise;
mod layers;
mod movement;

use std::sync::atomic::{AtomicU64, Ordering};

use fusenest_graph::op::Activation;
use fusenest_graph::{
    self as ir, DType, Element, GraphId, Module, Op, Operand, Origin, Quantization, Tensor, TensorType,
    ValueId,
};
use fusenest_runtime::with_default_float_mode;

pub use self::layers::Window;
use crate::Error;
use crate::view::check_type;

/// A tensor in the graph of one [`GraphBuilder`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Value {
    builder: u64,
    id: ValueId,
}

/// How an operator's result is quantized and clamped. By default it is neither.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
#[non_exhaustive]
#[must_use]
pub struct Output {
    quantization: Option<(f32, i32)>,
    activation: Activation,
}

impl Output {
    /// A result with this scale and zero point.
    pub fn quantized(scale: f32, zero_point: i32) -> Self {
        Self { quantization: Some((scale, zero_point)), activation: Activation::None }
    }

    /// Clamps the result.
    pub fn activation(self, activation: Activation) -> Self {
        Self { activation, ..self }
    }
}

/// Builds a graph, which [`Model::from_graph`](crate::Model::from_graph) turns into a model.
///
/// Operators compute what their `.tflite` namesakes compute. A negative axis counts from the end.
///
/// ```
/// use fusenest::{DType, GraphBuilder, Model, Options, Output, TensorType};
///
/// let ty = TensorType::new(DType::I8, [3]).quantized(0.5, 0);
/// let mut g = GraphBuilder::new();
/// let (a, b) = (g.input("a", ty.clone()), g.input("b", ty));
/// let product = g.mul_with(a, b, Output::quantized(0.5, 0))?;
/// let pairs = g.stack(&[a, product], -1)?;
/// g.output("pairs", pairs)?;
///
/// let mut instance = Model::from_graph(g)?.compile(&Options::default())?.instantiate()?;
/// instance.set_input::<i8>("a", &[2, 4, 6])?;
/// instance.set_input::<i8>("b", &[4, 4, -4])?;
/// instance.run()?;
/// assert_eq!(instance.output::<i8>("pairs")?, [2, 4, 4, 8, 6, -12]);
/// # Ok::<(), fusenest::Error>(())
/// ```
#[derive(Debug)]
pub struct GraphBuilder {
    /// Tells this builder's values from those of others.
    id: u64,
    graph: ir::Graph,
    output_names: Vec<(String, usize)>,
}

impl Default for GraphBuilder {
    fn default() -> Self {
        static BUILDERS: AtomicU64 = AtomicU64::new(0);
        let id = BUILDERS.fetch_add(1, Ordering::Relaxed);
        Self { id, graph: ir::Graph::default(), output_names: Vec::new() }
    }
}

impl GraphBuilder {
    /// An empty graph.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds the next input.
    pub fn input(&mut self, name: &str, ty: TensorType) -> Value {
        let id = self.graph.add_input(ir::Value::new(name, ty));
        self.handle(id)
    }

    /// Adds a constant from its elements in row-major order.
    pub fn constant<T: Element>(&mut self, ty: TensorType, elements: &[T]) -> Result<Value, Error> {
        let tensor = || "the constant".to_owned();
        check_type::<T>(&ty, tensor)?;
        if ty.elements() != elements.len() {
            return Err(Error::WrongShape {
                tensor: tensor(),
                expected: ty.shape,
                given: vec![elements.len()],
            });
        }
        let contents =
            Tensor::from_slice(ty.clone(), elements).ok_or_else(|| Error::out_of_memory(ty.bytes()))?;
        let id = self.graph.add_constant(ir::Value::new("", ty), contents);
        Ok(self.handle(id))
    }

    /// Makes `value` the next output.
    pub fn output(&mut self, name: &str, value: Value) -> Result<(), Error> {
        let id = self.resolve(value)?;
        if self.graph[id].name.is_empty() {
            self.graph[id].name = name.into();
        }
        self.output_names.push((name.to_owned(), self.graph.outputs.len()));
        self.graph.outputs.push(id);
        Ok(())
    }

    /// The type of a value, with its inferred shape.
    pub fn type_of(&self, value: Value) -> Result<&TensorType, Error> {
        Ok(&self.graph[self.resolve(value)?].ty)
    }

    /// The outputs' names go into a signature, since one value may have several.
    pub(crate) fn finish(self) -> Module {
        let inputs = self.graph.inputs().iter().map(|&id| self.graph[id].name.to_string()).zip(0..).collect();
        let name = "serving_default".to_owned();
        let signature = ir::Signature {
            name,
            graph: GraphId(0),
            inputs,
            outputs: self.output_names,
            inner_outputs: Vec::new(),
        };
        Module { graphs: vec![self.graph], variables: Vec::new(), signatures: vec![signature] }
    }

    fn handle(&mut self, id: ValueId) -> Value {
        self.graph[id].file_index = Some(id.0);
        Value { builder: self.id, id }
    }

    fn resolve(&self, value: Value) -> Result<ValueId, Error> {
        if value.builder != self.id {
            return Err(Error::Invalid("the value belongs to another GraphBuilder".to_owned()));
        }
        Ok(value.id)
    }

    /// A constant that holds axes, sizes or offsets.
    fn parameter(&mut self, shape: &[usize], values: &[i32]) -> Result<Value, Error> {
        self.constant(TensorType::new(DType::I32, shape), values)
    }

    fn vector(&mut self, values: &[i32]) -> Result<Value, Error> {
        self.parameter(&[values.len()], values)
    }

    /// The type of a result that is computed from `x`. Its shape is left to inference.
    fn computed_type(&self, name: &str, x: Value, output: Output) -> Result<TensorType, Error> {
        let ty = self.type_of(x)?;
        if ty.quantization.is_some() && output.quantization.is_none() {
            return Err(Error::Invalid(format!(
                "{name}: the operand is {ty}, so the result needs a scale and zero point from Output::quantized"
            )));
        }
        let quantization = output.quantization.map(|(scale, zero)| Quantization::per_tensor(scale, zero));
        Ok(ty.clone().with_quantization(quantization))
    }

    /// Adds an operator with one result.
    fn apply(
        &mut self,
        name: &'static str,
        op: Op,
        inputs: &[Value],
        result: TensorType,
    ) -> Result<Value, Error> {
        Ok(self.apply_many(name, op, inputs, &result, 1)?[0])
    }

    /// Adds an operator with `count` results, which differ from `result` only in their shapes.
    fn apply_many(
        &mut self,
        name: &'static str,
        op: Op,
        inputs: &[Value],
        result: &TensorType,
        count: usize,
    ) -> Result<Vec<Value>, Error> {
        let origin = Origin { graph: 0, index: self.graph.nodes().len(), name };
        let limits = ir::Limits::default();
        limits
            .check(ir::Limit::Operators, count)
            .map_err(|error| Error::Limit(format!("{origin}: {error}")))?;
        let inputs = inputs.iter().map(|&input| self.resolve(input)).collect::<Result<Vec<_>, _>>()?;
        let operands: Vec<_> = inputs.iter().map(|&id| Operand::from(&self.graph[id])).collect();
        let shapes = with_default_float_mode(|| ir::infer(&op, &operands, &vec![result; count]))
            .map_err(|error| Error::in_model(&error, format!("{origin}: {error}")))?
            .ok_or_else(|| Error::Invalid(format!("{origin}: the result's shape depends on the data")))?;
        let results = shapes.into_iter().map(|shape| ir::Value::new("", result.with_shape(shape))).collect();
        let results = self.graph.add_node(op, inputs, results, origin);
        Ok(results.into_iter().map(|id| self.handle(id)).collect())
    }
}
