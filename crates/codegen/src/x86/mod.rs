//! x86-64: AVX2 for kernels of 256 bits, and AVX-512 with AMX for those of 512.
//!
//! Both widths select from one [`table`], which pairs each VEX encoding with its EVEX one.
//! Mask registers are no values: `k1` to `k6` hold the constant masks that run most, from the entry on,
//! and `k7` carries any other from one instruction to the next.

mod arithmetic;
mod assembler;
mod copy;
mod encode;
mod frame;
mod opcode;
mod select;
mod shuffle;
#[cfg(feature = "objects")]
pub(crate) mod stubs;
mod table;

use fusenest_kernel::{Bytes, Features, Kernel};
use opcode::{Opcode, YMM, ZMM};

use crate::Declined;
use crate::native::{Allocation, Builder, Encoded, Failure, Isa, RegisterFile};

pub(crate) struct X86(pub Features);

impl Isa for X86 {
    type Opcode = Opcode;

    fn select<'k>(&self, kernel: &'k Kernel) -> Result<(Builder<'k, Opcode>, RegisterFile), Declined> {
        let vectors = match kernel.width {
            YMM => 0xffff,
            ZMM if self.0.contains(Features::AVX512) => 0xffff_ffff,
            width => return Err(Declined::Width(width)),
        };
        let has_matrices = !kernel.matrices.is_empty();
        if has_matrices && !self.0.contains(Features::AMX) {
            return Err(Declined::Matrices);
        }
        let pointers = frame::POINTERS.len() - usize::from(has_matrices);
        let registers = RegisterFile {
            vectors: [vectors, 0],
            low: 0xffff,
            clobbered: 0,
            rotates: false,
            pointers,
            counters: 1,
        };
        Ok((select::select(kernel, self.0)?, registers))
    }

    fn encode(
        &self,
        kernel: &Kernel,
        literals: &[Bytes],
        allocation: Allocation<Opcode>,
        listing: Option<&mut String>,
    ) -> Result<Encoded, Failure> {
        let encoded = encode::encode(kernel, literals, &allocation)?;
        if let Some(listing) = listing {
            assembler::disassemble(&encoded.bytes, encoded.entry, listing);
        }
        Ok(encoded)
    }
}
