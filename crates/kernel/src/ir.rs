//! Kernels: counted loops over vectors, in SSA form.
//!
//! A kernel never loads what it stores, so a load may move to wherever its pointer is in scope.

use std::hash::{Hash, Hasher};

use crate::{BLOCK, Lane, MAX_WIDTH, MatrixOp, MatrixShape};

/// A value of [`Kernel::width`] bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Vector(pub u32);

/// A position in the memory behind one of a kernel's parameters.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Pointer(pub u32);

/// A constant distance from a pointer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Address {
    /// Where it counts from.
    pub pointer: Pointer,
    /// The distance in bytes.
    pub offset: i64,
}

impl Address {
    /// The address `bytes` further on.
    #[must_use]
    pub fn plus(self, bytes: i64) -> Self {
        Self { offset: self.offset + bytes, ..self }
    }
}

/// One byte for each of a vector's; those past the kernel's width mean nothing.
pub type Bytes = [u8; MAX_WIDTH];

/// One of a kernel's [`patterns`](Kernel::patterns). A kernel repeats a few, and its operations stay small this way.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Pattern(pub u32);

/// The entries of a [`Shuffle`](Op::Shuffle)'s mask. Below `SECOND`, one names a byte of the first vector.
pub mod pick {
    /// Added to the index of a byte of the second vector.
    pub const SECOND: u8 = crate::MAX_WIDTH as u8;
    /// Gives zero.
    pub const ZERO: u8 = 0x80;
    /// Gives whatever is cheapest.
    pub const ANY: u8 = 0xff;
}

/// A function that takes pointers and returns nothing but a possible [`Fault`].
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Kernel {
    /// The bytes in each vector.
    pub width: usize,
    /// The pointers that the caller passes, in order.
    pub parameters: Vec<Pointer>,
    /// One more than the highest [`Pointer`].
    pub pointers: u32,
    /// One more than the highest [`Vector`].
    pub vectors: u32,
    /// The shape of each [`Matrix`](crate::Matrix). Most kernels have none.
    pub matrices: Vec<MatrixShape>,
    /// The distinct literals and masks.
    pub patterns: Vec<Bytes>,
    /// What it does.
    pub body: Vec<Stmt>,
}

impl Kernel {
    /// About the memory that it takes.
    pub fn bytes(&self) -> usize {
        fn of_body(body: &Vec<Stmt>) -> usize {
            let boxed = |stmt: &Stmt| match stmt {
                Stmt::Loop(it) => {
                    size_of::<Loop>()
                        + size_of::<Cursor>() * it.cursors.capacity()
                        + size_of_val(&it.carried[..])
                        + of_body(&it.body)
                }
                Stmt::Index(_) => size_of::<Index>(),
                _ => 0,
            };
            size_of::<Stmt>() * body.capacity() + body.iter().map(boxed).sum::<usize>()
        }
        size_of::<Self>()
            + size_of_val(&self.parameters[..])
            + size_of_val(&self.patterns[..])
            + of_body(&self.body)
    }
}

impl std::ops::Index<Pattern> for Kernel {
    type Output = Bytes;

    #[inline]
    fn index(&self, pattern: Pattern) -> &Bytes {
        &self.patterns[pattern.0 as usize]
    }
}

/// One action of a kernel.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Stmt {
    /// Defines a vector for the rest of the enclosing body.
    Let(Vector, Op),
    /// Writes `bytes` bytes of `value`, starting with byte `from`.
    Store {
        /// The first byte written.
        to: Address,
        /// The source.
        value: Vector,
        /// A multiple of `bytes`.
        from: u8,
        /// A power of two, or any number if `from` is 0.
        bytes: u8,
    },
    /// Repeats a body.
    Loop(Box<Loop>),
    /// Defines a pointer by an index that comes from data.
    Index(Box<Index>),
    /// Leaves the kernel with a fault if any bit of the vector is set.
    Check(Vector, Fault),
    /// Says that a cache line will soon be read. It accesses nothing, so it may lie outside of every buffer.
    Prefetch(Address),
    /// Works on matrix registers.
    Matrix(MatrixOp),
}

/// A body that runs a fixed number of times.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Loop {
    /// The number of iterations, at least 1.
    pub count: usize,
    /// The pointers that move with the iteration.
    pub cursors: Vec<Cursor>,
    /// The vectors that one iteration hands to the next.
    pub carried: Vec<Carry>,
    /// One iteration.
    pub body: Vec<Stmt>,
}

/// Nearly all operations stand in loops, and kernels with the same literals, loops and stores seldom differ in those.
/// So they are left to the comparison.
impl Hash for Loop {
    fn hash<H: Hasher>(&self, state: &mut H) {
        (self.count, &self.cursors).hash(state);
        self.body.iter().filter(|stmt| !matches!(stmt, Stmt::Let(..))).for_each(|stmt| stmt.hash(state));
    }
}

/// `pointer = start + iteration · step`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[allow(missing_docs, reason = "the formula names them")]
pub struct Cursor {
    pub pointer: Pointer,
    pub start: Pointer,
    pub step: i64,
}

/// A vector that is carried around a loop.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Carry {
    /// The value within an iteration.
    pub current: Vector,
    /// What it is in the first one.
    pub initial: Vector,
    /// What it is in the following one.
    pub next: Vector,
    /// What `next` was in the last one. It is in scope after the loop.
    pub result: Vector,
}

/// `pointer = start + index · step`, or [`Fault::IndexOutOfRange`] unless `0 ≤ index < limit`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[allow(missing_docs, reason = "the formula names them")]
pub struct Index {
    pub pointer: Pointer,
    pub start: Pointer,
    pub step: i64,
    /// Where the index is stored.
    pub index: Address,
    /// `I32` or `I64`.
    pub lane: Lane,
    pub limit: usize,
}

/// Why a kernel stopped early. It returns this code in the low byte, with the index above it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Fault {
    /// An index that comes from data is out of range.
    IndexOutOfRange = 1,
    /// An integer is divided by zero.
    DivisionByZero,
    /// A function has no value for its argument.
    OutsideDomain,
}

impl Fault {
    /// The fault and the offending index in what a kernel returned.
    #[inline]
    pub fn decode(status: i64) -> Option<(Self, i64)> {
        let all = [Self::IndexOutOfRange, Self::DivisionByZero, Self::OutsideDomain];
        all.into_iter().find(|&fault| fault as i64 == status & 0xff).map(|fault| (fault, status >> 8))
    }
}

/// How a vector is computed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Op {
    /// These bytes.
    Literal(Pattern),
    /// From memory, at any alignment.
    Load(Load, Address),
    /// The vector, with its block of this number replaced from memory.
    InsertBlock(Vector, u8, Address),
    /// For each 32-bit lane `i`, the four bytes at `table + (i mod entries) · stride`.
    Gather {
        /// The first entry.
        table: Address,
        /// A power of two.
        entries: u32,
        /// 1, 2 or 4.
        stride: u8,
        /// The lanes.
        index: Vector,
    },
    /// For each byte of the vector, read as unsigned, that entry of a table of 256 bytes.
    Translate(Address, Vector),
    /// Lane by lane.
    Unary(Unary, Lane, Vector),
    /// Lane by lane.
    Binary(Binary, Lane, Vector, Vector),
    /// Left by a positive amount, right by a negative one; signed lanes keep their sign.
    Shift(Lane, Vector, i8),
    /// `a · b + c` in floats, rounded once.
    MulAdd(Lane, Vector, Vector, Vector),
    /// The second vector where a lane of the first has its top bit set, else the third.
    Select(Lane, Vector, Vector, Vector),
    /// Converts from the first type to the second as many leading lanes as both have. Integers only
    /// widen. A float is truncated, and gives anything if it does not fit.
    Convert(Lane, Lane, Vector),
    /// In each block, the signed lanes of one vector and then the other, saturated to half their size.
    Narrow(Lane, Vector, Vector),
    /// Bytes of two vectors, as [`pick`] describes. Every mask is valid. Besides those that the
    /// target's [`Permutes`](crate::Permutes) names, moving the words of a single vector is cheap.
    Shuffle(Vector, Vector, Pattern),
    /// In each block, the bytes of the first vector that the second one's low four bits name, or zero
    /// where its top bit is set.
    Swizzle(Vector, Vector),
    /// The first vector's `I32` lanes, plus the products of the other two's lanes that lie in the same
    /// bytes. Those have the given types: `I16` and `I16`, `I8` and `I8`, or `U8` and `I8`. Sums wrap.
    Dot([Lane; 2], Vector, Vector, Vector),
    /// In each block, the first vector's 2 × 2 `I32` lanes, row by row, plus the products of the second one's two
    /// rows and the third one's two columns, which have eight `I8` lanes each. Sums wrap.
    SquareDot(Vector, Vector, Vector),
}

impl Op {
    /// The vectors that it reads.
    #[inline]
    pub fn operands(&self) -> impl Iterator<Item = Vector> + use<> {
        let (vectors, count) = match *self {
            Self::Literal(_) | Self::Load(..) => ([Vector(0); 3], 0),
            Self::Gather { index: a, .. }
            | Self::InsertBlock(a, ..)
            | Self::Translate(_, a)
            | Self::Unary(_, _, a)
            | Self::Shift(_, a, _)
            | Self::Convert(_, _, a) => ([a; 3], 1),
            Self::Binary(_, _, a, b)
            | Self::Narrow(_, a, b)
            | Self::Shuffle(a, b, _)
            | Self::Swizzle(a, b) => ([a, b, b], 2),
            Self::MulAdd(_, a, b, c)
            | Self::Select(_, a, b, c)
            | Self::Dot(_, a, b, c)
            | Self::SquareDot(a, b, c) => ([a, b, c], 3),
        };
        vectors.into_iter().take(count)
    }

    /// The address that it reads, with the number of bytes there.
    #[inline]
    pub fn read(&self, width: usize) -> Option<(Address, usize)> {
        match *self {
            Self::Load(load, address) => Some((address, load.bytes(width))),
            Self::InsertBlock(_, _, address) => Some((address, BLOCK)),
            Self::Translate(table, _) => Some((table, 1 << u8::BITS)),
            Self::Gather { table, entries, stride, .. } => {
                Some((table, (entries as usize).saturating_sub(1) * usize::from(stride) + 4))
            }
            _ => None,
        }
    }
}

/// How bytes in memory become a vector.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Load {
    /// As they are.
    Whole,
    /// This many, repeated: a power of two up to a block.
    Splat(u8),
    /// Integers of the first type, widened to the second.
    Widen(Lane, Lane),
}

impl Load {
    /// The bytes that it reads.
    pub fn bytes(self, width: usize) -> usize {
        match self {
            Self::Whole => width,
            Self::Splat(bytes) => bytes.into(),
            Self::Widen(from, to) => width / to.size() * from.size(),
        }
    }
}

/// A function of one float.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[allow(missing_docs, reason = "named as in IEEE 754")]
pub enum Unary {
    Sqrt,
    Floor,
    Ceil,
    Trunc,
    /// Ties go to even.
    Nearest,
}

/// A function of two lanes. Integers wrap, and a comparison gives all ones or all zeros.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[allow(missing_docs, reason = "most need no words")]
pub enum Binary {
    Add,
    Sub,
    Mul,
    /// Integers truncate, and give anything for a zero divisor.
    Div,
    /// `a < b ? a : b`, also for NaN.
    Min,
    /// `a > b ? a : b`, also for NaN.
    Max,
    And,
    Or,
    Xor,
    Equal,
    Less,
    /// For floats only.
    LessEqual,
    /// 32-bit lanes, by 0 to 31.
    ShiftLeft,
    /// 32-bit lanes, by 0 to 31; signed lanes keep their sign.
    ShiftRight,
    /// `(a · b + 2^30) >> 31` on `I32`, unless both are the least value.
    MulRoundHigh,
    /// `(a · b) >> 32` on `I32`. Only a target without [`wide_multiply`](crate::Target::wide_multiply) or
    /// [`rounding_shifts`](crate::Target::rounding_shifts) is asked for it.
    MulHigh,
    /// `a · 2^b` on `I32`, for `b` from −31 to 0, rounded to the nearest and halves upwards.
    ShiftRound,
    /// The 64-bit products of the even `I32` lanes.
    MulEven,
}
