//! Binary operators on quantized integers. Each `apply` maps two stored values to one.

use super::{Output, is_quantized, power_of_two, scale};
use crate::fixed::{Multiplier, high_mul, high_mul_q15, reciprocal, round_shift};
use crate::op::{Activation, BinaryOp, Comparison};
use crate::{DType, TensorType};

/// The formula that a binary operator uses on integers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum IntegerBinary {
    /// On the stored values: the result wraps to its type, and is then clamped to these bounds.
    Plain(i64, i64),
    /// An addition or a subtraction.
    Add(Add),
    /// An addition or a subtraction of int16 values whose scales are powers of two.
    Shifted(Shifted),
    /// A multiplication.
    Mul(Mul),
    /// A multiplication of Q15 fractions to 8 bits, which ignores the scales. See [`Mul::narrowing`].
    NarrowingMul(Output),
    /// A division.
    Div(Div),
    /// A squared difference.
    SquaredDifference(SquaredDifference),
    /// A parametric ReLU.
    Prelu(Prelu),
}

impl IntegerBinary {
    /// The formula for these types.
    pub fn new(op: BinaryOp, activation: Activation, [a, b]: [&TensorType; 2], result: &TensorType) -> Self {
        let plain = || {
            let (min, max) = super::integer_bounds(activation, result);
            Self::Plain(min, max)
        };
        if !is_quantized(a) {
            return plain();
        }
        let (zero_points, output) = ([a.zero_point(), b.zero_point()], Output::new(result, activation));
        let common = 2.0 * scale(a).max(scale(b));
        let terms = |shift| [a, b].map(|x| Term::new(x, shift, scale(x) / common));
        let product = Multiplier::new(scale(a) * scale(b) / scale(result));
        match op {
            BinaryOp::Add { power_of_two } | BinaryOp::Sub { power_of_two } => {
                let subtract = matches!(op, BinaryOp::Sub { .. });
                if let Some(shifts) = Shifted::shifts([a, b], result).filter(|_| power_of_two) {
                    return Self::Shifted(Shifted { shifts, subtract, output });
                }
                let shift = if a.dtype == DType::I16 { 15 } else { 20 };
                let multiplier = Multiplier::new(common / (f64::from(1 << shift) * scale(result)));
                Self::Add(Add { terms: terms(shift), subtract, multiplier, output })
            }
            BinaryOp::Mul if a.dtype != result.dtype => Self::NarrowingMul(output),
            BinaryOp::Mul => Self::Mul(Mul { zero_points, multiplier: product, output }),
            BinaryOp::Div => {
                let multiplier = Multiplier::new(scale(a) / (scale(b) * scale(result)));
                Self::Div(Div { zero_points, multiplier, output })
            }
            BinaryOp::SquaredDifference => {
                let shift = if a.dtype == DType::I16 { 0 } else { 7 };
                let multiplier =
                    Multiplier::new(common * common / (f64::from(1 << (2 * shift)) * scale(result)));
                Self::SquaredDifference(SquaredDifference { terms: terms(shift), multiplier, output })
            }
            BinaryOp::Prelu => {
                let positive = Multiplier::new(scale(a) / scale(result));
                Self::Prelu(Prelu { zero_points, positive, negative: product, output })
            }
            _ => plain(),
        }
    }
}

/// An operand on its way to a scale that it shares with another.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Term {
    /// Subtracted first.
    pub zero_point: i32,
    /// A left shift, which makes room for fractions.
    pub shift: u32,
    /// Applied last.
    pub multiplier: Multiplier,
}

impl Term {
    fn new(x: &TensorType, shift: u32, factor: f64) -> Self {
        Self { zero_point: x.zero_point(), shift, multiplier: Multiplier::new(factor) }
    }

    /// The operand in the shared scale.
    #[inline]
    pub fn apply(self, x: i32) -> i32 {
        self.multiplier.apply((x - self.zero_point) << self.shift)
    }
}

/// `a ± b`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Add {
    /// The operands' way to a shared scale.
    pub terms: [Term; 2],
    /// Whether the second is subtracted.
    pub subtract: bool,
    /// From the shared scale to the result's.
    pub multiplier: Multiplier,
    /// The last step.
    pub output: Output,
}

impl Add {
    /// The stored result.
    #[inline]
    pub fn apply(&self, a: i32, b: i32) -> i32 {
        let (a, b) = (self.terms[0].apply(a), self.terms[1].apply(b));
        self.output.store(self.multiplier.apply(if self.subtract { a - b } else { a + b }))
    }
}

/// `a ± b`, after rounding right shifts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Shifted {
    /// Each operand's shift; one is zero.
    pub shifts: [u32; 2],
    /// Whether the second is subtracted.
    pub subtract: bool,
    /// The last step.
    pub output: Output,
}

impl Shifted {
    fn shifts([a, b]: [&TensorType; 2], result: &TensorType) -> Option<[u32; 2]> {
        let shift =
            |x: &TensorType| u32::try_from(power_of_two(result.scale())? - power_of_two(x.scale())?).ok();
        let shifts = [shift(a)?, shift(b)?];
        (result.dtype == DType::I16 && shifts.contains(&0)).then_some(shifts.map(|shift| shift.min(31)))
    }

    /// The stored result.
    #[inline]
    pub fn apply(&self, a: i32, b: i32) -> i32 {
        let (a, b) = (round_shift(a, self.shifts[0]), round_shift(b, self.shifts[1]));
        self.output.store(if self.subtract { a - b } else { a + b })
    }
}

/// `a · b`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Mul {
    /// The operands' zero points.
    pub zero_points: [i32; 2],
    /// From the product's scale to the result's.
    pub multiplier: Multiplier,
    /// The last step.
    pub output: Output,
}

impl Mul {
    /// The stored result.
    #[inline]
    pub fn apply(&self, a: i32, b: i32) -> i32 {
        self.output.store(self.multiplier.apply((a - self.zero_points[0]) * (b - self.zero_points[1])))
    }

    /// The stored result of [`IntegerBinary::NarrowingMul`].
    pub fn narrowing(output: Output, a: i32, b: i32) -> i32 {
        output.store(round_shift(high_mul_q15(a, b), 8))
    }
}

/// `a / b`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Div {
    /// The operands' zero points.
    pub zero_points: [i32; 2],
    /// From the quotient's scale to the result's.
    pub multiplier: Multiplier,
    /// The last step.
    pub output: Output,
}

impl Div {
    /// The stored result, unless `b` stands for zero.
    pub fn apply(&self, a: i32, b: i32) -> Option<i32> {
        let divisor = b - self.zero_points[1];
        let (dividend, divisor) = ((a - self.zero_points[0]) * divisor.signum(), divisor.abs());
        let magnitude = divisor.checked_ilog2()?.cast_signed();
        let headroom = if dividend < 0 { !dividend } else { dividend }.leading_zeros() - 1;
        let quotient =
            high_mul(high_mul(dividend << headroom, reciprocal(divisor)), self.multiplier.mantissa);
        let shift = headroom.cast_signed() + magnitude - self.multiplier.exponent;
        Some(match shift {
            32.. => self.output.store(0),
            0.. => self.output.store(round_shift(quotient, shift.unsigned_abs())),
            _ => self.output.store(i64::from(quotient) << -shift),
        })
    }
}

/// `(a − b)²`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SquaredDifference {
    /// The operands' way to a shared scale.
    pub terms: [Term; 2],
    /// From the square of that scale to the result's.
    pub multiplier: Multiplier,
    /// The last step.
    pub output: Output,
}

impl SquaredDifference {
    /// The stored result.
    #[inline]
    pub fn apply(&self, a: i32, b: i32) -> i32 {
        let difference = self.terms[0].apply(a) - self.terms[1].apply(b);
        self.output.store(self.multiplier.apply(difference * difference))
    }
}

/// `x` where it is not negative, and `x · slope` elsewhere.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Prelu {
    /// The zero points of `x` and the slope.
    pub zero_points: [i32; 2],
    /// From the scale of `x` to the result's.
    pub positive: Multiplier,
    /// From the product's scale to the result's.
    pub negative: Multiplier,
    /// The last step.
    pub output: Output,
}

impl Prelu {
    /// The stored result.
    #[inline]
    pub fn apply(&self, x: i32, slope: i32) -> i32 {
        let (x, slope) = (x - self.zero_points[0], slope - self.zero_points[1]);
        self.output.store(if x >= 0 { self.positive.apply(x) } else { self.negative.apply(x * slope) })
    }
}

/// A comparison of quantized values, which compares their terms.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Compare {
    /// The operands' way to real values with eight fraction bits.
    pub terms: [Term; 2],
}

impl Compare {
    /// `None` if the stored values are compared, as LiteRT does to order int16 values.
    pub fn new(comparison: Comparison, a: &TensorType, b: &TensorType) -> Option<Self> {
        let orders = !matches!(comparison, Comparison::Equal | Comparison::NotEqual);
        (is_quantized(a) && !(orders && a.dtype == DType::I16))
            .then(|| Self { terms: [a, b].map(|x| Term::new(x, 8, scale(x))) })
    }
}
