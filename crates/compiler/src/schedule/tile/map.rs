//! Tiles for nests without a contraction. Their innermost loops are flattened into the lanes: rows of 3 bytes
//! are taken 32 at a time, which is 3 whole vectors of 32.

use fusenest_kernel::{Lane, Target};

use super::{Scheme, Split, Tiling};
use crate::cost::CostModel;
use crate::loops::{Node, Part, gcd};
use crate::schedule::transposition::Transposition;

/// The most loops that a tile extends along, besides a part's own or the reduction's.
const MAX_TILED_LOOPS: usize = 3;

/// The most groups of points in a tile, which bounds the size of its code.
const MAX_GROUPS: usize = 8;

/// An inner loop of up to this many groups is unrolled whole, so that the loop around it can be flattened too.
const WHOLE_GROUPS: usize = 3;

/// A cheap body is repeated until it has about this many operations, so that the loop's own do not count.
const BODY_OPERATIONS: usize = 16;
const MAX_REPEATS: usize = 4;

/// A reduction is unrolled whole up to this many terms, as a 3×3 pool has, if its body has few nodes.
const WHOLE_TERMS: usize = 9;
const FEW_NODES: usize = 12;

/// Lanes along the results.
pub(super) fn tiling(parts: &[Part], target: &Target) -> Tiling {
    let group = parts.iter().map(|part| group(part, target)).fold(1, usize::max);
    let sum_loops = unrolled_sum(&parts[0]);
    if let [part] = parts
        && let Some(transposition @ Transposition { along, unit, .. }) = Transposition::of(part)
    {
        let loops = transposition.loops(part, group, CostModel(target));
        let by_lines = transposition.takes_lines(part, CostModel(target));
        return Tiling { loops, sum_loops, scheme: Scheme::Transposing { group, along, unit }, by_lines };
    }
    let chains = parts.iter().filter(|part| sum_lane(part).is_none());
    let largest = MAX_GROUPS * group;
    let group = chains.map(|part| CostModel(target).points_of_long_chain(part)).fold(group, usize::max);
    Tiling {
        loops: cuts(flattened(parts, group, largest.max(2 * group), target)),
        sum_loops,
        scheme: Scheme::Flat { group },
        by_lines: false,
    }
}

/// Lanes along the sum, in up to this many `vectors` for each result. Half of the registers hold those.
pub(super) fn along_sum(parts: &[Part], vectors: usize, target: &Target) -> Tiling {
    let (part, group) = (&parts[0], target.registers / 2);
    let (first, extents) = (part.extents.len(), part.body.inner_extents());
    let lanes = target.width / sum_lane(part).map_or(1, Lane::size);
    let mut sum_loops = Vec::from_iter((0..extents.len()).map(|i| Split { dim: first + i, tile: 1 }));
    let filled = vectors.min(extents[extents.len() - 1] / lanes).max(1);
    sum_loops[extents.len() - 1].tile = lanes << filled.ilog2();
    Tiling {
        loops: cuts(flattened(parts, group, group, target)),
        sum_loops,
        scheme: Scheme::AlongSum { group },
        by_lines: false,
    }
}

fn cuts(tile: Vec<usize>) -> Vec<Split> {
    tile.into_iter().enumerate().map(|(dim, tile)| Split { dim, tile }).collect()
}

fn sum_lane(part: &Part) -> Option<Lane> {
    part.body.terms().iter().find(|term| matches!(term.node, Node::Reduce(..))).map(|term| term.lane)
}

/// The fewest points that are computed together: a vector of the narrowest type, and several of a sum, in which each
/// operation waits for the one before.
fn group(part: &Part, target: &Target) -> usize {
    let lanes = part.body.terms().iter().map(|term| target.width / term.lane.size()).fold(1, usize::max);
    lanes.max(sum_lane(part).map_or(0, |lane| CostModel(target).independent_points(lane)))
}

/// Unrolls from the inside out, which keeps the order of the terms.
fn unrolled_sum(part: &Part) -> Vec<Split> {
    let mut budget = if part.body.terms().len() > FEW_NODES { 1 } else { WHOLE_TERMS };
    let mut loops = Vec::new();
    for (i, &extent) in part.body.inner_extents().iter().enumerate().rev() {
        let tile = if extent <= budget { extent } else { budget.div_ceil(MAX_REPEATS) };
        loops.insert(0, Split { dim: part.extents.len() + i, tile });
        budget = (budget / extent).max(1);
    }
    loops
}

/// The tile along each shared loop. Short rows are flattened until they fill whole groups, or the `largest` number of points.
fn flattened(parts: &[Part], group: usize, largest: usize, target: &Target) -> Vec<usize> {
    let extents = Part::shared_extents(parts);
    let has_reduction = parts[0].body.reduction().is_some();
    let limit = if has_reduction { group } else { largest };
    // The points of each part in the tile so far.
    let mut rows =
        Vec::from_iter(parts.iter().map(|part| part.extents[extents.len()..].iter().product::<usize>()));
    let cost: usize = parts.iter().zip(&rows).map(|(part, row)| part.body.cost() * row).sum();
    let mut tile = vec![1; extents.len()];
    let innermost = (0..extents.len()).rev().take(MAX_TILED_LOOPS - usize::from(parts.len() > 1));
    for dim in innermost.take_while(|&dim| !parts.iter().any(|part| part.body.moves_an_index(dim))) {
        let widest = rows.iter().copied().fold(1, usize::max);
        if dim > 0 && extents[dim] * widest <= (WHOLE_GROUPS * group).min(limit) {
            tile[dim] = extents[dim];
            rows.iter_mut().for_each(|row| *row *= extents[dim]);
            continue;
        }
        let wanted = if has_reduction {
            (limit / widest).max(1)
        } else {
            // If whole groups would make the tile too large, whole vectors of wider lanes must do.
            let mut count = rows.iter().map(|&row| group / gcd(row, group)).fold(1, usize::max);
            while count > 1 && count * widest > limit {
                count /= 2;
            }
            let operations = cost.saturating_mul(count * tile.iter().product::<usize>());
            count * (BODY_OPERATIONS * target.width / operations).clamp(1, MAX_REPEATS)
        };
        tile[dim] = wanted.min(extents[dim]);
        break;
    }
    tile
}
