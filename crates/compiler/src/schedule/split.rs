//! Shares a nest's iterations among threads.

use super::outline::{Outline, Tile};

/// The least work that is worth a thread, in the units of [`Outline::cost`]: a few microseconds.
const TASK_COST: u128 = 1 << 20;

/// What it costs for each byte of a result that its reader may find it in another core's cache.
const TRANSFER_COST: u128 = 32;

/// A larger result passes through the shared cache in any case.
const PRIVATE_CACHE: u128 = 128 << 10;

/// With fewer rows for each thread, a contraction is bound by reading its weights, and each thread had
/// better read only its share of them.
const FEW_ROWS: usize = 16;

/// A nest in parts that may run at once.
pub(super) struct Split {
    pub shares: Vec<Tile>,
    /// The bytes between the rows whose columns the shares write, if they do not write whole rows.
    pub pitch: Option<usize>,
}

/// Splits `nest` for as many of the `threads` as work of this `cost` is worth.
pub(super) fn split(nest: &Outline, cost: u128, threads: usize) -> Split {
    let whole = nest.whole();
    let written = nest.span(&whole, nest.target).map_or(0, |bytes| (bytes.end - bytes.start) as u128);
    let gain = cost.saturating_sub(TRANSFER_COST * written.min(PRIVATE_CACHE));
    let tasks = (gain / TASK_COST).clamp(1, threads as u128) as usize;
    let extent = |dim: usize| whole[dim].len();
    let stride =
        |dim: usize| nest.stride(dim, nest.target).map_or(1, |stride| stride.unsigned_abs().max(1) as usize);
    let rows: usize = (0..whole.len()).filter(|&dim| nest.reuses_weights(dim)).map(extent).product();
    // Shares of the innermost loop are whole vectors, and if they can be, whole cache lines.
    let share = |dim: usize| {
        let (even, line) = (extent(dim).div_ceil(tasks), 64usize.div_ceil(stride(dim)));
        let is_innermost = dim + 1 == whole.len();
        even.next_multiple_of(if even >= 8 * line {
            line
        } else if is_innermost {
            line.min(16)
        } else {
            1
        })
    };
    let duration = |dim: usize| {
        let waste = if nest.reuses_weights(dim) && rows < FEW_ROWS * tasks { 1.4 } else { 1.0 };
        // Inner loops are the last resort: their shares interleave in memory.
        share(dim).min(extent(dim)) as f64 / extent(dim) as f64 * waste * 1.04f64.powi(dim as i32)
    };
    let can_split = tasks > 1 && nest.nest.parts[0].store().indirections.is_empty();
    let Some(dim) =
        (0..whole.len()).filter(|_| can_split).min_by(|&a, &b| duration(a).total_cmp(&duration(b)))
    else {
        return Split { shares: vec![whole], pitch: None };
    };
    let tile = |start: usize| {
        let mut tile = whole.clone();
        tile[dim] = start..extent(dim).min(start + share(dim));
        tile
    };
    Split {
        shares: (0..extent(dim)).step_by(share(dim)).map(tile).collect(),
        pitch: dim.checked_sub(1).map(stride),
    }
}
