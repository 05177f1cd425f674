//! Integer contractions over 3×3 windows by Winograd's F(2×2, 3×3): 16 products for four results, not 36.
//!
//! It is exact: the weights' transform is doubled along each axis so that it stays whole,
//! and the results are divided by four. Floats never take this way, since each result would depend on pixels
//! outside of its window, whose terms cancel only if nothing is rounded.

use fusenest_graph::geometry::Span;
use fusenest_kernel::Lane;

use super::{Array, ArrayBuilder, Derivation, Order, Strided, ZeroPoints};
use crate::loops::{Buffers, Interval, Role, element};

/// With fewer channels on either side, the transforms cost more than the products that they save.
const MIN_CHANNELS: usize = 16;

/// With more pairs of channels, the transformed weights leave the cache.
const MAX_CHANNEL_PAIRS: usize = 96 * 96;

/// The fewest results that are worth the larger weights.
const MIN_PIXELS: usize = 144;

/// A tile's 16 values and a gap, which keeps neighbouring tiles out of the same cache set.
const PITCH: usize = 17;

/// The 16 transformed weights of a window. Each is four times too large.
fn transformed(taps: [[i64; 3]; 3]) -> [i64; 16] {
    let spread = |[a, b, c]: [i64; 3]| [a + a, a + b + c, a - b + c, c + c];
    let rows = taps.map(spread);
    let columns: [[i64; 4]; 4] = std::array::from_fn(|j| spread(rows.map(|row| row[j])));
    std::array::from_fn(|place| columns[place % 4][place / 4])
}

impl ArrayBuilder {
    /// The result of [`contract_centered`](Self::contract_centered), if it is a convolution that gains from the
    /// method.
    pub fn by_winograd(
        &mut self,
        [a, b]: [&Strided; 2],
        zeros: &ZeroPoints,
        extents: &[usize],
        initial: &Array,
        range: Interval,
    ) -> Option<Array> {
        let (&[batch, height, width, .., outputs], &[3, 3, inputs]) = (&initial.shape[..], extents) else {
            return None;
        };
        let rank = initial.shape.len();
        let is_convolution = a.strides[1..3] == a.strides[rank..rank + 2]
            && a.strides[rank - 1] == 0
            && b.strides[..3] == [0; 3]
            && initial.elements() == batch * height * width * outputs;
        let pays = inputs.min(outputs) >= MIN_CHANNELS
            && inputs * outputs <= MAX_CHANNEL_PAIRS
            && batch * height * width >= MIN_PIXELS
            && height.is_multiple_of(2)
            && width.is_multiple_of(2);
        // Bytes leave room for sums of four and of nine in 16 bits, and these few channels in 32.
        let is_exact = a.lane.size() == 1;
        if !(is_convolution && pays && is_exact) {
            return None;
        }
        let weights = self.transformed_weights(b, zeros.weights, rank, inputs, outputs)?;

        let tiles = [batch, height / 2, width / 2];
        let corner =
            a.with_strides([a.strides[0], 2 * a.strides[1], 2 * a.strides[2], 0, a.strides[rank + 2]]);
        let shape = [&tiles[..], &[1, inputs]].concat();
        let rows = [0, 1, 2, 3].map(|i| {
            let row = [0, 1, 2, 3].map(|j| {
                let offset = a.offset + i * a.strides[1] + j * a.strides[2];
                self.map([Strided { offset, ..corner.clone() }.array(&shape)], |[x]| x.cast(Lane::I16))
            });
            self.spread(row)
        });
        let mut columns = [0, 1, 2, 3].map(|j| self.spread([0, 1, 2, 3].map(|i| rows[i][j].clone())));
        // All other places are differences, in which the zero point cancels.
        let zero = self.reshape(zeros.data.clone(), &[zeros.data.elements(), 1, 1, 1, 1]);
        columns[1][1] =
            self.map([columns[1][1].clone(), zero], |[sum, zero]| sum - (zero * 4).cast(Lane::I16));
        let data = self.tiles_in_memory((0..16).map(|place| columns[place % 4][place / 4].clone()).collect());

        let data = data.with_strides([&data.strides[..4], &[0, 1]].concat());
        let zeros = Array::fill(&[&tiles[..], &[16, outputs]].concat(), initial.lane, 0);
        let products =
            self.contract([&data, &weights], &[inputs], zeros, Interval::of(initial.lane), Order::Any);
        let products = self.tiles_in_memory(vec![products]).array(&[&tiles[..], &[16, outputs]].concat());
        let product = |this: &mut Self, place: usize| {
            this.slice(products.clone(), 3, Span { start: place, step: 1, len: 1 })
        };
        let rows = [0, 1, 2, 3].map(|i| {
            let row = [0, 1, 2, 3].map(|j| product(self, 4 * i + j));
            self.collect(row)
        });
        let columns = [0, 1].map(|j| self.collect([0, 1, 2, 3].map(|i| rows[i][j].clone())));
        let rows = [0, 1].map(|i| self.interleave(vec![columns[0][i].clone(), columns[1][i].clone()], 2));
        let sums = self.interleave(rows.into(), 1);
        let sums = self.reshape(sums, &initial.shape);
        Some(self.map([sums, initial.clone()], |[sum, initial]| ((sum >> 2) + initial).within(range)))
    }

    /// Constant weights, transformed, with the strides of the contraction that takes them.
    fn transformed_weights(
        &mut self,
        b: &Strided,
        zero: i32,
        rank: usize,
        inputs: usize,
        outputs: usize,
    ) -> Option<Strided> {
        let (lane, count) = (Lane::I16, inputs * outputs);
        let taps = |bytes: &[u8], pair: usize| {
            let first = b.offset
                + (pair / inputs) as i64 * b.strides[rank - 1]
                + (pair % inputs) as i64 * b.strides[rank + 2];
            let tap = |i: i64, j: i64| {
                element(bytes, b.lane, (first + i * b.strides[rank] + j * b.strides[rank + 1]) as usize)
                    - i64::from(zero)
            };
            [0, 1, 2].map(|i| [0, 1, 2].map(|j| tap(i, j)))
        };
        let bytes = self.buffers.contents(b.buffer)?;
        let is_short = |pair: usize| taps(bytes, pair).as_flattened().iter().all(|tap| tap.abs() < 256);
        if b.lane == Lane::I16 && !(0..count).all(is_short) {
            return None;
        }
        let fill = |buffers: &Buffers, to: &mut [u8]| {
            let bytes = buffers.contents(b.buffer).unwrap_or_default();
            for pair in 0..count {
                for (weight, at) in transformed(taps(bytes, pair)).into_iter().zip((pair..).step_by(count)) {
                    to.as_chunks_mut().0[at] = (weight as i16).to_le_bytes();
                }
            }
        };
        let (source, strides, channels) =
            (self.buffers.identity(b.buffer)?, b.strides.clone(), [inputs, outputs]);
        let derivation =
            Derivation::Winograd { source, lane: b.lane, zero, offset: b.offset, strides, channels };
        let buffer = self.derived(derivation, 16 * count * lane.size(), fill).ok()?;
        let at = Strided::dense(buffer, &[16, outputs, inputs], lane);
        Some(at.with_strides([&[0; 3], &at.strides[..]].concat()))
    }

    /// The transform of four inputs along one axis.
    fn spread(&mut self, x: [Array; 4]) -> [Array; 4] {
        [(0, 2), (1, 2), (2, 1), (1, 3)].map(|(i, j)| {
            self.map([x[i].clone(), x[j].clone()], |[a, b]| if (i, j) == (1, 2) { a + b } else { a - b })
        })
    }

    /// The two results of four products along one axis.
    fn collect(&mut self, [a, b, c, d]: [Array; 4]) -> [Array; 2] {
        [
            self.map([a, b.clone(), c.clone()], |[a, b, c]| a + b + c),
            self.map([b, c, d], |[b, c, d]| b - c - d),
        ]
    }

    /// Stages arrays that make up the 16 places of each tile, along their fourth axis.
    fn tiles_in_memory(&mut self, mut places: Vec<Array>) -> Strided {
        let mut gap = Array::empty(&places[0].shape, places[0].lane);
        gap.shape[3] = PITCH - 16;
        places.push(gap);
        let tiles = self.concat(places, 3);
        self.store_new(tiles, Role::Staging)
    }
}
