//! Chooses tiles by shape. Nothing here can change a result.

use fusenest_kernel::Lane;

use super::Vectorizer;
use super::contract::Contraction;
use super::points::TILED_LOOPS;
use crate::loops::{Part, gcd};

/// Each loop in order, with its extent and its tile.
type Loops = Vec<(usize, (usize, usize))>;

/// The most groups of points in the tile of a map, which bounds the size of its code.
const MAX_GROUPS: usize = 8;

/// The most products that a depthwise tile unrolls.
const MAX_TAPS: usize = 49;

/// A reduction of up to this many steps is unrolled whole.
const WHOLE_STEPS: usize = 9;

/// Weights of this many bytes stay in the first-level cache beside a band of the other operand.
const CACHED_WEIGHTS: usize = 12 << 10;

/// The other operand stays in the second-level cache up to this many bytes.
const CACHED_DATA: usize = 192 << 10;

/// How a contraction's loops are arranged.
pub(super) struct Tiling {
    /// The loop that the lanes run along.
    pub columns: Option<usize>,
    /// A loop that the right operand ignores, so that a tile reuses it.
    pub rows: Option<usize>,
    /// Whether the left operand moves with the lanes too.
    pub is_lanewise: bool,
    pub outer: Loops,
    pub inner: Loops,
}

impl Vectorizer<'_> {
    /// The tile along each shared loop of a map that computes `group` points at a time. Short rows are
    /// flattened until they fill whole groups.
    pub(super) fn map_tile(&self, parts: &[Part], shared: usize, group: usize) -> Vec<usize> {
        let extents = &parts[0].extents;
        let is_indexed = |dim: usize| {
            let mut indices = parts.iter().flat_map(|part| {
                part.body.accesses().flat_map(move |access| {
                    access.indirections.iter().filter_map(|by| part.body[by.index].node.access())
                })
            });
            indices.any(|index| index.strides[dim] != 0)
        };
        // Cheap bodies are unrolled, so that the loop's own instructions do not count.
        let cost = parts
            .iter()
            .map(|part| part.body.cost() * part.extents[shared..].iter().product::<usize>())
            .sum::<usize>();
        let has_reduction = parts[0].body.reduction().is_some();
        let unroll = |points: usize| {
            if has_reduction { 1 } else { (16 * self.target.width / cost.saturating_mul(points)).clamp(1, 4) }
        };
        let mut tile = vec![1; shared];
        let mut rows: Vec<usize> = parts.iter().map(|part| part.extents[shared..].iter().product()).collect();
        let limit = if has_reduction { group } else { MAX_GROUPS * group };
        for dim in (0..shared)
            .rev()
            .take(TILED_LOOPS - 2 + usize::from(parts.len() == 1))
            .take_while(|&dim| !is_indexed(dim))
        {
            let (inner, widest) = (tile.iter().product::<usize>(), rows.iter().copied().max().unwrap_or(1));
            let whole_groups = rows.iter().map(|&row| group / gcd(row, group)).max().unwrap_or(1);
            // If whole groups would make the tile too large, whole vectors of words must do.
            let fitting = std::iter::successors(Some(whole_groups), |&n| (n > 1).then_some(n / 2))
                .find(|n| n * widest <= limit);
            let wanted = if has_reduction { (limit / widest).max(1) } else { fitting.unwrap_or(1) };
            if extents[dim] * widest > (3 * group).min(limit) || dim == 0 {
                tile[dim] = (wanted * unroll(wanted * inner)).min(extents[dim]);
                break;
            }
            tile[dim] = extents[dim];
            rows.iter_mut().for_each(|row| *row *= extents[dim]);
        }
        tile
    }

    pub(super) fn tiling(&self, contraction: &Contraction) -> Tiling {
        let (part, [(left, _), (right, weight)]) = (contraction.part, contraction.operands);
        let (extents, dims) = (&part.extents, 0..part.extents.len());
        let lanes = self.lanes(Lane::I32);
        let columns = dims.clone().filter(|&dim| right.strides[dim] != 0).max_by_key(|&dim| {
            let is_cheap = left.strides[dim] == 0 || left.strides[dim] == 1;
            (is_cheap, extents[dim].min(lanes), dim)
        });
        let columns = columns.or(dims.clone().last());
        let rows = dims.clone().filter(|&dim| right.strides[dim] == 0 && Some(dim) != columns);
        let rows = rows.max_by_key(|&dim| (extents[dim].min(4), dim));
        let is_lanewise = columns.is_some_and(|dim| left.strides[dim] != 0) && contraction.factor != Lane::I8;
        let [height, width] = [rows, columns].map(|dim| dim.map_or(1, |dim| extents[dim]));
        let (tile_rows, tile_vectors) = match is_lanewise {
            true => self.lanewise_tile(height, width),
            false => self.product_tile(contraction, height, width.div_ceil(lanes)),
        };

        let cut = |dim: usize| {
            let tile = if Some(dim) == columns {
                tile_vectors * lanes
            } else if Some(dim) == rows {
                tile_rows
            } else {
                1
            };
            (dim, (extents[dim], tile))
        };
        let mut order: Vec<_> =
            dims.filter(|&dim| Some(dim) != columns && Some(dim) != rows).chain(rows).collect();
        // The larger operand is walked once, by the outer loops; the other is read again from the cache.
        let depth: usize = part.body.inner_extents().iter().product();
        let weights = width * depth * contraction.factor.size().max(weight.size());
        let span = left.span(extents, part.body.inner_extents());
        let data = (span.end - span.start) as usize * contraction.operands[0].1.size();
        let is_outermost =
            !is_lanewise && weights > CACHED_WEIGHTS && (data <= CACHED_DATA || weights > data);
        let position =
            if is_outermost { order.iter().position(|&dim| right.strides[dim] == 0) } else { None };
        order.splice(position.unwrap_or(order.len())..position.unwrap_or(order.len()), columns);

        let steps = (24 / (tile_rows * tile_vectors)).clamp(1, 4);
        let mut budget = if is_lanewise { MAX_TAPS } else { WHOLE_STEPS * contraction.depth() };
        let mut inner: Loops = Vec::new();
        for (i, &extent) in part.body.inner_extents().iter().enumerate().rev() {
            let tile = match extent <= budget {
                true => extent,
                false if inner.is_empty() => steps * contraction.depth(),
                false => 1,
            };
            inner.insert(0, (extents.len() + i, (extent, tile)));
            budget /= extent.next_multiple_of(if inner.len() == 1 && !is_lanewise {
                contraction.depth()
            } else {
                1
            });
        }
        Tiling { columns, rows, is_lanewise, outer: order.into_iter().map(cut).collect(), inner }
    }

    /// The rows and vectors of a depthwise tile. It leaves half the registers to the shared inputs.
    fn lanewise_tile(&self, height: usize, width: usize) -> (usize, usize) {
        let (lanes, sums) = (self.lanes(Lane::I32), self.target.registers / 2);
        let vectors = if height > 1 { 2 } else { sums };
        let rows = if width < lanes {
            sums * lanes / width.next_power_of_two()
        } else {
            sums / vectors.min(width.div_ceil(lanes))
        };
        (rows.min(height), vectors)
    }

    /// The rows and vectors of the tile that takes the fewest cycles for a whole matrix product.
    fn product_tile(&self, contraction: &Contraction, height: usize, vectors: usize) -> (usize, usize) {
        let sums = self.target.registers * 3 / 4;
        let latency = if contraction.factor == Lane::F32 { 4.0 } else { 1.0 };
        // Two multiplications or two loads fit in a cycle.
        let step = |rows: usize, vectors: usize| {
            let reloads = (rows * vectors + vectors + 2).saturating_sub(self.target.registers) * (rows - 1);
            let (multiplies, loads) = ((rows * vectors) as f64, (rows + vectors + reloads) as f64);
            (multiplies.max(loads) / 2.0).max(latency) + 0.08 * loads + 0.25
        };
        let pieces = |extent: usize, tile: usize| {
            [(extent / tile, tile), (1, extent % tile)].into_iter().filter(|&(n, size)| n * size > 0)
        };
        let cycles = |&(rows, columns): &(usize, usize)| {
            let tiles = pieces(height, rows).flat_map(|(m, rows)| {
                pieces(vectors, columns).map(move |(n, columns)| (m * n, rows, columns))
            });
            // Each kind of tile is more code to compile and to fetch.
            let (kinds, cycles) = tiles.fold((0.0, 0.0), |(kinds, sum), (n, rows, columns)| {
                (kinds + 1.0, sum + n as f64 * step(rows, columns))
            });
            // Rows of an odd number of vectors narrow into short stores.
            cycles * (1.0 + 0.01 * kinds + if columns % 2 == 1 && columns < vectors { 0.04 } else { 0.0 })
        };
        let candidates = (1..=height.min(sums))
            .flat_map(|rows| (1..=(sums / rows).min(vectors).min(8)).map(move |columns| (rows, columns)));
        candidates.min_by(|a, b| cycles(a).total_cmp(&cycles(b))).unwrap_or((1, 1))
    }
}
