//! What the compiler may assume about a machine.

/// The bytes in a block: the unit that every machine can shuffle within.
pub const BLOCK: usize = 16;

/// The bytes in the widest vector.
pub const MAX_WIDTH: usize = 2 * BLOCK;

/// The costs that choose between equivalent kernels. Any kernel runs on any machine.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Target {
    /// The bytes in a vector: a multiple of [`BLOCK`].
    pub width: usize,
    /// The vector registers.
    pub registers: usize,
    /// The products that one [`Dot`](crate::Op::Dot) can add to a lane: 2 of 16 bits, or 4 of 8.
    pub dot_depth: usize,
    /// Whether [`MulAdd`](crate::Op::MulAdd) is one instruction.
    pub fused_multiply_add: bool,
    /// Whether [`MulEven`](crate::Binary::MulEven) and shifts by a vector are one instruction each.
    pub wide_multiply: bool,
}

impl Target {
    /// What every machine with 128-bit vectors has.
    pub const BASELINE: Self =
        Self { width: BLOCK, registers: 16, dot_depth: 2, fused_multiply_add: false, wide_multiply: false };

    /// x86-64 with AVX2 and FMA.
    pub const AVX2: Self =
        Self { width: 2 * BLOCK, fused_multiply_add: true, wide_multiply: true, ..Self::BASELINE };

    /// 64-bit Arm.
    pub const NEON: Self = Self { registers: 32, fused_multiply_add: true, ..Self::BASELINE };

    /// 64-bit Arm with the dot-product extension.
    pub const NEON_DOT: Self = Self { dot_depth: 4, ..Self::NEON };
}
