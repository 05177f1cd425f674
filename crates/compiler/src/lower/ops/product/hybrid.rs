//! Float data that meets int8 weights. It is quantized at run time, as [`DynamicRange`] describes.
//!
//! [`DynamicRange`]: fusenest_graph::quant::DynamicRange

use fusenest_graph::quant::HybridProduct;
use fusenest_graph::{Op, geometry};
use fusenest_kernel::{Binary, Lane};

use crate::loops::{Expr, Range};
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
    zero.or_zero().round_within(Range::of(Lane::I8))
}

/// The least or the greatest of zero and each row. No order of the search changes its magnitude.
fn row_end(build: &mut ArrayBuilder, x: Array, op: Binary) -> Array {
    let end = build.reduce(x.clone(), &last_axis(&x), op, float(0.0), Order::Any);
    build.share(end)
}

/// Quantizes each row of `x` on its own. Gives the values less their zero point, and the rows' scales.
pub(in crate::lower::ops) fn quantize_rows(
    build: &mut ArrayBuilder,
    x: Array,
    asymmetric: bool,
) -> [Array; 2] {
    let (len, x) = (x.shape[x.shape.len() - 1], build.share(x));
    let [scale, inverse, least] = if asymmetric {
        let ends = [Binary::Min, Binary::Max].map(|op| row_end(build, x.clone(), op));
        let scale =
            build.map(ends.clone(), |ends| (ends[0].lt(ends[1])).select(step(ends).cast(Lane::F32), 1.0));
        let scale = build.share(scale);
        let inverse = build.map([scale.clone()], |[scale]| scale.like(1.0) / scale);
        [scale, inverse, build.map(ends, |ends| (-zero_point(ends) - 128).cast(Lane::F32))]
    } else {
        let magnitudes = build.map([x.clone()], |[x]| x.abs());
        let largest = row_end(build, magnitudes, Binary::Max);
        let scale = build.map([largest.clone()], |[x]| x.gt(0.0).select(x / 127.0, 1.0));
        [scale, build.map([largest], |[x]| x.like(127.0) / x), float(-128.0)]
    };
    let halves = [(0.5, len - len % RUN), (0.5f32.next_down(), len % RUN)];
    let halves = halves.map(|(half, count)| build.broadcast(float(half), &[count]));
    let halves = build.concat(halves.into(), 0);
    let (lane, range) =
        if asymmetric { (Lane::I16, Range::new(-255, 255)) } else { (Lane::I8, Range::of(Lane::I8)) };
    let values = build.map([x, inverse, least, halves], |[x, inverse, least, half]| {
        let scaled = x * inverse;
        let rounded = (scaled + (scaled & -0.0 | half)).or_zero();
        rounded.max(least).min(least + 255.0).cast(Lane::I32).within(range).cast(lane)
    });
    [values, scale]
}

/// The data of a product, quantized, and its scales in a shape that the result's begins with.
pub(super) fn quantize_data(
    build: &mut ArrayBuilder,
    node: &Operation,
    hybrid: &HybridProduct,
) -> [Array; 2] {
    let (x, shape) = (node.operand(0), &node.types[0].shape);
    if let Op::BatchMatMul { transpose_a, .. } = *node.op {
        let mut order = Vec::from_iter(0..shape.len());
        order[shape.len() - 2..].rotate_left(transpose_a.into());
        let [values, scales] = quantize_rows(build, x.transposed(&order), hybrid.asymmetric);
        let scales = (shape.len()..node.result().rank()).fold(scales, |scales, _| scales.with_axis(0));
        return [values.transposed(&order), scales];
    }
    let len = match node.op {
        Op::FullyConnected { .. } => node.types[1].shape[1],
        _ => geometry::elements(&shape[1..]),
    };
    let rows = build.reshape(x, &[node.types[0].elements() / len, len]);
    let [values, scales] = quantize_rows(build, rows, hybrid.asymmetric);
    [build.reshape(values, shape), scales]
}

/// As [`HybridProduct::finish`], for a sum whose last axes have the shape `channels`.
pub(super) fn scale_to_floats(
    build: &mut ArrayBuilder,
    [sum, mut scales, bias]: [Array; 3],
    hybrid: &HybridProduct,
    channels: &[usize],
) -> Array {
    for axis in scales.shape.len()..sum.shape.len() {
        scales = scales.with_axis(axis);
    }
    let weights = build.floats(channels, hybrid.weight_scales.iter().copied());
    build.map([sum, scales, weights, bias], |[sum, data, weights, bias]| {
        let sum = sum.cast(Lane::F32);
        (if hybrid.weights_first { sum * weights * data } else { sum * (weights * data) } + bias)
            .clamp(hybrid.bounds)
    })
}

/// The zero points that an asymmetric [`quantize_rows`] has taken off, as `I32`.
pub(in crate::lower::ops) fn row_zero_points(build: &mut ArrayBuilder, x: Array) -> Array {
    let ends = [Binary::Min, Binary::Max].map(|op| row_end(build, x.clone(), op));
    let zero_points = build.map(ends, |ends| zero_point(ends));
    build.share(zero_points)
}
