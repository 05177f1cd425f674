//! The operations that float functions are written in.
//!
//! Each is exactly rounded in IEEE 754, or works on bits, so it gives the same on every processor. Numbers implement
//! them for the interpreter, and expressions for the compiler.

use std::ops::{Add, BitAnd, BitOr, Div, Mul, Neg, Sub};

/// Something that stands for a float of type `N`.
pub trait Float<N>:
    Copy
    + Add<Self, Output = Self>
    + Sub<Self, Output = Self>
    + Mul<Self, Output = Self>
    + Div<Self, Output = Self>
    + Add<N, Output = Self>
    + Sub<N, Output = Self>
    + Mul<N, Output = Self>
    + Neg<Output = Self>
{
    /// The outcome of a comparison.
    type Mask: Copy + BitAnd<Output = Self::Mask> + BitOr<Output = Self::Mask>;

    /// A number of the same type.
    fn like(self, value: N) -> Self;
    /// Its value, if that is known already.
    fn known(self) -> Option<N>;

    /// `self < other`.
    fn less(self, other: Self) -> Self::Mask;
    /// `self == other`.
    fn equal(self, other: Self) -> Self::Mask;
    /// `yes` where `mask` holds, and else `no`.
    fn select(mask: Self::Mask, yes: Self, no: Self) -> Self;
    /// No more than `limit`. NaN passes.
    fn at_most(self, limit: N) -> Self;
    /// No less than `limit`. NaN passes.
    fn at_least(self, limit: N) -> Self;

    /// `self · factor + addend`, rounded once.
    fn mul_add(self, factor: Self, addend: Self) -> Self;
    /// The nearest integer. Ties go to even.
    fn nearest(self) -> Self;
    /// The next integer down.
    fn floor(self) -> Self;
    /// The square root.
    fn sqrt(self) -> Self;
    /// The magnitude.
    fn abs(self) -> Self;

    /// Negated where `other` has its sign bit set.
    fn times_sign_of(self, other: Self) -> Self;
    /// The bits of both.
    fn or_bits(self, other: N) -> Self;
    /// Its bits moved up, as an unsigned integer.
    fn shift_left(self, by: u32) -> Self;
    /// Its bits moved down, as an unsigned integer.
    fn shift_right(self, by: u32) -> Self;
}

/// Something that stands for an `f32`, and has a counterpart for `f64`.
pub trait Single: Float<f32> {
    /// That counterpart.
    type Double: Float<f64>;

    /// The same value.
    fn widen(self) -> Self::Double;
    /// The nearest value.
    fn narrow(double: Self::Double) -> Self;
    /// The sum of the bits of both, as integers that wrap.
    fn plus_bits(self, other: f32) -> Self;
    /// Their difference, likewise.
    fn minus_bits(self, other: Self) -> Self;
    /// The bits that both have.
    fn and_bits(self, other: f32) -> Self;
}

macro_rules! numbers {
    ($($number:ty),*) => {$(
        impl Float<Self> for $number {
            type Mask = bool;

            fn like(self, value: Self) -> Self {
                value
            }

            fn known(self) -> Option<Self> {
                Some(self)
            }

            fn less(self, other: Self) -> bool {
                self < other
            }

            fn equal(self, other: Self) -> bool {
                self == other
            }

            fn select(mask: bool, yes: Self, no: Self) -> Self {
                if mask { yes } else { no }
            }

            fn at_most(self, limit: Self) -> Self {
                if limit < self { limit } else { self }
            }

            fn at_least(self, limit: Self) -> Self {
                if limit > self { limit } else { self }
            }

            fn mul_add(self, factor: Self, addend: Self) -> Self {
                libm::Libm::<Self>::fma(self, factor, addend)
            }

            fn nearest(self) -> Self {
                self.round_ties_even()
            }

            fn floor(self) -> Self {
                self.floor()
            }

            fn sqrt(self) -> Self {
                self.sqrt()
            }

            fn abs(self) -> Self {
                self.abs()
            }

            fn times_sign_of(self, other: Self) -> Self {
                if other.is_sign_negative() { -self } else { self }
            }

            fn or_bits(self, other: Self) -> Self {
                Self::from_bits(self.to_bits() | other.to_bits())
            }

            fn shift_left(self, by: u32) -> Self {
                Self::from_bits(self.to_bits() << by)
            }

            fn shift_right(self, by: u32) -> Self {
                Self::from_bits(self.to_bits() >> by)
            }
        }
    )*};
}

numbers!(f32, f64);

impl Single for f32 {
    type Double = f64;

    fn widen(self) -> f64 {
        self.into()
    }

    fn narrow(double: f64) -> Self {
        double as Self
    }

    fn plus_bits(self, other: Self) -> Self {
        Self::from_bits(self.to_bits().wrapping_add(other.to_bits()))
    }

    fn minus_bits(self, other: Self) -> Self {
        Self::from_bits(self.to_bits().wrapping_sub(other.to_bits()))
    }

    fn and_bits(self, other: Self) -> Self {
        Self::from_bits(self.to_bits() & other.to_bits())
    }
}
