//! The positions along an axis, and that of its greatest or least element.

use fusenest_graph::geometry::Span;
use fusenest_graph::{DType, Op};
use fusenest_kernel::{Binary, Goal, Lane};

use super::reduce::{extreme_along, float};
use super::{Lowered, Operation};
use crate::lower::array::{Array, ArrayBuilder, Order};

/// The bits that an index takes below a narrow value, so that one maximum finds both.
const INDEX_BITS: u32 = 15;

/// The indices of a longer axis are computed in each run.
const LISTED_POSITIONS: usize = 1 << 16;

/// A search along a very long axis goes through stretches of so many, whose positions stay in the first cache.
const STRETCH: usize = 2048;

/// The indices along `axis`, in a shape that broadcasts against an array of `shape`.
pub(super) fn iota(build: &mut ArrayBuilder, shape: &[usize], axis: usize) -> Array {
    let own: Vec<_> = (axis..shape.len()).map(|other| if other == axis { shape[axis] } else { 1 }).collect();
    if shape[axis] <= LISTED_POSITIONS {
        return build.values(&own, Lane::I32, 0..shape[axis] as i64);
    }
    let grid = [shape[axis].div_ceil(LISTED_POSITIONS), LISTED_POSITIONS];
    let coordinates = [0, 1].map(|axis| iota(build, &grid, axis));
    let all = build.map(coordinates, |[row, column]| row * LISTED_POSITIONS as i32 + column);
    let all = build.reshape(all, &[grid[0] * grid[1]]);
    let wanted = build.slice(all, 0, Span::all(shape[axis]));
    build.reshape(wanted, &own)
}

pub(super) fn arg_extreme(build: &mut ArrayBuilder, node: &Operation) -> Lowered {
    let (ty, axis, lane) = (node.types[0], node.axis(1)?, node.lane());
    let (size, is_max) = (ty.shape[axis] as i64, *node.op == Op::ArgMax);
    let reduced: Vec<_> = (0..ty.rank()).map(|other| other == axis).collect();
    let x = build.map([node.operand(0)], |[x]| match ty.dtype {
        DType::Bool => x.min(1),
        dtype if dtype.is_float() => x.widened(),
        _ => x,
    });
    if x.lane.size() <= 2 && size <= 1 << INDEX_BITS {
        let positions = iota(build, &ty.shape, axis);
        let keys = build
            .map([x, positions], |[x, at]| ((x.cast(Lane::I32) ^ -i32::from(is_max)) << INDEX_BITS) + at);
        let least = extreme_along(build, keys, &reduced, Binary::Min, Order::Any);
        return Ok(build.map([least], |[key]| (key & ((1 << INDEX_BITS) - 1)).cast(lane)));
    }
    let x = build.share(x);
    let (op, worst) = if is_max { (Binary::Max, f32::NEG_INFINITY) } else { (Binary::Min, f32::INFINITY) };
    let best = match x.lane.is_float() {
        true => build.reduce(x.clone(), &reduced, op, float(worst), Order::Any),
        false => extreme_along(build, x.clone(), &reduced, op, Order::Any),
    };
    let first = if node.target.goal == Goal::Speed && size > 1 << INDEX_BITS {
        first_match_by_stretches(build, x, best, axis)
    } else {
        let positions = iota(build, &ty.shape, axis);
        first_match(build, [x, best, positions], &reduced, size)
    };
    // Nothing matches where all elements are NaN.
    Ok(build.map([first], |[at]| at.lt(size).select(at, 0).cast(lane)))
}

/// The least of some positions at which `x` is what is `sought`, or else `none`.
fn first_match(build: &mut ArrayBuilder, operands: [Array; 3], reduced: &[bool], none: i64) -> Array {
    let matches = build.map(operands, |[x, sought, at]| x.eq(sought).select(at, none));
    extreme_along(build, matches, reduced, Binary::Min, Order::Any)
}

/// The same along a whole `axis`, whose size stands for none.
fn first_match_by_stretches(build: &mut ArrayBuilder, x: Array, sought: Array, axis: usize) -> Array {
    let (size, sought) = (x.shape[axis], build.share(sought));
    let reduced = Vec::from_iter((0..=x.shape.len()).map(|other| other == axis || other == axis + 1));
    let mut search = |start: usize, grid: [usize; 2]| {
        let shape = [&x.shape[..axis], &grid, &x.shape[axis + 1..]].concat();
        let part = build.slice(x.clone(), axis, Span { start, ..Span::all(grid[0] * grid[1]) });
        let coordinates = [axis, axis + 1].map(|axis| iota(build, &shape, axis));
        let positions = build.map(coordinates, |[row, column]| row * STRETCH as i32 + start as i32 + column);
        let operands = [build.reshape(part, &shape), sought.clone().with_axis(axis), positions];
        let first = first_match(build, operands, &reduced, size as i64);
        build.reshape(first, &sought.shape)
    };
    // The last stretch ends with the axis, so it may overlap the one before.
    let firsts = [search(0, [(size - 1) / STRETCH, STRETCH]), search(size - STRETCH, [1, STRETCH])];
    build.map(firsts, |[a, b]| a.min(b))
}
