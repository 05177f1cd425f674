//! Lays out and encodes a function: its literals, its exits, then its entry and body.
//!
//! In that order every reference points backwards, so one pass knows all its targets.

use std::fmt::Write;

use super::{Bytes, MAX_WIDTH};
use fusenest_kernel::Fault;
use iced_x86::Code::{self, *};
use iced_x86::Register::{self, R12, R13, R14, R15, RAX, RBP, RBX, RIP, RSP};
use iced_x86::{
    Decoder, DecoderOptions, Encoder, Formatter, IcedError, Instruction, IntelFormatter, MemoryOperand,
};

use crate::Emitter;

/// A frame within one page cannot jump over the stack's guard.
const MAX_FRAME: usize = 4000;

const CALLEE_SAVED: [Register; 6] = [RBX, RBP, R12, R13, R14, R15];

#[derive(Clone, Copy, Debug)]
pub(super) enum Operand {
    Register(Register),
    Memory(MemoryOperand),
}

enum Item {
    Plain(Instruction),
    Label { is_hot: bool },
    RepeatUnlessZero(usize),
    LeaveIf(Code, usize),
}

/// A function's body, with registers assigned.
#[derive(Default)]
pub(super) struct Body {
    items: Vec<Item>,
    labels: usize,
    /// Each way to fail, with the register that holds the offending index.
    exits: Vec<(Fault, Option<Register>)>,
    saved: Vec<Register>,
    slots: usize,
}

impl Body {
    pub fn literal(index: usize) -> MemoryOperand {
        MemoryOperand::with_base_displ(RIP, (index * MAX_WIDTH) as i64)
    }

    pub fn stack_slot(&mut self, slot: usize) -> MemoryOperand {
        self.slots = self.slots.max(slot + 1);
        MemoryOperand::with_base_displ(RSP, (slot * MAX_WIDTH) as i64)
    }

    pub fn clobber(&mut self, register: Register) {
        if CALLEE_SAVED.contains(&register) && !self.saved.contains(&register) {
            self.saved.push(register);
        }
    }

    pub fn push(&mut self, instruction: Result<Instruction, IcedError>) -> Option<()> {
        self.items.push(Item::Plain(instruction.ok()?));
        Some(())
    }

    pub fn emit(&mut self, code: Code, operands: &[Operand], immediate: Option<u8>) -> Option<()> {
        use Operand::{Memory as M, Register as R};
        self.push(match (operands, immediate.map(u32::from)) {
            (&[R(a)], None) => Instruction::with1(code, a),
            (&[M(a)], None) => Instruction::with1(code, a),
            (&[R(a), R(b)], None) => Instruction::with2(code, a, b),
            (&[R(a), M(b)], None) => Instruction::with2(code, a, b),
            (&[M(a), R(b)], None) => Instruction::with2(code, a, b),
            (&[R(a), R(b)], Some(i)) => Instruction::with3(code, a, b, i),
            (&[R(a), M(b)], Some(i)) => Instruction::with3(code, a, b, i),
            (&[M(a), R(b)], Some(i)) => Instruction::with3(code, a, b, i),
            (&[R(a), R(b), R(c)], None) => Instruction::with3(code, a, b, c),
            (&[R(a), R(b), M(c)], None) => Instruction::with3(code, a, b, c),
            (&[R(a), M(b), R(c)], None) => Instruction::with3(code, a, b, c),
            (&[R(a), R(b), R(c)], Some(i)) => Instruction::with4(code, a, b, c, i),
            (&[R(a), R(b), M(c)], Some(i)) => Instruction::with4(code, a, b, c, i),
            (&[R(a), R(b), R(c), R(d)], None) => Instruction::with4(code, a, b, c, d),
            (&[R(a), R(b), M(c), R(d)], None) => Instruction::with4(code, a, b, c, d),
            _ => return None,
        })
    }

    /// Marks the head of a loop. A hot one is aligned.
    pub fn label(&mut self, is_hot: bool) -> usize {
        self.items.push(Item::Label { is_hot });
        self.labels += 1;
        self.labels - 1
    }

    pub fn repeat_unless_zero(&mut self, label: usize) {
        self.items.push(Item::RepeatUnlessZero(label));
    }

    pub fn leave_if(&mut self, jump: Code, fault: Fault, index: Option<Register>) {
        let exit = self.exits.iter().position(|&exit| exit == (fault, index)).unwrap_or(self.exits.len());
        if exit == self.exits.len() {
            self.exits.push((fault, index));
        }
        self.items.push(Item::LeaveIf(jump, exit));
    }
}

struct Assembler<'a> {
    body: &'a Body,
    encoder: Encoder,
    at: usize,
}

impl Assembler<'_> {
    fn put(&mut self, instruction: Result<Instruction, IcedError>) -> Option<()> {
        self.at += self.encoder.encode(&instruction.ok()?, self.at as u64).ok()?;
        Some(())
    }

    fn data(&mut self, bytes: &[u8]) {
        bytes.iter().for_each(|&byte| self.encoder.write_u8(byte));
        self.at += bytes.len();
    }

    fn align(&mut self, to: usize) {
        while !self.at.is_multiple_of(to) {
            match to - self.at % to {
                8.. => self.data(&[0x0f, 0x1f, 0x84, 0, 0, 0, 0, 0]),
                4.. => self.data(&[0x0f, 0x1f, 0x40, 0]),
                2.. => self.data(&[0x66, 0x90]),
                _ => self.data(&[0x90]),
            }
        }
    }

    /// Where the caller's stack pointer is kept, above the slots.
    fn frame_link(&self) -> Option<MemoryOperand> {
        (self.body.slots > 0)
            .then(|| MemoryOperand::with_base_displ(RSP, (self.body.slots * MAX_WIDTH) as i64))
    }

    fn prologue(&mut self) -> Option<()> {
        self.body.saved.iter().try_for_each(|&register| self.put(Instruction::with1(Push_r64, register)))?;
        let Some(link) = self.frame_link() else { return Some(()) };
        let frame = Some(link.displacement as usize + 8).filter(|&frame| frame <= MAX_FRAME)?;
        self.put(Instruction::with2(Mov_r64_rm64, RAX, RSP))?;
        self.put(Instruction::with2(Sub_rm64_imm32, RSP, frame as i32))?;
        self.put(Instruction::with2(And_rm64_imm8, RSP, -(MAX_WIDTH as i32)))?;
        self.put(Instruction::with2(Mov_rm64_r64, link, RAX))
    }

    /// Returns `status`, with `index` above its low byte.
    fn epilogue(&mut self, status: i32, index: Option<Register>) -> Option<()> {
        match index {
            Some(index) => {
                self.put(Instruction::with3(Imul_r64_rm64_imm32, RAX, index, 1 << 8))?;
                self.put(Instruction::with2(Or_rm64_imm8, RAX, status))?;
            }
            None => self.put(Instruction::with2(Mov_r32_imm32, Register::EAX, status))?,
        }
        if let Some(link) = self.frame_link() {
            self.put(Instruction::with2(Mov_r64_rm64, RSP, link))?;
        }
        self.body
            .saved
            .iter()
            .rev()
            .try_for_each(|&register| self.put(Instruction::with1(Pop_r64, register)))?;
        self.put(Ok(Instruction::with(VEX_Vzeroupper)))?;
        self.put(Ok(Instruction::with(Retnq)))
    }
}

pub(super) fn encode(literals: &[Bytes], body: &Body) -> Option<crate::Code> {
    let capacity = literals.len() * MAX_WIDTH + 8 * body.items.len() + 64;
    let mut assembler = Assembler { body, encoder: Encoder::try_with_capacity(64, capacity).ok()?, at: 0 };
    assembler.data(literals.as_flattened());
    let mut exits = Vec::new();
    for &(fault, index) in &body.exits {
        exits.push(assembler.at as u64);
        assembler.epilogue(fault as i32, index)?;
    }
    assembler.align(16);
    let entry = assembler.at;
    assembler.prologue()?;
    let mut labels = Vec::new();
    for item in &body.items {
        match *item {
            Item::Plain(instruction) => assembler.put(Ok(instruction))?,
            Item::Label { is_hot } => {
                assembler.align(if is_hot { 32 } else { 1 });
                labels.push(assembler.at as u64);
            }
            Item::RepeatUnlessZero(label) => {
                assembler.put(Instruction::with_branch(Jne_rel32_64, labels[label]))?
            }
            Item::LeaveIf(jump, exit) => assembler.put(Instruction::with_branch(jump, exits[exit]))?,
        }
    }
    assembler.epilogue(0, None)?;
    Some(crate::Code { bytes: assembler.encoder.take_buffer(), entry, emitter: Emitter::X86 })
}

/// The instructions from the entry on. An address below it is a literal or an exit.
pub(crate) fn disassemble(code: &crate::Code) -> String {
    let mut formatter = IntelFormatter::new();
    formatter.options_mut().set_space_after_operand_separator(true);
    formatter.options_mut().set_branch_leading_zeros(false);
    let mut text = String::new();
    for instruction in
        Decoder::with_ip(64, &code.bytes[code.entry..], code.entry as u64, DecoderOptions::NONE)
    {
        let _ = write!(text, "{:6X}h  ", instruction.ip());
        formatter.format(&instruction, &mut text);
        text.push('\n');
    }
    text
}
