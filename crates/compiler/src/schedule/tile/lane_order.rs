//! Which result each lane of a register tile's sums belongs to.
//!
//! A matrix product has them in order, each row filled up to whole vectors. A depthwise convolution interleaves
//! the vectors of several taps, and that works within blocks, low halves first. So with two terms in each of 8
//! lanes, the channels 0 to 15 come out as
//!
//! ```text
//! first vector    0 1 2 3    8  9 10 11
//! second vector   4 5 6 7   12 13 14 15
//! ```
//!
//! They stay so: constants are packed in any order, and narrowing, which also works within blocks, undoes it.

use fusenest_kernel::BLOCK;

/// The sums in a block.
const BLOCK_LANES: usize = BLOCK / size_of::<i32>();

/// A result within a register tile.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Position {
    pub row: usize,
    pub column: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct LaneOrder {
    /// The sums in a vector.
    pub lanes: usize,
    /// The vectors of sums that one interleaving feeds, which make a unit.
    pub vectors: usize,
    /// Whether narrow rows may share a vector, because each lane has data of its own.
    pub folds_rows: bool,
}

impl LaneOrder {
    pub fn unit(self) -> usize {
        self.lanes * self.vectors
    }

    /// The lanes that each row takes.
    pub fn pitch(self, columns: usize) -> usize {
        match columns {
            _ if self.folds_rows && columns < self.lanes.max(self.shortest_load()) => columns,
            _ if self.vectors > 2 && columns < self.unit() => columns.next_power_of_two(),
            _ if self.vectors > 2 => columns.next_multiple_of(self.unit()),
            _ => columns.next_multiple_of(self.lanes),
        }
    }

    /// The narrowest row of bytes that is worth a load of its own.
    fn shortest_load(self) -> usize {
        if self.vectors > 2 { BLOCK } else { 0 }
    }

    /// The results of a tile as the data lies in its vectors, before any interleaving. Lanes without one are `idle`.
    ///
    /// Rows of a block or more that share a unit lie far apart, like 0 and 4, so that the next unit has the rows
    /// after them, 1 and 5, and uses most of the same taps.
    pub fn loaded<T: Copy>(self, rows: usize, columns: usize, idle: T, at: impl Fn(Position) -> T) -> Vec<T> {
        let pitch = self.pitch(columns);
        let folded = if self.vectors > 2 && pitch >= BLOCK { (self.unit() / pitch).max(1) } else { 1 };
        let units = rows.div_ceil(folded);
        let mut lanes = vec![idle; (units * folded * pitch).next_multiple_of(self.unit())];
        for row in 0..rows {
            let own = &mut lanes[(row % units * folded + row / units) * pitch..][..columns];
            own.iter_mut().enumerate().for_each(|(column, lane)| *lane = at(Position { row, column }));
        }
        lanes
    }

    /// The lane of [`loaded`](Self::loaded) that each lane of the sums comes from.
    pub fn source(self, lane: usize) -> usize {
        // All of these sizes are powers of two, and a tile has many lanes to divide.
        let (within, own) = (lane & (self.unit() - 1), lane & (self.lanes - 1));
        let (vector, block, word) = (within >> self.lanes.ilog2(), own / BLOCK_LANES, own % BLOCK_LANES);
        lane - within + (block * self.vectors + vector) * BLOCK_LANES + word
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn interleaving_takes_the_low_half_of_each_block_first() {
        let order = LaneOrder { lanes: 8, vectors: 2, folds_rows: true };
        let sources = Vec::from_iter((0..16).map(|lane| order.source(lane)));
        assert_eq!(sources, [0, 1, 2, 3, 8, 9, 10, 11, 4, 5, 6, 7, 12, 13, 14, 15]);
    }

    #[test]
    fn every_result_has_one_lane() {
        for (lanes, vectors) in
            [4, 8, 16].into_iter().flat_map(|lanes| [1, 2, 4].map(|vectors| (lanes, vectors)))
        {
            let order = LaneOrder { lanes, vectors, folds_rows: true };
            for (rows, columns) in (1..10).flat_map(|rows| (1..70).map(move |columns| (rows, columns))) {
                let loaded = order.loaded(rows, columns, None, Some);
                let sums = (0..loaded.len()).filter_map(|lane| loaded[order.source(lane)]);
                let mut results = Vec::from_iter(sums.map(|at| at.row * columns + at.column));
                results.sort_unstable();
                assert_eq!(results, Vec::from_iter(0..rows * columns), "{order:?}");
            }
        }
    }
}
