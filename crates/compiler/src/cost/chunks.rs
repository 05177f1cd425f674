//! How a step is shared between threads.

use super::CostModel;
use super::caches::EXPOSED_FETCH;

/// The least work that is worth a chunk, in barriers: a few microseconds, beside which sharing costs little.
const BARRIERS_IN_A_CHUNK: f64 = 8.0;

/// A step that waits this many barriers for its weights is worth two chunks, as each core then keeps half of them.
const BARRIERS_FOR_WEIGHTS: f64 = 4.0;

/// Chunks must not depend on the thread count, so they are judged on teams of these sizes.
const TYPICAL_TEAMS: [usize; 3] = [2, 4, 8];

/// Cores differ in speed, so the last one ends about this share of a chunk after the others.
const STRAGGLE: f64 = 0.25;

/// Chunks of an inner loop interleave in memory, which adds about this share for each loop around it.
const INTERLEAVING_SHARE: f64 = 0.04;

/// A way to cut a step into chunks.
#[derive(Clone, Copy)]
pub(crate) struct Chunking {
    pub count: usize,
    pub cycles_each: f64,
    /// What every thread has to read, whichever chunks it takes.
    pub common_bytes: usize,
    /// The results that lie in rows of which other chunks write a part. Whoever reads a row fetches those.
    pub interleaved_bytes: usize,
    /// The loops around the one that is cut.
    pub outer_loops: usize,
}

impl CostModel<'_> {
    pub fn barrier(self) -> f64 {
        self.0.costs.barrier
    }

    /// The most chunks that work of these `cycles` is worth. Its reader may find a shared result in another
    /// core's cache, but a large one would have passed through the shared cache in any case.
    pub fn worthwhile_chunks(self, cycles: f64, written_bytes: usize, weight_bytes: usize) -> usize {
        let transfer = written_bytes.min(self.cached_buffer()) as f64 * self.0.costs.distant_byte;
        let for_work = ((cycles - transfer) / (BARRIERS_IN_A_CHUNK * self.barrier())) as usize;
        let waits = weight_bytes as f64 * self.refetch(weight_bytes) >= BARRIERS_FOR_WEIGHTS * self.barrier();
        for_work.max(if waits { 2 } else { 0 })
    }

    /// The cycles that work of these `cycles` takes in this many `chunks`, on the smallest team.
    pub fn shared(self, cycles: f64, chunks: usize) -> f64 {
        cycles / chunks.min(TYPICAL_TEAMS[0]) as f64
    }

    /// The time until the last chunk ends, added up over the typical teams.
    pub fn makespan(self, chunking: Chunking) -> f64 {
        let first_read = chunking.common_bytes as f64 * EXPOSED_FETCH * self.0.costs.distant_byte;
        let team = |threads: usize| {
            let foreign = (chunking.interleaved_bytes / threads * (threads - 1) / threads) as f64;
            (chunking.count.div_ceil(threads) as f64 + STRAGGLE) * chunking.cycles_each
                + first_read
                + foreign * self.0.costs.distant_byte
        };
        TYPICAL_TEAMS.map(team).iter().sum::<f64>() * (1.0 + INTERLEAVING_SHARE * chunking.outer_loops as f64)
    }
}
