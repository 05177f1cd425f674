//! Loads whose lanes lie far apart, while a tile's rows lie side by side.
//!
//! Each vector is asked for on its own, as a tree of interleaves over whole blocks. The trees of
//! neighbouring rows share most of their nodes, and so add up to the usual transposition network.

use fusenest_kernel::{Address, BLOCK, Lane, Op, Vector, pick};

use super::assemble::Slot;
use super::points::Points;
use super::{Vectorizer, Vectors};
use crate::loops::Access;

impl Vectorizer<'_> {
    /// In each block, the low or the high halves of two vectors, taking `size` bytes of each in turn.
    pub(super) fn interleave(&mut self, [a, b]: [Vector; 2], size: usize, is_high: bool) -> Vector {
        let byte = |i: usize| {
            i / BLOCK * BLOCK + usize::from(is_high) * BLOCK / 2 + i % BLOCK / (2 * size) * size + i % size
        };
        self.op(Op::Shuffle(
            a,
            b,
            std::array::from_fn(|i| byte(i) as u8 + (i / size % 2) as u8 * pick::SECOND),
        ))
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
        let (size, block) = (lane.size(), BLOCK / lane.size());
        let column = points.common_index(|dim| access.stride(dim) == 1)? % block;
        let offsets = points.offsets(access);
        if (offsets.get(1).copied()?? - offsets[0]?).unsigned_abs() < block as u64 {
            return None;
        }
        let start = |offset: &Option<i64>| offset.map(|at| base.plus((at - column as i64) * size as i64));
        let starts = Vec::from_iter(offsets.iter().map(start));
        Some(starts.chunks(self.lanes(lane)).map(|starts| self.across_blocks(starts, size, column)).collect())
    }

    /// A vector whose lanes are element `index` of the blocks at `starts`. Each element has `size` bytes.
    pub(super) fn across_blocks(&mut self, starts: &[Option<Address>], size: usize, index: usize) -> Vector {
        let (block, start) =
            (BLOCK / size, |lane: usize| starts.get(lane).copied().flatten().map(Slot::Memory));
        let rows = (0..block).map(|row| self.side_by_side(std::array::from_fn(|i| start(i * block + row))));
        let rows = rows.collect();
        self.interleave_all(rows, size, index)
    }
}
