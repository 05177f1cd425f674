//! Operators that read or write at indices which come from data.

use fusenest_graph::geometry;
use fusenest_kernel::Lane;

use super::{Lowered, Operation, checked};

use super::packed::PackedRows;
use super::positions::iota;
use crate::lower::array::{Array, ArrayBuilder, Indexing, Strided};

/// Indices in memory, in a type that an access can take.
fn index_words(build: &mut ArrayBuilder, indices: Array) -> Strided {
    let words =
        if indices.lane.size() < 4 { build.map([indices], |[index]| index.cast(Lane::I32)) } else { indices };
    build.strided(words)
}

pub(super) fn gather(build: &mut ArrayBuilder, node: &Operation, axis: i32, batch_dims: i32) -> Lowered {
    let shape = &node.types[0].shape;
    let (axis, batch) = checked(geometry::gather_axes(axis, batch_dims, shape, &node.types[1].shape))?;
    let packed = PackedRows::of(node.constants[0].as_ref()).filter(|_| axis + 1 < shape.len());
    let x = match &packed {
        Some(packed) => packed.bytes(build),
        None => build.strided(node.operand(0)),
    };
    let indices = index_words(build, node.operand(1));
    let (shared, own) = indices.strides.split_at(batch);
    let still = |count: usize| vec![0; count];
    let indices =
        indices.with_strides([shared, &still(axis - batch), own, &still(shape.len() - axis - 1)].concat());
    let slices = x.with_strides([&x.strides[..axis], &still(own.len()), &x.strides[axis + 1..]].concat());
    build.may_fail(shape[axis]);
    let (result, by) =
        (&node.result().shape, [Indexing { indices, limit: shape[axis], step: x.strides[axis] }]);
    Ok(match packed {
        // The rows are copied first, since a staged nest need not run in full, and every index must be checked.
        Some(packed) => {
            let shape = packed.narrowed(result);
            let bytes = build.copy(slices.gather(&shape, &by)).array(&shape);
            packed.unpack(build, bytes, result)
        }
        None => slices.gather(result, &by),
    })
}

pub(super) fn gather_nd(build: &mut ArrayBuilder, node: &Operation) -> Array {
    let (shape, rank) = (&node.types[0].shape, node.types[1].rank() - 1);
    let depth = node.types[1].shape[rank];
    if depth == 0 {
        return build.broadcast(node.operand(0), &node.result().shape);
    }
    let (x, indices) = (build.strided(node.operand(0)), index_words(build, node.operand(1)));
    let entries = indices.with_strides([&indices.strides[..rank], &vec![0; shape.len() - depth]].concat());
    let along = |axis: usize| {
        let indices =
            Strided { offset: entries.offset + axis as i64 * indices.strides[rank], ..entries.clone() };
        Indexing { indices, limit: shape[axis], step: x.strides[axis] }
    };
    build.may_fail(shape[0]);
    let slices = x.with_strides([&vec![0; rank], &x.strides[depth..]].concat());
    slices.gather(&node.result().shape, &(0..depth).map(along).collect::<Vec<_>>())
}

pub(super) fn one_hot(build: &mut ArrayBuilder, node: &Operation, axis: i32) -> Lowered {
    let axis = checked(geometry::one_hot_axis(axis, node.types[0].rank()))?;
    let positions = iota(build, &node.result().shape, axis);
    let [on, off] = [2, 3].map(|index| build.reshape(node.operand(index), &[]));
    Ok(build.map([node.operand(0).with_axis(axis), positions, on, off], |[index, at, on, off]| {
        let lane = if index.lane() == Lane::I64 { Lane::I64 } else { Lane::I32 };
        index.cast(lane).eq(at.cast(lane)).select(on, off)
    }))
}

/// What moves a `part` of `whole` to a start that holds an index for each of `axes`.
fn start_indices(
    build: &mut ArrayBuilder,
    start: Array,
    axes: &[usize],
    whole: (&Strided, &[usize]),
    part: &[usize],
) -> Vec<Indexing> {
    let start = build.reshape(start, &[axes.len()]);
    let (start, (whole, shape)) = (index_words(build, start), whole);
    let along = |(i, &axis): (usize, &usize)| {
        let indices = Strided {
            offset: start.offset + i as i64 * start.strides[0],
            ..start.with_strides(vec![0; part.len()])
        };
        Indexing { indices, limit: shape[axis] - part[axis] + 1, step: whole.strides[axis] }
    };
    axes.iter().enumerate().map(along).collect()
}

/// A slice whose start is computed.
pub(super) fn slice_at(build: &mut ArrayBuilder, node: &Operation) -> Array {
    let (x, shape, part) = (build.strided(node.operand(0)), &node.types[0].shape, &node.result().shape);
    build.may_fail(shape.first().copied().unwrap_or(0));
    x.gather(part, &start_indices(build, node.operand(1), &Vec::from_iter(0..shape.len()), (&x, shape), part))
}

/// The walk has put the first operand into a buffer that may be overwritten.
fn update(build: &mut ArrayBuilder, node: &Operation, start: Array, axes: &[usize]) -> Array {
    let shape = &node.result().shape;
    let target = build.strided(node.operand(0));
    let indices = start_indices(build, start, axes, (&target, shape), &node.types[1].shape);
    build.scatter(node.operand(1), &target, &indices);
    target.array(shape)
}

pub(super) fn update_slice(build: &mut ArrayBuilder, node: &Operation) -> Array {
    let (shape, part) = (&node.result().shape, &node.types[1].shape);
    if part.contains(&0) || shape.is_empty() {
        return node.operand(usize::from(shape.is_empty()));
    }
    let room = build.values(
        &[shape.len()],
        node.operands[2].lane,
        shape.iter().zip(part).map(|(whole, part)| (whole - part) as i64),
    );
    let start = build.map([node.operand(2), room], |[start, room]| start.max(0).min(room));
    update(build, node, start, &Vec::from_iter(0..shape.len()))
}

pub(super) fn update_at(build: &mut ArrayBuilder, node: &Operation, axis: usize) -> Array {
    build.may_fail(node.result().shape[axis]);
    update(build, node, node.operand(2), &[axis])
}
