//! Cuts a group into chunks, which threads take from a counter.
//!
//! One loop of the root is cut into 2, 4, 8 or more equal parts. More of them even out slow cores, but each
//! repeats a halo and reads the weights again; the cost model picks the loop and the count. Neither depends on
//! the number of threads.

use fusenest_kernel::ALIGNMENT;

use super::band::Pipeline;
use super::summary::{Slice, Summary, with};
use crate::cost::{Chunking, CostModel};

const MAX_CHUNKS: usize = 64;

/// A chunk of this many cache lines or more is rounded to whole ones, so that no two threads write the same.
const MANY_LINES: usize = 8;

/// A smaller chunk of the innermost loop is still a multiple of this, which fills vectors of words.
const FEW_LANES: usize = 16;

/// Whether a group's chunks may run at once.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Sharing {
    /// Each writes a stretch of the result.
    Stretches,
    /// Each writes its own columns of rows that lie this many bytes apart.
    Columns { pitch: usize },
    /// There is one chunk.
    Serial(Serial),
}

/// Why a group runs on one thread.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub(crate) enum Serial {
    #[error("no more were asked for")]
    OneThread,
    #[error("it is too small to share")]
    TooSmall,
    #[error("it writes wherever its indices say")]
    Scatters,
    #[error("no loop separates what it writes")]
    Inseparable,
}

/// A loop that is cut into chunks of `size` iterations.
struct Candidate {
    dim: usize,
    size: usize,
    sharing: Sharing,
}

pub(super) fn chunks(pipeline: &Pipeline, costs: CostModel, is_threaded: bool) -> (Vec<Slice>, Sharing) {
    let whole = pipeline.root().whole();
    match if is_threaded { best_cut(pipeline, costs) } else { Err(Serial::OneThread) } {
        Ok(Candidate { dim, size, sharing }) => {
            let chunk = |start: usize| with(&whole, dim, start..whole[dim].end.min(start + size));
            (whole[dim].clone().step_by(size).map(chunk).collect(), sharing)
        }
        Err(reason) => (vec![whole], Sharing::Serial(reason)),
    }
}

fn best_cut(pipeline: &Pipeline, costs: CostModel) -> Result<Candidate, Serial> {
    let (root, whole) = (pipeline.root(), pipeline.root().whole());
    let cycles = pipeline
        .nests
        .iter()
        .map(|nest| nest.cycles(&nest.whole(), costs.refetch(nest.revisited_weights)))
        .sum();
    let most = costs
        .worthwhile_chunks(cycles, root.written_bytes(&whole), root.weight_bytes(&whole))
        .min(MAX_CHUNKS);
    if most < 2 {
        return Err(Serial::TooSmall);
    }
    if !root.legal.nest.parts[0].store().indirections.is_empty() {
        return Err(Serial::Scatters);
    }
    let mut candidates = Vec::new();
    for dim in 0..whole.len() {
        let Some(sharing) = separation(root, dim) else { continue };
        let sizes = (1..=most.ilog2()).map(|power| chunk_size(root, dim, 1 << power));
        candidates.extend(sizes.filter(|&size| size < whole[dim].len()).map(|size| Candidate {
            dim,
            size,
            sharing,
        }));
    }
    candidates.dedup_by_key(|candidate| (candidate.dim, candidate.size));
    let timed = candidates.into_iter().map(|candidate| (makespan(pipeline, &candidate, costs), candidate));
    timed.min_by(|a, b| a.0.total_cmp(&b.0)).map(|(_, best)| best).ok_or(Serial::Inseparable)
}

/// How slices of a loop can be shown to write different bytes, if they can.
fn separation(root: &Summary, dim: usize) -> Option<Sharing> {
    let whole = root.whole();
    let stride =
        |dim: usize| usize::try_from(root.stride(dim, root.target)?).ok().filter(|&stride| stride > 0);
    let written_from = |first: usize| {
        let only_inner =
            whole.iter().enumerate().map(|(own, all)| if own < first { 0..1 } else { all.clone() });
        root.written_bytes(&only_inner.collect())
    };
    if written_from(dim + 1) > stride(dim)? {
        return None;
    }
    let outer = || (0..dim).filter(|&outer| whole[outer].len() > 1);
    let Some(nearest) = outer().next_back() else { return Some(Sharing::Stretches) };
    let pitch = stride(nearest)?;
    let are_rows = outer().all(|outer| stride(outer).is_some_and(|stride| stride.is_multiple_of(pitch)));
    (are_rows && written_from(dim) <= pitch).then_some(Sharing::Columns { pitch })
}

/// The iterations in each of about `count` chunks of a loop.
fn chunk_size(root: &Summary, dim: usize, count: usize) -> usize {
    let extents = root.legal.nest.extents();
    let even = extents[dim].div_ceil(count);
    let line = ALIGNMENT.div_ceil(root.stride(dim, root.target).map_or(1, |stride| stride.max(1) as usize));
    let unit = match root.granules[dim] {
        granule @ 2.. if even >= granule => granule,
        _ if even >= MANY_LINES * line => line,
        _ if dim + 1 == extents.len() => line.min(FEW_LANES),
        _ => 1,
    };
    even.next_multiple_of(unit).next_multiple_of(root.alignments[dim])
}

fn makespan(pipeline: &Pipeline, &Candidate { dim, size, sharing }: &Candidate, costs: CostModel) -> f64 {
    let (root, whole) = (pipeline.root(), pipeline.root().whole());
    let count = whole[dim].len().div_ceil(size);
    // One from the middle has a halo on both sides.
    let start = (count - 1) / 2 * size;
    let chunk = pipeline.band(with(&whole, dim, start..start + size));
    let common_weights = chunk.shares.iter().map(|share| {
        let nest = &pipeline.nests[share.nest];
        let all = nest.weight_bytes(&nest.whole());
        if nest.weight_bytes(&share.slice) == all { all } else { 0 }
    });
    let data = root.repeated_data(dim);
    costs.makespan(Chunking {
        count,
        cycles_each: pipeline.cycles(&chunk, costs) + data as f64 * costs.refetch(data),
        common_bytes: common_weights.sum::<usize>() + data,
        interleaved_bytes: if sharing == Sharing::Stretches { 0 } else { root.written_bytes(&whole) },
        outer_loops: dim,
    })
}
