//! Shares a nest's iterations among threads.

use crate::loops::Nest;

/// The least work that is worth a thread, in the units of [`Nest::cost`]: a few microseconds.
const TASK_COST: usize = 1 << 20;

/// With fewer rows for each thread, a contraction is bound by reading its weights, and each thread had
/// better read only its share of them.
const FEW_ROWS: usize = 16;

/// A nest in parts that may run at once.
pub(super) struct Split {
    pub shares: Vec<Nest>,
    /// The bytes between the rows whose columns the shares write, if they do not write whole rows.
    pub pitch: Option<usize>,
}

/// How many threads work of this cost is worth.
pub(super) fn worthwhile(cost: usize, threads: usize) -> usize {
    (cost / TASK_COST).clamp(1, threads)
}

pub(super) fn split(nest: &Nest, tasks: usize) -> Split {
    let part = &nest.parts[0];
    let (extents, store, size) = (nest.extents(), part.store(), part.body[part.body.root()].lane.size());
    let ignores_weights =
        |dim: usize| part.body.contraction().is_some_and(|(_, [_, weights])| weights.strides[dim] == 0);
    let rows: usize =
        (0..extents.len()).filter(|&dim| ignores_weights(dim)).map(|dim| extents[dim]).product();
    // Shares of the innermost loop are whole vectors, and if it can be, whole cache lines.
    let share = |dim: usize| {
        let even = extents[dim].div_ceil(tasks);
        let line = 64usize.div_ceil(store.strides[dim].unsigned_abs().max(1) as usize * size);
        let is_innermost = dim + 1 == extents.len();
        even.next_multiple_of(if even >= 8 * line {
            line
        } else if is_innermost {
            line.min(16)
        } else {
            1
        })
    };
    let duration = |dim: usize| {
        let is_wasteful = ignores_weights(dim) && rows < FEW_ROWS * tasks;
        // Inner loops are the last resort: their shares interleave in memory.
        share(dim).min(extents[dim]) as f64 / extents[dim] as f64
            * if is_wasteful { 1.4 } else { 1.0 }
            * 1.1f64.powi(dim as i32)
    };
    let best = (0..extents.len()).filter(|_| tasks > 1).min_by(|&a, &b| duration(a).total_cmp(&duration(b)));
    let Some(dim) = best.filter(|_| store.indirections.is_empty()) else {
        return Split { shares: vec![nest.clone()], pitch: None };
    };
    let restricted = |start: usize| {
        let mut nest = nest.clone();
        nest.restrict(dim, start..extents[dim].min(start + share(dim)));
        nest
    };
    let pitch = dim.checked_sub(1).map(|outer| store.strides[outer].unsigned_abs() as usize * size);
    Split { shares: (0..extents[dim]).step_by(share(dim)).map(restricted).collect(), pitch }
}
