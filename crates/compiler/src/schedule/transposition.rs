//! Finds the maps that are blocked copies: a load jumps along the loop that the lanes run along, and is contiguous
//! along an outer one. A tile then reads a block for each lane, and transposes those in registers.
//!
//! A few elements that stay together count as one *unit*, and the contiguous loop may be two. A pixel shuffle
//! of bytes has both:
//!
//! ```text
//! y[c, h, i, w, j] = x[h, w, c, i, j]      i, j < 2: pairs of bytes, along w, and across c and i
//! ```

use fusenest_kernel::BLOCK;

use super::Split;
use crate::cost::CostModel;
use crate::loops::{Access, Part};

/// Pixels of up to this many channels are taken apart in one pass, by shuffles of whole vectors.
const FEW_CHANNELS: usize = 4;

/// A tile reads this many blocks for each lane. Each unit of those goes to a row of its own.
const BLOCKS_ACROSS: usize = 2;

/// The tiles that follow each other in the inner loop: enough for a prefetcher to pick its streams up, and so few that
/// the lines which they have used half are still in the first cache for the next.
const RUN: usize = 8;

/// Whether lanes that lie `jump` units apart are made by a network of interleaves, given the units in a `block`.
pub(crate) fn takes_a_network(jump: usize, block: usize) -> bool {
    jump >= block || (jump > FEW_CHANNELS && jump >= block / 2)
}

#[derive(Clone, Copy)]
pub(super) struct Transposition {
    /// The loop that the lanes run along.
    pub along: usize,
    /// The elements of a unit, and the bytes of each.
    pub unit: usize,
    pub size: usize,
    /// The loop that goes from a unit to the next in memory, and the one that goes on from its end.
    across: usize,
    further: Option<usize>,
    /// The bytes between the lanes in the source.
    jump: usize,
}

impl Transposition {
    pub fn of(part: &Part) -> Option<Self> {
        if part.extents.is_empty() || part.body.reduction().is_some() || part.body.is_indexed() {
            return None;
        }
        let accesses =
            part.body.terms().iter().filter_map(|term| Some((term.node.access()?, term.lane.size())));
        accesses.into_iter().find_map(|(access, size)| Self::of_access(&part.extents, access, size))
    }

    fn of_access(extents: &[usize], access: &Access, size: usize) -> Option<Self> {
        let last = extents.len() - 1;
        let has_units =
            access.strides[last] == 1 && extents[last].is_power_of_two() && extents[last] * size <= BLOCK;
        let (along, unit) = if has_units { (last.checked_sub(1)?, extents[last]) } else { (last, 1) };
        let (block, jump) = (BLOCK / (unit * size), access.strides[along].unsigned_abs() as usize / unit);
        let moving_by = |units: usize| (0..along).find(|&dim| access.strides[dim] == (units * unit) as i64);
        let across = moving_by(1)?;
        let further = moving_by(extents[across]).filter(|_| extents[across] < block);
        let rows = extents[across] * further.map_or(1, |dim| extents[dim]);
        let separates_channels = jump == rows && (2..=FEW_CHANNELS).contains(&rows);
        let is_worth_it = separates_channels || (takes_a_network(jump, block) && rows >= block / 2);
        let jump = jump * unit * size;
        (is_worth_it && extents[along] >= block).then_some(Self { along, unit, size, across, further, jump })
    }

    /// The loop that goes from one row of a tile's results to the next, and the bytes between those.
    fn down(self, part: &Part) -> (usize, usize) {
        let (dim, size) = (self.further.unwrap_or(self.across), part.body[part.body.root()].lane.size());
        (dim, part.store().strides[dim].unsigned_abs() as usize * size)
    }

    /// Whether a tile reads a whole vector for each lane, and not a few blocks.
    pub fn takes_lines(self, part: &Part, costs: CostModel) -> bool {
        let (rows, (_, pitch)) = (costs.0.width / (self.unit * self.size), self.down(part));
        part.extents[self.across] >= rows && costs.transposes_lines(rows, self.jump, Some(pitch))
    }

    /// The loops of `part`, for this many points in a `group`.
    pub fn loops(self, part: &Part, group: usize, costs: CostModel) -> Vec<Split> {
        let (extents, block) = (&part.extents, BLOCK / (self.unit * self.size));
        let (down, pitch) = self.down(part);
        let is_crowded = BLOCKS_ACROSS * block > 2 * costs.resident_rows(pitch);
        let rows = match self.takes_lines(part, costs) {
            true => costs.0.width / BLOCK * block,
            false if is_crowded => block,
            false => BLOCKS_ACROSS * block,
        };
        let tile = |dim: usize| match dim {
            _ if dim == self.across => rows,
            _ if dim == down => rows / extents[self.across],
            _ if dim == self.along => group / self.unit,
            _ if dim > self.along => self.unit,
            _ => 1,
        };
        let cut = |dim: usize| Split { dim, tile: tile(dim) };
        // Each row on the side whose rows lie further apart is a stream, and the inner loop goes along those.
        let [outer, inner] = if self.jump > pitch { [self.along, down] } else { [down, self.along] }.map(cut);
        let mut loops =
            Vec::from_iter((0..extents.len()).filter(|&dim| dim != down && dim != self.along).map(cut));
        if extents[outer.dim] > outer.tile && extents[inner.dim] > 2 * RUN * inner.tile {
            loops.push(Split { tile: RUN * inner.tile, ..inner });
        }
        loops.extend([outer, inner]);
        loops
    }
}
