//! Operators in which each step needs the one before, along an axis.

use fusenest_graph::geometry::{self, Span};
use fusenest_graph::op::Activation;
use fusenest_graph::quant::{self, Output};
use fusenest_kernel::{Binary, Lane};

use super::reduce::float;
use super::{Lowered, Operation};
use crate::lower::array::{Array, ArrayBuilder, Order};

/// The running sums that one step finds in order.
const BLOCK: usize = 64;

fn run(start: usize, len: usize) -> Span {
    Span { start, step: 1, len }
}

/// `x` behind `count` negative zeros along the middle of three axes. Those change no sum.
fn delayed(build: &mut ArrayBuilder, x: Array, count: usize) -> Array {
    let zero = if x.lane.is_float() { float(-0.0) } else { Array::fill(&[], x.lane, 0) };
    build.pad(x, &[[0, 0], [count, 0]], &zero)
}

/// The running sums of integers along the middle of three axes: each step doubles their reach.
fn doubling_sums(build: &mut ArrayBuilder, mut x: Array) -> Array {
    let size = x.shape[1];
    for reach in (0..usize::BITS).map(|step| 1 << step).take_while(|&reach| reach < size) {
        x = build.share(x);
        let earlier = build.slice(x.clone(), 1, run(0, size - reach));
        let earlier = delayed(build, earlier, reach);
        x = build.map([x, earlier], |[x, earlier]| x + earlier);
    }
    x
}

/// The same for floats, in order from `carry`. Each is the sum of a window that starts before its block.
fn ordered_sums(build: &mut ArrayBuilder, x: Array, mut carry: Array) -> Lowered {
    let (outer, size, inner) = geometry::around(&x.shape, 1);
    build.may_unroll(size.div_ceil(BLOCK))?;
    let x = build.share(x);
    let block = |start: usize| {
        let len = BLOCK.min(size - start);
        let terms = build.slice(x.clone(), 1, run(start, len));
        let terms = delayed(build, terms, len - 1);
        let at = build.strided(terms);
        let windows = at.with_strides([&at.strides[..], &at.strides[1..2]].concat());
        let (windows, first) = (windows.array(&[outer, len, inner, len]), carry.clone().with_axis(3));
        let sums = build.reduce(windows, &[false, false, false, true], Binary::Add, first, Order::Reference);
        let sums = build.reshape(sums, &[outer, len, inner]);
        let sums = build.carry(sums);
        carry = build.slice(sums.clone(), 1, run(len - 1, 1));
        sums
    };
    let blocks = (0..size).step_by(BLOCK).map(block).collect();
    Ok(build.concat(blocks, 1))
}

pub(super) fn cumulative_sum(
    build: &mut ArrayBuilder,
    node: &Operation,
    exclusive: bool,
    reverse: bool,
) -> Lowered {
    let (outer, size, inner) = geometry::around(&node.types[0].shape, node.axis(1)?);
    let order = if reverse { Span::reversed(size) } else { Span::all(size) };
    let x = build.reshape(node.operand(0), &[outer, size, inner]);
    let mut x = build.slice(x, 1, order);
    if exclusive {
        let earlier = build.slice(x, 1, Span::all(size - 1));
        x = build.pad(earlier, &[[0, 0], [1, 0]], &Array::fill(&[], node.lane(), 0));
    }
    let sums = match x.lane.is_float() {
        true => ordered_sums(build, x, Array::fill(&[1, 1, 1], Lane::F32, 0))?,
        false => doubling_sums(build, x),
    };
    Ok(build.slice(sums, 1, order))
}

/// A range that was too long to be folded. Floats add up their steps, as they do in the interpreter.
pub(super) fn range(build: &mut ArrayBuilder, node: &Operation) -> Lowered {
    let [start, step] = [0, 2].map(|index| build.reshape(node.operand(index), &[1, 1, 1]));
    let steps = build.broadcast(step, &[1, node.result().elements() - 1, 1]);
    let terms = build.concat(vec![start, steps], 1);
    if !terms.lane.is_float() {
        return Ok(doubling_sums(build, terms));
    }
    let nothing = build.broadcast(float(-0.0), &[1, 1, 1]);
    ordered_sums(build, terms, nothing)
}

/// A product of quantized values, which is rounded after each factor.
pub(super) fn quantized_product(build: &mut ArrayBuilder, node: &Operation, reduced: &[bool]) -> Lowered {
    let (ty, results) = (node.types[0], node.result().elements());
    let count = ty.elements() / results;
    build.may_unroll(count)?;
    let mut order = Vec::from_iter(0..ty.rank());
    order.sort_by_key(|&axis| !reduced[axis]);
    let x = build.reshape(node.operand(0).transposed(&order), &[count, results]);
    let x = build.share(x);
    let x = build.map([x], |[x]| x.centered(ty.zero_point()));
    let step = quant::product_step(ty, node.result(), count);
    let mut product = build.slice(x.clone(), 0, run(0, 1));
    for index in 1..count {
        let factor = build.slice(x.clone(), 0, run(index, 1));
        product = build.map([product, factor], |[product, factor]| {
            (product.cast(Lane::I64) * factor.cast(Lane::I64)).rescale_wide(step).cast(Lane::I32)
        });
    }
    let output = Output::new(node.result(), Activation::None);
    Ok(build.map([product], |[product]| product.rescale_wide(step).finish(output, node.lane())))
}
