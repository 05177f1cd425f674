//! Changes of the element type or of its quantization.

use fusenest_graph::quant::Requantize;
use fusenest_graph::{DType, TensorType};
use fusenest_kernel::Lane;

use super::{Lowered, Operation};
use crate::loops::{Expr, Range};
use crate::lower::array::{Array, ArrayBuilder};

/// Truncates and saturates. NaN gives 0.
fn truncated(x: Expr, to: Lane) -> Expr {
    let (all, work) = (
        Range::of(to),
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

pub(super) fn cast(build: &mut ArrayBuilder, node: &Operation) -> Lowered {
    let (from, to, lane) = (node.types[0].dtype, node.result().dtype, node.lane());
    Ok(build.map([node.operand(0)], |[stored]| {
        let x = match from {
            DType::Bool => stored.min(1),
            _ if from.is_float() => stored.widened(),
            _ => stored,
        };
        match to {
            DType::Bool => (x.eq(0) ^ -1).boolean(),
            _ if to.is_float() => x.cast(Lane::F32).narrowed(to),
            _ if from.is_float() => truncated(x, lane),
            _ => x.cast(lane),
        }
    }))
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
        let rounded = (x.widened() / scale).or_zero().round_within(Range::new(-(1 << 22), 1 << 22));
        (rounded + zero_point).saturate(lane, Range::of(lane))
    }))
}

pub(super) fn dequantize(build: &mut ArrayBuilder, node: &Operation) -> Lowered {
    if node.types[0].dtype.is_float() {
        return Ok(build.map([node.operand(0)], |[x]| x.widened()));
    }
    let [scales, zero_points] = channel_parameters(build, node.types[0]);
    Ok(build.map([node.operand(0), scales, zero_points], |[x, scale, zero_point]| {
        (x.cast(Lane::I32) - zero_point).cast(Lane::F32) * scale
    }))
}
