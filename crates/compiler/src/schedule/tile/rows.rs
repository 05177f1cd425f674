//! Tiles for sums that keep their order along a row. Each lane has a row of its own, and a block of terms is loaded
//! from each and transposed:
//!
//! ```text
//! a0 a1 a2 a3        a0 b0 c0 d0      the first term of four sums
//! b0 b1 b2 b3   →    a1 b1 c1 d1      the second
//! …                  …
//! ```
//!
//! Where a vector holds a line of the cache, rows that are aligned to those give a whole line at a time.

use fusenest_kernel::BLOCK;

use super::{Scheme, Split, Tiling};
use crate::cost::CostModel;
use crate::loops::Part;

/// So many rows hide the latency of their additions behind the shuffles.
const ROWS: usize = 16;

/// With fewer rows, a load for each term takes no more.
const FEW_ROWS: usize = 3;

/// The tiling of `parts`, if they are such a sum.
pub(super) fn tiling(parts: &[Part], costs: CostModel) -> Option<Tiling> {
    let [part] = parts else { return None };
    let (&count, &run) = (part.extents.last()?, part.body.inner_extents().last()?);
    let along_rows = part.body.terms().iter().filter_map(|term| {
        let (access, size) = (term.node.access()?, term.lane.size());
        let pitch = access.strides.last()?.unsigned_abs() as usize * size;
        (access.inner.last() == Some(&1) && pitch >= BLOCK && run * size >= BLOCK).then_some((pitch, size))
    });
    let (width, is_plain) = (costs.0.width, !part.is_running() && count >= ROWS);
    let by_lines = is_plain
        && along_rows
            .clone()
            .all(|(pitch, size)| run * size >= width && costs.transposes_lines(ROWS, pitch, None));
    // Else each row keeps a line in the cache until all of its blocks are taken.
    let tile = |(pitch, size)| match by_lines {
        true => (ROWS, width / size),
        false => (ROWS.min(1 << costs.resident_rows(pitch).ilog2()), BLOCK / size),
    };
    let (rows, terms) = along_rows
        .map(tile)
        .reduce(|a, b| (a.0.min(b.0), a.1.max(b.1)))
        .filter(|_| count >= FEW_ROWS && !part.body.is_indexed())?;
    let cuts = |dims: std::ops::Range<usize>, last: usize| {
        Vec::from_iter(
            dims.clone().map(|dim| Split { dim, tile: if dim + 1 == dims.end { last } else { 1 } }),
        )
    };
    let (rank, inner) = (part.extents.len(), part.body.inner_extents().len());
    Some(Tiling {
        loops: cuts(0..rank, rows),
        sum_loops: cuts(rank..rank + inner, terms),
        scheme: Scheme::Flat { group: rows },
        by_lines,
    })
}
