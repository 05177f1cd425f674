//! Makes staging buffers band by band, just ahead of the nest that reads them, so that they stay in the cache and
//! take only a little scratch memory on each thread.
//!
//! A band is a slice of the group's root, with the slice of each other nest that it needs. For rows 4 to 7 of a
//! 3×3 convolution, that is rows 4 to 9 of its padded input. The next band makes rows 8 and 9 again: this halo is
//! what a taller band saves.

use std::ops::Range;
use std::rc::Rc;

use smallvec::SmallVec;

use super::summary::{Slice, Summary, hull, length, with};
use crate::cost::CostModel;
use crate::loops::BufferId;

/// A band may take scratch for this many times its halo, so that an eighth of its work is repeated.
const HALOS: usize = 8;

/// And for this many times the weights, which each band reads anew.
const WEIGHTS: usize = 2;

/// A band of long rows still has this many register tiles, if the second cache holds them.
const TILES: usize = 2;

/// A loop is not cut if one iteration takes this share of the scratch that all of them do.
const HARDLY_SMALLER: f64 = 0.9;

/// An inner loop is cut too if half of it takes at most this share.
const WORTH_HALVING: f64 = 0.7;

/// What one nest does in a band.
pub(crate) struct Stage {
    /// Its index in the group.
    pub nest: usize,
    pub slice: Slice,
}

pub(crate) struct Band {
    /// In the order in which they run.
    pub stages: Vec<Stage>,
    /// The bytes that they touch of each staged buffer.
    pub windows: SmallVec<[Range<i64>; 4]>,
}

impl Band {
    pub fn window_bytes(&self, staged: usize) -> usize {
        length(&self.windows[staged])
    }
}

/// The nests of a group.
#[derive(Clone)]
pub(super) struct Pipeline {
    /// The root, and then the nests that write the staged buffers, each after its readers.
    pub nests: Vec<Rc<Summary>>,
    pub staged: Vec<BufferId>,
    /// Large operands that several of the nests sweep over. A band keeps its part of them in the cache too.
    pub revisited: Vec<BufferId>,
}

impl Pipeline {
    pub fn root(&self) -> &Summary {
        &self.nests[0]
    }

    /// One band with all of this slice of the root.
    pub fn band(&self, root: Slice) -> Band {
        let mut stages = vec![Stage { nest: 0, slice: root }];
        for (nest, writer) in self.nests.iter().enumerate().skip(1) {
            let readers = stages.iter().filter(|stage| self.nests[stage.nest].target != writer.target);
            let needed = self.touched(readers, writer.target);
            stages.extend(writer.writing(&needed).map(|slice| Stage { nest, slice }));
        }
        stages.reverse();
        Band { windows: self.staged.iter().map(|&buffer| self.touched(&stages, buffer)).collect(), stages }
    }

    /// The bytes of `buffer` from the lowest that some `stages` reach to the highest.
    fn touched<'s>(&self, stages: impl IntoIterator<Item = &'s Stage>, buffer: BufferId) -> Range<i64> {
        let spans = stages.into_iter().filter_map(|stage| self.nests[stage.nest].span(&stage.slice, buffer));
        hull(spans).unwrap_or(0..0)
    }

    pub fn cycles(&self, band: &Band) -> f64 {
        band.stages.iter().map(|stage| self.nests[stage.nest].cycles(&stage.slice)).sum()
    }

    /// A slice of the root in bands whose scratch is small.
    pub fn bands(&self, root: Slice, costs: CostModel) -> Vec<Band> {
        let mut bands = Vec::new();
        self.cut(root, 0, costs, &mut bands);
        bands
    }

    /// The bytes that a band has to keep in the cache.
    fn scratch(&self, root: Slice) -> usize {
        let band = self.band(root);
        let revisited = self.revisited.iter().map(|&buffer| length(&self.touched(&band.stages, buffer)));
        band.windows.iter().map(length).chain(revisited).sum()
    }

    /// Cuts along the loops from `dim` on.
    fn cut(&self, root: Slice, dim: usize, costs: CostModel, bands: &mut Vec<Band>) {
        if dim == root.len() || self.staged.is_empty() {
            return bands.push(self.band(root));
        }
        let (all, small) = (root[dim].clone(), costs.small_scratch());
        let middle = all.start.midpoint(all.end);
        let one = with(&root, dim, middle..middle + 1);
        let (whole, single) = (self.scratch(root.clone()), self.scratch(one.clone()));
        if whole <= small + small / 2 || (all.len() > 1 && single as f64 > HARDLY_SMALLER * whole as f64) {
            return bands.push(self.band(root));
        }
        // The scratch is about `halo + slope · height`.
        let slope = whole.saturating_sub(single).div_ceil(all.len().max(2) - 1).max(1);
        let halo = if all.len() > 1 { single.saturating_sub(slope) } else { 0 };
        let weights: usize = self.nests.iter().map(|nest| nest.weight_bytes(&nest.whole())).sum();
        let budget = (HALOS * halo).max(WEIGHTS * weights).clamp(small, costs.large_scratch());
        let mut most = budget.saturating_sub(single) / slope + 1;
        // Rows so long that hardly any fit, as attention's scores are, must still fill register tiles.
        if let granule @ 2.. = self.granule(dim)
            && costs.is_distant(whole)
        {
            most = most.max((TILES * granule).min(costs.0.caches.second / slope));
        }
        let height = self.height(dim, all.len(), most);
        let cuts_further = single > budget.max(2 * small) && self.shrinks(&one, dim + 1, single);
        for start in all.clone().step_by(height) {
            let part = with(&root, dim, start..all.end.min(start + height));
            if cuts_further { self.cut(part, dim + 1, costs, bands) } else { bands.push(self.band(part)) }
        }
    }

    /// The iterations in each band: about `most`, in whole register tiles if it holds several. A last band of
    /// another height would need kernels of its own, so a divisor is best if one is near.
    fn height(&self, dim: usize, extent: usize, most: usize) -> usize {
        let granule = self.granule(dim);
        let is_whole = |height: usize| height < granule || height.is_multiple_of(granule) || height == extent;
        let near = most - most / 3..=(most + most / 4).min(extent);
        let divisor = near.rev().find(|&height| extent.is_multiple_of(height) && is_whole(height));
        let even = extent.div_ceil(extent.div_ceil(most));
        let rounded = even.next_multiple_of(granule).min(most / granule * granule);
        let height = divisor.unwrap_or(if is_whole(even) { even } else { rounded });
        height.next_multiple_of(self.root().alignments[dim])
    }

    /// The largest register tile along a loop that nests have in common with the root.
    fn granule(&self, dim: usize) -> usize {
        let alike = self.nests.iter().filter(|nest| nest.whole().get(dim) == self.root().whole().get(dim));
        alike.map(|nest| nest.granules[dim]).fold(1, usize::max)
    }

    /// Whether halving a loop saves much of the scratch. The innermost is left whole for the vectors.
    fn shrinks(&self, root: &Slice, dim: usize, scratch: usize) -> bool {
        let half = |all: &Range<usize>| with(root, dim, all.start..all.start + all.len().div_ceil(2));
        dim + 1 < root.len() && (self.scratch(half(&root[dim])) as f64) < WORTH_HALVING * scratch as f64
    }
}
