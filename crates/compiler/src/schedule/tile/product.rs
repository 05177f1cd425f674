//! The loops of a contraction around its register tile. They walk the larger operand once, and read the other again
//! from a cache.

use fusenest_kernel::{BLOCK, Broadcast, Permutes, Target};

use super::{LaneOrder, MatrixTile, RegisterTile, Scheme, Split, Tiling};
use crate::cost::{CostModel, TileWork};
use crate::legalize::{Pairing, Product};
use crate::loops::{Access, Part};
use crate::schedule::tile_size::{MATRICES, TileSize, WHOLE_STEPS, broadcast_tile, epilogue_operations};

/// A loop of this many rows is as good to tile as any longer one.
const ENOUGH_ROWS: usize = 4;

/// The most taps that a depthwise tile unrolls.
const MAX_TAPS: usize = 49;

/// The most units in a depthwise tile whose results finish early. Beyond that its halo hardly counts.
const MAX_SLIDING_UNITS: usize = 8;

/// A longer one is unrolled until its loop has this many products, by at most `MAX_STEPS`.
const LOOP_PRODUCTS: usize = 24;
const MAX_STEPS: usize = 4;

/// Leaving out idle lanes takes a shuffle for each vector. It pays from this many operations after the sum.
const COSTLY_EPILOGUE: usize = 8;

/// The bytes that a core reads while it waits for memory, with room to spare.
const LEAST_LOOKAHEAD: usize = 4096;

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
        let size = TileSize { rows: rows.map_or(1, |dim| extents[dim]), columns: extents[product.columns] };
        let order = lane_order(product);
        let terms: usize = self.part.body.inner_extents().iter().product();
        let finishes_early = order.vectors > 1 && terms <= MAX_TAPS;
        let TileSize { rows: height, columns: width } = match product.pairing {
            Pairing::Broadcast | Pairing::AlongSum { .. } => {
                broadcast_tile(self.part, product, size.rows, self.costs)
            }
            _ if finishes_early && rows.is_some() => self.sliding_tile(order, size),
            _ => self.depthwise_tile(order, size),
        };
        let mut tiles = vec![Split { dim: product.columns, tile: width }];
        tiles.extend(rows.map(|dim| Split { dim, tile: height }));
        let loops = self.loops(&tiles);
        let (compacts, lookahead) = (self.compacts(order, width), self.lookahead(width, &loops));
        let tile = RegisterTile { product, rows, order, finishes_early, compacts, lookahead };
        let pitch =
            self.weights.strides[product.columns].unsigned_abs() as usize * product.instruction.right.size();
        let by_lines = product.transposes_weights && self.costs.transposes_lines(order.lanes, pitch, None);
        let sum_loops = self.sum_loops((height * width).div_ceil(order.lanes), by_lines);
        Tiling { loops, sum_loops, scheme: Scheme::Registers(tile), by_lines }
    }

    /// A depthwise tile that is one unit wide. Only the sums under the window are alive, so it is the size of its code
    /// that limits its height, and not the registers.
    fn sliding_tile(&self, order: LaneOrder, TileSize { rows: height, columns }: TileSize) -> TileSize {
        let (shape, depth) = (self.product.shape(self.part), self.product.depth());
        let rows_in_unit = (order.unit() / order.pitch(columns).next_power_of_two()).max(1);
        let work = TileWork {
            rows: height.div_ceil(rows_in_unit),
            vectors: order.vectors,
            panel_bytes: 0,
            repeats: shape.results / columns / height * columns.div_ceil(order.unit()),
            instructions: (shape.runs * shape.run).div_ceil(depth)
                + epilogue_operations(self.part, self.product),
            decoding: 0,
        };
        // Each column of taps is a load for each run, and the shuffles that interleave those.
        let halo = (shape.run - 1) * shape.runs * (1 + depth.ilog2() as usize);
        let cycles = |&units: &usize| self.costs.sliding_tiles(work, units, halo);
        // The epilogue narrows four vectors at a time, so a tile has a multiple of that.
        let heights = (1..=MAX_SLIDING_UNITS)
            .filter(|units| (units * order.vectors).is_multiple_of(4) || *units == work.rows);
        let units = heights.min_by(|a, b| cycles(a).total_cmp(&cycles(b))).unwrap_or(1);
        TileSize { rows: (units * rows_in_unit).min(height), columns: order.unit() }
    }

    /// A depthwise tile whose sums are all alive at once. It leaves half of the registers to the shared data.
    fn depthwise_tile(&self, order: LaneOrder, TileSize { rows: height, columns }: TileSize) -> TileSize {
        let sums = self.target().registers / 2;
        let vectors = if height > 1 { order.vectors.max(2) } else { sums };
        let pitch = order.pitch(columns).next_power_of_two().min(vectors * order.lanes);
        TileSize { rows: (sums * order.lanes / pitch).clamp(1, height), columns: vectors * order.lanes }
    }

    fn compacts(&self, order: LaneOrder, width: usize) -> bool {
        let columns = self.part.extents[self.product.columns];
        let is_wasteful = columns <= width && 4 * columns <= 3 * order.pitch(columns);
        self.product.pairing == Pairing::Broadcast
            && self.target().permutes != Permutes::WithinBlocks
            && is_wasteful
            && epilogue_operations(self.part, self.product) >= COSTLY_EPILOGUE
    }

    /// How far ahead the weights are prefetched, where the processor's own prefetcher falls short. Transposed ones come
    /// in more short streams than it follows, unpacking keeps it from reading far ahead, and it rests while further rows
    /// use what the first have fetched.
    fn lookahead(&self, width: usize, loops: &[Split]) -> Option<usize> {
        let (product, extents) = (self.product, &self.part.extents);
        let terms: usize = self.part.body.inner_extents().iter().product();
        let stride = usize::try_from(self.weights.strides[product.columns]).ok()?;
        let rows: usize = self.row_loops().map(|dim| extents[dim]).product();
        let mut outer_loops = loops.iter().take_while(|cut| cut.dim != product.columns);
        let is_walked_once = outer_loops.all(|cut| self.weights.strides[cut.dim] != 0);
        let size = self.part.body.factor_lanes()?[1].size();
        let unpacks = product.field_bits.is_some() || size < product.lanes()[1].size();
        let pays = match product.pairing {
            _ if product.transposes_weights => stride == terms,
            Pairing::Broadcast if product.has_cold_weights && is_walked_once => {
                self.costs.prefetches_for(rows, self.operand_bytes()[1], unpacks)
            }
            _ => false,
        };
        (pays && self.target().prefetches).then_some((width * stride * size).max(LEAST_LOOKAHEAD))
    }

    fn on_matrices(&self) -> Tiling {
        let (product, extents) = (self.product, &self.part.extents);
        let longest = self.row_loops().max_by_key(|&dim| extents[dim]);
        let shape = product.shape(self.part);
        let height =
            longest.map_or(1, |dim| extents[dim].div_ceil(extents[dim].div_ceil(product.instruction.m)));
        let is_short = longest.is_some_and(|dim| extents[dim] == height);
        let second = self.row_loops().rfind(|&dim| is_short && Some(dim) != longest);

        let mut tiles = vec![Split { dim: product.columns, tile: MATRICES * product.instruction.n }];
        tiles.extend(longest.map(|dim| Split { dim, tile: MATRICES * height }));
        tiles.extend(second.map(|dim| Split { dim, tile: MATRICES }));
        let dims = extents.len()..extents.len() + self.part.body.inner_extents().len();
        let depth = shape.matrix_depth(product.instruction, product.depth());
        Tiling {
            loops: self.loops(&tiles),
            sum_loops: dims
                .clone()
                .map(|dim| Split { dim, tile: if dim + 1 == dims.end { depth } else { 1 } })
                .collect(),
            scheme: Scheme::Matrices(MatrixTile { product, rows: longest, height, second }),
            by_lines: false,
        }
    }

    /// The loops over the results. `tiles` has the columns, and then the rows from the innermost out.
    fn loops(&self, tiles: &[Split]) -> Vec<Split> {
        let is_untiled = |&dim: &usize| tiles.iter().all(|cut| cut.dim != dim);
        let untiled = (0..self.part.extents.len()).filter(is_untiled).map(|dim| Split { dim, tile: 1 });
        let mut loops = Vec::from_iter(untiled.chain(tiles.iter().rev().copied()));
        let first_row = loops.iter().position(|cut| self.row_loops().any(|dim| dim == cut.dim));
        let (Pairing::Broadcast | Pairing::AlongSum { .. }, Some(first_row)) =
            (self.product.pairing, first_row)
        else {
            return loops;
        };

        let ([data, weights], resident) = (self.operand_bytes(), self.costs.resident_operand());
        if weights <= self.costs.resident_weights() || (weights <= resident && data > resident) {
            return loops;
        }
        // The weights are walked once, while the data comes again from a cache. If that is the larger, it goes in blocks.
        loops[first_row..].rotate_right(1);
        if data > resident.max(weights) {
            let Split { dim, tile } = loops[first_row + 1];
            let block = self.part.extents[dim].div_ceil(data.div_ceil(resident)).next_multiple_of(tile);
            loops.insert(first_row, Split { dim, tile: block });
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
    fn sum_loops(&self, vectors: usize, by_lines: bool) -> Vec<Split> {
        let (depth, is_broadcast) = (self.product.depth(), self.product.pairing == Pairing::Broadcast);
        let (instruction, unit) = (self.product.instruction, self.product.unit());
        let takes_blocks =
            self.product.transposes_weights || (is_broadcast && instruction.broadcast == Broadcast::Lane);
        let mut budget = if is_broadcast { WHOLE_STEPS * depth } else { MAX_TAPS };
        let mut loops = Vec::new();
        for (i, &extent) in self.part.body.inner_extents().iter().enumerate().rev() {
            let tile = match (loops.len(), self.product.pairing) {
                (0, Pairing::AlongSum { vectors }) => vectors * instruction.n * depth,
                (1.., _) if self.product.is_along_sum() || self.part.body.scales_runs() => 1,
                _ if extent <= budget => extent,
                (0, _) if by_lines => instruction.n,
                (0, _) if takes_blocks => (BLOCK / instruction.left.size()).next_multiple_of(unit),
                (0, _) => (depth * (LOOP_PRODUCTS / vectors).clamp(1, MAX_STEPS)).next_multiple_of(unit),
                _ => 1,
            };
            budget /= if loops.is_empty() && is_broadcast { extent.next_multiple_of(depth) } else { extent };
            loops.insert(0, Split { dim: self.part.extents.len() + i, tile });
        }
        loops
    }
}
