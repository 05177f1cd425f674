//! What scheduling needs to know about a nest, in a form that is cheap to cut into tiles.

use std::ops::Range;

use smallvec::SmallVec;

use crate::loops::{BufferId, Nest, Strides};

/// A range of iterations of each of a nest's shared loops.
pub(super) type Tile = SmallVec<[Range<usize>; 4]>;

pub(super) fn hull(spans: impl IntoIterator<Item = Range<i64>>) -> Option<Range<i64>> {
    spans.into_iter().reduce(|a, b| a.start.min(b.start)..a.end.max(b.end))
}

/// Accesses to one buffer that move alike.
struct Reach {
    buffer: BufferId,
    /// In bytes, for the shared loops.
    strides: Strides,
    /// The bytes that the first iteration of those loops reaches.
    first: Range<i64>,
}

impl Reach {
    fn span(&self, tile: &Tile) -> Range<i64> {
        tile.iter().zip(&self.strides).fold(self.first.clone(), |span, (range, stride)| {
            let ends = [range.start, range.end - 1].map(|index| index as i64 * stride);
            span.start + ends[0].min(ends[1])..span.end + ends[0].max(ends[1])
        })
    }
}

pub(super) struct Outline {
    pub nest: Nest,
    pub target: BufferId,
    reaches: Vec<Reach>,
    /// The cost of one iteration of the shared loops.
    point_cost: usize,
    /// For a contraction: the bytes of weights that one iteration reads, and the loops that move them.
    weights: Option<(usize, SmallVec<[bool; 4]>)>,
}

impl Outline {
    pub fn new(nest: Nest) -> Self {
        let (shared, mut reaches, mut point_cost) = (nest.extents().len(), Vec::<Reach>::new(), 0usize);
        for part in &nest.parts {
            let mut own = part.extents.clone();
            own[..shared].fill(1);
            point_cost = point_cost.saturating_add(part.body.cost().saturating_mul(own.iter().product()));
            for (access, size, first) in part.spans(&own) {
                let strides: Strides =
                    access.strides[..shared].iter().map(|stride| stride * size as i64).collect();
                match reaches
                    .iter_mut()
                    .find(|reach| (reach.buffer, &reach.strides) == (access.buffer, &strides))
                {
                    Some(reach) => {
                        reach.first = reach.first.start.min(first.start)..reach.first.end.max(first.end)
                    }
                    None => reaches.push(Reach { buffer: access.buffer, strides, first }),
                }
            }
        }
        let body = &nest.parts[0].body;
        let weights = body.contraction().map(|(_, [_, weights])| {
            (
                2 * body.inner_extents().iter().product::<usize>(),
                weights.strides.iter().map(|&stride| stride != 0).collect(),
            )
        });
        Self { target: nest.target(), reaches, point_cost, weights, nest }
    }

    pub fn whole(&self) -> Tile {
        self.nest.extents().iter().map(|&extent| 0..extent).collect()
    }

    /// The buffers that it accesses. One may repeat.
    pub fn buffers(&self) -> impl Iterator<Item = BufferId> {
        self.reaches.iter().map(|reach| reach.buffer)
    }

    /// The bytes of `buffer` from the lowest that a tile reaches to the highest.
    pub fn span(&self, tile: &Tile, buffer: BufferId) -> Option<Range<i64>> {
        hull(self.reaches.iter().filter(|reach| reach.buffer == buffer).map(|reach| reach.span(tile)))
    }

    /// The bytes that a loop moves all accesses to `buffer` by, if it moves them alike.
    pub fn stride(&self, dim: usize, buffer: BufferId) -> Option<i64> {
        let mut strides =
            self.reaches.iter().filter(|reach| reach.buffer == buffer).map(|reach| reach.strides[dim]);
        let first = strides.next().unwrap_or(0);
        strides.all(|stride| stride == first).then_some(first)
    }

    /// Whether a tile needs only other arguments, and no other kernel, when it moves along a loop.
    pub fn can_slide(&self, dim: usize, packed: &[BufferId]) -> bool {
        self.buffers()
            .all(|id| self.stride(dim, id).is_some_and(|stride| stride == 0 || !packed.contains(&id)))
    }

    /// Whether all iterations of a loop multiply by the same weights.
    pub fn reuses_weights(&self, dim: usize) -> bool {
        self.weights.as_ref().is_some_and(|(_, moves)| !moves[dim])
    }

    /// About the bytes of packed weights that a tile reads.
    pub fn weight_bytes(&self, tile: &Tile) -> usize {
        let moved = |dim: usize| if self.reuses_weights(dim) { 1 } else { tile[dim].len() };
        self.weights
            .as_ref()
            .map_or(0, |(bytes, _)| (0..tile.len()).map(moved).fold(*bytes, usize::saturating_mul))
    }

    /// The time that a tile takes, fetching its weights included. About 128 units make a cycle.
    pub fn cost(&self, tile: &Tile) -> u128 {
        tile.iter().fold(self.point_cost as u128, |cost, range| cost * range.len() as u128)
            + 2 * self.weight_bytes(tile) as u128
    }

    /// The iterations of the outer loops that write any of these bytes of the target.
    pub fn writing(&self, bytes: &Range<i64>) -> Option<Tile> {
        let mut tile = self.whole();
        for dim in 0..tile.len() {
            let Some(stride) = self.stride(dim, self.target).filter(|&stride| stride > 0) else { break };
            let (all, extent) = (self.span(&tile, self.target)?, tile[dim].len() as i64);
            let first_end = all.end - (extent - 1) * stride;
            let first = ((bytes.start - first_end).div_euclid(stride) + 1).max(0);
            let past = ((bytes.end - 1 - all.start).div_euclid(stride) + 1).min(extent);
            tile[dim] = (first < past).then_some(first as usize..past as usize)?;
            if past - first > 1 {
                break;
            }
        }
        let written = self.span(&tile, self.target)?;
        (written.start < bytes.end && bytes.start < written.end).then_some(tile)
    }

    /// The nest of just one tile.
    pub fn cut_to(&self, tile: &Tile) -> Nest {
        let mut parts = self.nest.parts.clone();
        for (dim, range) in tile.iter().enumerate() {
            parts.iter_mut().for_each(|part| part.restrict(dim, range.start, 1, range.len()));
        }
        Nest { parts, sources: Vec::new() }
    }
}
