//! Changes of the element type or of its quantization.

use fusenest_graph::geometry::Span;
use fusenest_graph::quant::{Output, Requantize};
use fusenest_graph::{DType, TensorType};
use fusenest_kernel::Lane;

use super::packed::PackedRows;
use super::{Lowered, Operation};
use crate::loops::{Expr, Interval};
use crate::lower::array::{Array, ArrayBuilder};

/// Truncates and saturates. NaN gives 0.
fn truncated(x: Expr, to: Lane) -> Expr {
    let (all, work) = (
        Interval::of(to),
        if to.size() < 4 {
            Lane::I32
        } else if to == Lane::U32 {
            Lane::I64
        } else {
            to
        },
    );
    let whole = x.eq(x).select(x, 0.0).max(all.low as f64).cast(work);
    x.ge(all.high as f64).select(whole.like(all.high), whole).within(all).cast(to)
}

/// The nearest bfloat16 to an `F32`. Ties go to even, and NaN stays NaN.
fn upper_half(x: Expr) -> Expr {
    let bits = x.bits_as(Lane::I32);
    let rounded = x.eq(x).select(bits + 0x7fff + ((bits >> 16) & 1), bits | 0x0040_0000);
    ((rounded >> 16) & 0xffff).cast(Lane::U16)
}

pub(super) fn cast(build: &mut ArrayBuilder, node: &Operation) -> Lowered {
    let (from, to, lane) = (node.types[0].dtype, node.result().dtype, node.lane());
    if from == DType::Complex64 && to == from {
        return Ok(node.operand(0));
    }
    Ok(build.map([node.operand(0)], |[stored]| {
        let x = match from {
            DType::Bool => stored.min(1),
            DType::F16 => stored.widened(),
            DType::BF16 => (stored.cast(Lane::I32) << 16).bits_as(Lane::F32),
            DType::Complex64 => stored.cast(Lane::I32).bits_as(Lane::F32),
            _ => stored,
        };
        match to {
            DType::Bool => (x.eq(0) ^ -1).boolean(),
            DType::F32 | DType::F16 => x.cast(Lane::F32).narrowed(to),
            DType::BF16 => upper_half(x.cast(Lane::F32)),
            DType::Complex64 => x.cast(Lane::F32).bits_as(Lane::U32).cast(lane),
            _ if from.is_float() && to != DType::F64 => truncated(x, lane),
            _ => x.cast(lane),
        }
    }))
}

/// Takes elements apart or puts them together by shifts, lowest part first.
pub(super) fn bitcast(build: &mut ArrayBuilder, node: &Operation) -> Array {
    let (x, to) = (node.operand(0), node.lane());
    let (from, rank) = (x.lane, x.shape.len());
    if from.size() == to.size() {
        return build.map([x], |[x]| x.bits_as(to));
    }
    let x = build.share(x);
    if from.size() > to.size() {
        let part = |index: u32| {
            build.map([x.clone()], |[x]| {
                (x.bits_as(from.signed()) >> (index * to.bits())).cast(to.signed()).bits_as(to)
            })
        };
        let parts = Vec::from_iter((0..from.bits() / to.bits()).map(part).map(|part| part.with_axis(rank)));
        return build.concat(parts, rank);
    }
    let mask = (1_i64 << from.bits()) - 1;
    let zero = Array::fill(&[], to.signed(), 0);
    let joined = (0..to.bits() / from.bits()).fold(zero, |joined, index| {
        let part = build.slice(x.clone(), rank - 1, Span { start: index as usize, step: 1, len: 1 });
        build.map([joined, part], |[joined, part]| {
            joined | (part.bits_as(from.signed()).cast(to.signed()) & mask) << (index * from.bits())
        })
    });
    build.map([joined], |[joined]| joined.bits_as(to))
}

/// The scales and the zero points of a type, in a shape that broadcasts against it.
fn channel_parameters(build: &mut ArrayBuilder, ty: &TensorType) -> [Array; 2] {
    let channels = ty.quantization.as_ref().map_or(&[(1.0, 0)][..], |each| each.channels());
    let axis = ty.quantization.as_ref().and_then(|each| each.axis()).filter(|_| channels.len() > 1);
    let shape: Vec<_> =
        (0..ty.rank()).map(|own| if Some(own) == axis { channels.len() } else { 1 }).collect();
    [
        build.floats(&shape, channels.iter().map(|each| each.0)),
        build.values(&shape, Lane::I32, channels.iter().map(|each| each.1.into())),
    ]
}

pub(super) fn quantize(build: &mut ArrayBuilder, node: &Operation) -> Lowered {
    let lane = node.lane();
    if !node.types[0].dtype.is_float() {
        let requantize = Requantize::new(node.types[0], node.result());
        return Ok(build.map([node.operand(0)], |[x]| x.requantize(requantize, lane)));
    }
    let [scales, zero_points] = channel_parameters(build, node.result());
    Ok(build.map([node.operand(0), scales, zero_points], |[x, scale, zero_point]| {
        let (all, zeros) = (Interval::of(lane), zero_point.range());
        let centered = Interval::new(all.low - zeros.high, all.high - zeros.low);
        let steps = x.widened() / scale;
        let steps = if centered.low == 0 { steps } else { steps.or_zero() };
        (steps.round_within(centered.clamped(Interval::new(-(1 << 22), 1 << 22))) + zero_point)
            .saturate(lane, all)
    }))
}

pub(super) fn discretize(build: &mut ArrayBuilder, node: &Operation, zero_point: i32) -> Array {
    let output = Output::discrete(node.result().dtype, zero_point);
    build.map([node.operand(0)], |[x]| x.discretize(output, node.lane()))
}

pub(super) fn dequantize(build: &mut ArrayBuilder, node: &Operation) -> Lowered {
    if node.types[0].dtype.is_float() {
        return Ok(build.map([node.operand(0)], |[x]| x.widened()));
    }
    let [scales, zero_points] = channel_parameters(build, node.types[0]);
    // Unpacking is a nest, whether or not anything reads its results.
    let stored = PackedRows::of(node.constants[0].as_ref().filter(|_| node.decoded_weights.is_none()))
        .map_or_else(|| node.operand(0), |packed| packed.all(build));
    Ok(build.map([stored, scales, zero_points], |[x, scale, zero_point]| {
        (x.cast(Lane::I32) - zero_point).cast(Lane::F32) * scale
    }))
}
