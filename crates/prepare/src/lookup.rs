//! Looks rows up in a quantized table before they are dequantized, so that the table never exists as floats.
//!
//! ```text
//! gather(dequantize(table), ids)  →  dequantize(gather(table, ids))                  with one scale
//!                                 →  float(gather(table, ids)) · gather(scales, ids)  with one for each row
//! ```

use fusenest_graph::op::{Activation, BinaryOp};
use fusenest_graph::{
    DType, Element, Graph, NodeId, Op, OpError, Origin, Tensor, TensorType, Value, ValueId, geometry,
};

use crate::Error;
use crate::inference::{self, Inference};
use crate::site::Site;

/// Up to this scale no product overflows. A multiplication would clamp what a dequantization leaves infinite.
const MAX_SCALE: f32 = f32::MAX / (1u64 << 33) as f32;

pub(crate) fn is_lookup(op: &Op) -> bool {
    matches!(op, Op::Gather { .. } | Op::GatherNd)
}

/// Whether nothing needs the result of `node` but as the table of look-ups.
pub(crate) fn is_only_looked_up(graph: &Graph, node: NodeId) -> bool {
    let mut consumers = graph.consumers(node).peekable();
    consumers.peek().is_some() && consumers.all(|by| by.operand == 0 && is_lookup(&graph[by.node].op))
}

/// Adds the look-up `site`, whose first operand is still to be dequantized by the operator `dequantize`.
pub(crate) fn look_up_first(
    inference: &mut Inference,
    mut site: Site,
    dequantize: Origin,
    graph: &mut Graph,
) -> Result<Vec<ValueId>, Error> {
    let table = graph[site.operands[0]].ty.clone();
    // The look-up is checked as the model has it, which also tells the shape of its result.
    let mut trial = Graph::default();
    let operands = site.operands.iter().enumerate().map(|(position, &operand)| {
        let mut value = graph[operand].clone();
        if position == 0 {
            value.ty = TensorType::new(DType::F32, table.shape.clone());
        }
        trial.add_input(value)
    });
    let declared = Site { operands: operands.collect(), results: site.results.clone(), ..site };
    let rank = inference::shapes(&declared, &trial)?.map(|shapes| shapes[0].len());

    let channels = table.quantization.as_ref().filter(|_| table.dtype != DType::F16);
    let channels = channels.filter(|quantization| quantization.channels().len() > 1);
    let is_tame = channels.is_none_or(|all| all.channels().iter().all(|(scale, _)| scale.abs() < MAX_SCALE));
    // Whole rows can be picked by indices of any shape.
    let picks_rows = *site.op == Op::Gather { axis: 0, batch_dims: 0 } && site.operands.len() == 2;
    if !is_tame || (rank.is_none() && !picks_rows) {
        site.operands[0] =
            inference.step(&Op::Dequantize, &site.operands[..1], DType::F32, dequantize, graph)?;
        return inference.add(site, graph);
    }
    let rank = rank.unwrap_or(0);
    let mut lookup = Lookup { inference, site: &site, dequantize, graph };
    let (op, operands) = match channels {
        None => {
            let stored = match table.dtype {
                DType::F16 => TensorType::new(DType::F16, []),
                _ => TensorType::new(table.dtype, []).quantized(table.scale(), table.zero_point()),
            };
            (Op::Dequantize, vec![lookup.stored_rows(stored)?])
        }
        Some(quantization) => {
            let (axis, channels) = (quantization.axis().unwrap_or(0), quantization.channels());
            let mut rows = lookup.stored_rows(TensorType::new(table.dtype, []))?;
            if channels.iter().any(|&(_, zero_point)| zero_point != 0) {
                let zero_points = Vec::from_iter(channels.iter().map(|&(_, zero_point)| zero_point));
                let zero_points = lookup.for_rows(&zero_points, axis, rank)?;
                let words = lookup.step(&Op::Cast, &[rows], DType::I32)?;
                let subtract = Op::Binary(BinaryOp::Sub { power_of_two: false }, Activation::None);
                rows = lookup.step(&subtract, &[words, zero_points], DType::I32)?;
            }
            let scales = Vec::from_iter(channels.iter().map(|&(scale, _)| scale));
            let operands =
                vec![lookup.step(&Op::Cast, &[rows], DType::F32)?, lookup.for_rows(&scales, axis, rank)?];
            (Op::Binary(BinaryOp::Mul, Activation::None), operands)
        }
    };
    inference.add(Site { op: &op, operands, ..site }, graph)
}

/// A look-up in a table of exact shape.
struct Lookup<'a, 'b> {
    inference: &'a mut Inference<'b>,
    site: &'a Site<'a>,
    dequantize: Origin,
    graph: &'a mut Graph,
}

impl Lookup<'_, '_> {
    fn step(&mut self, op: &Op, operands: &[ValueId], dtype: DType) -> Result<ValueId, Error> {
        self.inference.step(op, operands, dtype, self.dequantize, self.graph)
    }

    /// The same look-up in another table.
    fn rows_of(&mut self, table: ValueId) -> Result<ValueId, Error> {
        let results = vec![Value::new("", self.graph[table].ty.clone())];
        let site = Site { operands: vec![table, self.site.operands[1]], results, ..*self.site };
        Ok(self.inference.add(site, self.graph)?[0])
    }

    /// The rows as the table stores them, with the quantization of `ty`.
    fn stored_rows(&mut self, ty: TensorType) -> Result<ValueId, Error> {
        let mut table = self.site.operands[0];
        let label = Value::new("", ty.with_shape(self.graph[table].ty.shape.clone()));
        if let Some(tensor) = self.graph[table].constant().and_then(|it| it.reinterpreted(label.ty.clone())) {
            table = self.graph.add_constant(label, tensor);
        } else if self.graph[table].ty != label.ty {
            let cast =
                Site { op: &Op::Cast, origin: self.dequantize, operands: vec![table], results: vec![label] };
            table = self.inference.add(cast, self.graph)?[0];
        }
        self.rows_of(table)
    }

    /// Of the table's `parameters` along `axis`, those that hold for the rows. They broadcast against a
    /// result of this `rank`.
    fn for_rows<T: Element>(&mut self, parameters: &[T], axis: usize, rank: usize) -> Result<ValueId, Error> {
        let [table, indices] = [0, 1].map(|operand| self.graph[self.site.operands[operand]].ty.shape.clone());
        let (indexed, batch_axes) = match *self.site.op {
            Op::Gather { axis, batch_dims } => {
                let axes = geometry::gather_axes(axis, batch_dims, &table, &indices);
                let (axis, batch_axes) = axes.map_err(|error| error.at(self.site.origin))?;
                (axis..axis + 1, batch_axes)
            }
            _ => (0..indices.last().copied().unwrap_or(0), 0),
        };
        if !indexed.contains(&axis) {
            let mut shape = vec![1; if axis < indexed.start { rank } else { table.len() } - axis];
            shape[0] = parameters.len();
            return self.constant(parameters, &shape);
        }
        let mut shape = vec![1; table.len()];
        shape[axis] = parameters.len();
        let mut parameters = self.constant(parameters, &shape)?;
        // The look-up needs its other indexed axes and its batch axes in full.
        let is_full = |axis: usize| axis < batch_axes || indexed.contains(&axis);
        let full = Vec::from_iter((0..table.len()).map(|axis| if is_full(axis) { table[axis] } else { 1 }));
        if full != shape {
            let sizes =
                self.constant(&Vec::from_iter(full.iter().map(|&size| size as i64)), &[full.len()])?;
            parameters = self.step(&Op::BroadcastTo, &[parameters, sizes], T::DTYPE)?;
        }
        self.rows_of(parameters)
    }

    fn constant<T: Element>(&mut self, elements: &[T], shape: &[usize]) -> Result<ValueId, Error> {
        let ty = TensorType::new(T::DTYPE, shape);
        let tensor = Tensor::from_slice(ty.clone(), elements)
            .ok_or_else(|| OpError::OutOfMemory { bytes: ty.bytes() }.at(self.dequantize))?;
        Ok(self.graph.add_constant(Value::new("", ty), tensor.identified_by_contents()))
    }
}
