//! The types of a vector's lanes.

use std::fmt;

use crate::Bytes;

/// How an operation reads the bytes of a vector, which has no type of its own.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[allow(missing_docs, reason = "named as in Rust")]
pub enum Lane {
    I8,
    U8,
    I16,
    U16,
    I32,
    U32,
    I64,
    U64,
    /// Only ever converted to and from `F32`, and only where the target [has that](crate::Target::half_floats).
    F16,
    F32,
    F64,
}

impl Lane {
    /// The bytes in a lane.
    pub fn size(self) -> usize {
        match self {
            Self::I8 | Self::U8 => 1,
            Self::I16 | Self::U16 | Self::F16 => 2,
            Self::I32 | Self::U32 | Self::F32 => 4,
            Self::I64 | Self::U64 | Self::F64 => 8,
        }
    }

    /// The bits in a lane.
    pub fn bits(self) -> u32 {
        8 * self.size() as u32
    }

    /// Whether this is `F32` or `F64`.
    pub fn is_float(self) -> bool {
        matches!(self, Self::F32 | Self::F64)
    }

    /// Whether this is an integer without a sign.
    pub fn is_unsigned(self) -> bool {
        matches!(self, Self::U8 | Self::U16 | Self::U32 | Self::U64)
    }

    /// The signed integer of the same size, which is the type of a comparison's mask.
    pub fn signed(self) -> Self {
        match self.size() {
            1 => Self::I8,
            2 => Self::I16,
            4 => Self::I32,
            _ => Self::I64,
        }
    }

    /// A vector with the low bits of `bits` in each lane.
    pub fn repeated(self, bits: u64) -> Bytes {
        let ones = u64::MAX >> (u64::BITS - self.bits());
        let mut bytes = [0; _];
        bytes.as_chunks_mut().0.fill(((bits & ones) * (u64::MAX / ones)).to_le_bytes());
        bytes
    }
}

impl fmt::Display for Lane {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&format!("{self:?}").to_lowercase())
    }
}
