//! Operators that read or write at indices which come from data.

use fusenest_graph::geometry;
use fusenest_kernel::Lane;

use super::{Lowered, Operation, checked};
use crate::loops::Role;
use crate::lower::Lowering;
use crate::lower::array::{Array, Indexing, Strided};

impl Lowering<'_> {
    /// Indices in memory, in a type that an access can take.
    fn indices(&mut self, indices: Array) -> Strided {
        let words = if indices.lane.size() < 4 {
            self.map([indices], |[index]| index.cast(Lane::I32))
        } else {
            indices
        };
        self.in_memory(words)
    }

    pub(super) fn gather(&mut self, node: &Operation, axis: i32, batch_dims: i32) -> Lowered {
        let shape = &node.types[0].shape;
        let (axis, batch) = checked(geometry::gather_axes(axis, batch_dims, shape, &node.types[1].shape))?;
        let (x, indices) = (self.in_memory(node.operand(0)), self.indices(node.operand(1)));
        let (shared, own) = indices.strides.split_at(batch);
        let still = |count: usize| vec![0; count];
        let indices = indices
            .with_strides([shared, &still(axis - batch), own, &still(shape.len() - axis - 1)].concat());
        let slices = x.with_strides([&x.strides[..axis], &still(own.len()), &x.strides[axis + 1..]].concat());
        self.may_fail(shape[axis]);
        Ok(slices
            .gather(&node.result().shape, &[Indexing { indices, limit: shape[axis], step: x.strides[axis] }]))
    }

    pub(super) fn gather_nd(&mut self, node: &Operation) -> Array {
        let (shape, rank) = (&node.types[0].shape, node.types[1].rank() - 1);
        let depth = node.types[1].shape[rank];
        if depth == 0 {
            return self.broadcast(node.operand(0), &node.result().shape);
        }
        let (x, indices) = (self.in_memory(node.operand(0)), self.indices(node.operand(1)));
        let entries =
            indices.with_strides([&indices.strides[..rank], &vec![0; shape.len() - depth]].concat());
        let along = |axis: usize| {
            let indices =
                Strided { offset: entries.offset + axis as i64 * indices.strides[rank], ..entries.clone() };
            Indexing { indices, limit: shape[axis], step: x.strides[axis] }
        };
        self.may_fail(shape[0]);
        let slices = x.with_strides([&vec![0; rank], &x.strides[depth..]].concat());
        slices.gather(&node.result().shape, &(0..depth).map(along).collect::<Vec<_>>())
    }

    pub(super) fn one_hot(&mut self, node: &Operation, axis: i32) -> Lowered {
        let axis = checked(geometry::one_hot_axis(axis, node.types[0].rank()))?;
        let positions = self.positions(&node.result().shape, axis);
        let [on, off] = [2, 3].map(|index| self.reshape(node.operand(index), &[]));
        Ok(self.map([node.operand(0).with_axis(axis), positions, on, off], |[index, at, on, off]| {
            let lane = if index.lane() == Lane::I64 { Lane::I64 } else { Lane::I32 };
            index.cast(lane).eq(at.cast(lane)).select(on, off)
        }))
    }

    /// What moves a `part` of `whole` to a start that holds an index for each of `axes`.
    fn start(
        &mut self,
        start: Array,
        axes: &[usize],
        whole: (&Strided, &[usize]),
        part: &[usize],
    ) -> Vec<Indexing> {
        let start = self.reshape(start, &[axes.len()]);
        let (start, (whole, shape)) = (self.indices(start), whole);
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
    pub(super) fn slice_at(&mut self, node: &Operation) -> Array {
        let (x, shape, part) = (self.in_memory(node.operand(0)), &node.types[0].shape, &node.result().shape);
        self.may_fail(shape.first().copied().unwrap_or(0));
        x.gather(part, &self.start(node.operand(1), &Vec::from_iter(0..shape.len()), (&x, shape), part))
    }

    fn update(&mut self, node: &Operation, start: Array, axes: &[usize]) -> Array {
        let (shape, lane) = (&node.result().shape, node.lane());
        let copy = Strided::dense(self.store_as(node.operand(0), Role::Temporary), shape, lane);
        let indices = self.start(start, axes, (&copy, shape), &node.types[1].shape);
        self.scatter(node.operand(1), &copy, &indices);
        copy.array(shape)
    }

    pub(super) fn update_slice(&mut self, node: &Operation) -> Array {
        let (shape, part) = (&node.result().shape, &node.types[1].shape);
        if part.contains(&0) || shape.is_empty() {
            return node.operand(usize::from(shape.is_empty()));
        }
        let room = self.values(
            &[shape.len()],
            node.operands[2].lane,
            shape.iter().zip(part).map(|(whole, part)| (whole - part) as i64),
        );
        let start = self.map([node.operand(2), room], |[start, room]| start.max(0).min(room));
        self.update(node, start, &Vec::from_iter(0..shape.len()))
    }

    pub(super) fn update_at(&mut self, node: &Operation, axis: usize) -> Array {
        self.may_fail(node.result().shape[axis]);
        self.update(node, node.operand(2), &[axis])
    }
}
