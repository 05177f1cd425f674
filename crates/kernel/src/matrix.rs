//! Matrix registers, as AMX has them. Unlike vectors they are not values: a kernel names each one and
//! overwrites it, and none is ever spilled. They hold nothing when the kernel starts or after it ends.

use crate::{Address, Lane};

/// An index into [`Kernel::matrices`](crate::Kernel::matrices), below [`Matrix::COUNT`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Matrix(pub u8);

impl Matrix {
    /// The most that a kernel has.
    pub const COUNT: usize = 8;
}

/// The size of a matrix register throughout a kernel.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct MatrixShape {
    /// From 1 to [`MAX_ROWS`](Self::MAX_ROWS).
    pub rows: u8,
    /// The bytes in a row: a multiple of 4, up to [`MAX_BYTES`](Self::MAX_BYTES).
    pub bytes: u8,
}

#[allow(missing_docs, reason = "the fields say it")]
impl MatrixShape {
    pub const MAX_ROWS: u8 = 16;
    pub const MAX_BYTES: u8 = 64;
}

/// The rows of a matrix in memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Rows {
    /// The first.
    pub start: Address,
    /// The bytes from each to the next. A load may repeat one row with 0.
    pub stride: i64,
}

/// One action on matrix registers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum MatrixOp {
    /// Clears it.
    Zero(Matrix),
    /// Fills it from memory.
    Load(Matrix, Rows),
    /// Writes it to memory.
    Store(Rows, Matrix),
    /// `sum[m][n] += left[m][4·k + i] · right[k][4·n + i]` for every `k`, and `i` below 4. The three
    /// differ, and the sums are `I32`.
    #[allow(missing_docs, reason = "the formula names them")]
    Dot {
        sum: Matrix,
        left: Matrix,
        right: Matrix,
        /// The types of the left and right bytes: `U8` or `I8`, and `I8`.
        lanes: [Lane; 2],
    },
}
