//! Keeps a kernel's pointers in general registers. None is ever spilled.

use fusenest_kernel::{Address, Fault, Index, Kernel, Lane, Loop, Pointer};
use iced_x86::Register::{self, *};
use iced_x86::{Code, Instruction, MemoryOperand};

use super::encode::Body;
use super::liveness::Life;

/// Holds the array of arguments throughout.
const ARGUMENTS: Register = RDI;

/// In order of preference: those that need no saving come first. `RAX` counts innermost loops.
const AVAILABLE: [Register; 13] = [RSI, RDX, RCX, R8, R9, R10, R11, RBX, RBP, R12, R13, R14, R15];

pub(super) struct Pointers<'a> {
    parameters: &'a [Pointer],
    lives: &'a [Life],
    /// Each register in use, its pointer, and the position after which that is dead. A cursor that
    /// has borrowed its start's register stands after it.
    held: Vec<(Register, Pointer, usize)>,
}

impl<'a> Pointers<'a> {
    pub fn new(kernel: &'a Kernel, lives: &'a [Life]) -> Self {
        Self { parameters: &kernel.parameters, lives, held: Vec::new() }
    }

    fn register(&self, pointer: Pointer) -> Option<Register> {
        self.held.iter().find(|held| held.1 == pointer).map(|held| held.0)
    }

    fn take(&mut self, pointer: Pointer, until: usize, body: &mut Body) -> Option<Register> {
        let register =
            AVAILABLE.into_iter().find(|&register| self.held.iter().all(|held| held.0 != register))?;
        self.held.push((register, pointer, until));
        body.clobber(register);
        Some(register)
    }

    fn load_parameter(&self, register: Register, parameter: Pointer, body: &mut Body) -> Option<()> {
        let index = self.parameters.iter().position(|&known| known == parameter)?;
        let slot = MemoryOperand::with_base_displ(ARGUMENTS, 8 * index as i64);
        body.push(Instruction::with2(Code::Mov_r64_rm64, register, slot))
    }

    /// The register of `pointer`. Outside of loops, a parameter is loaded when it is first needed.
    fn need(&mut self, pointer: Pointer, body: &mut Body) -> Option<Register> {
        self.register(pointer).or_else(|| {
            let register = self.take(pointer, self.lives[pointer.0 as usize].end, body)?;
            self.load_parameter(register, pointer, body).map(|()| register)
        })
    }

    pub fn operand(&mut self, address: Address, body: &mut Body) -> Option<MemoryOperand> {
        let offset = i32::try_from(address.offset).ok()?;
        Some(MemoryOperand::with_base_displ(self.need(address.pointer, body)?, offset.into()))
    }

    /// Frees the registers of the pointers that nothing after position `at` needs.
    pub fn release(&mut self, at: usize) {
        self.held.retain(|held| held.2 > at);
    }

    pub fn index(&mut self, index: &Index, body: &mut Body) -> Option<()> {
        let (source, start) = (self.operand(index.index, body)?, self.need(index.start, body)?);
        let register = self.take(index.pointer, self.lives[index.pointer.0 as usize].end, body)?;
        let load = if index.lane == Lane::I64 { Code::Mov_r64_rm64 } else { Code::Movsxd_r64_rm32 };
        body.push(Instruction::with2(load, register, source))?;
        body.push(Instruction::with2(Code::Cmp_rm64_imm32, register, i32::try_from(index.limit).ok()?))?;
        body.leave_if(Code::Jae_rel32_64, Fault::IndexOutOfRange, Some(register));
        body.push(Instruction::with3(
            Code::Imul_r64_rm64_imm32,
            register,
            register,
            i32::try_from(index.step).ok()?,
        ))?;
        body.push(Instruction::with2(Code::Add_r64_rm64, register, start))
    }

    /// Sets up the cursors of the loop from position `open` to `close`.
    pub fn open(&mut self, inner: &Loop, open: usize, close: usize, body: &mut Body) -> Option<()> {
        let lives = self.lives;
        let is_used_inside = |pointer: Pointer| lives[pointer.0 as usize].uses_within(open, close) > 0;
        for &parameter in self.parameters.iter().filter(|&&parameter| is_used_inside(parameter)) {
            self.need(parameter, body)?;
        }
        for (i, cursor) in inner.cursors.iter().enumerate() {
            let is_last_heir = inner.cursors[i + 1..].iter().all(|other| other.start != cursor.start);
            match self.register(cursor.start) {
                Some(start) if is_last_heir && !is_used_inside(cursor.start) => {
                    self.held.push((start, cursor.pointer, close));
                }
                Some(start) => {
                    let register = self.take(cursor.pointer, close, body)?;
                    body.push(Instruction::with2(Code::Mov_r64_rm64, register, start))?;
                }
                Option::None => {
                    let register = self.take(cursor.pointer, close, body)?;
                    self.load_parameter(register, cursor.start, body)?;
                }
            }
        }
        Some(())
    }

    /// Moves the cursors on to the next iteration.
    pub fn advance(&self, inner: &Loop, body: &mut Body) -> Option<()> {
        inner.cursors.iter().try_for_each(|cursor| add(self.register(cursor.pointer)?, cursor.step, body))
    }

    /// After a loop, gives back the registers that its cursors borrowed as they were.
    pub fn rewind(&self, inner: &Loop, body: &mut Body) -> Option<()> {
        for cursor in &inner.cursors {
            let register = self.register(cursor.pointer)?;
            if self.register(cursor.start) == Some(register) {
                add(register, cursor.step.checked_mul(-i64::try_from(inner.count).ok()?)?, body)?;
            }
        }
        Some(())
    }
}

fn add(register: Register, bytes: i64, body: &mut Body) -> Option<()> {
    let code = if i8::try_from(bytes).is_ok() { Code::Add_rm64_imm8 } else { Code::Add_rm64_imm32 };
    body.push(Instruction::with2(code, register, i32::try_from(bytes).ok()?))
}
