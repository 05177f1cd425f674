//! x86 instructions on values that have no registers yet.

use super::Bytes;
use fusenest_kernel::{Address, Fault, Index, Loop, Pointer};
use iced_x86::Code;
use smallvec::{SmallVec, smallvec};

/// A 256-bit value. The kernel's own vectors keep their numbers.
pub(super) type Value = usize;

/// A place in memory.
#[derive(Clone, Copy, Debug)]
pub(super) enum Place {
    Data(Address),
    Literal(usize),
    Stack(usize),
}

/// Where a value can be loaded from at any time, so that it needs a register only while that pays.
#[derive(Clone, Copy, Debug)]
pub(super) struct Home {
    pub place: Place,
    pub load: Code,
}

impl Home {
    pub const PLAIN_LOAD: Code = Code::VEX_Vmovups_ymm_ymmm256;

    pub fn plain(place: Place) -> Self {
        Self { place, load: Self::PLAIN_LOAD }
    }

    /// Whether an instruction can take the value as a memory operand.
    pub fn is_foldable(self) -> bool {
        self.load == Self::PLAIN_LOAD
    }
}

/// An instruction's operands after its destination.
#[derive(Clone, Copy, Debug)]
pub(super) enum Form {
    /// A register.
    Register(Value),
    /// A register or memory.
    Unary(Value),
    /// The low half of a register.
    FromHalf(Value),
    /// A register; the destination is the low half of one.
    ToHalf(Value),
    /// A register, and a register or memory.
    Binary(Value, Value),
    /// The same, in either order.
    Commutative(Value, Value),
    /// A register, and 16 bytes of memory.
    Insert(Value, Address),
    /// A register, a register or memory, and a register.
    Blend(Value, Value, Value),
    /// The destination's old value, and two factors as in `Commutative`.
    Accumulate(Value, Value, Value),
    /// A table, its indices and their scale.
    Gather(Address, Value, u8),
}

#[derive(Clone, Debug)]
pub(super) enum Inst<'a> {
    /// Defines a value that has a home, and emits nothing.
    Declare(Value),
    Compute {
        code: Code,
        result: Value,
        form: Form,
        immediate: Option<u8>,
    },
    Store {
        code: Code,
        to: Address,
        value: Value,
        whole: bool,
        immediate: Option<u8>,
    },
    Index(&'a Index),
    Check(Value, Fault),
    Open(&'a Loop),
    Close(&'a Loop),
}

impl Inst<'_> {
    /// The values that it reads.
    pub fn operands(&self) -> SmallVec<[Value; 4]> {
        match *self {
            Self::Declare(_) | Self::Index(_) => smallvec![],
            Self::Store { value, .. } | Self::Check(value, _) => smallvec![value],
            Self::Open(inner) => inner.carried.iter().map(|carry| carry.initial.0 as Value).collect(),
            Self::Close(inner) => inner.carried.iter().map(|carry| carry.next.0 as Value).collect(),
            Self::Compute { form, .. } => match form {
                Form::Register(a) | Form::Unary(a) | Form::FromHalf(a) | Form::ToHalf(a) => smallvec![a],
                Form::Insert(a, _) | Form::Gather(_, a, _) => smallvec![a],
                Form::Binary(a, b) | Form::Commutative(a, b) => smallvec![a, b],
                Form::Blend(a, b, c) | Form::Accumulate(a, b, c) => smallvec![a, b, c],
            },
        }
    }

    /// The pointers that it names, other than as the start of a cursor.
    pub fn pointers(&self) -> SmallVec<[Pointer; 2]> {
        match *self {
            Self::Compute { form: Form::Insert(_, at) | Form::Gather(at, ..), .. }
            | Self::Store { to: at, .. } => {
                smallvec![at.pointer]
            }
            Self::Index(index) => smallvec![index.start, index.index.pointer],
            _ => smallvec![],
        }
    }
}

/// A kernel as a flat list of instructions.
pub(super) struct Function<'a> {
    pub insts: Vec<Inst<'a>>,
    /// For each value.
    pub homes: Vec<Option<Home>>,
    pub literals: Vec<Bytes>,
}
