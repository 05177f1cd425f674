//! Instructions to bytes and back, by iced-x86.

use iced_x86::{Code, Encoder, IcedError, Instruction, MemoryOperand, OpKind, Register};

use crate::CodegenError;
use crate::native::Failure;

#[derive(Clone, Copy)]
pub(super) enum Operand {
    Register(Register),
    Memory(MemoryOperand),
    Immediate(u8),
}

/// An instruction that takes its operands one by one.
pub(super) struct Draft {
    pub instruction: Instruction,
    operands: u32,
}

impl Draft {
    pub fn new(code: Code) -> Self {
        let mut instruction = Instruction::default();
        instruction.set_code(code);
        Self { instruction, operands: 0 }
    }

    #[inline(always)]
    pub fn push(&mut self, operand: Operand) {
        let instruction = &mut self.instruction;
        let kind = match operand {
            Operand::Register(register) => {
                instruction.set_op_register(self.operands, register);
                OpKind::Register
            }
            Operand::Memory(memory) => {
                instruction.set_memory_base(memory.base);
                instruction.set_memory_index(memory.index);
                instruction.set_memory_index_scale(memory.scale);
                instruction.set_memory_displacement64(memory.displacement as u64);
                instruction.set_memory_displ_size(u32::from(memory.displacement != 0));
                instruction.set_is_broadcast(memory.is_broadcast);
                OpKind::Memory
            }
            Operand::Immediate(byte) => {
                instruction.set_immediate8(byte);
                OpKind::Immediate8
            }
        };
        instruction.set_op_kind(self.operands, kind);
        self.operands += 1;
    }
}

/// A jump that has no target yet. Its last four bytes are the distance from its end.
#[cfg(feature = "objects")]
pub(super) struct Jump {
    end: usize,
}

pub(super) struct Assembler {
    encoder: Encoder,
    /// The bytes so far.
    pub at: usize,
}

fn failure(error: IcedError) -> Failure {
    Failure::Error(CodegenError::Encoding(error.to_string()))
}

impl Assembler {
    pub fn with_capacity(bytes: usize) -> Result<Self, Failure> {
        Ok(Self { encoder: Encoder::try_with_capacity(64, bytes).map_err(failure)?, at: 0 })
    }

    pub fn put(&mut self, instruction: Result<Instruction, IcedError>) -> Result<(), Failure> {
        self.at += self.encoder.encode(&instruction.map_err(failure)?, self.at as u64).map_err(failure)?;
        Ok(())
    }

    pub fn emit(&mut self, code: Code, operands: &[Operand]) -> Result<(), Failure> {
        let mut draft = Draft::new(code);
        operands.iter().for_each(|&operand| draft.push(operand));
        self.put(Ok(draft.instruction))
    }

    /// A conditional jump to an earlier position, in the first form if that reaches it.
    pub fn jump_back(&mut self, [short, long]: [Code; 2], target: usize) -> Result<(), Failure> {
        const SHORT_REACH: usize = 126;
        let code = if self.at - target <= SHORT_REACH { short } else { long };
        self.put(Instruction::with_branch(code, target as u64))
    }

    /// A conditional jump with a 32-bit distance, to wherever it [lands](Self::land).
    #[cfg(feature = "objects")]
    pub fn jump_ahead(&mut self, code: Code) -> Result<Jump, Failure> {
        self.put(Instruction::with_branch(code, self.at as u64))?;
        Ok(Jump { end: self.at })
    }

    #[cfg(feature = "objects")]
    pub fn land(&mut self, Jump { end }: Jump) {
        let (mut bytes, distance) = (self.encoder.take_buffer(), ((self.at - end) as u32).to_le_bytes());
        bytes[end - distance.len()..end].copy_from_slice(&distance);
        self.encoder.set_buffer(bytes);
    }

    pub fn data(&mut self, bytes: &[u8]) {
        bytes.iter().for_each(|&byte| self.encoder.write_u8(byte));
        self.at += bytes.len();
    }

    /// Pads with instructions that do nothing.
    pub fn align(&mut self, to: usize) {
        while !self.at.is_multiple_of(to) {
            match to - self.at % to {
                8.. => self.data(&[0x0f, 0x1f, 0x84, 0, 0, 0, 0, 0]),
                7 => self.data(&[0x0f, 0x1f, 0x80, 0, 0, 0, 0]),
                6 => self.data(&[0x66, 0x0f, 0x1f, 0x44, 0, 0]),
                5 => self.data(&[0x0f, 0x1f, 0x44, 0, 0]),
                4 => self.data(&[0x0f, 0x1f, 0x40, 0]),
                3 => self.data(&[0x0f, 0x1f, 0]),
                2 => self.data(&[0x66, 0x90]),
                _ => self.data(&[0x90]),
            }
        }
    }

    pub fn finish(mut self) -> Vec<u8> {
        self.encoder.take_buffer()
    }
}

/// The instructions from the entry on. An address below it is a constant or an exit.
#[cfg(feature = "disassembly")]
pub(super) fn disassemble(bytes: &[u8], entry: usize, text: &mut String) {
    use std::fmt::Write;

    use iced_x86::{Decoder, DecoderOptions, Formatter, IntelFormatter};

    let mut formatter = IntelFormatter::new();
    formatter.options_mut().set_space_after_operand_separator(true);
    formatter.options_mut().set_branch_leading_zeros(false);
    for instruction in Decoder::with_ip(64, &bytes[entry..], entry as u64, DecoderOptions::NONE) {
        let _ = write!(text, "{:6X}h  ", instruction.ip());
        formatter.format(&instruction, text);
        text.push('\n');
    }
}

#[cfg(not(feature = "disassembly"))]
pub(super) fn disassemble(bytes: &[u8], entry: usize, text: &mut String) {
    *text += &format!("{} bytes, which take fusenest's feature `disassembly` to show\n", bytes.len() - entry);
}
