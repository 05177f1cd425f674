//! Kernels straight to AVX2, in three passes: select instructions, assign registers, encode.
//!
//! Any pass may decline a kernel, which then goes to Cranelift: one that divides integers,
//! has offsets past 2 GiB, or needs more pointers than there are registers.

mod allocate;
mod encode;
mod inst;
mod liveness;
mod pointers;
mod select;
mod shuffle;

pub(crate) use encode::disassemble;
use fusenest_kernel::Kernel;

const MAX_WIDTH: usize = 32;
const SECOND: u8 = 32;
type Bytes = [u8; MAX_WIDTH];

use crate::Code;

pub(crate) fn emit(kernel: &Kernel) -> Option<Code> {
    if kernel.width != MAX_WIDTH {
        return None;
    }
    let function = select::select(kernel)?;
    let body = allocate::allocate(&function, kernel)?;
    encode::encode(&function.literals, &body)
}
