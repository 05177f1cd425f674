//! Movement: each is a little arithmetic on the pieces' positions.

use fusenest_graph::geometry::Span;

use super::piece::{Move, NotAffine, Piece};
use super::storage::Use;
use super::{Array, ArrayBuilder};
use crate::lower::reasons::Unfused;

impl Array {
    /// Axis `i` of the result is axis `order[i]`.
    pub fn transposed(self, order: &[usize]) -> Self {
        let transpose = |mut piece: Piece| {
            piece.origin = order.iter().map(|&axis| piece.origin[axis]).collect();
            for each in &mut piece.moves {
                each.axis = order.iter().position(|&axis| axis == each.axis).unwrap_or(0);
            }
            piece.tidied()
        };
        let shape = order.iter().map(|&axis| self.shape[axis]).collect();
        Self { shape, lane: self.lane, pieces: self.pieces.into_iter().map(transpose).collect() }
    }

    /// With one more axis, of size 1.
    pub fn with_axis(mut self, axis: usize) -> Self {
        self.shape.insert(axis, 1);
        for piece in &mut self.pieces {
            piece.origin.insert(axis, 0);
            piece.moves.iter_mut().filter(|each| each.axis >= axis).for_each(|each| each.axis += 1);
        }
        self
    }

    fn try_reshape(&self, shape: &[usize]) -> Result<Self, NotAffine> {
        let pieces = self.pieces.iter().map(|piece| piece.reshaped(&self.shape, shape));
        Ok(Self { shape: shape.to_vec(), lane: self.lane, pieces: pieces.collect::<Result<_, _>>()? })
    }

    fn try_slice(&self, axis: usize, span: Span) -> Result<Self, NotAffine> {
        let mut sliced = Self::empty(&self.shape, self.lane);
        sliced.shape[axis] = span.len;
        if span.len > 0 {
            for piece in &self.pieces {
                sliced.pieces.extend(piece.clone().sliced(axis, span)?);
            }
        }
        Ok(sliced)
    }
}

impl ArrayBuilder {
    pub fn reshape(&mut self, x: Array, shape: &[usize]) -> Array {
        if x.shape == shape {
            return x;
        }
        x.try_reshape(shape).unwrap_or_else(|NotAffine| {
            let dense = self.ready(x, Use::Impossible(Unfused::Reshaped));
            self.reshape(dense, shape)
        })
    }

    pub fn slice(&mut self, x: Array, axis: usize, span: Span) -> Array {
        if span == Span::all(x.shape[axis]) {
            return x;
        }
        x.try_slice(axis, span).unwrap_or_else(|NotAffine| {
            let dense = self.ready(x, Use::Impossible(Unfused::Sliced));
            self.slice(dense, axis, span)
        })
    }

    /// A part of each axis.
    pub fn slices(&mut self, x: Array, spans: impl IntoIterator<Item = Span>) -> Array {
        spans.into_iter().enumerate().fold(x, |x, (axis, span)| self.slice(x, axis, span))
    }

    /// Stretches axes of size 1, after adding any that are missing in front.
    pub fn broadcast(&mut self, mut x: Array, shape: &[usize]) -> Array {
        if shape.contains(&0) {
            return Array::empty(shape, x.lane);
        }
        if x.elements() < shape.iter().product() {
            x = self.ready(x, Use::Broadcast);
        }
        while x.shape.len() < shape.len() {
            x = x.with_axis(0);
        }
        for (axis, &size) in shape.iter().enumerate().filter(|&(axis, &size)| x.shape[axis] != size) {
            for piece in &mut x.pieces {
                let dim = piece.moves.partition_point(|each| each.axis < axis);
                piece.moves.insert(dim, Move { axis, step: 1 });
                piece.part.insert(dim, size);
            }
        }
        Array { shape: shape.to_vec(), ..x }
    }

    /// Joins at least one array along `axis`.
    pub fn concat(&mut self, arrays: Vec<Array>, axis: usize) -> Array {
        let mut joined = Array::empty(&arrays[0].shape, arrays[0].lane);
        joined.shape[axis] = 0;
        for mut x in arrays {
            x.pieces.iter_mut().for_each(|piece| piece.origin[axis] += joined.shape[axis]);
            joined.pieces.append(&mut x.pieces);
            joined.shape[axis] += x.shape[axis];
        }
        self.ready(joined, Use::Join)
    }

    /// Surrounds `x` with the scalar `fill`, by these amounts before and after each axis.
    pub fn pad(&mut self, mut x: Array, paddings: &[[usize; 2]], fill: &Array) -> Array {
        for (axis, amounts) in paddings.iter().enumerate().rev().filter(|(_, amounts)| **amounts != [0, 0]) {
            let [before, after] = amounts.map(|amount| {
                let mut shape = x.shape.clone();
                shape[axis] = amount;
                self.broadcast(fill.clone(), &shape)
            });
            x = self.concat(vec![before, x, after], axis);
        }
        x
    }

    /// Interleaves arrays along `axis`: index `i` comes from array `i mod n`.
    pub fn interleave(&mut self, arrays: Vec<Array>, axis: usize) -> Array {
        let count = arrays.len();
        let mut joined = Array::empty(&arrays[0].shape, arrays[0].lane);
        joined.shape[axis] = arrays.iter().map(|x| x.shape[axis]).sum();
        for (phase, x) in arrays.into_iter().enumerate() {
            for mut piece in x.pieces {
                piece.origin[axis] = piece.origin[axis] * count + phase;
                piece.moves.iter_mut().filter(|each| each.axis == axis).for_each(|each| each.step *= count);
                joined.pieces.push(piece);
            }
        }
        joined
    }
}
