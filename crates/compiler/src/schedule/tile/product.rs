//! Tiles for contractions.
//!
//! A register tile is some rows, which share their weights, by some vectors of columns, which share their data.
//! Each step of the sum loads `rows + vectors` operands for `rows × vectors` instructions, so the tile should be
//! large and square, as far as the registers and the nest's remainders allow. The cost model judges every size
//! that fits. With 16 registers it mostly takes 6 × 2 or 4 × 3, and with 32, 6 × 4 or 8 × 3.
//!
//! The loops around the tile then walk the larger operand once, and read the other again from a cache.

use fusenest_kernel::{Permutes, Target};

use super::{Cut, LaneOrder, MatrixTile, RegisterTile, Scheme, Tiling};
use crate::cost::CostModel;
use crate::legalize::{Pairing, Product};
use crate::loops::{Access, Part};

/// The registers that a tile's sums must leave to its operands.
const OPERAND_REGISTERS: usize = 4;

/// A wider tile reads too many streams of weights at once.
const MAX_VECTORS: usize = 8;

/// The matrix registers of sums along each side of a tile. The other four hold the operands.
const MATRICES: usize = 2;

/// A loop of this many rows is as good to tile as any longer one.
const ENOUGH_ROWS: usize = 4;

/// The most taps that a depthwise tile unrolls.
const MAX_TAPS: usize = 49;

/// The units in a depthwise tile whose results finish early. Each tile loads the taps at its ends again.
const SLIDING_UNITS: std::ops::RangeInclusive<usize> = 5..=8;

/// A sum of up to this many steps is unrolled whole.
const WHOLE_STEPS: usize = 9;

/// A longer one is unrolled until its loop has this many products, by at most `MAX_STEPS`.
const LOOP_PRODUCTS: usize = 24;
const MAX_STEPS: usize = 4;

/// Leaving out idle lanes takes a shuffle for each vector. It pays from this many operations after the sum.
const COSTLY_EPILOGUE: usize = 8;

/// The rows and columns of the tile that a broadcast product would have, were its loops not cut.
pub(in crate::schedule) fn preferred_tile(product: Product, part: &Part, costs: CostModel) -> [usize; 2] {
    let shape = product.shape(part);
    if product.is_matrix() {
        return [shape.matrix_rows(product.instruction), product.instruction.n].map(|side| MATRICES * side);
    }
    broadcast_tile(product, [shape.rows, shape.columns], costs)
}

/// The last columns of a depthwise convolution, if they fill so little of a unit that they are better off in a
/// nest of their own, where several rows share one.
pub(super) fn folded_tail(product: Product, columns: usize) -> Option<usize> {
    let order = lane_order(product);
    let tail = columns % order.unit();
    (order.vectors > 2 && columns > tail && (1..=order.unit() / 2).contains(&tail)).then_some(tail)
}

fn lane_order(product: Product) -> LaneOrder {
    LaneOrder {
        lanes: product.instruction.n,
        vectors: if product.pairing == Pairing::Interleaved { product.depth() } else { 1 },
        folds_rows: product.pairing != Pairing::Broadcast,
    }
}

/// The columns are the last loop of `part`.
pub(super) fn tiling(part: &Part, product: Product, costs: CostModel) -> Tiling {
    let Some((_, [data, weights])) = part.body.contraction() else { unreachable!("it is a product") };
    let tiler = Tiler { part, product, costs, data, weights };
    if product.is_matrix() { tiler.on_matrices() } else { tiler.on_vectors() }
}

fn broadcast_tile(product: Product, [height, columns]: [usize; 2], costs: CostModel) -> [usize; 2] {
    let (lanes, sums) = (product.instruction.n, costs.0.registers - OPERAND_REGISTERS);
    let width = columns.div_ceil(lanes);
    let sizes = (1..=height.min(sums))
        .flat_map(|rows| (1..=(sums / rows).min(width).min(MAX_VECTORS)).map(move |vectors| [rows, vectors]));
    let timed = sizes.map(|tile| (costs.register_tiles(product.instruction, [height, width], tile), tile));
    let [rows, vectors] = timed.min_by(|a, b| a.0.total_cmp(&b.0)).map_or([1, 1], |(_, tile)| tile);
    [rows, vectors * lanes]
}

struct Tiler<'a> {
    part: &'a Part,
    product: Product,
    costs: CostModel<'a>,
    data: &'a Access,
    weights: &'a Access,
}

impl Tiler<'_> {
    fn target(&self) -> &Target {
        self.costs.0
    }

    /// The loops that the weights ignore.
    fn row_loops(&self) -> impl DoubleEndedIterator<Item = usize> {
        (0..self.product.columns).filter(|&dim| self.weights.strides[dim] == 0)
    }

    fn on_vectors(&self) -> Tiling {
        let (product, extents) = (self.product, &self.part.extents);
        let rows = self.row_loops().max_by_key(|&dim| (extents[dim].min(ENOUGH_ROWS), dim));
        let size = [rows.map_or(1, |dim| extents[dim]), extents[product.columns]];
        let order = lane_order(product);
        let terms: usize = self.part.body.inner_extents().iter().product();
        let finishes_early = order.vectors > 1 && terms <= MAX_TAPS;
        let [height, width] = match product.pairing {
            Pairing::Broadcast => broadcast_tile(product, size, self.costs),
            _ if finishes_early && rows.is_some() => sliding_tile(order, size),
            _ => self.depthwise_tile(order, size),
        };
        let mut tiles = vec![Cut { dim: product.columns, tile: width }];
        tiles.extend(rows.map(|dim| Cut { dim, tile: height }));
        let tile =
            RegisterTile { product, rows, order, finishes_early, compacts: self.compacts(order, width) };
        Tiling {
            loops: self.loops(&tiles),
            sum_loops: self.sum_loops((height * width).div_ceil(order.lanes)),
            scheme: Scheme::Registers(tile),
        }
    }

    /// A depthwise tile whose sums are all alive at once. It leaves half of the registers to the shared data.
    fn depthwise_tile(&self, order: LaneOrder, [height, columns]: [usize; 2]) -> [usize; 2] {
        let sums = self.target().registers / 2;
        let vectors = if height > 1 { order.vectors.max(2) } else { sums };
        let pitch = order.pitch(columns).next_power_of_two().min(vectors * order.lanes);
        [(sums * order.lanes / pitch).clamp(1, height), vectors * order.lanes]
    }

    fn compacts(&self, order: LaneOrder, width: usize) -> bool {
        let columns = self.part.extents[self.product.columns];
        let is_wasteful = columns <= width && 4 * columns <= 3 * order.pitch(columns);
        let operations = self.part.body.cost() / self.product.instruction.sum.size();
        self.product.pairing == Pairing::Broadcast
            && self.target().permutes != Permutes::WithinBlocks
            && is_wasteful
            && operations >= COSTLY_EPILOGUE
    }

    fn on_matrices(&self) -> Tiling {
        let (product, extents) = (self.product, &self.part.extents);
        let longest = self.row_loops().max_by_key(|&dim| extents[dim]);
        let shape = product.shape(self.part);
        let height =
            longest.map_or(1, |dim| extents[dim].div_ceil(extents[dim].div_ceil(product.instruction.m)));
        let is_short = longest.is_some_and(|dim| extents[dim] == height);
        let second = self.row_loops().rfind(|&dim| is_short && Some(dim) != longest);

        let mut tiles = vec![Cut { dim: product.columns, tile: MATRICES * product.instruction.n }];
        tiles.extend(longest.map(|dim| Cut { dim, tile: MATRICES * height }));
        tiles.extend(second.map(|dim| Cut { dim, tile: MATRICES }));
        let dims = extents.len()..extents.len() + self.part.body.inner_extents().len();
        let depth = shape.matrix_depth(product.instruction, product.depth());
        Tiling {
            loops: self.loops(&tiles),
            sum_loops: dims
                .clone()
                .map(|dim| Cut { dim, tile: if dim + 1 == dims.end { depth } else { 1 } })
                .collect(),
            scheme: Scheme::Matrices(MatrixTile { product, rows: longest, height, second }),
        }
    }

    /// The loops over the results. `tiles` has the columns, and then the rows from the innermost out.
    fn loops(&self, tiles: &[Cut]) -> Vec<Cut> {
        let is_untiled = |&dim: &usize| tiles.iter().all(|cut| cut.dim != dim);
        let untiled = (0..self.part.extents.len()).filter(is_untiled).map(|dim| Cut { dim, tile: 1 });
        let mut loops = Vec::from_iter(untiled.chain(tiles.iter().rev().copied()));
        let first_row = loops.iter().position(|cut| self.row_loops().any(|dim| dim == cut.dim));
        let (Pairing::Broadcast, Some(first_row)) = (self.product.pairing, first_row) else { return loops };

        let ([data, weights], resident) = (self.operand_bytes(), self.costs.resident_operand());
        if weights <= self.costs.resident_weights() || (weights <= resident && data > resident) {
            return loops;
        }
        // The weights are walked once, while the data comes again from the second cache, in blocks if it must.
        loops[first_row..].rotate_right(1);
        if data > resident {
            let Cut { dim, tile } = loops[first_row + 1];
            let block = self.part.extents[dim].div_ceil(data.div_ceil(resident)).next_multiple_of(tile);
            loops.insert(first_row, Cut { dim, tile: block });
        }
        loops
    }

    /// What one matrix of weights multiplies, and its own size.
    fn operand_bytes(&self) -> [usize; 2] {
        let (part, inner) = (self.part, self.part.body.inner_extents());
        let [data, weights] = part.body.factor_lanes().map_or([1; 2], |lanes| lanes.map(|lane| lane.size()));
        let own = |(dim, &extent): (usize, &usize)| if self.weights.strides[dim] == 0 { extent } else { 1 };
        let span = self.data.span(&Vec::from_iter(part.extents.iter().enumerate().map(own)), inner);
        let terms: usize = inner.iter().product();
        [(span.end - span.start) as usize * data, part.extents[self.product.columns] * terms * weights]
    }

    /// The loops of the sum, for a tile of this many vectors. They are unrolled from the inside out.
    fn sum_loops(&self, vectors: usize) -> Vec<Cut> {
        let (depth, is_broadcast) = (self.product.depth(), self.product.pairing == Pairing::Broadcast);
        let mut budget = if is_broadcast { WHOLE_STEPS * depth } else { MAX_TAPS };
        let mut loops = Vec::new();
        for (i, &extent) in self.part.body.inner_extents().iter().enumerate().rev() {
            let tile = match loops.len() {
                _ if extent <= budget => extent,
                0 => depth * (LOOP_PRODUCTS / vectors).clamp(1, MAX_STEPS),
                _ => 1,
            };
            budget /= if loops.is_empty() && is_broadcast { extent.next_multiple_of(depth) } else { extent };
            loops.insert(0, Cut { dim: self.part.extents.len() + i, tile });
        }
        loops
    }
}

/// A depthwise tile that is one unit wide. Only the sums under the window are alive, so registers do not limit its
/// height, and it takes one that leaves no remainder if there is one.
fn sliding_tile(order: LaneOrder, [height, columns]: [usize; 2]) -> [usize; 2] {
    let rows_in_unit = (order.unit() / order.pitch(columns).next_power_of_two()).max(1);
    let sizes = || SLIDING_UNITS.rev().map(|units| units * rows_in_unit);
    let tallest = SLIDING_UNITS.end() * rows_in_unit;
    [sizes().find(|&rows| height.is_multiple_of(rows)).unwrap_or(tallest).min(height), order.unit()]
}
