//! Loads whose lanes lie far apart, while a tile's rows lie side by side.
//!
//! Each vector is asked for on its own, as a tree of interleaves over whole blocks. The trees of
//! neighbouring rows share most of their nodes, and so add up to the usual transposition network.

use fusenest_kernel::{Address, BLOCK, Lane, Op, Vector, pick};

use super::assemble::Slot;
use super::points::Points;
use super::{Vectorizer, Vectors};
use crate::loops::{Access, Part};

/// The loop along which some load of a map is contiguous although its innermost loop jumps, and the
/// tile that reads enough of a cache line along it.
pub(super) fn across(part: &Part) -> Option<(usize, usize)> {
    let last = part
        .extents
        .len()
        .checked_sub(1)
        .filter(|_| part.body.reduction().is_none() && !part.body.is_indexed())?;
    part.body.terms().iter().find_map(|term| {
        let (access, block) = (term.node.access()?, BLOCK / term.lane.size());
        let dim = (0..last).find(|&dim| access.strides[dim] == 1 && part.extents[dim] >= block / 2)?;
        let jumps = access.strides[last].unsigned_abs() as usize >= block && part.extents[last] >= block;
        jumps.then_some((dim, (4 * block).min(2 * BLOCK)))
    })
}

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
        let lanes = self.lanes(lane);
        let vector = |offsets: &[Option<i64>]| {
            let start = |lane: usize| {
                let offset = offsets.get(lane).copied().flatten()?;
                Some(Slot::Memory(base.plus((offset - column as i64) * size as i64)))
            };
            let mut rows: Vectors = (0..block)
                .map(|row| self.side_by_side(std::array::from_fn(|i| start(i * block + row))))
                .collect();
            while rows.len() > 1 {
                let (unit, is_high) = (BLOCK / rows.len(), column & (rows.len() / 2) != 0);
                rows =
                    rows.chunks(2).map(|pair| self.interleave([pair[0], pair[1]], unit, is_high)).collect();
            }
            rows[0]
        };
        Some(offsets.chunks(lanes).map(vector).collect())
    }
}
