//! Operators that combine the elements along some axes.

use std::iter::zip;

use fusenest_graph::float::{LONG_ROW, PARTIAL_SUMS};
use fusenest_graph::geometry::{self, Span};
use fusenest_graph::op::{Activation, ReduceOp};
use fusenest_graph::{Precision, quant};
use fusenest_kernel::{Binary, Goal, Lane};

use super::scan::quantized_product;
use super::{Lowered, Operation, checked};
use crate::loops::Interval;
use crate::lower::array::{Array, ArrayBuilder, Order};

/// Fewer terms do not repay a sum of their own, and fewer results do not fill a vector of 16 bits.
const LEAST_STRETCH: usize = 32;

/// A float everywhere.
pub(super) fn float(value: f32) -> Array {
    Array::fill(&[], Lane::F32, value.to_bits().into())
}

/// For each axis of `x`, whether it is the last.
pub(super) fn last_axis(x: &Array) -> Vec<bool> {
    (1..=x.shape.len()).map(|axis| axis == x.shape.len()).collect()
}

/// The sum over the `reduced` axes, in type `lane`.
pub(super) fn sum_along(
    build: &mut ArrayBuilder,
    x: Array,
    reduced: &[bool],
    lane: Lane,
    order: Order,
) -> Array {
    let terms = build.map([x], |[x]| x.cast(lane));
    build.reduce(terms, reduced, Binary::Add, Array::fill(&[], lane, 0), order)
}

/// The sum of `F32` terms over the `reduced` axes, as [`row_sum`](fusenest_graph::float::row_sum) has it for rows.
pub(super) fn float_sum(build: &mut ArrayBuilder, node: &Operation, x: Array, reduced: &[bool]) -> Array {
    let kept =
        Vec::from_iter(x.shape.iter().zip(reduced).map(|(&size, &reduced)| if reduced { 1 } else { size }));
    let rows = geometry::elements(&kept);
    let len = x.elements() / rows;
    if node.demand.precision != Precision::Reproducible
        || len < LONG_ROW
        || !geometry::reduces_rows(&x.shape, &kept)
    {
        return sum_along(build, x, reduced, Lane::F32, node.order());
    }
    let (groups, rest) = (len / PARTIAL_SUMS, len % PARTIAL_SUMS);
    let outer = &x.shape[..zip(&x.shape, &kept).take_while(|(size, kept)| size == kept).count()].to_vec();
    let (axis, x) = (outer.len(), build.reshape(x, &[outer, &[len][..]].concat()));
    let add = |build: &mut ArrayBuilder, terms: Array, first: Array| {
        let reduced = Vec::from_iter((0..terms.shape.len()).map(|other| other == axis));
        build.reduce(terms, &reduced, Binary::Add, first, Order::Reference)
    };
    let (whole, first) = if rest == 0 {
        (x, float(0.0))
    } else {
        let x = build.share_slices(x);
        let rest = build.slice(x.clone(), axis, Span { start: len - rest, ..Span::all(rest) });
        (build.slice(x, axis, Span::all(groups * PARTIAL_SUMS)), add(build, rest, float(0.0)))
    };
    let whole = build.reshape(whole, &[outer, &[groups, PARTIAL_SUMS][..]].concat());
    let partial = add(build, whole, float(0.0));
    let partial = build.reshape(partial, &[outer, &[PARTIAL_SUMS][..]].concat());
    let total = add(build, partial, first);
    build.reshape(total, &kept)
}

/// Bytes that are to be added up along `reduced` axes, with stretches of those added already. Their sums fit in 16
/// bits, of which a vector holds twice as many.
fn in_short_sums(build: &mut ArrayBuilder, x: Array, reduced: &[bool]) -> Array {
    let Some(axis) = reduced.iter().rposition(|&is_reduced| is_reduced) else { return x };
    let (size, most) = (x.shape[axis], (1 << 15) / x.range().magnitude().max(1) as usize);
    let stretch = (LEAST_STRETCH..most.min(size + 1)).rfind(|&stretch| size.is_multiple_of(stretch));
    let fills_vectors = geometry::around(&x.shape, axis).2 >= LEAST_STRETCH;
    let Some(stretch) = stretch.filter(|_| fills_vectors && x.as_strided().is_some()) else { return x };
    let mut shape = x.shape.clone();
    shape[axis] /= stretch;
    let stretches = build.reshape(x, &[&shape[..=axis], &[stretch], &shape[axis + 1..]].concat());
    let within = Vec::from_iter((0..=shape.len()).map(|other| other == axis + 1));
    let sums = sum_along(build, stretches, &within, Lane::I16, Order::Any);
    build.reshape(sums, &shape)
}

/// The greatest or the least element. For floats it is finite, and NaN is skipped.
pub(super) fn extreme_along(
    build: &mut ArrayBuilder,
    x: Array,
    reduced: &[bool],
    op: Binary,
    order: Order,
) -> Array {
    let (lane, all) = (x.lane, Interval::of(x.lane));
    let first = match (lane.is_float(), op == Binary::Max) {
        (true, is_max) => float(if is_max { f32::MIN } else { f32::MAX }),
        (false, is_max) => Array::fill(&[], lane, if is_max { all.low } else { all.high }),
    };
    build.reduce(x, reduced, op, first, order)
}

pub(super) fn reduce_axes(build: &mut ArrayBuilder, node: &Operation, op: ReduceOp) -> Lowered {
    let (x, ty, lane) = (node.operand(0), node.types[0], node.lane());
    let reduced = checked(geometry::reduced_axes(&node.parameter(1)?, ty.rank()))?;
    let count = ty.elements() / node.result().elements();
    let fold = match op {
        ReduceOp::Sum | ReduceOp::Mean => Binary::Add,
        ReduceOp::Product => Binary::Mul,
        ReduceOp::Max | ReduceOp::Supremum | ReduceOp::Any => Binary::Max,
        ReduceOp::Min | ReduceOp::Infimum | ReduceOp::All => Binary::Min,
    };
    if matches!(op, ReduceOp::Supremum | ReduceOp::Infimum) {
        let first = float(if fold == Binary::Max { f32::NEG_INFINITY } else { f32::INFINITY });
        let extreme = build.reduce(x, &reduced, fold, first, Order::Any);
        return Ok(build.map([extreme], |[x]| x.eq(0.0).select(x.like(0.0), x)));
    }
    if ty.dtype.is_float() {
        let (least, greatest) = quant::float_bounds(Activation::None, ty.dtype);
        let first = float(match fold {
            Binary::Max => least,
            Binary::Min => greatest,
            Binary::Mul => 1.0,
            _ => 0.0,
        });
        let x = build.map([x], |[x]| x.widened());
        // The order decides whether a product overflows on its way, and which of two zeros is the extreme.
        let total = match fold {
            Binary::Add => float_sum(build, node, x, &reduced),
            _ => build.reduce(x, &reduced, fold, first, Order::Reference),
        };
        return Ok(build.map([total], |[total]| {
            (if op == ReduceOp::Mean { total / count as f32 } else { total }).narrowed(ty.dtype)
        }));
    }
    Ok(match op {
        ReduceOp::Max | ReduceOp::Min => extreme_along(build, x, &reduced, fold, Order::Any),
        ReduceOp::Any | ReduceOp::All => {
            let extreme = extreme_along(build, x, &reduced, fold, Order::Any);
            build.map([extreme], |[x]| x.min(1))
        }
        ReduceOp::Product if quant::is_quantized(ty) => quantized_product(build, node, &reduced)?,
        _ if quant::is_quantized(ty) => {
            let requantize =
                if op == ReduceOp::Mean { quant::mean } else { quant::sum }(ty, node.result(), count);
            let x = if node.target.goal == Goal::Speed { in_short_sums(build, x, &reduced) } else { x };
            let sum = sum_along(build, x, &reduced, Lane::I32, Order::Any);
            build.map([sum], |[sum]| sum.requantize(requantize, lane))
        }
        _ => {
            let work = if op == ReduceOp::Mean || lane.size() == 8 { Lane::I64 } else { Lane::I32 };
            let terms = build.map([x], |[x]| x.cast(work));
            let total = build.reduce(
                terms,
                &reduced,
                fold,
                Array::fill(&[], work, (fold == Binary::Mul).into()),
                Order::Any,
            );
            build.map([total], |[total]| {
                (if op == ReduceOp::Mean { total / count as i64 } else { total }).cast(lane)
            })
        }
    })
}
