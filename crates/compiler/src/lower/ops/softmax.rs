//! Operators that normalize each row of the last axis.

use fusenest_graph::DType;
use fusenest_graph::op::UnaryOp;
use fusenest_graph::quant::Softmax8;
use fusenest_kernel::{Binary, Lane};

use super::unary::float_function;
use super::{Lowered, Operation};
use crate::loops::{Expr, Range};
use crate::lower::Lowering;
use crate::lower::array::Array;

/// The index of the highest bit of a positive `I32`.
fn highest_bit(x: Expr) -> Expr {
    // Without two adjacent ones at the top, the conversion cannot round up to the next power.
    let sparse = x & ((x >> 1) ^ -1);
    ((sparse.cast(Lane::F32).bits_as(Lane::I32) >> 23) - 127).within(Range::new(0, 30))
}

/// `x · 2^shift`, saturated.
fn saturating_shl(x: Expr, shift: u32) -> Expr {
    let room = i32::MAX >> shift;
    x.gt(room).select(x.like(i32::MAX), x.max(-room - 1) << shift)
}

/// As [`fusenest_graph::fixed::reciprocal`].
fn reciprocal(x: Expr) -> Expr {
    let half = x.binary(Binary::ShiftLeft, x.like(30) - highest_bit(x));
    let refined = (0..3).fold(half.mul_round_high(-1_010_580_540) + 1_515_870_810, |estimate, _| {
        let error = x.like(1 << 29) - half.mul_round_high(estimate);
        estimate + saturating_shl(estimate.mul_round_high(error), 2)
    });
    saturating_shl(refined, 1)
}

fn last_axis(x: &Array) -> Vec<bool> {
    (1..=x.shape.len()).map(|axis| axis == x.shape.len()).collect()
}

impl Lowering<'_> {
    /// `x`, which is read twice, and the greatest element of each of its rows.
    fn with_greatest(&mut self, x: Array) -> [Array; 2] {
        let shape = x.shape.clone();
        let x = self.in_memory(x).array(&shape);
        [x.clone(), self.extreme(x.clone(), &last_axis(&x), Binary::Max)]
    }

    /// The sum of each row of positive words, which saturates.
    fn saturated_sum(&mut self, terms: Array) -> Array {
        let most = terms.range().high.saturating_mul(terms.shape[terms.shape.len() - 1] as i64);
        let sum = self.sum(
            terms.clone(),
            &last_axis(&terms),
            if most <= i32::MAX.into() { Lane::I32 } else { Lane::I64 },
        );
        self.map([sum], |[sum]| sum.saturate(Lane::I32, Range::of(Lane::I32)))
    }

    pub(super) fn softmax(&mut self, node: &Operation, beta: f32) -> Lowered {
        let (dtype, lane, exact) = (node.types[0].dtype, node.lane(), self.is_exact);
        if dtype.is_float() {
            let x = self.map([node.operand(0)], |[x]| x.widened());
            let operands = self.with_greatest(x);
            let exps = self
                .map(operands, |[x, greatest]| float_function(UnaryOp::Exp, (x - greatest) * beta, exact));
            let exps = self.stored(exps, "it is summed, and then divided by its sum");
            let sum = self.sum(exps.clone(), &last_axis(&exps), Lane::F32);
            return Ok(self.map([exps, sum], |[exp, sum]| (exp / sum).narrowed(dtype)));
        }
        if dtype == DType::I16 {
            return Err("it has no lowering");
        }
        let softmax = Softmax8::new(node.types[0], node.result(), beta);
        let table = self.buffers.add_values(Lane::I32, &softmax.exps.map(i64::from));
        let operands = self.with_greatest(node.operand(0));
        let exps = self.map(operands, |[x, greatest]| {
            (greatest.cast(Lane::I32) - x.cast(Lane::I32))
                .lookup(table, 256, Lane::I32)
                .within(Range::new(0, i32::MAX))
        });
        let exps = self.stored(exps, "it is summed, and then divided by its sum");
        let shares = self.map([exps.clone()], |[exp]| ((exp >> (Softmax8::SUM_SHIFT - 1)) + 1) >> 1);
        let sum = self.saturated_sum(shares);
        let sum = self.stored(sum, "both its reciprocal and its length are needed");
        let factor = self.map([sum.clone()], |[sum]| reciprocal(sum));
        let shift = self.map([sum], |[sum]| {
            (highest_bit(sum) + (Softmax8::SUM_SHIFT as i32 - softmax.bits as i32 - 1)).min(31)
        });
        Ok(self.map([exps, factor, shift], |[exp, factor, shift]| {
            let doubled = exp.mul_round_high(factor).binary(Binary::ShiftRight, shift);
            ((doubled + 1) >> 1).finish(softmax.output, lane)
        }))
    }
}
