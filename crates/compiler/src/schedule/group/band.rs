//! Makes temporaries band by band, just ahead of the nest that reads them, so that they stay in the cache and
//! take only a little scratch memory on each thread.
//!
//! A band is a slice of the group's root, with the slice of each other nest that it needs. For rows 4 to 7 of a
//! 3×3 convolution, that is rows 4 to 9 of its padded input. The next band makes rows 8 and 9 again: this halo is
//! what a taller band saves.
//!
//! The root's loops are cut in the order in which they go through the staged buffers. That is their own order,
//! unless the root transposes: a copy from NHWC to NCHW is cut along the rows of pixels, and not along the channels.

use std::cmp::Reverse;
use std::ops::Range;
use std::rc::Rc;

use smallvec::SmallVec;

use super::summary::{Slice, Summary, hull, length, with};
use crate::cost::{CostModel, HARDLY_SMALLER, Scratch, WORTH_HALVING};
use crate::loops::{BufferId, Extents};

/// What one nest does in a band.
pub(crate) struct Share {
    /// Its index in the group.
    pub nest: usize,
    pub slice: Slice,
}

pub(crate) struct Band {
    /// In the order in which they run.
    pub shares: Vec<Share>,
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
    pub fn of(root: &Rc<Summary>) -> Self {
        Self { nests: vec![Rc::clone(root)], staged: Vec::new(), revisited: Vec::new() }
    }

    /// With the `writers` of one more buffer, which sweep over the operands that are `swept`.
    pub fn with(&self, writers: &[Rc<Summary>], swept: Vec<BufferId>) -> Self {
        let (mut larger, buffer) = (self.clone(), writers[0].target);
        larger.nests.extend(writers.iter().rev().cloned());
        larger.staged.push(buffer);
        larger.revisited.extend(swept);
        larger.revisited.retain(|&other| other != buffer);
        larger.revisited.sort_unstable();
        larger.revisited.dedup();
        larger
    }

    pub fn root(&self) -> &Summary {
        &self.nests[0]
    }

    /// One band with all of this slice of the root.
    pub fn band(&self, root: Slice) -> Band {
        let mut shares = vec![Share { nest: 0, slice: root }];
        for (nest, writer) in self.nests.iter().enumerate().skip(1) {
            let readers = shares.iter().filter(|share| self.nests[share.nest].target != writer.target);
            let needed = self.touched(readers, writer.target);
            shares.extend(writer.writing(&needed).map(|slice| Share { nest, slice }));
        }
        shares.reverse();
        Band { windows: self.staged.iter().map(|&buffer| self.touched(&shares, buffer)).collect(), shares }
    }

    /// The bytes of `buffer` from the lowest that some `shares` reach to the highest.
    fn touched<'s>(&self, shares: impl IntoIterator<Item = &'s Share>, buffer: BufferId) -> Range<i64> {
        let spans = shares.into_iter().filter_map(|share| self.nests[share.nest].span(&share.slice, buffer));
        hull(spans).unwrap_or(0..0)
    }

    /// The bytes of `buffer` that a band reaches through.
    pub fn reach(&self, band: &Band, buffer: BufferId) -> usize {
        length(&self.touched(&band.shares, buffer))
    }

    pub fn cycles(&self, band: &Band, costs: CostModel) -> f64 {
        // All of its nests' weights compete for the cache.
        let weight_cycles = costs.refetch(self.nests.iter().map(|nest| nest.revisited_weights).sum());
        band.shares.iter().map(|share| self.nests[share.nest].cycles(&share.slice, weight_cycles)).sum()
    }

    /// A slice of the root in bands whose scratch is small.
    pub fn bands(&self, root: Slice, costs: CostModel) -> Vec<Band> {
        let travel =
            |&dim: &usize| self.staged.iter().map(|&buffer| self.root().travel(dim, buffer)).sum::<u64>();
        let (mut dims, mut bands) = (Extents::from_iter(0..root.len()), Vec::new());
        dims.sort_by_key(|dim| Reverse(travel(dim)));
        self.cut(root, if self.staged.is_empty() { &[] } else { &dims }, costs, &mut bands);
        bands
    }

    /// The bytes that a band has to keep in the cache.
    fn scratch(&self, root: Slice) -> usize {
        let band = self.band(root);
        let revisited = self.revisited.iter().map(|&buffer| self.reach(&band, buffer));
        band.windows.iter().map(length).chain(revisited).sum()
    }

    /// Cuts along the first of these loops, and along the next if the bands are still too large.
    fn cut(&self, root: Slice, dims: &[usize], costs: CostModel, bands: &mut Vec<Band>) {
        let Some((&dim, inner)) = dims.split_first() else { return bands.push(self.band(root)) };
        let all = root[dim].clone();
        let middle = all.start.midpoint(all.end);
        let one = with(&root, dim, middle..middle + 1);
        let (whole, single) = (self.scratch(root.clone()), self.scratch(one.clone()));
        if costs.needs_no_bands(whole) || (all.len() > 1 && single as f64 > HARDLY_SMALLER * whole as f64) {
            return bands.push(self.band(root));
        }
        let slope = whole.saturating_sub(single).div_ceil(all.len().max(2) - 1).max(1);
        let scratch = Scratch {
            whole,
            single,
            slope,
            halo: if all.len() > 1 { single.saturating_sub(slope) } else { 0 },
            weights: self.nests.iter().map(|nest| nest.weight_bytes(&nest.whole())).sum(),
        };
        let granule = if all.len() > 1 { self.granule(&one, dim) } else { 1 };
        let height = height(all.len(), costs.band_height(scratch, granule), granule);
        let height = height.next_multiple_of(self.root().alignments[dim]);
        let cuts_further = costs.outgrows_a_band(scratch) && self.shrinks(&one, inner, single);
        for start in all.clone().step_by(height) {
            let part = with(&root, dim, start..all.end.min(start + height));
            self.cut(part, if cuts_further { inner } else { &[] }, costs, bands);
        }
    }

    /// The largest register tile along a loop that nests have in common with the root, given `one` iteration of it.
    fn granule(&self, one: &Slice, dim: usize) -> usize {
        let own = |Share { nest, slice }: Share| {
            let (nest, whole) = (&self.nests[nest], self.nests[nest].whole());
            let dim = (0..slice.len()).rfind(|&dim| slice[dim] != whole[dim])?;
            (slice[dim].len() == 1).then_some(nest.granules[dim])
        };
        let writers = self.band(one.clone()).shares.into_iter().filter(|share| share.nest > 0);
        writers.filter_map(own).fold(self.root().granules[dim], usize::max)
    }

    /// Whether halving the first of these loops saves much of the scratch. The last is left whole for the vectors.
    fn shrinks(&self, root: &Slice, dims: &[usize], scratch: usize) -> bool {
        let &[dim, _, ..] = dims else { return false };
        let half = with(root, dim, root[dim].start..root[dim].start + root[dim].len().div_ceil(2));
        (self.scratch(half) as f64) < WORTH_HALVING * scratch as f64
    }
}

/// The iterations in each band: about `most`, in whole register tiles if it holds several. A last band of
/// another height would need kernels of its own, so a divisor is best if one is near.
fn height(extent: usize, most: usize, granule: usize) -> usize {
    let is_whole = |height: usize| height < granule || height.is_multiple_of(granule) || height == extent;
    let near = most - most / 3..=(most + most / 4).min(extent);
    let divisor = near.rev().find(|&height| extent.is_multiple_of(height) && is_whole(height));
    let even = extent.div_ceil(extent.div_ceil(most));
    let rounded = even.next_multiple_of(granule).min(most / granule * granule);
    divisor.unwrap_or(if is_whole(even) { even } else { rounded })
}
