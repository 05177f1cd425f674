//! Makes staging buffers band by band, just ahead of the nest that reads them, so that they stay in
//! the cache and take only a little scratch memory on each thread.
//!
//! A group is a root nest and the nests that stage for it. A band is a tile of the root, with the tile
//! of each other nest that it needs.

use std::ops::Range;

use smallvec::SmallVec;

use super::outline::{Outline, Tile, hull};
use super::split::{Split, split};
use crate::loops::BufferId;

/// The scratch that fits the first-level cache beside a panel of weights.
pub(super) const SMALL_SCRATCH: usize = 16 << 10;

/// The scratch that a band may take to repeat less work, or to read its weights less often.
pub(super) const LARGE_SCRATCH: usize = 64 << 10;

pub(super) struct Band {
    /// In order, each with the index of its nest in the group.
    pub tiles: Vec<(usize, Tile)>,
    /// The bytes that they touch of each staged buffer.
    pub windows: SmallVec<[Range<i64>; 4]>,
}

#[derive(Clone)]
pub(super) struct Group<'a> {
    /// The root, and then the nests that write the staged buffers, each after its readers.
    pub nests: Vec<&'a Outline>,
    pub staged: Vec<BufferId>,
}

/// A group, shared among threads and cut into bands.
pub(super) struct Banded<'a> {
    pub group: Group<'a>,
    pub tasks: Vec<Vec<Band>>,
    pub pitch: Option<usize>,
}

impl Banded<'_> {
    /// The work of all tasks.
    pub fn cost(&self) -> u128 {
        let tiles = self.tasks.iter().flatten().flat_map(|band| &band.tiles);
        tiles.map(|(nest, tile)| self.group.nests[*nest].cost(tile)).sum()
    }

    /// The scratch that each staged buffer takes.
    pub fn scratch(&self) -> impl Iterator<Item = usize> {
        let largest =
            |index: usize| self.tasks.iter().flatten().map(|band| length(&band.windows[index])).max();
        (0..self.group.staged.len()).filter_map(largest)
    }
}

fn length(bytes: &Range<i64>) -> usize {
    (bytes.end - bytes.start) as usize
}

fn with(tile: &Tile, dim: usize, iterations: Range<usize>) -> Tile {
    let mut tile = tile.clone();
    tile[dim] = iterations;
    tile
}

impl<'a> Group<'a> {
    pub fn banded(self, threads: usize) -> Banded<'a> {
        let cost = self.nests.iter().map(|nest| nest.cost(&nest.whole())).sum();
        let Split { shares, pitch } = split(self.nests[0], cost, threads);
        let bands = |share: Tile| {
            let mut bands = Vec::new();
            self.cut(share, 0, &mut bands);
            bands
        };
        Banded { tasks: shares.into_iter().map(bands).collect(), pitch, group: self }
    }

    fn band(&self, root: Tile) -> Band {
        let touched = |tiles: &[(usize, Tile)], buffer: BufferId, with_writers: bool| {
            let tiles = tiles.iter().filter(|(nest, _)| with_writers || self.nests[*nest].target != buffer);
            hull(tiles.filter_map(|(nest, tile)| self.nests[*nest].span(tile, buffer))).unwrap_or(0..0)
        };
        let mut tiles = vec![(0, root)];
        for (index, nest) in self.nests.iter().enumerate().skip(1) {
            tiles.extend(nest.writing(&touched(&tiles, nest.target, false)).map(|tile| (index, tile)));
        }
        tiles.reverse();
        Band { windows: self.staged.iter().map(|&buffer| touched(&tiles, buffer, true)).collect(), tiles }
    }

    fn scratch(&self, root: Tile) -> usize {
        self.band(root).windows.iter().map(length).sum()
    }

    /// Cuts a tile of the root along its loops from `dim` on, until each part's scratch is small.
    fn cut(&self, root: Tile, dim: usize, bands: &mut Vec<Band>) {
        let Some(all) = root.get(dim).cloned().filter(|_| !self.staged.is_empty()) else {
            return bands.push(self.band(root));
        };
        let middle = all.start.midpoint(all.end);
        let (whole, single) =
            (self.scratch(root.clone()), self.scratch(with(&root, dim, middle..middle + 1)));
        if whole <= SMALL_SCRATCH * 3 / 2 || (all.len() > 1 && 10 * single > 9 * whole) {
            return bands.push(self.band(root));
        }
        let slope = whole.saturating_sub(single).div_ceil(all.len().max(2) - 1).max(1);
        let overlap = if all.len() > 1 { single.saturating_sub(slope) } else { 0 };
        let weights: usize = self.nests.iter().map(|nest| nest.weight_bytes(&nest.whole())).sum();
        let budget = (8 * overlap).max(2 * weights).clamp(SMALL_SCRATCH, LARGE_SCRATCH);
        let most = budget.saturating_sub(single) / slope + 1;
        let even = all.len().div_ceil(all.len().div_ceil(most));
        // Twelve rows fill whole tiles of any height.
        let height = if even >= 24 && even < all.len() { even / 12 * 12 } else { even };
        let cuts_further = single > budget.max(2 * SMALL_SCRATCH)
            && self.shrinks(&with(&root, dim, middle..middle + 1), dim + 1, single);
        for start in all.clone().step_by(height) {
            let part = with(&root, dim, start..all.end.min(start + height));
            if cuts_further { self.cut(part, dim + 1, bands) } else { bands.push(self.band(part)) }
        }
    }

    /// Whether halving a loop saves much of the scratch. The innermost is left whole for the vectors.
    fn shrinks(&self, root: &Tile, dim: usize, scratch: usize) -> bool {
        let half = |all: &Range<usize>| with(root, dim, all.start..all.start + all.len().div_ceil(2));
        dim + 1 < root.len() && 10 * self.scratch(half(&root[dim])) < 7 * scratch
    }
}
