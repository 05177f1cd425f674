//! `x[:, i]` arrives as a strided slice whose bounds depend on `i`. As a gather it has a static shape.

use fusenest_graph::op::{Activation, BinaryOp, Comparison};
use fusenest_graph::{DType, Graph, Op, OpError, Tensor, TensorType, Value, ValueId};

use crate::Error;
use crate::inference::Inference;
use crate::site::Site;

/// The one axis that a strided slice indexes at run time, if it keeps all others whole.
pub(crate) fn indexed_axis(site: &Site, graph: &Graph) -> Option<usize> {
    let (Op::StridedSlice(masks), &[x, begin, end, strides]) = (site.op, &site.operands[..]) else {
        return None;
    };
    let entries = &graph[strides].ty.shape;
    let is_list = |list: ValueId| graph[list].ty.shape == *entries && graph[list].ty.dtype == DType::I32;
    let [count] = entries[..] else { return None };
    if site.operands.iter().any(|&operand| graph[operand].shape_depends_on_data)
        || graph[begin].constant().is_some()
        || ![begin, end, strides].into_iter().all(is_list)
        || count > graph[x].ty.rank()
        || graph[strides].constant()?.integers().iter().any(|&stride| stride != 1)
    {
        return None;
    }
    let axis = masks.shrink.trailing_zeros() as usize;

    let is_plain = masks.shrink.is_power_of_two() && masks.ellipsis | masks.new_axis == 0;
    let rest = (masks.begin & masks.end | masks.shrink).trailing_ones() as usize;
    (is_plain && axis < count && masks.begin & masks.shrink == 0 && rest >= count).then_some(axis)
}

/// Adds a strided slice that has an [`indexed_axis`].
pub(crate) fn as_gather(
    inference: &mut Inference,
    axis: usize,
    site: Site,
    graph: &mut Graph,
) -> Result<Vec<ValueId>, Error> {
    let (x, begin) = (site.operands[0], site.operands[1]);
    let size = graph[x].ty.shape[axis];
    let mut scalar = |number: usize| {
        let ty = TensorType::new(DType::I32, []);
        let tensor = i32::try_from(number).ok().and_then(|number| Tensor::from_slice(ty.clone(), &[number]));
        let tensor = tensor.ok_or_else(|| {
            OpError::Unsupported(format!("an axis of size {number} is indexed")).at(site.origin)
        })?;
        Ok::<_, Error>(graph.add_constant(Value::new("", ty), tensor))
    };
    let (position, zero, size) = (scalar(axis)?, scalar(0)?, scalar(size)?);
    let mut step = |op, operands: &[_], dtype| inference.step(&op, operands, dtype, site.origin, graph);
    let index = step(Op::Gather { axis: 0, batch_dims: 0 }, &[begin, position], DType::I32)?;
    let is_negative = step(Op::Compare(Comparison::Less), &[index, zero], DType::Bool)?;
    let add = Op::Binary(BinaryOp::Add { power_of_two: false }, Activation::None);
    let from_end = step(add, &[index, size], DType::I32)?;
    let index = step(Op::Select { by_row: false }, &[is_negative, from_end, index], DType::I32)?;
    let op = Op::Gather { axis: axis as i32, batch_dims: 0 };
    inference.add(Site { op: &op, operands: vec![x, index], ..site }, graph)
}
