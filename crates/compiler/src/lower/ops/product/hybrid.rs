//! Float data that meets int8 weights. It is quantized at run time, as [`DynamicRange`] describes.
//!
//! [`DynamicRange`]: fusenest_graph::quant::DynamicRange

use fusenest_graph::quant::HybridProduct;
use fusenest_graph::{Op, geometry};
use fusenest_kernel::{Binary, Lane};

use crate::loops::{Expr, Interval};
use crate::lower::array::{Array, ArrayBuilder, Order};
use crate::lower::ops::Operation;
use crate::lower::ops::reduce::{float, last_axis};

/// The elements that LiteRT rounds by adding a half come in runs of this many.
const RUN: usize = 8;

/// The value of one step, as an `F64`.
fn step([low, high]: [Expr; 2]) -> Expr {
    (high - low).cast(Lane::F64) / 255.0
}

fn zero_point(ends: [Expr; 2]) -> Expr {
    let [low, high] = ends.map(|end| end.cast(Lane::F64) / step(ends));
    let zero =
        (low.abs() + 128.0).lt(high.abs() + 127.0).select(low.like(-128.0) - low, high.like(127.0) - high);
    zero.or_zero().round_within(Interval::of(Lane::I8))
}

/// The least or the greatest of zero and each row. No order of the search changes its magnitude.
fn row_end(build: &mut ArrayBuilder, x: Array, op: Binary) -> Array {
    let end = build.reduce(x.clone(), &last_axis(&x), op, float(0.0), Order::Any);
    build.share(end)
}

/// Floats as int8, with a last axis of size 1 in what each row has of its own.
#[derive(Clone)]
pub(in crate::lower) struct QuantizedRows {
    pub values: Array,
    /// As `I32`.
    pub zero_points: Array,
    pub scales: Array,
}

/// Quantizes each row of `x` on its own.
pub(in crate::lower::ops) fn quantize_rows(
    build: &mut ArrayBuilder,
    x: Array,
    asymmetric: bool,
) -> QuantizedRows {
    let (len, x) = (x.shape[x.shape.len() - 1], build.share(x));
    let [scales, inverse, zero_points] = if asymmetric {
        let ends = [Binary::Min, Binary::Max].map(|op| row_end(build, x.clone(), op));
        let scale =
            build.map(ends.clone(), |ends| (ends[0].lt(ends[1])).select(step(ends).cast(Lane::F32), 1.0));
        let (scale, zero_points) = (build.share(scale), build.map(ends, zero_point));
        [scale.clone(), build.map([scale], |[scale]| scale.like(1.0) / scale), build.share(zero_points)]
    } else {
        let magnitudes = build.map([x.clone()], |[x]| x.abs());
        let largest = row_end(build, magnitudes, Binary::Max);
        let scale = build.map([largest.clone()], |[x]| x.gt(0.0).select(x / 127.0, 1.0));
        [scale, build.map([largest], |[x]| x.like(127.0) / x), Array::fill(&[], Lane::I32, 0)]
    };
    let halves = [(0.5, len - len % RUN), (0.5f32.next_down(), len % RUN)];
    let halves = halves.map(|(half, count)| build.broadcast(float(half), &[count]));
    let halves = build.concat(halves.into(), 0);
    let values = build.map([x, inverse, zero_points.clone(), halves], |[x, inverse, zero, half]| {
        let scaled = x * inverse;
        let rounded = (scaled + (scaled & -0.0 | half)).or_zero();
        let [least, most] = [i8::MIN, i8::MAX].map(|end| (zero.like(i32::from(end)) - zero).cast(Lane::F32));
        (rounded.max(least).min(most).cast(Lane::I32) + zero).within(Interval::of(Lane::I8)).cast(Lane::I8)
    });
    QuantizedRows { values, zero_points, scales }
}

/// A layer's data as quantized rows of `len` elements.
pub(in crate::lower::ops) fn rows_of_layer(
    build: &mut ArrayBuilder,
    node: &Operation,
    len: usize,
    asymmetric: bool,
) -> QuantizedRows {
    node.shared_rows.clone().unwrap_or_else(|| quantize_as_rows(build, node.operand(0), len, asymmetric))
}

pub(super) fn quantize_as_rows(
    build: &mut ArrayBuilder,
    x: Array,
    len: usize,
    asymmetric: bool,
) -> QuantizedRows {
    let shape = [x.elements() / len, len];
    let rows = build.reshape(x, &shape);
    quantize_rows(build, rows, asymmetric)
}

/// The data of a product, quantized. What each row has of its own is in a shape that the result's begins with.
pub(super) fn quantize_data(
    build: &mut ArrayBuilder,
    node: &Operation,
    hybrid: &HybridProduct,
) -> QuantizedRows {
    let (x, shape) = (node.operand(0), &node.types[0].shape);
    if let Op::BatchMatMul { transpose_a, .. } = *node.op {
        let mut order = Vec::from_iter(0..shape.len());
        order[shape.len() - 2..].rotate_left(transpose_a.into());
        let rows = quantize_rows(build, x.transposed(&order), hybrid.asymmetric);
        let [zero_points, scales] = [rows.zero_points, rows.scales]
            .map(|own| (shape.len()..node.result().rank()).fold(own, |own, _| own.with_axis(0)));
        return QuantizedRows { values: rows.values.transposed(&order), zero_points, scales };
    }
    let len = match node.op {
        Op::FullyConnected { .. } => node.types[1].shape[1],
        _ => geometry::elements(&shape[1..]),
    };
    let rows = rows_of_layer(build, node, len, hybrid.asymmetric);
    QuantizedRows { values: build.reshape(rows.values, shape), ..rows }
}

/// As [`HybridProduct::finish`], for a sum whose last axes have the shape `channels`.
pub(super) fn scale_to_floats(
    build: &mut ArrayBuilder,
    [sum, scales, bias]: [Array; 3],
    hybrid: &HybridProduct,
    channels: &[usize],
) -> Array {
    let scales = scales.with_rank(sum.shape.len());
    let weights = build.floats(channels, hybrid.weight_scales.iter().copied());
    build.map([sum, scales, weights, bias], |[sum, data, weights, bias]| {
        let sum = sum.cast(Lane::F32);
        (if hybrid.weights_first { sum * weights * data } else { sum * (weights * data) } + bias)
            .clamp(hybrid.bounds)
    })
}
