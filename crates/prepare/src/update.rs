//! Keras's recurrent loops write step `i` of a sequence as `concat(slice(all, ..i), step, slice(all, i + 1..))`.
//! The slices' shapes depend on `i`; those of an update at `i` do not.

use fusenest_graph::op::{Activation, BinaryOp};
use fusenest_graph::{Graph, Node, Op, ValueId};

use crate::site::Site;

/// Indices pass through a handful of nodes. A bound keeps the whole pass linear.
const MOST_STEPS: usize = 16;

/// An integer, as far as it is known before a run.
#[derive(Clone, Copy, PartialEq)]
struct Symbolic {
    /// A value of one element, unless the integer is constant.
    variable: Option<ValueId>,
    offset: i64,
}

/// The update that a concatenation amounts to, with its operands.
pub(crate) fn recognize(site: &Site, graph: &Graph) -> Option<(Op, Vec<ValueId>)> {
    let Op::Concat { axis, activation: Activation::None, .. } = *site.op else { return None };
    let (&[head, step, tail], [result]) = (&site.operands[..], &site.results[..]) else { return None };
    let [all, head_begin, head_size] = slice_operands(graph, head)?;
    let [same, tail_begin, tail_size] = slice_operands(graph, tail)?;
    let is_alike = |value: ValueId| {
        let ty = &graph[value].ty;
        ty.dtype == result.ty.dtype && ty.quantization == result.ty.quantization
    };
    let is_exact = |value: ValueId| !graph[value].shape_depends_on_data;
    let (shape, step_shape) = (&graph[all].ty.shape, &graph[step].ty.shape);
    let axis = usize::try_from(if axis < 0 { axis + shape.len() as i32 } else { axis }).ok()?;
    let parameters = [head_begin, head_size, tail_begin, tail_size];
    if same != all
        || ![all, head, step, tail].into_iter().all(is_alike)
        || ![all, step].into_iter().chain(parameters).all(is_exact)
        || step_shape.len() != shape.len()
        || axis >= shape.len()
    {
        return None;
    }

    let Symbolic { variable: Some(index), offset: 0 } = element(graph, head_size, axis)? else { return None };
    let is =
        |vector, at, number| element(graph, vector, at) == Some(Symbolic { variable: None, offset: number });
    let fits = |at: usize| {
        let is_whole = |sizes| is(sizes, at, -1) || is(sizes, at, shape[at] as i64);
        let rest = if at == axis {
            element(graph, tail_begin, at)
                == Some(Symbolic { variable: Some(index), offset: step_shape[at] as i64 })
                && is(tail_size, at, -1)
        } else {
            is(tail_begin, at, 0) && is_whole(head_size) && is_whole(tail_size) && step_shape[at] == shape[at]
        };
        is(head_begin, at, 0) && rest
    };
    (0..shape.len()).all(fits).then(|| (Op::UpdateAt { axis }, vec![all, step, index]))
}

fn producer(graph: &Graph, value: ValueId) -> Option<&Node> {
    graph.producer(value).map(|node| &graph[node])
}

fn slice_operands(graph: &Graph, value: ValueId) -> Option<[ValueId; 3]> {
    producer(graph, value).filter(|node| node.op == Op::Slice)?.inputs[..].try_into().ok()
}

/// The element at `position` of an integer tensor, followed back through reshapes, lists and additions.
fn element(graph: &Graph, mut value: ValueId, mut position: usize) -> Option<Symbolic> {
    let count = |value: ValueId| graph[value].ty.elements();
    let number = |value: ValueId, position: usize| {
        graph[value].constant().filter(|_| count(value) <= MOST_STEPS)?.integers().get(position).copied()
    };
    let mut offset = 0_i64;
    for _ in 0..MOST_STEPS {
        if let Some(number) = number(value, position) {
            return Some(Symbolic { variable: None, offset: offset.checked_add(number)? });
        }
        let is_plain =
            |node: &&Node| graph[value].ty.quantization.is_none() && !graph.has_dynamic_shape(node);
        let Some(node) = producer(graph, value).filter(is_plain) else {
            break;
        };
        match (&node.op, &node.inputs[..]) {
            (Op::Reshape | Op::ExpandDims | Op::Squeeze { .. }, &[x, ..]) => value = x,
            (Op::Concat { activation: Activation::None, .. } | Op::Stack { .. }, parts)
                if graph[value].ty.rank() == 1 =>
            {
                let mut parts = parts.iter().take(MOST_STEPS);
                value = *parts.next()?;
                while position >= count(value) {
                    position -= count(value);
                    value = *parts.next()?;
                }
            }
            (Op::Binary(BinaryOp::Add { .. }, Activation::None), &[a, b]) if count(value) == 1 => {
                let Some((term, addend)) = number(b, 0).map(|n| (a, n)).or(number(a, 0).map(|n| (b, n)))
                else {
                    break;
                };
                (value, offset) = (term, offset.checked_add(addend)?);
            }
            _ => break,
        }
    }
    (count(value) == 1).then_some(Symbolic { variable: Some(value), offset })
}
