//! Functions of one element. Those on narrow integers are tables, and never come here.

use fusenest_graph::op::UnaryOp;
use fusenest_graph::{float, quant};
use fusenest_kernel::Unary;

use super::{Lowered, Operation};
use crate::library::Routine;
use crate::loops::{Expr, Range};
use crate::lower::Lowering;

/// A function of an `F32`. Unless it must be `exact`, it may be off in the last bits.
pub(super) fn float_function(op: UnaryOp, x: Expr, _exact: bool) -> Expr {
    let is_one = |mask| x.like(1.0) & Expr::bits_as(mask, x.lane());
    match op {
        UnaryOp::Abs => x.abs(),
        UnaryOp::Ceil => x.unary(Unary::Ceil),
        UnaryOp::Floor => x.unary(Unary::Floor),
        UnaryOp::HardSwish => x * (x + 3.0).clamp((0.0, 6.0)) / 6.0,
        UnaryOp::LeakyRelu { alpha } => x.gt(0.0).select(x, x * alpha),
        UnaryOp::Neg => -x,
        UnaryOp::Not => is_one(x.eq(0.0)),
        UnaryOp::Relu | UnaryOp::Relu0To1 | UnaryOp::Relu6 | UnaryOp::ReluN1To1 => x.clamp(relu_bounds(op)),
        UnaryOp::Round => x.unary(Unary::Nearest),
        UnaryOp::Rsqrt => x.like(1.0) / x.unary(Unary::Sqrt),
        UnaryOp::Sign => is_one(x.gt(0.0)) - is_one(x.lt(0.0)),
        UnaryOp::Sqrt => x.unary(Unary::Sqrt),
        UnaryOp::Square => x * x,
        _ => Routine::Unary(op).function().map_or(x, |function| x.call(function, x)),
    }
}

fn relu_bounds(op: UnaryOp) -> (f32, f32) {
    (float::unary(op, f32::NEG_INFINITY), float::unary(op, f32::INFINITY))
}

fn integer_function(op: UnaryOp, x: Expr) -> Expr {
    match op {
        UnaryOp::Not => x.eq(0).boolean(),
        UnaryOp::Abs => x.abs(),
        UnaryOp::Neg => -x,
        UnaryOp::Sign => x.saturate(x.lane(), Range::new(-1, 1).clamped(Range::of(x.lane()))),
        UnaryOp::Square => x * x,
        _ => {
            let (low, high) = relu_bounds(op);
            x.saturate(x.lane(), Range::new(low as i64, high as i64).clamped(Range::of(x.lane())))
        }
    }
}

impl Lowering<'_> {
    pub(super) fn unary(&mut self, node: &Operation, op: UnaryOp) -> Lowered {
        let (dtype, exact) = (node.result().dtype, self.is_exact);
        match node.types[0] {
            ty if ty.dtype.is_float() => {
                Ok(self.map([node.operand(0)], |[x]| float_function(op, x.widened(), exact).narrowed(dtype)))
            }
            ty if quant::is_quantized(ty) => Err("it has no table"),
            _ => Ok(self.map([node.operand(0)], |[x]| integer_function(op, x))),
        }
    }
}
