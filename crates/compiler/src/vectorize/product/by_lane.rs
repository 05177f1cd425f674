//! The products of a matrix product's tile, for instructions that can name a lane of their data.
//!
//! One load of each row, its *window*, then serves several steps. The windows stay in registers while the weights
//! pass by, two vectors at a time, so that they can be loaded as a pair:
//!
//! ```text
//! for each window           load 16 bytes of each row
//!   for each two steps
//!     for each vector       load the weights of both steps
//!       for each step and row       sum += weights · window[step]
//! ```
//!
//! The kernel says each repeated lane as a shuffle, which the emitter folds into the instruction.

use fusenest_kernel::{Address, BLOCK, Lane, Load, Op, Vector, pick};

use super::Multiplication;
use super::steps::{Step, steps};
use crate::vectorize::{Vectorizer, Vectors};

/// With fewer rows, the second of two steps in a row would wait for the first one's sums.
const ROWS_FOR_PAIRS: usize = 4;

/// Where an operand of one step lies: some bytes into a vector's worth of memory.
#[derive(Clone, Copy, PartialEq)]
struct Window {
    start: i64,
    skip: usize,
}

/// The fewest windows that hold `bytes` bytes at each of `offsets`, each at a multiple of that number.
fn windows(offsets: impl Iterator<Item = i64>, bytes: usize) -> Vec<Window> {
    let mut last = None;
    let window = |offset: i64| {
        let fits = |&start: &i64| {
            (0..BLOCK as i64).contains(&(offset - start)) && (offset - start) % bytes as i64 == 0
        };
        let start = *last.insert(last.filter(fits).unwrap_or(offset));
        Window { start, skip: (offset - start) as usize }
    };
    offsets.map(window).collect()
}

/// A step with the windows of its operands.
struct Located<'a> {
    step: &'a Step,
    data: Window,
    weights: Window,
}

impl Vectorizer<'_> {
    /// Adds the products of one tile of the reduction's loops to `sums`, which lie row by row, or as
    /// [`exchange_halves`](Self::exchange_halves) leaves them if an instruction takes two rows.
    pub(super) fn products_by_lane(
        &mut self,
        contraction: &Multiplication,
        rows: Option<usize>,
        mut sums: Vectors,
    ) -> Vectors {
        let &Multiplication { part, left, right, product, .. } = contraction;
        let instruction = product.instruction;
        let [data, weights] =
            [left, right].map(|operand| self.address(&part.body, operand.access, operand.lane));
        let [left_size, right_size] = [left, right].map(|operand| operand.lane.size() as i64);
        let (vectors, height) =
            (self.sizes[product.columns].div_ceil(instruction.n), rows.map_or(1, |dim| self.sizes[dim]));
        let row_bytes = rows.map_or(0, |dim| left.access.strides[dim]) * left_size;
        let row = |index: usize| data.plus(index.min(height - 1) as i64 * row_bytes);
        let panel_bytes = right.access.strides[product.columns] * instruction.n as i64 * right_size;
        let step_bytes = instruction.n * instruction.k * right.lane.size();

        let steps = steps(contraction, &self.sizes[part.extents.len()..]);
        let of_data = windows(
            steps.iter().map(|step| step.terms[0].left * left_size),
            instruction.k * left.lane.size(),
        );
        let of_weights =
            windows(steps.iter().map(|step| contraction.locate(step).0 * right_size), step_bytes);
        let located = steps.iter().zip(of_data).zip(of_weights).map(|((step, data), weights)| Located {
            step,
            data,
            weights,
        });
        let located = Vec::from_iter(located);

        let together = if height >= ROWS_FOR_PAIRS { 2 * BLOCK / step_bytes } else { 1 };
        for window in located.chunk_by(|a, b| a.data.start == b.data.start) {
            // Rows are paired up for all of a window's steps at once, which frees their own registers.
            let mut terms = Vec::new();
            for first in (0..height).step_by(instruction.m) {
                let rows = [row(first), row(first + 1)];
                terms.push(Vectors::from_iter(
                    window.iter().map(|step| self.lane_terms(contraction, rows, step)),
                ));
            }
            for first in (0..window.len()).step_by(together) {
                for vector in 0..vectors {
                    for (index, step) in window.iter().enumerate().skip(first).take(together) {
                        let panel = weights.plus(vector as i64 * panel_bytes);
                        for half in 0..instruction.m {
                            let weights = if product.transposes_weights {
                                self.transposed_weights(contraction, weights, vector, step.step)
                            } else {
                                let weights = self.lane_weights_at(
                                    contraction,
                                    panel.plus((half * BLOCK) as i64),
                                    step,
                                );
                                self.scaled(contraction, weights, |this| this.columns_of(contraction, vector))
                            };
                            for (group, terms) in terms.iter().enumerate() {
                                let sum = &mut sums[(group * instruction.m + half) * vectors + vector];
                                *sum = match instruction.m {
                                    1 => self.multiply_add(product, *sum, terms[index], weights),
                                    _ => self.op(Op::SquareDot(*sum, terms[index], weights)),
                                };
                            }
                        }
                    }
                }
            }
        }
        sums
    }

    /// The data of one step: that of the first of `rows` in every lane, or that of each in one half.
    fn lane_terms(&mut self, contraction: &Multiplication, rows: [Address; 2], located: &Located) -> Vector {
        let (instruction, lane, Window { start, skip }) =
            (contraction.product.instruction, contraction.left.lane, located.data);
        if !located.step.is_contiguous() {
            return self.repeated_terms(contraction, rows[0], located.step);
        }
        let bytes = instruction.k * lane.size();
        let first = self.op(Op::Load(Load::Whole, rows[0].plus(start)));
        let second =
            if instruction.m == 1 { first } else { self.op(Op::Load(Load::Whole, rows[1].plus(start))) };
        let source = |i: usize| (i / bytes % instruction.m) as u8 * pick::SECOND;
        let terms = self.builder.shuffle(first, second, block_mask(|i| source(i) + (skip + i % bytes) as u8));
        self.as_lanes(terms, lane, instruction.in_vectors(lane))
    }

    fn lane_weights_at(&mut self, contraction: &Multiplication, panel: Address, located: &Located) -> Vector {
        let (lane, window) = (contraction.right.lane, located.weights);
        let whole = self.op(Op::Load(Load::Whole, panel.plus(window.start)));
        let whole = self.field(contraction, whole, lane, contraction.locate(located.step).1);
        let weights = self.shuffle(whole, whole, block_mask(|i| ((window.skip + i) % BLOCK) as u8));
        self.as_lanes(weights, lane, contraction.loaded_weights())
    }

    fn as_lanes(&mut self, vector: Vector, from: Lane, to: Lane) -> Vector {
        if from == to { vector } else { self.op(Op::Convert(from, to, vector)) }
    }

    /// Turns two rows of four sums into two squares, and back. A last row without a partner is its own.
    pub(super) fn exchange_halves(&mut self, sums: &[Vector], vectors: usize) -> Vectors {
        let mut exchanged = Vectors::new();
        for rows in sums.chunks(2 * vectors) {
            let (upper, lower) = (&rows[..vectors], &rows[rows.len() - vectors..]);
            for is_high in [false, true] {
                exchanged.extend(
                    upper.iter().zip(lower).map(|(&a, &b)| self.interleave([a, b], BLOCK / 2, is_high)),
                );
            }
        }
        exchanged
    }
}

fn block_mask(entry: impl Fn(usize) -> u8) -> fusenest_kernel::Bytes {
    std::array::from_fn(|i| if i < BLOCK { entry(i) } else { pick::ANY })
}
