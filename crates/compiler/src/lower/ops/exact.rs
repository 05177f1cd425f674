//! Lets the interpreter's own float functions build expressions.

use fusenest_graph::float::{Float, Single};
use fusenest_kernel::{Lane, Unary};

use crate::loops::Expr;

macro_rules! floats {
    ($($number:ty: $lane:ident as $bits:ident),*) => {$(
        impl Float<$number> for Expr<'_> {
            type Mask = Self;

            fn like(self, value: $number) -> Self {
                self.like(value)
            }

            fn known(self) -> Option<$number> {
                self.literal().map(|bits| <$number>::from_bits(bits as _))
            }

            fn less(self, other: Self) -> Self {
                self.lt(other)
            }

            fn equal(self, other: Self) -> Self {
                self.eq(other)
            }

            fn select(mask: Self, yes: Self, no: Self) -> Self {
                mask.select(yes, no)
            }

            fn at_most(self, limit: $number) -> Self {
                self.like(limit).min(self)
            }

            fn at_least(self, limit: $number) -> Self {
                self.like(limit).max(self)
            }

            fn mul_add(self, factor: Self, addend: Self) -> Self {
                self.mul_add(factor, addend)
            }

            fn nearest(self) -> Self {
                self.unary(Unary::Nearest)
            }

            fn floor(self) -> Self {
                self.unary(Unary::Floor)
            }

            fn sqrt(self) -> Self {
                self.unary(Unary::Sqrt)
            }

            fn abs(self) -> Self {
                self.abs()
            }

            fn times_sign_of(self, other: Self) -> Self {
                self ^ (other & -0.0)
            }

            fn or_bits(self, other: $number) -> Self {
                self | other
            }

            fn shift_left(self, by: u32) -> Self {
                (self.bits_as(Lane::$bits) << by).bits_as(Lane::$lane)
            }

            fn shift_right(self, by: u32) -> Self {
                (self.bits_as(Lane::$bits) >> by).bits_as(Lane::$lane)
            }
        }
    )*};
}

floats!(f32: F32 as U32, f64: F64 as U64);

impl Single for Expr<'_> {
    type Double = Self;

    fn widen(self) -> Self {
        self.cast(Lane::F64)
    }

    fn narrow(double: Self) -> Self {
        double.cast(Lane::F32)
    }

    fn plus_bits(self, other: f32) -> Self {
        (self.bits_as(Lane::I32) + other.to_bits().cast_signed()).bits_as(Lane::F32)
    }

    fn minus_bits(self, other: Self) -> Self {
        (self.bits_as(Lane::I32) - other.bits_as(Lane::I32)).bits_as(Lane::F32)
    }

    fn and_bits(self, other: f32) -> Self {
        self & self.scope.bits(Lane::F32, other.to_bits().into())
    }
}
