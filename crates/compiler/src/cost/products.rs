//! The choice of a product instruction, and of a register tile.

use fusenest_kernel::ProductInstruction;

use super::CostModel;
use crate::loops::Cut;

/// The branch and the pointer updates that end each iteration of a loop.
const LOOP_CYCLES: f64 = 0.25;

/// Beside its sums and one vector of weights for each column, a register tile holds the broadcast data and
/// one product.
const TILE_TEMPORARIES: usize = 2;

/// Each instruction of a kernel comes from a distant cache at least once, and has to be compiled.
const CYCLES_TO_FETCH_AN_INSTRUCTION: f64 = 1.5;

/// Rows of an odd number of vectors narrow into short stores, which adds about this share.
const ODD_TILE_SHARE: f64 = 0.04;

/// Clearing a matrix of sums, storing it, and loading it again as vectors.
const MATRIX_ROUND_TRIP_CYCLES: f64 = 48.0;

/// Configuring the matrix registers and releasing them, and the call of the separate epilogue.
const MATRIX_SETUP_CYCLES: f64 = 300.0;

/// The operations that join the lanes of one sum, when many rows share the shuffles.
const HORIZONTAL_SUM_OPERATIONS: f64 = 4.0;

/// The time that those take at the end of a register tile, where little overlaps with them.
const HORIZONTAL_SUM_CYCLES: f64 = 4.0;

/// The sizes of a sum of products, as one instruction would take it.
#[derive(Clone, Copy)]
pub(crate) struct ProductShape {
    pub results: usize,
    /// The results that lie side by side, and share their data.
    pub columns: usize,
    /// The most results that share their weights and lie at one distance from each other.
    pub rows: usize,
    /// The sum is this many runs of `run` terms. An instruction takes its terms from one run.
    pub runs: usize,
    pub run: usize,
}

impl ProductShape {
    /// The rows of a matrix register: as many as split `rows` evenly.
    pub fn matrix_rows(self, instruction: &ProductInstruction) -> usize {
        self.rows.div_ceil(self.rows.div_ceil(instruction.m))
    }

    /// The terms in a row of a matrix register. They divide the run, so that the weights lie as they do for
    /// vectors, in groups of `group` terms.
    pub fn matrix_depth(self, instruction: &ProductInstruction, group: usize) -> usize {
        let groups = self.run.div_ceil(group);
        group * (1..=instruction.k / group).rfind(|&count| groups.is_multiple_of(count)).unwrap_or(1)
    }
}

/// The sums that are to be cut into register tiles.
#[derive(Clone, Copy)]
pub(crate) struct TileWork {
    pub rows: usize,
    pub vectors: usize,
    /// How often the code of one step runs over all of them.
    pub repeats: usize,
    /// The weights that each vector of sums reads.
    pub panel_bytes: usize,
    /// The code that each vector of sums takes, its epilogue included.
    pub instructions: usize,
    /// The operations that make each vector of weights of what is loaded.
    pub decoding: usize,
}

impl CostModel<'_> {
    /// The products of one result, on vectors.
    pub fn vector_products(self, instruction: &ProductInstruction, shape: ProductShape) -> f64 {
        (shape.runs * shape.run.div_ceil(instruction.k)) as f64 * instruction.cycles / instruction.n as f64
    }

    /// The same with the lanes along the sum. Few results share a load, and the lanes are added up at the end.
    pub fn products_along_sum(self, instruction: &ProductInstruction, shape: ProductShape) -> f64 {
        let steps = (shape.runs * shape.run.div_ceil(instruction.n * instruction.k)) as f64;
        steps * (instruction.cycles + self.0.costs.load) + HORIZONTAL_SUM_CYCLES
    }

    /// One result's share in the lanes past the last column, if its own take these `cycles`.
    pub fn idle_lanes(self, instruction: &ProductInstruction, shape: ProductShape, cycles: f64) -> f64 {
        cycles * (shape.columns.next_multiple_of(instruction.n) - shape.columns) as f64 / shape.columns as f64
    }

    /// That share on vectors, and the time that so few sums wait for the step before.
    pub fn waiting(self, instruction: &ProductInstruction, shape: ProductShape) -> f64 {
        let busy = (shape.rows * shape.columns.div_ceil(instruction.n)) as f64 * instruction.cycles;
        let products = self.vector_products(instruction, shape);
        (products + self.idle_lanes(instruction, shape, products)) * (instruction.latency / busy).max(1.0)
            - products
    }

    /// One result's share in picking each lane's terms out of the vectors that they lie in.
    pub fn gathering(self, instruction: &ProductInstruction, shape: ProductShape) -> f64 {
        let steps = shape.run.div_ceil(instruction.k);
        (shape.runs * steps * steps.min(instruction.n)) as f64 * self.0.costs.load / instruction.n as f64
    }

    /// The products of one result on matrix registers, whose rows are `depth` terms long.
    pub fn matrix_products(self, instruction: &ProductInstruction, shape: ProductShape, depth: usize) -> f64 {
        let steps = (shape.runs * shape.run.div_ceil(depth)) as f64;
        let sums = (shape.matrix_rows(instruction) * instruction.n) as f64;
        (steps * instruction.cycles + MATRIX_ROUND_TRIP_CYCLES) / sums
            + MATRIX_SETUP_CYCLES / shape.results as f64
    }

    /// One result's share in widening its row of data.
    pub fn widening(self, instruction: &ProductInstruction, shape: ProductShape) -> f64 {
        let vectors = (shape.runs * shape.run * instruction.left.size()) as f64 / self.0.width as f64;
        vectors * (self.0.costs.load + self.0.costs.operation) / shape.columns as f64
    }

    /// One result's share in adding up its row of data, which a zero point of the weights calls for.
    pub fn row_sums(self, instruction: &ProductInstruction, shape: ProductShape) -> f64 {
        let widen_and_add = 2 * shape.runs * shape.run.div_ceil(instruction.n);
        (widen_and_add as f64 + HORIZONTAL_SUM_OPERATIONS) * self.0.costs.operation / shape.columns as f64
    }

    /// The products of `work` in register tiles of `rows × vectors`, and fetching their code. What is left over along
    /// either side makes tiles of other sizes, each with code of its own.
    pub fn register_tiles(
        self,
        instruction: &ProductInstruction,
        work: TileWork,
        [rows, vectors]: [usize; 2],
    ) -> f64 {
        // Panels that outgrow the first cache come from the second for each tile, however few rows that has.
        let fetch = |vectors: usize| match vectors.saturating_mul(work.panel_bytes) > self.0.caches.first {
            true => (vectors * self.0.width) as f64 * self.0.costs.cached_byte,
            false => 0.0,
        };
        let (mut step, mut code) = (0.0, 0);
        for Cut { count: down, size: rows, .. } in Cut::covering(work.rows, rows) {
            for Cut { count: across, size: vectors, .. } in Cut::covering(work.vectors, vectors) {
                step += (down * across) as f64
                    * (self.register_tile(instruction, rows, vectors).max(fetch(vectors))
                        + (vectors * work.decoding) as f64 * self.0.costs.operation);
                code += rows * vectors * work.instructions;
            }
        }
        let odd = if vectors % 2 == 1 && vectors < work.vectors { ODD_TILE_SHARE } else { 0.0 };
        step * work.repeats as f64 * (1.0 + odd) + code as f64 * CYCLES_TO_FETCH_AN_INSTRUCTION
    }

    /// What depends on the height of a depthwise tile that is one unit wide: each makes the data at its ends again,
    /// in `halo` operations, and each row is more code.
    pub fn sliding_tiles(self, work: TileWork, height: usize, halo: usize) -> f64 {
        let (tiles, rows) = Cut::covering(work.rows, height)
            .fold((0, 0), |(tiles, rows), cut| (tiles + cut.count, rows + cut.size));
        (tiles * work.repeats * halo) as f64 * self.0.costs.operation.max(self.0.costs.load)
            + (rows * work.vectors * work.instructions) as f64 * CYCLES_TO_FETCH_AN_INSTRUCTION
    }

    /// A tile waits for its multiplications, its loads or the last step's sums, whichever takes longest.
    /// Weights that find no register are loaded again for each row.
    fn register_tile(self, instruction: &ProductInstruction, rows: usize, vectors: usize) -> f64 {
        let homeless = (rows * vectors + vectors + TILE_TEMPORARIES).saturating_sub(self.0.registers);
        let loads = (rows + vectors + homeless * (rows - 1)) as f64;
        let multiplies = (rows * vectors) as f64 * instruction.cycles;
        multiplies.max(loads * self.0.costs.load).max(instruction.latency)
            + loads * self.0.costs.issue
            + LOOP_CYCLES
    }
}
