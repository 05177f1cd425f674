//! The weights of a product, constant or not.

use fusenest_graph::{DType, Op, Tensor, geometry};
use fusenest_kernel::Lane;

use super::Sum;
use crate::loops::{BufferId, Buffers, Range};
use crate::lower::array::{ArrayBuilder, Derivation, Strided};
use crate::lower::ops::{Lowered, Operation};

/// Weights less their zero point, with a stride for each of the operand's axes.
pub(super) struct Weights {
    pub at: Strided,
    pub is_constant: bool,
    range: Range,
}

/// Adds the negative weights and the positive ones to `sums`, along some loops with their strides.
fn add_signed<T: Copy + Into<i32>>(sums: &mut [i64; 2], weights: &[T], start: i64, loops: &[(usize, i64)]) {
    let mut add = |run: &[T]| {
        let (all, up) =
            run.iter().fold((0, 0), |(all, up): (i32, i32), &w| (all + w.into(), up + w.into().max(0)));
        *sums = [sums[0] + i64::from(all - up), sums[1] + i64::from(up)];
    };
    match *loops {
        [] => add(&weights[start as usize..][..1]),
        [(extent, 1)] => weights[start as usize..][..extent].chunks(1 << 15).for_each(add),
        [(extent, stride)] => {
            (0..extent as i64).for_each(|i| add(&weights[(start + i * stride) as usize..][..1]))
        }
        [(extent, stride), ref inner @ ..] => {
            (0..extent as i64).for_each(|i| add_signed(sums, weights, start + i * stride, inner))
        }
    }
}

fn signed_sums<T: Copy + Into<i32>>(weights: &[T], start: i64, loops: &[(usize, i64)]) -> [i64; 2] {
    let mut sums = [0; 2];
    add_signed(&mut sums, weights, start, loops);
    sums
}

pub(super) fn weights_of(
    build: &mut ArrayBuilder,
    node: &Operation,
    channel_axis: usize,
    zero_point: i32,
) -> Lowered<Weights> {
    let (x, shape) = (node.operand(1), &node.types[1].shape);
    let range = Range::spanning(Lane::I32, Range::of(x.lane).ends().map(|end| end - i128::from(zero_point)));
    // Sums of weights are kept for each channel, not for each matrix of a batch.
    let is_batch =
        matches!(node.op, Op::BatchMatMul { .. }) && geometry::elements(&shape[..shape.len() - 2]) > 1;
    if let Some(tensor) = node.constants[1].as_ref().filter(|_| !is_batch) {
        let (buffer, lane) = if zero_point != 0 || x.lane == Lane::U8 {
            centered_weights(build, tensor, zero_point)?
        } else {
            (build.constant_buffer(tensor), x.lane)
        };
        return Ok(Weights { at: Strided::dense(buffer, shape, lane), is_constant: true, range });
    }
    // Lanes run along the output channels, so those go last.
    let order: Vec<_> = (0..shape.len()).filter(|&axis| axis != channel_axis).chain([channel_axis]).collect();
    let x = if x.lane.is_float() { x } else { build.map([x], |[w]| w.cast(Lane::I16) - zero_point) }
        .transposed(&order);
    let at = build.contiguous(x);
    let strides =
        (0..shape.len()).map(|axis| at.strides[order.iter().position(|&other| other == axis).unwrap_or(0)]);
    Ok(Weights { at: at.with_strides(Vec::from_iter(strides)), is_constant: false, range })
}

/// 8-bit weights less their zero point, in the narrowest type that holds them.
fn centered_weights(
    build: &mut ArrayBuilder,
    weights: &Tensor,
    zero_point: i32,
) -> Lowered<(BufferId, Lane)> {
    let sign = if weights.ty().dtype == DType::I8 { 0x80 } else { 0 };
    let (source, zero_point) = (weights.id(), zero_point as u8 ^ sign);
    let centered = weights.bytes().iter().map(|&byte| i16::from(byte ^ sign) - i16::from(zero_point));
    let lane = if centered.clone().all(|w| i8::try_from(w).is_ok()) { Lane::I8 } else { Lane::I16 };
    let fill = |_: &Buffers, to: &mut [u8]| match lane {
        Lane::I8 => to.iter_mut().zip(centered).for_each(|(to, w)| *to = w as u8),
        _ => to.as_chunks_mut().0.iter_mut().zip(centered).for_each(|(to, w)| *to = w.to_le_bytes()),
    };
    let bytes = weights.bytes().len() * lane.size();
    Ok((build.derived(Derivation::Centered { source, sign, zero_point }, bytes, fill)?, lane))
}

/// For each output channel, bounds on the sums of its negative and of its positive weights. They
/// are the sums themselves if the weights are constant.
pub(super) fn weight_totals(build: &ArrayBuilder, weights: &Weights, sum: &Sum) -> Vec<[i64; 2]> {
    let (rank, at) = (sum.shape.len(), &sum.weights);
    let Some(bytes) = build.bytes_of(at.buffer).filter(|_| weights.is_constant) else {
        let count = geometry::elements(&sum.extents) as i64;
        return vec![[count * weights.range.low.min(0), count * weights.range.high.max(0)]];
    };
    let mut loops: Vec<(usize, i64)> = Vec::new();
    for (&extent, &stride) in sum.extents.iter().zip(&at.strides[rank..]).filter(|&(&extent, _)| extent > 1) {
        match loops.last_mut() {
            Some(outer) if outer.1 == stride * extent as i64 => *outer = (outer.0 * extent, stride),
            _ => loops.push((extent, stride)),
        }
    }
    let starts = (rank - sum.channel_axes..rank).fold(vec![at.offset], |starts, axis| {
        starts
            .into_iter()
            .flat_map(|start| (0..sum.shape[axis] as i64).map(move |i| start + i * at.strides[axis]))
            .collect()
    });
    let sums = |start| match at.lane {
        Lane::I8 => signed_sums::<i8>(bytemuck::cast_slice(bytes), start, &loops),
        _ => signed_sums::<i16>(bytemuck::cast_slice(bytes), start, &loops),
    };
    starts.into_iter().map(sums).collect()
}
