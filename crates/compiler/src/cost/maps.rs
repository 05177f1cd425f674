//! Nests without a product: their operations, their latencies and their transpositions.

use fusenest_kernel::{BLOCK, Lane, Target};

use super::CostModel;
use super::caches::LINE;
use crate::loops::{Node, Part};

/// The vectors that a reduction works on at once, which hides the latency of each.
const INDEPENDENT_VECTORS: usize = 4;

/// A processor does not look far enough ahead to overlap the iterations of a body with this many operations on floats.
const LONG_CHAIN: usize = 12;
const MANY_POINTS: usize = 4096;

/// The registers that each vector takes on its way through such a chain, with its share of the constants.
const REGISTERS_OF_A_CHAIN: usize = 4;

/// This many passes over an array take longer than to transpose it and copy its parts.
const MANY_PARTS: usize = 8;

/// Sums or gathered elements whose axes change places before they are stored.
#[derive(Clone, Copy)]
pub(crate) struct Reordering {
    /// The bytes of data that each is made from, and its own.
    pub term_bytes: usize,
    pub size: usize,
    /// How many the lanes can run along, before and after.
    pub columns: usize,
    pub run: usize,
}

impl CostModel<'_> {
    /// Work of this [`cost`](crate::loops::Body::cost).
    pub fn operations(self, cost: usize) -> f64 {
        cost as f64 / self.0.width as f64 * self.0.costs.operation
    }

    /// How many points to compute together, if each operation on a `lane` waits for the one before.
    pub fn independent_points(self, lane: Lane) -> usize {
        INDEPENDENT_VECTORS * self.0.width / lane.size()
    }

    /// The same for a body that is a long chain of floats, as a polynomial is, and that runs long enough to repay more
    /// code. For any other it is 0.
    pub fn points_of_long_chain(self, part: &Part) -> usize {
        let computes =
            |node: &Node| !matches!(node, Node::Literal(_) | Node::Load(_) | Node::Store(..) | Node::Bits(_));
        let floats = part.body.terms().iter().filter(|term| term.lane.is_float() && computes(&term.node));
        let is_long = floats.clone().count() >= LONG_CHAIN && part.points() >= MANY_POINTS;
        let vectors = self.0.registers.next_power_of_two() / REGISTERS_OF_A_CHAIN;
        let widest = floats.map(|term| term.lane.size()).max().filter(|_| is_long);
        widest.map_or(0, |size| vectors * self.0.width / size)
    }

    /// What a blocked copy adds for each element of this `size`: a load for each block, and rounds of interleaves.
    pub fn transposing(self, size: usize) -> f64 {
        let (Target { width, costs, .. }, rounds) = (self.0, (BLOCK / size).max(1).ilog2());
        ((width / BLOCK) as f64 * costs.load + f64::from(rounds) * costs.operation) * size as f64
            / *width as f64
    }

    /// Whether a transposition had better load a whole line from each of these many `rows`, which lie `jump` bytes apart.
    /// It must if they push each other out of the cache. It takes fewer loads too, unless the rows that it stores, if
    /// any, are crowded at their `store_pitch`.
    pub fn transposes_lines(self, rows: usize, jump: usize, store_pitch: Option<usize>) -> bool {
        let is_crowded = |stride| rows > self.resident_rows(stride);
        self.0.width == LINE
            && (is_crowded(jump) || (jump.is_multiple_of(LINE) && !store_pitch.is_some_and(is_crowded)))
    }

    /// Whether results are better stored in their own order, and put in the new one by a blocked copy. Stored there at
    /// once, a short run leaves lanes idle, and fetches a line of the second cache for a few bytes.
    pub fn copies_to_reorder(self, Reordering { term_bytes, size, columns, run }: Reordering) -> bool {
        let (costs, lanes) = (self.0.costs, self.0.width / size_of::<f32>());
        let steps = term_bytes.div_ceil(size_of::<f32>()) as f64;
        let products =
            |columns: usize| steps * costs.operation * columns.div_ceil(lanes) as f64 / columns as f64;
        let lines = (run * size).next_multiple_of(LINE) as f64 / run as f64;
        let copy = self.transposing(size) + 2.0 * size as f64 * costs.cached_byte;
        run < columns && products(columns) + copy < products(run) + lines * costs.cached_byte
    }

    /// Whether a blocked copy takes `rows` of equal `parts` apart sooner than a pass for each part would, which reads
    /// a line for a few `bytes`.
    pub fn separates_parts(self, rows: usize, parts: usize, bytes: usize) -> bool {
        let is_unit = bytes.is_power_of_two() && bytes <= BLOCK;
        is_unit && parts >= MANY_PARTS && parts * bytes >= LINE && !self.needs_no_bands(rows * parts * bytes)
    }
}
