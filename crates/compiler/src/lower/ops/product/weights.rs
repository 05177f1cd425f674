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

/// There is one zero point, or one for each index along `channel_axis`.
pub(super) fn weights_of(
    build: &mut ArrayBuilder,
    node: &Operation,
    channel_axis: usize,
    zero_points: &[i32],
) -> Lowered<Weights> {
    let (x, shape) = (node.operand(1), &node.types[1].shape);
    let ends = |&zero: &i32| Range::of(x.lane).ends().map(|end| end - i128::from(zero));
    let range = Range::spanning(Lane::I32, zero_points.iter().flat_map(ends));
    // Sums of weights are kept for each channel, not for each matrix of a batch.
    let is_batch =
        matches!(node.op, Op::BatchMatMul { .. }) && geometry::elements(&shape[..shape.len() - 2]) > 1;
    if let Some(tensor) = node.constants[1].as_ref().filter(|_| !is_batch) {
        let (buffer, lane) = if zero_points != [0] || x.lane == Lane::U8 {
            centered_weights(build, tensor, zero_points, geometry::elements(&shape[channel_axis + 1..]))?
        } else {
            (build.constant_buffer(tensor), x.lane)
        };
        return Ok(Weights { at: Strided::dense(buffer, shape, lane), is_constant: true, range });
    }
    // Lanes run along the output channels, so those go last.
    let order: Vec<_> = (0..shape.len()).filter(|&axis| axis != channel_axis).chain([channel_axis]).collect();
    let mut x = x.transposed(&order);
    if !x.lane.is_float() {
        let zeros =
            build.values(&[zero_points.len()], Lane::I16, zero_points.iter().map(|&zero| zero.into()));
        x = build.map([x, zeros], |[w, zero]| w.cast(Lane::I16) - zero);
    }
    let at = build.contiguous(x);
    let strides =
        (0..shape.len()).map(|axis| at.strides[order.iter().position(|&other| other == axis).unwrap_or(0)]);
    Ok(Weights { at: at.with_strides(Vec::from_iter(strides)), is_constant: false, range })
}

/// 8-bit weights less their zero points, in the narrowest type that holds them. The zero points
/// take turns, for a `run` of weights each.
fn centered_weights(
    build: &mut ArrayBuilder,
    weights: &Tensor,
    zero_points: &[i32],
    run: usize,
) -> Lowered<(BufferId, Lane)> {
    let is_signed = weights.ty().dtype == DType::I8;
    let run = if zero_points.len() == 1 { weights.bytes().len() } else { run }.max(1);
    let value = move |byte: u8| if is_signed { i16::from(byte.cast_signed()) } else { i16::from(byte) };
    let runs = weights.bytes().chunks(run).zip(zero_points.iter().cycle());
    let centered = runs.flat_map(|(run, &zero)| run.iter().map(move |&byte| value(byte) - zero as i16));
    let lane = if centered.clone().all(|w| i8::try_from(w).is_ok()) { Lane::I8 } else { Lane::I16 };
    let fill = |_: &Buffers, to: &mut [u8]| match lane {
        Lane::I8 => centered.enumerate().for_each(|(at, w)| to[at] = w as u8),
        _ => centered.enumerate().for_each(|(at, w)| to.as_chunks_mut().0[at] = w.to_le_bytes()),
    };
    let bytes = weights.bytes().len() * lane.size();
    let derivation =
        Derivation::Centered { source: weights.id(), is_signed, zero_points: zero_points.to_vec(), run };
    Ok((build.derived(derivation, bytes, fill)?, lane))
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
