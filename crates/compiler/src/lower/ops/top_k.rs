//! The `k` greatest elements of each row, without a branch.
//!
//! Each round finds the greatest of the elements that rank below the last round's, and then the first place where that
//! stands. So a round takes two reductions, and changes nothing.
//!
//! A long row is first cut into blocks. Its `k` greatest elements lie in the `k` blocks with the greatest maxima, and
//! ties go to the earlier of both. With `k` = 2:
//!
//! ```text
//! 3 9 1 | 4 4 2 | 8 0 7 | 5 6 5        the row
//!   9       4       8       6          two rounds choose blocks 0 and 2
//! 3 9 1           8 0 7                two more find 9 and 8
//! ```

use fusenest_graph::DType;
use fusenest_kernel::{Binary, Lane};

use super::positions::iota;
use super::reduce::extreme_along;
use super::{Lowered, Operation};
use crate::loops::{Expr, Interval};
use crate::lower::array::{Array, ArrayBuilder, Indexing, Order, Scanned, lane_of};
use crate::lower::reasons::Unlowered;

/// The work grows faster than `k`. Beyond this, the interpreter's heap takes less.
const FEW_ROUNDS: usize = 64;

/// Beyond this, a model is better refused.
const MAX_ROUNDS: usize = 4096;

/// The rounds in an iteration of their loop.
const UNROLLED_ROUNDS: usize = 4;

/// A block is a multiple of this many keys.
const BLOCK_KEYS: usize = 8;

/// Where there are more rows than keys in each, and at most this many of those, the lanes run across the rows.
const SHORT_ROW: usize = 64;

/// Of a matrix.
const ALONG_ROWS: [bool; 2] = [false, true];

pub(super) fn top_k(build: &mut ArrayBuilder, node: &Operation) -> Lowered<Vec<Array>> {
    let (ty, last) = (node.types[0], node.types[0].rank() - 1);
    let (len, k) = (ty.shape[last], node.result().shape[last]);
    let most = if node.target.stands_alone { MAX_ROUNDS } else { FEW_ROUNDS };
    if k > most || i32::try_from(2 * len).is_err() {
        return Err(Unlowered::DataDependent);
    }
    let rows = ty.elements() / len;
    let x = build.reshape(node.operand(0), &[rows, len]);
    let x = build.strided(x);
    let keys = build.map([x.array(&[rows, len])], |[x]| key(x, ty.dtype));

    // This length makes the rounds on the blocks and those within them equally long.
    let block = (len / k).isqrt().next_multiple_of(BLOCK_KEYS);
    let (keys, places) = if 2 * (len / block + k * block) < len {
        best_blocks(build, keys, k, block)
    } else {
        (keys, iota(build, &[len], 0))
    };
    let places = rounds(build, keys, places, k);
    let places = build.strided(places);
    let along = Indexing { indices: places.clone(), limit: len, step: x.strides[1] };
    let values = x.with_strides([x.strides[0], 0]).gather(&[rows, k], &[along]);
    let lane = lane_of(node.results[1].dtype);
    Ok(vec![values, build.map([places.array(&[rows, k])], |[place]| place.cast(lane))])
}

/// An `I32` or `I64` that ranks as `x` does. The two zeros are equal, and NaN is the least.
fn key(x: Expr, dtype: DType) -> Expr {
    match x.lane() {
        _ if dtype.is_float() => {
            let (bits, infinity) = (x.widened().bits_as(Lane::I32), f32::INFINITY.to_bits() as i32);
            let magnitude = bits & i32::MAX;
            magnitude.gt(infinity).select(bits.like(i32::MIN), bits.select(-magnitude, magnitude))
        }
        Lane::I64 => x,
        Lane::U32 => x.bits_as(Lane::I32) ^ i32::MIN,
        _ => x.cast(Lane::I32),
    }
}

/// The keys of the `k` blocks with the greatest maxima in each row, and their places in it.
fn best_blocks(build: &mut ArrayBuilder, keys: Array, k: usize, block: usize) -> (Array, Array) {
    let (rows, len, lane) = (keys.shape[0], keys.shape[1], keys.lane);
    let blocks = len.div_ceil(block);
    // The padding loses every tie, since it comes last.
    let least = Array::fill(&[], lane, Interval::of(lane).low);
    let keys = build.pad(keys, &[[0, 0], [0, blocks * block - len]], &least);
    let keys = build.copy(keys).with_strides([blocks * block, block, 1].map(|stride| stride as i64));
    let maxima = extreme_along(
        build,
        keys.array(&[rows, blocks, block]),
        &[false, false, true],
        Binary::Max,
        Order::Any,
    );
    let (maxima, numbers) = (build.reshape(maxima, &[rows, blocks]), iota(build, &[blocks], 0));
    let chosen = rounds(build, maxima, numbers, k);
    let chosen = build.strided(chosen);

    let (shape, chosen) = ([rows, k, block], chosen.with_strides([chosen.strides[0], chosen.strides[1], 0]));
    let operands = [chosen.array(&shape), iota(build, &[block], 0)];
    let places = build.map(operands, |[number, within]| number.cast(Lane::I32) * block as i32 + within);
    let along = Indexing { indices: chosen, limit: blocks, step: block as i64 };
    let keys = keys.with_strides([keys.strides[0], 0, 1]).gather(&shape, &[along]);
    [keys, places].map(|x| build.reshape(x, &[rows, k * block])).into()
}

/// The `places` of the `k` greatest `keys` of each row, in order. Of equal keys, that with the least place is first.
fn rounds(build: &mut ArrayBuilder, keys: Array, places: Array, k: usize) -> Array {
    let (rows, len, lane) = (keys.shape[0], keys.shape[1], keys.lane);
    let all = Interval::of(lane);
    let places = build.map([places], |[place]| place.cast(lane));
    let order = if len < rows && len <= SHORT_ROW { [1, 0] } else { [0, 1] };
    let [keys, places] = [keys, places].map(|x| {
        // The places may be the same for all rows.
        let shape = [x.elements() / len, len];
        let x = build.reshape(x, &shape).transposed(&order);
        build.contiguous(x.clone()).array(&x.shape).transposed(&order)
    });
    let before_all = [all.high, -1].map(|value| Array::fill(&[rows, 1], lane, value));
    let steps = Array::fill(&[1, k], Lane::U8, 0);
    let scanned = build.scan(steps, 1, UNROLLED_ROUNDS, before_all, |build, steps, mut last| {
        let found = Vec::from_iter((0..steps.shape[1]).map(|_| {
            let [last_key, last_place] = last.clone();
            let operands = [keys.clone(), places.clone(), last_key.clone(), last_place.clone()];
            let left = build.map(operands, |[key, place, last_key, last_place]| {
                (key.lt(last_key) | (key.eq(last_key) & place.gt(last_place))).select(key, all.low)
            });
            let best = extreme_along(build, left, &ALONG_ROWS, Binary::Max, Order::Any);
            let best = build.carry(best);
            let operands = [keys.clone(), places.clone(), best.clone(), last_key, last_place];
            let ties = build.map(operands, |[key, place, best, last_key, last_place]| {
                (key.eq(best) & place.gt(best.eq(last_key).select(last_place, -1))).select(place, all.high)
            });
            let place = extreme_along(build, ties, &ALONG_ROWS, Binary::Min, Order::Any);
            last = [best, build.carry(place)];
            last[1].clone()
        }));
        Scanned { outputs: build.concat(found, 1), state: last }
    });
    scanned.outputs
}
