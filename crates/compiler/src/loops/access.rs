//! Affine maps from loop indices to the elements of a buffer.

use std::ops::Range;

use fusenest_graph::geometry;
use smallvec::SmallVec;

use super::{BufferId, Id};

/// The elements that each loop's index moves an access by. Zero broadcasts.
pub(crate) type Strides = SmallVec<[i64; 4]>;

/// A part of an address that comes from data: `step` times an index that must be below `limit`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Indirection {
    /// A load.
    pub index: Id,
    pub limit: usize,
    pub step: i64,
}

/// Where a load or a store goes, counted in elements of its own type.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Access {
    pub buffer: BufferId,
    pub offset: i64,
    /// For the loops of the nest.
    pub strides: Strides,
    /// For the loops of the reduction around it, if there is one.
    pub inner: Strides,
    pub indirections: Vec<Indirection>,
}

impl Access {
    pub fn new(buffer: BufferId, offset: i64, strides: impl IntoIterator<Item = i64>) -> Self {
        Self {
            buffer,
            offset,
            strides: strides.into_iter().collect(),
            inner: Strides::new(),
            indirections: Vec::new(),
        }
    }

    /// Row-major, from the start of `buffer`.
    pub fn dense(buffer: BufferId, extents: &[usize]) -> Self {
        Self::new(buffer, 0, geometry::strides(extents).into_iter().map(|stride| stride as i64))
    }

    /// The stride of a loop. Those of the reduction are numbered after those of the nest.
    pub fn stride(&self, dim: usize) -> i64 {
        let inner = || self.inner.get(dim - self.strides.len());
        self.strides.get(dim).or_else(inner).copied().unwrap_or(0)
    }

    /// The elements from the lowest that it reaches to the highest.
    pub fn span(&self, extents: &[usize], inner: &[usize]) -> Range<i64> {
        let loops = extents.iter().zip(&self.strides).chain(inner.iter().zip(&self.inner));
        let from_data = self.indirections.iter().map(|indirection| (&indirection.limit, &indirection.step));
        loops.chain(from_data).fold(self.offset..self.offset + 1, |span, (&extent, &stride)| {
            let travel = (extent as i64 - 1).max(0) * stride;
            span.start + travel.min(0)..span.end + travel.max(0)
        })
    }

    /// The nest's loops that move it.
    pub fn moving(&self) -> impl DoubleEndedIterator<Item = usize> + Clone {
        (0..self.strides.len()).filter(|&dim| self.strides[dim] != 0)
    }
}
