//! Keeps a kernel's pointers in its frame, for the few kernels whose loops have more than the registers hold.
//!
//! Each cursor and each indexed pointer has a slot, and a parameter its argument. The registers only cache those within
//! straight code, so a loop loads its pointers anew in each iteration, and stores its cursors when it has moved them.

use fusenest_kernel::{Address, Index, Pointer};
use rustc_hash::FxHashMap;

use super::allocation::{Action, Memory, Output, PointerRegister};
use super::function::Loop;
use super::liveness::{Liveness, Span};
use super::pointers::Pointers;
use crate::Declined;

pub(super) struct Framed<'a> {
    parameters: &'a [Pointer],
    liveness: &'a Liveness,
    slots: FxHashMap<Pointer, u32>,
    /// Each register with what it holds. The one that was used last comes last.
    cache: Vec<(PointerRegister, Option<Pointer>)>,
}

impl<'a> Framed<'a> {
    pub fn new(parameters: &'a [Pointer], liveness: &'a Liveness, registers: usize) -> Self {
        let cache = (0..registers).map(|index| (PointerRegister(index as u8), None)).collect();
        Self { parameters, liveness, slots: FxHashMap::default(), cache }
    }

    /// Gives `pointer` the register at this place in the cache.
    fn touch(&mut self, place: usize, pointer: Pointer) -> PointerRegister {
        let (register, _) = self.cache.remove(place);
        self.cache.push((register, Some(pointer)));
        register
    }

    fn need<Opcode>(&mut self, pointer: Pointer, output: &mut Output<Opcode>) -> PointerRegister {
        if let Some(place) = self.cache.iter().position(|&(_, held)| held == Some(pointer)) {
            return self.touch(place, pointer);
        }
        let to = self.touch(0, pointer);
        output.push(match self.parameters.iter().position(|&parameter| parameter == pointer) {
            Some(index) => Action::Parameter { to, index },
            None => Action::ReloadPointer { to, slot: self.slots[&pointer] },
        });
        to
    }

    /// Empties the cache, where two paths meet.
    fn forget(&mut self) {
        self.cache.iter_mut().for_each(|(_, held)| *held = None);
    }

    /// Gives `pointer` a slot from position `at` on, with the contents of a register.
    fn define<Opcode>(
        &mut self,
        pointer: Pointer,
        from: PointerRegister,
        at: usize,
        output: &mut Output<Opcode>,
    ) {
        let slot = output.slot(at, self.liveness.pointer(pointer).end);
        self.slots.insert(pointer, slot);
        output.push(Action::SpillPointer { slot, from });
    }
}

impl<Opcode> Pointers<Opcode> for Framed<'_> {
    fn memory(
        &mut self,
        address: Address,
        _: usize,
        output: &mut Output<Opcode>,
    ) -> Result<Memory, Declined> {
        Ok(Memory::Data { base: self.need(address.pointer, output), offset: address.offset })
    }

    fn release(&mut self, _: usize) {}

    fn index(&mut self, index: &Index, at: usize, output: &mut Output<Opcode>) -> Result<(), Declined> {
        let &Index { pointer, start, step, index, lane, limit } = index;
        let (index, start) = (self.memory(index, at, output)?, self.need(start, output));
        let to = self.touch(0, pointer);
        output.push(Action::Index { to, start, index, lane, step, limit });
        self.define(pointer, to, at, output);
        Ok(())
    }

    fn open(
        &mut self,
        inner: &Loop,
        span: Span,
        _: usize,
        output: &mut Output<Opcode>,
    ) -> Result<(), Declined> {
        for cursor in inner.cursors {
            let start = self.need(cursor.start, output);
            self.define(cursor.pointer, start, span.open, output);
        }
        self.forget();
        Ok(())
    }

    fn advance(&mut self, inner: &Loop, output: &mut Output<Opcode>) {
        for cursor in inner.cursors {
            let pointer = self.need(cursor.pointer, output);
            output.push(Action::Advance { pointer, bytes: cursor.step });
            output.push(Action::SpillPointer { slot: self.slots[&cursor.pointer], from: pointer });
        }
    }

    fn close(&mut self, _: Span, _: &mut Output<Opcode>) {
        self.forget();
    }

    fn written(&self) -> usize {
        self.cache.len()
    }
}
