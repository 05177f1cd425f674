//! The points of a tile, in the order of the lanes that compute them.

use smallvec::SmallVec;

use crate::loops::Access;
use crate::schedule::{LaneOrder, Position};

/// The most loops that one tile extends along.
const TILED_LOOPS: usize = 4;

/// Indices within a tile, side by side in a word.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Point(u64);

impl Point {
    const FIRST: Self = Self(0);
    /// For a lane that computes nothing of use.
    const IDLE: Self = Self(u64::MAX);

    pub fn is_idle(self) -> bool {
        self == Self::IDLE
    }

    fn index(self, slot: usize) -> u16 {
        (self.0 >> (slot as u32 * u16::BITS)) as u16
    }

    /// Sets these `bits` in one of its indices.
    fn with(self, slot: usize, bits: usize) -> Self {
        Self(self.0 | (bits as u64).unbounded_shl(slot as u32 * u16::BITS))
    }
}

#[derive(Clone)]
pub(super) struct Points {
    /// The loop that each index belongs to.
    dims: SmallVec<[usize; TILED_LOOPS]>,
    pub list: Vec<Point>,
}

impl Points {
    /// A tile with this size along each loop, in row-major order.
    pub fn tile(sizes: impl IntoIterator<Item = (usize, usize)>) -> Self {
        let single = Self { dims: SmallVec::new(), list: vec![Point::FIRST] };
        sizes.into_iter().fold(single, |points, (dim, size)| points.times(dim, size, size))
    }

    /// A register tile, as its data is loaded. Each side is a loop with its size.
    pub fn of_register_tile(
        rows: Option<(usize, usize)>,
        columns: Option<(usize, usize)>,
        order: LaneOrder,
    ) -> Self {
        let [height, width] = [rows, columns].map(|side| side.map_or(1, |(_, size)| size));
        let dims =
            [rows, columns].into_iter().flatten().filter(|&(_, size)| size > 1).map(|(dim, _)| dim).collect();
        let point =
            |Position { row, column }| Point::FIRST.with(0, row).with(usize::from(height > 1), column);
        Self { dims, list: order.loaded(height, width, Point::IDLE, point) }
    }

    /// Each point followed along another loop for `size` iterations, in `lanes` lanes.
    pub fn times(&self, dim: usize, size: usize, lanes: usize) -> Self {
        let mut dims = self.dims.clone();
        let slot = dims.len();
        dims.extend((size > 1).then_some(dim));
        let mut list = vec![Point::IDLE; self.len() * lanes];
        for (point, own) in self.list.iter().zip(list.chunks_mut(lanes)) {
            own.iter_mut().take(size).enumerate().for_each(|(index, lane)| *lane = point.with(slot, index));
        }
        Self { dims, list }
    }

    pub fn len(&self) -> usize {
        self.list.len()
    }

    /// The points at these positions. One past the end is idle.
    pub fn pick(&self, positions: impl IntoIterator<Item = usize>) -> Self {
        let point = |position: usize| self.list.get(position).copied().unwrap_or(Point::IDLE);
        let list = positions.into_iter().map(point).collect();
        Self { dims: self.dims.clone(), list }
    }

    pub fn chunks(&self, size: usize) -> impl Iterator<Item = Self> {
        self.list.chunks(size).map(|list| Self { dims: self.dims.clone(), list: list.to_vec() })
    }

    /// Whether `other` has the same points, apart from their index along `dim`.
    pub fn agrees_besides(&self, other: &Self, dim: Option<usize>) -> bool {
        let ignored = self.dims.iter().position(|&own| Some(own) == dim);
        let Point(ignored) = ignored.map_or(Point::FIRST, |slot| Point::FIRST.with(slot, u16::MAX.into()));
        self.len() == other.len()
            && self.list.iter().zip(&other.list).all(|(a, b)| a.0 | ignored == b.0 | ignored)
    }

    /// Each tiled loop along which all points have the same index, with that index.
    pub fn common_indices(&self) -> impl Iterator<Item = (usize, i64)> {
        self.dims.iter().enumerate().filter_map(|(slot, &dim)| {
            let mut indices =
                self.list.iter().filter(|point| !point.is_idle()).map(|point| point.index(slot));
            let first = indices.next()?;
            indices.all(|index| index == first).then_some((dim, first.into()))
        })
    }

    /// How many elements `access` is at each point from where it is at the tile's first.
    pub fn offsets(&self, access: &Access) -> impl Iterator<Item = Option<i64>> + use<'_> {
        let strides: [i64; TILED_LOOPS] =
            std::array::from_fn(|i| self.dims.get(i).map_or(0, |&dim| access.stride(dim)));
        let offset =
            move |point: &Point| (0..TILED_LOOPS).map(|i| i64::from(point.index(i)) * strides[i]).sum();
        self.list.iter().map(move |point| (!point.is_idle()).then(|| offset(point)))
    }
}
