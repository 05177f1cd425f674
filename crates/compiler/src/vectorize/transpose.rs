//! Loads whose lanes lie far apart, while a tile's rows lie side by side.
//!
//! Each vector is asked for on its own, as a tree of interleaves over whole blocks. The trees of
//! neighbouring rows share most of their nodes, and so add up to the usual transposition network.

use std::sync::LazyLock;

use fusenest_kernel::{Address, BLOCK, Bytes, Lane, Load, MAX_WIDTH, Op, Vector, pick};

use super::assemble::Slot;
use super::points::Points;
use super::{Vectorizer, Vectors};
use crate::loops::Access;
use crate::schedule::{Scheme, takes_a_network};

impl Vectorizer<'_> {
    /// In each block, the low or the high halves of two vectors, taking `size` bytes of each in turn.
    pub(super) fn interleave(&mut self, [a, b]: [Vector; 2], size: usize, is_high: bool) -> Vector {
        static MASKS: LazyLock<[[Bytes; 2]; 4]> = LazyLock::new(|| {
            [1, 2, 4, 8].map(|size| {
                let byte = |i: usize| i / BLOCK * BLOCK + i % BLOCK / (2 * size) * size + i % size;
                [0, BLOCK / 2].map(|half| {
                    std::array::from_fn(|i| (half + byte(i)) as u8 + (i / size % 2) as u8 * pick::SECOND)
                })
            })
        });
        self.builder.shuffle(a, b, MASKS[size.ilog2() as usize][usize::from(is_high)])
    }

    /// Vector number `index` of those that have, in each block, `size` bytes of each of the `rows` in turn.
    pub(super) fn interleave_all(&mut self, mut rows: Vectors, mut size: usize, index: usize) -> Vector {
        while rows.len() > 1 {
            let is_high = index & (rows.len() / 2) != 0;
            rows = rows.chunks(2).map(|pair| self.interleave([pair[0], pair[1]], size, is_high)).collect();
            size *= 2;
        }
        rows[0]
    }

    /// What `access` has at `points`, if those are part of one row of a tile across it.
    pub(super) fn transposed(
        &mut self,
        base: Address,
        access: &Access,
        lane: Lane,
        points: &Points,
    ) -> Option<Vectors> {
        let unit = match self.nest.tiling.scheme {
            Scheme::Transposing { unit, .. } if access.strides.last() == Some(&1) => unit,
            _ => 1,
        };
        let (size, loaded) = (unit * lane.size(), self.transposed_bytes() / lane.size());
        points.common_indices().find(|&(dim, _)| access.stride(dim) == unit as i64 && size <= BLOCK)?;
        let offsets = Vec::from_iter(points.offsets(access));
        let jump = (offsets.get(unit).copied()?? - offsets[0]?).abs();
        // How far the row lies from the tile's first, within what is loaded for both.
        let moves = points.common_indices().map(|(dim, index)| (access.stride(dim), index));
        let moves = moves.filter(|&(stride, _)| (1..jump).contains(&stride) && stride % unit as i64 == 0);
        let column = moves.map(|(stride, index)| stride * index).sum::<i64>() % loaded as i64;
        if !takes_a_network(jump as usize / unit, BLOCK / size) {
            return None;
        }
        let start = |offset: &Option<i64>| offset.map(|at| base.plus((at - column) * lane.size() as i64));
        let starts = Vec::from_iter(offsets.iter().step_by(unit).map(start));
        let vectors = starts.chunks(self.target.width / size);
        Some(vectors.map(|starts| self.across(starts, size, column as usize / unit)).collect())
    }

    /// What a load that transposes takes for each lane.
    pub(super) fn transposed_bytes(&self) -> usize {
        if self.nest.tiling.by_lines { self.target.width } else { BLOCK }
    }

    /// A vector whose lanes are element `index` of that much at each of the `starts`. Each element has `size` bytes.
    pub(super) fn across(&mut self, starts: &[Option<Address>], size: usize, index: usize) -> Vector {
        let block = BLOCK / size;
        let row = |row: usize| {
            let starts = std::array::from_fn(|i| starts.get(i * block + row).copied().flatten());
            match self.nest.tiling.by_lines {
                true => self.block_of_lines(starts, index / block),
                false => self.side_by_side(starts.map(|start| start.map(Slot::Memory))),
            }
        };
        let rows = (0..block).map(row).collect();
        self.interleave_all(rows, size, index % block)
    }

    /// Block `index` of each of the vectors at `starts`. Those for every index are made at once, so that no line is loaded
    /// again. Each round takes the even blocks of two vectors, and then the odd ones.
    fn block_of_lines(&mut self, starts: [Option<Address>; MAX_WIDTH / BLOCK], index: usize) -> Vector {
        static MASKS: LazyLock<[Bytes; 2]> = LazyLock::new(|| {
            [0, BLOCK].map(|skip| std::array::from_fn(|i| (i / BLOCK * 2 * BLOCK + skip + i % BLOCK) as u8))
        });
        debug_assert_eq!(self.target.width, MAX_WIDTH, "only the widest vectors hold a line");
        let masks = MASKS.map(|mask| self.builder.pattern(mask));
        let mut lines = starts.map(|start| match start {
            Some(start) => self.op(Op::Load(Load::Whole, start)),
            None => self.splat(Lane::I8, 0),
        });
        for _ in 0..lines.len().ilog2() {
            lines = std::array::from_fn(|i| {
                self.op(Op::Shuffle(lines[i % 2 * 2], lines[i % 2 * 2 + 1], masks[i / 2]))
            });
        }
        lines[index]
    }
}
