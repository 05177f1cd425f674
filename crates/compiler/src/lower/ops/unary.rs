//! Functions of one element. Those on quantized integers are tables, wherever there is room for them.

use fusenest_graph::float::{Approximations, Float, MODERATE_ANGLE};
use fusenest_graph::op::{Activation, CellActivation, UnaryOp};
use fusenest_graph::quant::{self, relu_bounds};
use fusenest_graph::{DType, Precision, float};
use fusenest_kernel::{Binary, Goal, Target, Unary};

use super::reduce::extreme_along;
use super::{Lowered, Operation, sixteen_bits};

use crate::loops::{Expr, Interval};
use crate::lower::array::{Array, ArrayBuilder, Order};
use crate::lower::reasons::Unlowered;
use crate::lower::tables::{LookupTables, all_values, look_up};

/// With fewer angles, finding out whether all are moderate takes longer than it saves.
const MANY_ANGLES: usize = 256;

/// The functions of an `F32`.
#[derive(Clone, Copy)]
pub(super) struct Maths {
    /// Without them, the results are the reference's.
    approximations: Option<Approximations>,
    /// Whether the target has fused multiply-adds.
    can_fuse: bool,
}

impl Maths {
    pub fn new(precision: Precision, target: Target) -> Self {
        let approximations = match precision {
            Precision::Any => Some(Approximations { fused_multiply_add: target.fused_multiply_add }),
            Precision::Reproducible => Some(Approximations::REPRODUCIBLE),
            Precision::Reference => None,
        };
        Self { approximations, can_fuse: target.fused_multiply_add }
    }

    fn exact(self) -> Self {
        Self { approximations: None, ..self }
    }

    pub fn unary(self, op: UnaryOp, x: Expr) -> Expr {
        if let Some(result) = self.approximations.and_then(|fast| fast.of(op, x)) {
            return result;
        }
        let is_one = |mask| x.like(1.0) & Expr::bits_as(mask, x.lane());
        match op {
            UnaryOp::Abs => x.abs(),
            UnaryOp::Ceil => x.unary(Unary::Ceil),
            UnaryOp::Floor => x.unary(Unary::Floor),
            UnaryOp::HardSwish => x * (x + 3.0).clamp((0.0, 6.0)) / 6.0,
            UnaryOp::LeakyRelu { alpha } => x.gt(0.0).select(x, x * alpha),
            UnaryOp::Neg => -x,
            UnaryOp::Not => is_one(x.eq(0.0)),
            UnaryOp::Relu | UnaryOp::Relu0To1 | UnaryOp::Relu6 | UnaryOp::ReluN1To1 => {
                x.clamp(relu_bounds(op))
            }
            UnaryOp::Round => x.unary(Unary::Nearest),
            UnaryOp::Rsqrt => x.like(1.0) / x.unary(Unary::Sqrt),
            UnaryOp::Sign => x.eq(x).select(is_one(x.gt(0.0)) - is_one(x.lt(0.0)), x),
            UnaryOp::Sqrt => x.unary(Unary::Sqrt),
            UnaryOp::Square => x * x,
            UnaryOp::Cos => float::cos(x),
            UnaryOp::Elu => float::elu(x),
            UnaryOp::Erf => float::erf(x),
            UnaryOp::Exp => float::exp_up_to_limit(x.at_most(float::EXP_LIMIT), self.can_fuse),
            UnaryOp::Gelu { approximate } => float::gelu(x, approximate),
            UnaryOp::Log => float::log(x),
            UnaryOp::Logistic => float::logistic(x),
            UnaryOp::Sin => float::sin(x),
            UnaryOp::Tanh => float::tanh(x),
        }
    }

    /// As [`Approximations::softmax_term`].
    pub fn softmax_term(self, below: Expr, beta: f32, is_only_multiplied: bool) -> Expr {
        match self.approximations {
            Some(fast) => fast.softmax_term(below, beta, is_only_multiplied),
            None if beta == 1.0 => float::exp_up_to_limit(below, self.can_fuse),
            None => self.unary(UnaryOp::Exp, below * beta),
        }
    }

    /// As [`float::cell_activation`].
    pub fn cell_activation(self, activation: CellActivation, x: Expr) -> Expr {
        match activation {
            CellActivation::Clamp(Activation::None) => x,
            CellActivation::Clamp(activation) => x.clamp(quant::float_bounds(activation, DType::F32)),
            CellActivation::Tanh => self.unary(UnaryOp::Tanh, x),
            CellActivation::Logistic => self.unary(UnaryOp::Logistic, x),
        }
    }
}

fn integer_function(op: UnaryOp, x: Expr) -> Expr {
    match op {
        UnaryOp::Not => x.eq(0).boolean(),
        UnaryOp::Abs if x.lane().is_unsigned() => x,
        UnaryOp::Abs => x.abs(),
        UnaryOp::Neg => -x,
        UnaryOp::Sign => x.saturate(x.lane(), Interval::new(-1, 1).clamped(Interval::of(x.lane()))),
        UnaryOp::Square => x * x,
        _ => {
            let (low, high) = relu_bounds(op);
            x.saturate(x.lane(), Interval::new(low as i64, high as i64).clamped(Interval::of(x.lane())))
        }
    }
}

pub(super) fn unary(
    build: &mut ArrayBuilder,
    tables: &mut LookupTables,
    node: &Operation,
    op: UnaryOp,
) -> Lowered {
    let (x, dtype) = (node.operand(0), node.result().dtype);
    if dtype == DType::F16 {
        // The least error can move a float16 by a whole step, so all of these give the reference's.
        let short = Approximations { fused_multiply_add: node.target.fused_multiply_add };
        return Ok(build.map([x], |[x]| {
            short
                .of_half(op, x.widened())
                .unwrap_or_else(|| node.maths().exact().unary(op, x.widened()))
                .narrowed(dtype)
        }));
    }
    if dtype.is_float() {
        let maths = node.maths();
        if let (UnaryOp::Sin | UnaryOp::Cos, Some(fast)) = (op, maths.approximations)
            && !node.is_exact()
            && x.elements() >= MANY_ANGLES
        {
            return Ok(of_many_angles(build, fast, maths.exact(), op, x));
        }
        return Ok(build.map([x], |[x]| maths.unary(op, x)));
    }
    if !quant::is_quantized(node.types[0]) {
        return Ok(build.map([x], |[x]| integer_function(op, x)));
    }
    if dtype == DType::I16 && node.target.goal == Goal::Memory {
        return Ok(sixteen_bits::function(build, node, op));
    }
    let table =
        all_values(node.types[0]).and_then(|all| tables.fill(node.op, node.demand, vec![all], node.result()));
    Ok(look_up(build, x, &table.ok_or(Unlowered::ManyTables)?))
}

/// SIN or COS. A large angle takes ten times the work, so only a run that has one pays for it.
fn of_many_angles(
    build: &mut ArrayBuilder,
    fast: Approximations,
    exact: Maths,
    op: UnaryOp,
    x: Array,
) -> Array {
    let x = build.share(x);
    let magnitudes = build.map([x.clone()], |[x]| x.abs());
    let largest = extreme_along(build, magnitudes, &vec![true; x.shape.len()], Binary::Max, Order::Any);
    let has_large = build.map([largest], |[largest]| largest.gt(MODERATE_ANGLE).boolean());
    build.branch(has_large, |build, has_large| {
        build.map([x.clone()], |[x]| {
            // A moderate angle gives the same in both arms.
            let moderate = fast.of_moderate_angle(op, x);
            if has_large { x.abs().gt(MODERATE_ANGLE).select(exact.unary(op, x), moderate) } else { moderate }
        })
    })
}
