//! The element types of arrays, and single elements.

use std::fmt;

use fusenest::{DType, bf16, f16};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Bool,
    Signed,
    Unsigned,
    Float,
    /// The upper half of a float32.
    BrainFloat,
    /// Two floats.
    Complex,
}

/// An element type. NumPy has more of them than models do.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Scalar {
    pub kind: Kind,
    pub size: usize,
}

/// One element of any type.
#[derive(Clone, Copy, PartialEq)]
pub enum Number {
    Integer(i128),
    Float(f64),
    Complex([f64; 2]),
}

impl Scalar {
    pub fn is_integer(self) -> bool {
        matches!(self.kind, Kind::Signed | Kind::Unsigned)
    }

    /// Whether it is a float of any format, and not complex.
    pub fn is_float(self) -> bool {
        matches!(self.kind, Kind::Float | Kind::BrainFloat)
    }

    /// The type of each half of a complex number. Any other type is its own part.
    pub fn part(self) -> Self {
        if self.kind == Kind::Complex { Self { kind: Kind::Float, size: self.size / 2 } } else { self }
    }

    /// The elements in little-endian `bytes`.
    pub fn numbers(self, bytes: &[u8]) -> impl ExactSizeIterator<Item = Number> + Clone {
        bytes.chunks_exact(self.size).map(move |element| self.number(element))
    }

    fn number(self, element: &[u8]) -> Number {
        let bits = element.iter().rev().fold(0, |bits, &byte| bits << 8 | u64::from(byte));
        match (self.kind, self.size) {
            (Kind::Bool, _) => Number::Integer((bits != 0).into()),
            (Kind::Unsigned, _) => Number::Integer(bits.into()),
            (Kind::Signed, size) => {
                let spare = 64 - 8 * size;
                Number::Integer(((bits << spare) as i64 >> spare).into())
            }
            (Kind::Float, 2) => Number::Float(f16::from_bits(bits as u16).into()),
            (Kind::Float, 4) => Number::Float(f32::from_bits(bits as u32).into()),
            (Kind::Float, _) => Number::Float(f64::from_bits(bits)),
            (Kind::BrainFloat, _) => Number::Float(bf16::from_bits(bits as u16).into()),
            (Kind::Complex, size) => {
                let halves: [&[u8]; 2] = element.split_at(size / 2).into();
                Number::Complex(halves.map(|half| self.part().number(half).to_f64()))
            }
        }
    }
}

impl From<DType> for Scalar {
    fn from(dtype: DType) -> Self {
        let kind = match (dtype, dtype.integer_range()) {
            (_, Some((0, _))) => Kind::Unsigned,
            (_, Some(_)) => Kind::Signed,
            (DType::BF16, _) => Kind::BrainFloat,
            (DType::Complex64, _) => Kind::Complex,
            _ if dtype.is_float() => Kind::Float,
            _ => Kind::Bool,
        };
        Self { kind, size: dtype.size() }
    }
}

impl fmt::Display for Scalar {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let bits = 8 * self.size;
        match self.kind {
            Kind::Bool => write!(f, "bool"),
            Kind::Signed => write!(f, "int{bits}"),
            Kind::Unsigned => write!(f, "uint{bits}"),
            Kind::Float => write!(f, "float{bits}"),
            Kind::BrainFloat => write!(f, "bfloat{bits}"),
            Kind::Complex => write!(f, "complex{bits}"),
        }
    }
}

impl Number {
    /// Of a complex number, the magnitude.
    pub fn to_f64(self) -> f64 {
        match self {
            Self::Integer(x) => x as f64,
            Self::Float(x) => x,
            Self::Complex([real, imaginary]) => real.hypot(imaginary),
        }
    }
}

impl fmt::Display for Number {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::Integer(x) => write!(f, "{x}"),
            Self::Float(x) if (x as f32).is_finite() => write!(f, "{:?}", x as f32),
            Self::Float(x) => write!(f, "{x:?}"),
            Self::Complex([real, imaginary]) => write!(f, "{:?}{:+?}j", real as f32, imaginary as f32),
        }
    }
}
