//! Operators that normalize each row of the last axis.

use fusenest_graph::DType;
use fusenest_graph::op::{Activation, UnaryOp};
use fusenest_graph::quant::{InterpolatedTable, LogSoftmax8, Output, Softmax8, Softmax16};
use fusenest_kernel::{Binary, Lane, Unary};

use super::Operation;
use super::reduce::last_axis;
use crate::loops::{BufferId, Expr, Range};
use crate::lower::Lowering;
use crate::lower::array::Array;

/// As [`InterpolatedTable::look_up`], in a table from [`Lowering::segments`].
fn interpolate(x: Expr, segments: BufferId) -> Expr {
    let segment = ((x >> 7) + 256).lookup(segments, 512, Lane::I32);
    (segment + (((segment >> 16) * (x & 127) + 64) >> 7)) << 16 >> 16
}

/// An entry of a table of 256 words, by how far `x` lies below the greatest of its row.
fn by_distance([x, greatest]: [Expr; 2], table: BufferId) -> Expr {
    (greatest.cast(Lane::I32) - x.cast(Lane::I32)).lookup(table, 256, Lane::I32)
}

impl Lowering<'_> {
    /// The operand, which is read twice. A float is widened.
    fn rows(&mut self, node: &Operation) -> Array {
        let is_float = node.types[0].dtype.is_float();
        let x = self.map([node.operand(0)], |[x]| if is_float { x.widened() } else { x });
        self.in_memory(x).array(&node.types[0].shape)
    }

    /// The operand, and the greatest element of each of its rows.
    fn with_greatest(&mut self, node: &Operation) -> [Array; 2] {
        let x = self.rows(node);
        let greatest = self.extreme(x.clone(), &last_axis(&x), Binary::Max);
        [x, self.stored(greatest, "each element of its row needs it")]
    }

    /// The sum of each row of positive words, which saturates.
    fn saturated_sum(&mut self, terms: Array) -> Array {
        let most = terms.range().high.saturating_mul(terms.shape[terms.shape.len() - 1] as i64);
        let lane = if most <= i32::MAX.into() { Lane::I32 } else { Lane::I64 };
        let sum = self.sum(terms.clone(), &last_axis(&terms), lane);
        let sum = self.map([sum], |[sum]| sum.saturate(Lane::I32, Range::of(Lane::I32)));
        self.stored(sum, "both its reciprocal and its length are needed")
    }

    /// The Q31 exponentials of 8-bit values.
    fn exps(&mut self, operands: [Array; 2], table: &[i32; 256]) -> Array {
        let table = self.buffers.add_values(Lane::I32, &table.map(i64::from));
        self.map(operands, |operands| by_distance(operands, table).within(Range::new(0, i32::MAX)))
    }

    fn sum_of_exps(&mut self, exps: Array) -> Array {
        let shares = self.map([exps], |[exp]| ((exp >> (Softmax8::SUM_SHIFT - 1)) + 1) >> 1);
        self.saturated_sum(shares)
    }

    /// A word for each segment of a table: its rise above its start.
    fn segments(&mut self, table: &InterpolatedTable) -> BufferId {
        let word = |ends: &[i16]| i64::from(ends[1].wrapping_sub(ends[0])) << 16 | i64::from(ends[0] as u16);
        self.buffers.add_values(Lane::I32, &Vec::from_iter(table.0.windows(2).map(word)))
    }

    pub(super) fn softmax(&mut self, node: &Operation, beta: f32) -> Array {
        let (dtype, lane, maths) = (node.types[0].dtype, node.lane(), self.maths());
        let operands = self.with_greatest(node);
        if dtype.is_float() {
            let exps = self.map(operands, |[x, greatest]| match beta {
                1.0 => maths.exp_of_negative(x - greatest),
                0.0.. => maths.exp_of_negative((x - greatest) * beta),
                _ => maths.unary(UnaryOp::Exp, (x - greatest) * beta),
            });
            let exps = self.stored(exps, "it is summed, and then divided by its sum");
            let sum = self.sum(exps.clone(), &last_axis(&exps), Lane::F32);
            return self.map([exps, sum], |[exp, sum]| (exp / sum).narrowed(dtype));
        }
        if dtype == DType::I16 {
            return self.softmax_16(operands, &Softmax16::new(node.types[0], beta));
        }
        let softmax = Softmax8::new(node.types[0], node.result(), beta);
        let exps = self.exps(operands, &softmax.exps);
        let exps = self.stored(exps, "it is summed, and then divided by its sum");
        let sum = self.sum_of_exps(exps.clone());
        let factor = self.map([sum.clone()], |[sum]| sum.reciprocal());
        let shift = self.map([sum], |[sum]| {
            (sum.highest_bit() + (Softmax8::SUM_SHIFT as i32 - softmax.bits as i32 - 1)).min(31)
        });
        self.map([exps, factor, shift], |[exp, factor, shift]| {
            let doubled = exp.mul_round_high(factor).binary(Binary::ShiftRight, shift);
            ((doubled + 1) >> 1).finish(softmax.output, lane)
        })
    }

    fn softmax_16(&mut self, operands: [Array; 2], softmax: &Softmax16) -> Array {
        let [exp, reciprocal] =
            [softmax.exp_table, softmax.reciprocal_table].map(|table| self.segments(table));
        let fraction = Range::new(0, i16::MAX);
        let exps = self.map(operands, |[x, greatest]| {
            let scaled = (x.cast(Lane::I32) - greatest.cast(Lane::I32)).rescale(softmax.multiplier);
            interpolate(scaled.saturate(Lane::I32, Range::new(-65535, 0)) + 32767, exp).within(fraction)
        });
        let exps = self.stored(exps, "it is summed, and then divided by its sum");
        let sum = self.saturated_sum(exps.clone());
        let factor = self.map([sum.clone()], |[sum]| {
            interpolate(((((sum.normalized() >> 13) + 1) >> 1) - 98304).min(32767), reciprocal)
        });
        let shift = self.map([sum], |[sum]| sum.highest_bit() - 1);
        self.map([exps, factor, shift], |[exp, factor, shift]| {
            (((exp * factor).binary(Binary::ShiftRight, shift) + 1) >> 1).saturate(Lane::I16, fraction)
        })
    }

    pub(super) fn log_softmax(&mut self, node: &Operation) -> Array {
        let (dtype, lane, maths) = (node.types[0].dtype, node.lane(), self.maths());
        let [x, greatest] = self.with_greatest(node);
        if dtype.is_float() {
            let exps =
                self.map([x.clone(), greatest.clone()], |[x, greatest]| maths.exp_of_negative(x - greatest));
            let sum = self.sum(exps, &last_axis(&x), Lane::F32);
            let log = self.map([sum], |[sum]| maths.unary(UnaryOp::Log, sum));
            return self.map([x, greatest, log], |[x, greatest, log]| (x - greatest - log).narrowed(dtype));
        }
        let softmax = LogSoftmax8::new(node.types[0], node.result());
        let exps = self.exps([x.clone(), greatest.clone()], &softmax.exps);
        let sum = self.sum_of_exps(exps);
        let log = self.map([sum], |[sum]| sum.log_of_sum());
        // The result ends at −16, so nothing is lost by leaving room for the logarithm below −20.
        let differences = softmax.differences.map(|difference| difference.max(-20 << 26).into());
        let differences = self.buffers.add_values(Lane::I32, &differences);
        self.map([x, greatest, log], |[x, greatest, log]| {
            (by_distance([x, greatest], differences) - log).round_shift(22).finish(softmax.output, lane)
        })
    }

    pub(super) fn l2_normalize(&mut self, node: &Operation) -> Array {
        const LEAST_NORM: f32 = 1e-6;
        let (x, dtype, lane) = (self.rows(node), node.types[0].dtype, node.lane());
        let (zero_point, row) = (node.types[0].zero_point(), last_axis(&x));
        let x = self.map([x], |[x]| if dtype.is_float() { x } else { x.centered(zero_point) });
        let squares = self.map([x.clone()], |[x]| x * x);
        let sum = self.sum(squares, &row, x.lane);
        if dtype.is_float() {
            let norm = self.map([sum], |[sum]| sum.unary(Unary::Sqrt).clamp((LEAST_NORM, f32::INFINITY)));
            return self.map([x, norm], |[x, norm]| (x / norm).narrowed(dtype));
        }
        // The result has seven fraction bits: int8 adds them to the multiplier, and uint8 to the value.
        let (value_bits, multiplier_bits) = if dtype == DType::I8 { (0, 7) } else { (7, 0) };
        let ([mantissa, exponent], output) =
            (self.inverse_sqrt(sum), Output::new(node.result(), Activation::None));
        self.map([x, mantissa, exponent], |[x, mantissa, exponent]| {
            (x << value_bits).rescale_varying(mantissa, exponent + multiplier_bits).finish(output, lane)
        })
    }

    /// See [`Expr::inverse_sqrt`].
    pub(super) fn inverse_sqrt(&mut self, x: Array) -> [Array; 2] {
        let x = self.stored(x, "both the mantissa and the exponent of its root are needed");
        [0, 1].map(|part| self.map([x.clone()], |[x]| x.inverse_sqrt()[part]))
    }
}
