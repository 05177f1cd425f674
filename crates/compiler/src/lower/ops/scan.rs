//! Operators in which each step needs the one before, along an axis.

use fusenest_graph::geometry::{self, Span};
use fusenest_graph::op::Activation;
use fusenest_graph::quant::{self, Output};
use fusenest_kernel::{Binary, Lane};

use super::reduce::float;
use super::{Lowered, Operation};
use crate::lower::Lowering;
use crate::lower::array::Array;

/// The most steps that one operator is unrolled to.
const MAX_STEPS: usize = 1 << 12;

/// Nothing more is unrolled in a program that has this many buffers.
const MAX_BUFFERS: usize = 1 << 15;

/// The running sums that one step finds in order.
const BLOCK: usize = 64;

fn run(start: usize, len: usize) -> Span {
    Span { start, step: 1, len }
}

impl Lowering<'_> {
    /// Keeps the time and the memory of compiling bounded.
    pub(super) fn may_unroll(&self, steps: usize) -> Lowered<()> {
        let is_short = steps <= 1 || (steps <= MAX_STEPS && self.buffers.all.len() <= MAX_BUFFERS);
        if is_short { Ok(()) } else { Err("it has too many steps to unroll") }
    }

    /// `x` behind `count` negative zeros along the middle of three axes. Those change no sum.
    fn delayed(&mut self, x: Array, count: usize) -> Array {
        let zero = if x.lane.is_float() { float(-0.0) } else { Array::fill(&[], x.lane, 0) };
        self.pad(x, &[[0, 0], [count, 0]], &zero)
    }

    /// The running sums along the middle of three axes, in any order: each step doubles their reach.
    fn doubling_sums(&mut self, mut x: Array) -> Array {
        let size = x.shape[1];
        for reach in (0..usize::BITS).map(|step| 1 << step).take_while(|&reach| reach < size) {
            x = self.in_memory(x.clone()).array(&x.shape);
            let earlier = self.slice(x.clone(), 1, run(0, size - reach));
            let earlier = self.delayed(earlier, reach);
            x = self.map([x, earlier], |[x, earlier]| x + earlier);
        }
        x
    }

    /// The same for floats, in order from `carry`. Each is the sum of a window that starts before its block.
    fn ordered_sums(&mut self, x: Array, mut carry: Array) -> Lowered {
        let (outer, size, inner) = geometry::around(&x.shape, 1);
        self.may_unroll(size.div_ceil(BLOCK))?;
        let x = self.in_memory(x).array(&[outer, size, inner]);
        let block = |start: usize| {
            let len = BLOCK.min(size - start);
            let terms = self.slice(x.clone(), 1, run(start, len));
            let terms = self.delayed(terms, len - 1);
            let at = self.in_memory(terms);
            let windows = at.with_strides([&at.strides[..], &at.strides[1..2]].concat());
            let (windows, first) = (windows.array(&[outer, len, inner, len]), carry.clone().with_axis(3));
            let sums = self.with_exactness(true, |this| {
                this.reduce(windows, &[false, false, false, true], Binary::Add, first)
            });
            let sums = self.reshape(sums, &[outer, len, inner]);
            let sums = self.stored(sums, "the next sums start from it");
            carry = self.slice(sums.clone(), 1, run(len - 1, 1));
            sums
        };
        let blocks = (0..size).step_by(BLOCK).map(block).collect();
        Ok(self.concat(blocks, 1))
    }

    pub(super) fn cumulative_sum(&mut self, node: &Operation, exclusive: bool, reverse: bool) -> Lowered {
        let (outer, size, inner) = geometry::around(&node.types[0].shape, node.axis(1)?);
        let order = if reverse { Span::reversed(size) } else { Span::all(size) };
        let x = self.reshape(node.operand(0), &[outer, size, inner]);
        let mut x = self.slice(x, 1, order);
        if exclusive {
            let earlier = self.slice(x, 1, Span::all(size - 1));
            x = self.pad(earlier, &[[0, 0], [1, 0]], &Array::fill(&[], node.lane(), 0));
        }
        let sums = match self.is_exact && x.lane.is_float() {
            true => self.ordered_sums(x, Array::fill(&[1, 1, 1], Lane::F32, 0))?,
            false => self.doubling_sums(x),
        };
        Ok(self.slice(sums, 1, order))
    }

    /// A range that was too long to be folded. Floats add up their steps, as they do in the interpreter.
    pub(super) fn range(&mut self, node: &Operation) -> Lowered {
        let [start, step] = [0, 2].map(|index| self.reshape(node.operand(index), &[1, 1, 1]));
        let steps = self.broadcast(step, &[1, node.result().elements() - 1, 1]);
        let terms = self.concat(vec![start, steps], 1);
        if !terms.lane.is_float() {
            return Ok(self.doubling_sums(terms));
        }
        let nothing = self.broadcast(float(-0.0), &[1, 1, 1]);
        self.ordered_sums(terms, nothing)
    }

    /// A product of quantized values, which is rounded after each factor.
    pub(super) fn quantized_product(&mut self, node: &Operation, reduced: &[bool]) -> Lowered {
        let (ty, results) = (node.types[0], node.result().elements());
        let count = ty.elements() / results;
        self.may_unroll(count)?;
        let mut order = Vec::from_iter(0..ty.rank());
        order.sort_by_key(|&axis| !reduced[axis]);
        let x = self.reshape(node.operand(0).transposed(&order), &[count, results]);
        let x = self.in_memory(x).array(&[count, results]);
        let x = self.map([x], |[x]| x.centered(ty.zero_point()));
        let step = quant::product_step(ty, node.result(), count);
        let mut product = self.slice(x.clone(), 0, run(0, 1));
        for index in 1..count {
            let factor = self.slice(x.clone(), 0, run(index, 1));
            product = self.map([product, factor], |[product, factor]| {
                (product.cast(Lane::I64) * factor.cast(Lane::I64)).rescale_wide(step).cast(Lane::I32)
            });
        }
        let output = Output::new(node.result(), Activation::None);
        Ok(self.map([product], |[product]| product.rescale_wide(step).finish(output, node.lane())))
    }
}
