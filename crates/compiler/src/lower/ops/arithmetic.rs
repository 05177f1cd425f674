//! Scalar steps that many operators share.

use fusenest_graph::fixed::Multiplier;
use fusenest_graph::quant::{Output, Requantize, Term};
use fusenest_graph::{DType, TensorType};
use fusenest_kernel::Lane;
use half::f16;

use crate::loops::{Expr, Interval, Node};

impl Expr<'_> {
    /// A stored float, as an `F32`.
    pub(in crate::lower) fn widened(self) -> Self {
        match (self.lane(), self.literal()) {
            (Lane::F32, _) => self,
            (_, Some(bits)) => self.scope.float(Lane::F32, f16::from_bits(bits as u16).into()),
            _ => self.scope.any(Node::Convert(self.bits_as(Lane::F16).id), Lane::F32),
        }
    }

    /// An `F32`, as a stored float of this type. Ties go to even.
    pub(super) fn narrowed(self, dtype: DType) -> Self {
        if dtype == DType::F16 {
            self.scope.any(Node::Convert(self.id), Lane::F16).bits_as(Lane::U16)
        } else {
            self
        }
    }

    /// Limits a float. NaN and −0 pass.
    pub(super) fn clamp(self, (low, high): (f32, f32)) -> Self {
        let raised = if low.is_finite() { self.like(low).max(self) } else { self };
        if high.is_finite() { self.like(high).min(raised) } else { raised }
    }

    /// A float, or zero in place of NaN.
    pub(super) fn or_zero(self) -> Self {
        self & self.eq(self).bits_as(self.lane())
    }

    /// What a stored value of a type with one scale stands for, as an `F32`.
    pub(super) fn real(self, ty: &TensorType) -> Self {
        if ty.dtype.is_float() {
            self.widened()
        } else {
            self.centered(ty.zero_point()).cast(Lane::F32) * ty.scale()
        }
    }

    /// The nearest `I32` to a float, with ties going away from zero, if it lies within `bounds`, and
    /// else the nearer bound. NaN gives the lower one.
    pub(super) fn round_within(self, bounds: Interval) -> Self {
        let limited = self.max(bounds.low).min(bounds.high);
        let almost_half: f64 =
            if self.lane() == Lane::F32 { 0.5f32.next_down().into() } else { 0.5f64.next_down() };
        let away = if bounds.low < 0 { limited & -0.0 | almost_half } else { self.like(almost_half) };
        (limited + away).cast(Lane::I32).within(bounds)
    }

    /// As [`discretize`](fusenest_graph::quant::discretize), for bounds of at most 22 bits.
    pub(super) fn discretize(self, output: Output, lane: Lane) -> Self {
        /// A sum of this size has no bits left for a fraction, and holds an integer in its low bits.
        const ROUNDER: f32 = (3 << 22) as f32;
        let centered = Interval::new(output.min - output.zero_point, output.max - output.zero_point);
        let rounded = (self.max(centered.low).min(centered.high) + ROUNDER).bits_as(Lane::I32);
        let stored = rounded - (ROUNDER.to_bits().cast_signed() - output.zero_point);
        stored.within(Interval::new(output.min, output.max)).cast(lane)
    }

    /// An integer over `2^shift`, with ties going away from zero. It must have that much headroom.
    pub(super) fn round_shift(self, shift: u32) -> Self {
        let sign = if self.range().low < 0 { self >> (self.lane().bits() - 1) } else { self.like(0) };
        if shift == 0 { self } else { (self + (1i64 << (shift - 1)) + sign) >> shift }
    }

    /// A stored integer less its zero point, as an `I32`.
    pub(super) fn centered(self, zero_point: i32) -> Self {
        self.cast(Lane::I32) - zero_point
    }

    /// As [`Multiplier::apply_wide`].
    pub(super) fn rescale_wide(self, multiplier: Multiplier) -> Self {
        let shift = multiplier.wide_shift();
        (self.cast(Lane::I64) * i64::from(multiplier.mantissa_q15()) + (1i64 << (shift - 1))) >> shift
    }

    /// As [`Output::store`].
    pub(super) fn finish(self, output: Output, lane: Lane) -> Self {
        let (Output { zero_point, min, max }, range) = (output, self.range());
        let shifted = Interval::spanning(self.lane(), range.ends().map(|end| end + i128::from(zero_point)));
        if self.lane() == Lane::I32 && (zero_point == 0 || shifted != Interval::of(Lane::I32)) {
            return (self + zero_point).saturate(lane, Interval::new(min, max));
        }
        let centered =
            Interval::new(i64::from(min) - i64::from(zero_point), i64::from(max) - i64::from(zero_point));
        (self.saturate(Lane::I32, centered.clamped(Interval::of(Lane::I32))) + zero_point).cast(lane)
    }

    /// As [`Requantize::apply`].
    pub(super) fn requantize(self, by: Requantize, lane: Lane) -> Self {
        self.centered(by.zero_point).rescale(by.multiplier).finish(by.output, lane)
    }

    /// As [`Term::apply`].
    pub(super) fn term(self, term: Term) -> Self {
        let halves = term.multiplier.mantissa == 1 << 30 && term.multiplier.exponent == 0 && term.shift > 0;
        let centered = self.centered(term.zero_point);
        if halves { centered << (term.shift - 1) } else { (centered << term.shift).rescale(term.multiplier) }
    }

    /// A comparison's mask, as a stored boolean.
    pub(super) fn boolean(self) -> Self {
        (self.cast(Lane::I8) & 1).cast(Lane::U8)
    }
}
