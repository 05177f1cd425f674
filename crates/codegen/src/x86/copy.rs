//! Kernels that only copy one long stretch, which `rep movsb` does sooner than vectors: it does not read the lines
//! that it overwrites. On some processors it is very slow unless both sides are aligned, so the kernel's own code stays.

use fusenest_kernel::{ALIGNMENT, Address, Kernel, Load, Op, Pointer, Stmt};
use iced_x86::Code::*;
use iced_x86::Instruction;
use iced_x86::Register::{CL, EAX, ECX, ESI, RAX, RCX, RDI, RSI};

use super::assembler::Assembler;
use super::frame::argument;
use super::opcode::ZMM;
use crate::native::Failure;

/// A shorter stretch stays in the cache, where vectors are as fast.
const LEAST_BYTES: i64 = 64 << 10;

/// A way out of a kernel's entry, which does all of its work.
pub(super) struct Shortcut {
    at: usize,
}

impl Shortcut {
    /// Lays one out, if the `kernel` is such a copy from its first argument to its second. Every processor with AVX-512 is
    /// fast at it.
    pub fn lay_out(kernel: &Kernel, assembler: &mut Assembler) -> Result<Option<Self>, Failure> {
        let (&[from, to], ZMM) = (&kernel.parameters[..], kernel.width) else { return Ok(None) };
        let Some(bytes @ LEAST_BYTES..) = copied_bytes(&kernel.body, [from, to]) else { return Ok(None) };
        let at = assembler.at;
        assembler.put(Instruction::with2(Mov_r64_rm64, RDI, RAX))?;
        assembler.put(Instruction::with2(Mov_r64_imm64, RCX, bytes))?;
        assembler.put(Instruction::with_rep_movsb(u64::BITS))?;
        assembler.put(Instruction::with2(Mov_r32_imm32, EAX, 0))?;
        assembler.put(Ok(Instruction::with(Retnq)))?;
        Ok(Some(Self { at }))
    }

    /// Takes it if both arguments are aligned. Nothing may be on the stack yet.
    pub fn enter(self, assembler: &mut Assembler) -> Result<(), Failure> {
        assembler.put(Instruction::with2(Mov_r64_rm64, RSI, argument(0)))?;
        assembler.put(Instruction::with2(Mov_r64_rm64, RAX, argument(1)))?;
        assembler.put(Instruction::with2(Mov_r32_rm32, ECX, ESI))?;
        assembler.put(Instruction::with2(Or_r32_rm32, ECX, EAX))?;
        assembler.put(Instruction::with2(Test_rm8_imm8, CL, ALIGNMENT as u32 - 1))?;
        assembler.jump_back([Je_rel8_64, Je_rel32_64], self.at)
    }
}

/// How many bytes a `body` copies in order from one pointer to the other, if it does nothing else.
fn copied_bytes(body: &[Stmt], [source, target]: [Pointer; 2]) -> Option<i64> {
    let mut done = 0;
    for stmt in body {
        let [from, to] = [source, target].map(|pointer| Address { pointer, offset: done });
        done += match *stmt {
            Stmt::Let(_, Op::Load(..)) => 0,
            Stmt::Store { to: own, value, from: 0, bytes }
                if own == to && body.contains(&Stmt::Let(value, Op::Load(Load::Whole, from))) =>
            {
                bytes.into()
            }
            Stmt::Loop(ref inner) if done == 0 => {
                let &[reads, writes] = &inner.cursors[..] else { return None };
                let each = copied_bytes(&inner.body, [reads.pointer, writes.pointer])?;
                let follows = [(reads.start, reads.step), (writes.start, writes.step)]
                    == [(source, each), (target, each)];
                follows.then_some(each * inner.count as i64)?
            }
            _ => return None,
        };
    }
    Some(done)
}
