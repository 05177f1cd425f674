//! The general registers, and a function's entry and exits, by the System V convention.

use fusenest_kernel::{Bytes, MatrixShape};
use iced_x86::Code::*;
use iced_x86::Register::{
    self, EAX, R8, R9, R10, R11, R12, R13, R14, R15, RAX, RBP, RBX, RCX, RDI, RDX, RSI, RSP,
};
use iced_x86::{Instruction, MemoryOperand};

use super::assembler::Assembler;
use crate::native::Failure;

/// Holds the array of arguments throughout.
const ARGUMENTS: Register = RDI;

pub(super) fn argument(index: usize) -> MemoryOperand {
    MemoryOperand::with_base_displ(ARGUMENTS, (index * size_of::<u64>()) as i64)
}

/// Counts innermost loops.
pub(super) const COUNTER: Register = EAX;

/// Those that need no saving come first.
pub(super) const POINTERS: [Register; 13] = [RSI, RDX, RCX, R8, R9, R10, R11, RBX, RBP, R12, R13, R14, R15];

const CALLER_SAVED: usize = 7;

/// Holds the distance between a tile's rows. A kernel with tiles has one pointer less for it.
pub(super) const STRIDE: Register = POINTERS[POINTERS.len() - 1];

/// The stack grows by no more than this between two writes, so that it cannot jump over its guard.
const PAGE: i32 = 4096;

/// The operand of `ldtilecfg`.
pub(super) fn tile_configuration(shapes: &[MatrixShape]) -> Bytes {
    const PALETTE: u8 = 1;
    const ROW_BYTES_AT: usize = 16;
    const ROWS_AT: usize = 48;
    let mut configuration = [0; _];
    configuration[0] = PALETTE;
    for (tile, shape) in shapes.iter().enumerate() {
        configuration[ROW_BYTES_AT + 2 * tile] = shape.bytes;
        configuration[ROWS_AT + tile] = shape.rows;
    }
    configuration
}

pub(super) struct Frame {
    saved: Vec<Register>,
    /// The bytes of all slots. The caller's stack pointer is kept above them.
    slot_bytes: usize,
    alignment: usize,
    has_tiles: bool,
}

impl Frame {
    pub fn new(pointers: usize, slots: usize, width: usize, has_tiles: bool) -> Self {
        let mut saved = POINTERS[CALLER_SAVED..pointers.max(CALLER_SAVED)].to_vec();
        saved.extend(has_tiles.then_some(STRIDE));
        Self { saved, slot_bytes: slots * width, alignment: width, has_tiles }
    }

    fn link(&self) -> Option<MemoryOperand> {
        (self.slot_bytes > 0).then(|| MemoryOperand::with_base_displ(RSP, self.slot_bytes as i64))
    }

    pub fn enter(&self, assembler: &mut Assembler) -> Result<(), Failure> {
        for &register in &self.saved {
            assembler.put(Instruction::with1(Push_r64, register))?;
        }
        let Some(link) = self.link() else { return Ok(()) };
        assembler.put(Instruction::with2(Mov_r64_rm64, RAX, RSP))?;
        assembler.put(Instruction::with2(And_rm64_imm8, RSP, -(self.alignment as i32)))?;
        let mut remaining = (self.slot_bytes + self.alignment) as i32;
        while remaining > PAGE / 2 {
            assembler.put(Instruction::with2(Sub_rm64_imm32, RSP, PAGE / 2))?;
            assembler.put(Instruction::with2(Mov_rm64_r64, MemoryOperand::with_base(RSP), RAX))?;
            remaining -= PAGE / 2;
        }
        assembler.put(Instruction::with2(Sub_rm64_imm32, RSP, remaining))?;
        assembler.put(Instruction::with2(Mov_rm64_r64, link, RAX))
    }

    /// Returns `status`, with `index` above its low byte.
    pub fn leave(
        &self,
        assembler: &mut Assembler,
        status: i32,
        index: Option<Register>,
    ) -> Result<(), Failure> {
        match index {
            Some(index) => {
                assembler.put(Instruction::with3(Imul_r64_rm64_imm32, RAX, index, 1 << 8))?;
                assembler.put(Instruction::with2(Or_rm64_imm8, RAX, status))?;
            }
            None => assembler.put(Instruction::with2(Mov_r32_imm32, EAX, status))?,
        }
        if let Some(link) = self.link() {
            assembler.put(Instruction::with2(Mov_r64_rm64, RSP, link))?;
        }
        for &register in self.saved.iter().rev() {
            assembler.put(Instruction::with1(Pop_r64, register))?;
        }
        if self.has_tiles {
            assembler.put(Ok(Instruction::with(VEX_Tilerelease)))?;
        }
        assembler.put(Ok(Instruction::with(VEX_Vzeroupper)))?;
        assembler.put(Ok(Instruction::with(Retnq)))
    }
}
