//! Keeps a kernel's pointers in general registers.
//!
//! Every pointer that a loop uses has a register throughout it. Three things make room: a cursor
//! borrows the register of its start and is rewound afterwards, pointers that a loop does not use
//! wait in the frame meanwhile, and outside of loops a parameter is simply loaded again.
//! Where that is not enough, [`framed`](super::framed) takes over.

use fusenest_kernel::{Address, Index, Pointer};

use super::allocation::{Action, Memory, Output, PointerRegister};
use super::function::Loop;
use super::liveness::{Liveness, Span};
use crate::Declined;

/// A way to have each pointer in a register when it is needed. A position `at` is that of the current item.
pub(super) trait Pointers<Opcode> {
    fn memory(
        &mut self,
        address: Address,
        at: usize,
        output: &mut Output<Opcode>,
    ) -> Result<Memory, Declined>;

    /// Frees the registers of the pointers that nothing later needs.
    fn release(&mut self, at: usize);

    fn index(&mut self, index: &Index, at: usize, output: &mut Output<Opcode>) -> Result<(), Declined>;

    /// Sets up the cursors of a loop, in whose own body `indices` more pointers are defined.
    fn open(
        &mut self,
        inner: &Loop,
        span: Span,
        indices: usize,
        output: &mut Output<Opcode>,
    ) -> Result<(), Declined>;

    /// Moves the cursors on to the next iteration.
    fn advance(&mut self, inner: &Loop, output: &mut Output<Opcode>);

    /// After a loop, gives the pointers that it displaced their registers back.
    fn close(&mut self, span: Span, output: &mut Output<Opcode>);

    /// How many registers have been written.
    fn written(&self) -> usize;
}

/// A pointer that has given up its register for the time of a loop.
struct Displaced {
    pointer: Pointer,
    register: PointerRegister,
    restore: Restore,
}

enum Restore {
    /// The cursor that borrowed the register has moved by this many bytes.
    Rewind(i64),
    Reload {
        slot: u32,
    },
}

pub(super) struct Resident<'a> {
    parameters: &'a [Pointer],
    liveness: &'a Liveness,
    /// Which pointer each register holds.
    held: Vec<Option<Pointer>>,
    /// For each open loop.
    displaced: Vec<Vec<Displaced>>,
    written: usize,
}

impl<'a> Resident<'a> {
    pub fn new(parameters: &'a [Pointer], liveness: &'a Liveness, registers: usize) -> Self {
        Self { parameters, liveness, held: vec![None; registers], displaced: Vec::new(), written: 0 }
    }

    fn register(&self, pointer: Pointer) -> Option<PointerRegister> {
        self.held.iter().position(|&held| held == Some(pointer)).map(|index| PointerRegister(index as u8))
    }

    fn parameter_index(&self, pointer: Pointer) -> Option<usize> {
        self.parameters.iter().position(|&parameter| parameter == pointer)
    }

    /// A register for `pointer`, at position `at`.
    fn take(&mut self, pointer: Pointer, at: usize) -> Result<PointerRegister, Declined> {
        let reloadable = || {
            let next_use = |index: usize| {
                let held = self.held[index].filter(|held| self.parameters.contains(held))?;
                Some((self.liveness.pointer(held).next_use(at), index))
            };
            let (next_use, index) = (0..self.held.len()).filter_map(next_use).max()?;
            (self.displaced.is_empty() && next_use > at).then_some(index)
        };
        let index = self.held.iter().position(Option::is_none).or_else(reloadable);
        let index = index.ok_or(Declined::TooManyPointers)?;
        self.held[index] = Some(pointer);
        self.written = self.written.max(index + 1);
        Ok(PointerRegister(index as u8))
    }

    /// Puts the value of `source` into `to`.
    fn copy<Opcode>(&self, to: PointerRegister, source: Pointer, output: &mut Output<Opcode>) {
        output.push(match self.register(source).filter(|&from| from != to) {
            Some(from) => Action::CopyPointer { to, from },
            None => {
                let index = self.parameter_index(source).expect("only a parameter can lack a register");
                Action::Parameter { to, index }
            }
        });
    }

    /// The register of `pointer`. Outside of loops, a parameter is loaded when it is needed.
    fn need<Opcode>(
        &mut self,
        pointer: Pointer,
        at: usize,
        output: &mut Output<Opcode>,
    ) -> Result<PointerRegister, Declined> {
        if let Some(register) = self.register(pointer) {
            return Ok(register);
        }
        let register = self.take(pointer, at)?;
        self.copy(register, pointer, output);
        Ok(register)
    }
}

impl<Opcode> Pointers<Opcode> for Resident<'_> {
    fn memory(
        &mut self,
        address: Address,
        at: usize,
        output: &mut Output<Opcode>,
    ) -> Result<Memory, Declined> {
        Ok(Memory::Data { base: self.need(address.pointer, at, output)?, offset: address.offset })
    }

    fn release(&mut self, at: usize) {
        for held in &mut self.held[..self.written] {
            held.take_if(|pointer| self.liveness.pointer(*pointer).end <= at);
        }
    }

    fn index(&mut self, index: &Index, at: usize, output: &mut Output<Opcode>) -> Result<(), Declined> {
        let &Index { pointer, start, step, index, lane, limit } = index;
        let (index, start) = (self.memory(index, at, output)?, self.need(start, at, output)?);
        let to = self.take(pointer, at)?;
        output.push(Action::Index { to, start, index, lane, step, limit });
        Ok(())
    }

    fn open(
        &mut self,
        inner: &Loop,
        span: Span,
        indices: usize,
        output: &mut Output<Opcode>,
    ) -> Result<(), Declined> {
        let liveness = self.liveness;
        let is_used = |pointer: Pointer| liveness.pointer(pointer).is_used_in(span);
        let cursors: Vec<_> = inner.cursors.iter().filter(|cursor| is_used(cursor.pointer)).collect();
        let is_start = |pointer: Pointer| cursors.iter().any(|cursor| cursor.start == pointer);
        let absent: Vec<_> =
            self.parameters.iter().copied().filter(|&p| is_used(p) && self.register(p).is_none()).collect();
        let lenders = self.held.iter().flatten().filter(|&&held| is_start(held) && !is_used(held)).count();
        let wanted = absent.len() + cursors.len() - lenders + indices;

        let mut displaced = Vec::new();
        let free = self.held.iter().filter(|held| held.is_none()).count();
        let idle = self.held.iter().zip(0..).filter_map(|(&held, index)| {
            Some((held.filter(|&held| !is_used(held) && !is_start(held))?, PointerRegister(index)))
        });
        for (pointer, register) in idle.take(wanted.saturating_sub(free)).collect::<Vec<_>>() {
            let slot = output.slot(span.open, span.close);
            output.push(Action::SpillPointer { slot, from: register });
            self.held[usize::from(register.0)] = None;
            displaced.push(Displaced { pointer, register, restore: Restore::Reload { slot } });
        }
        let depth = self.displaced.len();
        self.displaced.push(displaced);

        for parameter in absent {
            self.need(parameter, span.open, output)?;
        }
        for (i, cursor) in cursors.iter().enumerate() {
            let is_last_heir = cursors[i + 1..].iter().all(|other| other.start != cursor.start);
            match self.register(cursor.start) {
                Some(register) if is_last_heir && !is_used(cursor.start) => {
                    self.held[usize::from(register.0)] = Some(cursor.pointer);
                    let restore = Restore::Rewind(cursor.step.wrapping_mul(inner.count as i64));
                    self.displaced[depth].push(Displaced { pointer: cursor.start, register, restore });
                }
                _ => {
                    let register = self.take(cursor.pointer, span.open)?;
                    self.copy(register, cursor.start, output);
                }
            }
        }
        Ok(())
    }

    fn advance(&mut self, inner: &Loop, output: &mut Output<Opcode>) {
        for cursor in inner.cursors {
            if let Some(pointer) = self.register(cursor.pointer) {
                advance(pointer, cursor.step, output);
            }
        }
    }

    fn close(&mut self, span: Span, output: &mut Output<Opcode>) {
        for Displaced { pointer, register, restore } in self.displaced.pop().unwrap_or_default() {
            if self.liveness.pointer(pointer).end <= span.close {
                continue;
            }
            // A parameter that the loop loaded into this register is loaded again if it is needed.
            self.held[usize::from(register.0)] = Some(pointer);
            match restore {
                Restore::Rewind(bytes) => advance(register, bytes.wrapping_neg(), output),
                Restore::Reload { slot } => output.push(Action::ReloadPointer { to: register, slot }),
            }
        }
    }

    fn written(&self) -> usize {
        self.written
    }
}

/// Adds to a pointer. A rewind that the outer loop's step follows at once becomes one addition with it.
fn advance<Opcode>(register: PointerRegister, distance: i64, output: &mut Output<Opcode>) {
    for action in output.actions.iter_mut().rev() {
        match action {
            Action::Advance { pointer, bytes } if *pointer == register => {
                *bytes = bytes.wrapping_add(distance);
                return;
            }
            Action::Advance { .. } => {}
            _ => break,
        }
    }
    output.push(Action::Advance { pointer: register, bytes: distance });
}
