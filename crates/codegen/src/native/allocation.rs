//! A function with its registers assigned: what an encoder is given.

use fusenest_kernel::Lane;
use smallvec::SmallVec;

use super::function::Fetch;
use super::registers::{Register, RegisterSet};

/// A general register, as an index into the instruction set's list of those that hold pointers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct PointerRegister(pub u8);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Memory {
    /// The offset may be one that no instruction can hold.
    Data {
        base: PointerRegister,
        offset: i64,
    },
    Literal(u32),
    /// A slot of the frame, as large as a vector.
    Stack(u32),
}

/// Where an operand is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Location {
    Register(Register),
    /// At the instruction's [`address`](Compute::address).
    Memory(Fetch),
}

/// What counts a loop's remaining iterations.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Counter {
    /// An index into the instruction set's list of counters. Innermost loops have 0.
    Register(u8),
    Stack(u32),
}

/// An [`Instruction`](super::Instruction) with registers.
#[derive(Clone, Debug)]
pub(crate) struct Compute<Opcode> {
    pub opcode: Opcode,
    pub result: Option<Register>,
    /// Without a tied one, which is in the result's register.
    pub operands: SmallVec<[Location; 4]>,
    /// No instruction has more than one.
    pub address: Option<Memory>,
    pub temporary: Option<Register>,
}

#[derive(Clone, Debug)]
pub(crate) enum Action<Opcode> {
    Compute(Compute<Opcode>),
    Move {
        to: Register,
        from: Register,
    },
    Load {
        to: Register,
        from: Memory,
        fetch: Fetch,
    },
    Spill {
        slot: u32,
        from: Register,
    },
    /// Loads one of the kernel's arguments.
    Parameter {
        to: PointerRegister,
        index: usize,
    },
    CopyPointer {
        to: PointerRegister,
        from: PointerRegister,
    },
    SpillPointer {
        slot: u32,
        from: PointerRegister,
    },
    ReloadPointer {
        to: PointerRegister,
        slot: u32,
    },
    Advance {
        pointer: PointerRegister,
        bytes: i64,
    },
    /// As [`fusenest_kernel::Index`]. `to` differs from the other two registers.
    Index {
        to: PointerRegister,
        start: PointerRegister,
        index: Memory,
        lane: Lane,
        step: i64,
        limit: usize,
    },
    /// Sets a counter. The loop's body follows.
    Loop {
        counter: Counter,
        count: usize,
    },
    /// Counts down, and goes back to the body of the innermost open loop unless that gives zero.
    Repeat(Counter),
}

pub(crate) struct Allocation<Opcode> {
    pub actions: Vec<Action<Opcode>>,
    /// The slots in the frame.
    pub slots: usize,
    /// The vector registers that are written.
    pub vectors: RegisterSet,
    /// How many pointer registers are written, which are the first ones.
    pub pointers: usize,
}

/// An allocation under construction.
pub(super) struct Output<Opcode> {
    pub actions: Vec<Action<Opcode>>,
    /// For each slot, the position after which it is free.
    pub slots: Vec<usize>,
}

impl<Opcode> Output<Opcode> {
    pub fn push(&mut self, action: Action<Opcode>) {
        self.actions.push(action);
    }

    /// A slot of the frame for the positions from `from` to `until`.
    pub fn slot(&mut self, from: usize, until: usize) -> u32 {
        let slot = self.slots.iter().position(|&busy_until| busy_until < from).unwrap_or(self.slots.len());
        self.slots.resize(self.slots.len().max(slot + 1), 0);
        self.slots[slot] = until;
        slot as u32
    }
}
