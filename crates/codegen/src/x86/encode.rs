//! Lays out and encodes a function: its constants, its exits, then its entry and body.
//!
//! In that order every reference points backwards, so one pass knows its target.

use std::cmp::Reverse;

use fusenest_kernel::{Bytes, Fault, Kernel, Lane, Matrix};
use iced_x86::Code::{self, *};
use iced_x86::Register::{self, K1, K7, RIP, RSP};
use iced_x86::{Instruction, MemoryOperand};

use super::assembler::{Assembler, Draft, Operand};
use super::copy::Shortcut;
use super::frame::{COUNTER, Frame, POINTERS, STRIDE, argument, tile_configuration};
use super::opcode::{Form, Mask, Opcode, XMM, YMM, ZMM, sized, widening};
use super::table::{EQUAL, LOAD, SPLAT, STORE_START, VPXOR};
use crate::Declined;
use crate::native::{
    self, Action, Allocation, Compute, Counter, Encoded, Failure, Fetch, Location, Memory, PointerRegister,
};

/// How many constant masks have a register of their own.
const HELD_MASKS: usize = 6;

/// What the head of an innermost loop is aligned to.
const FETCH_WINDOW: usize = 32;

const JNE: [Code; 2] = [Jne_rel8_64, Jne_rel32_64];
const JAE: [Code; 2] = [Jae_rel8_64, Jae_rel32_64];

/// A way to fail, with the register that holds the offending index.
type Exit = (Fault, Option<Register>);

pub(super) fn encode(
    kernel: &Kernel,
    literals: &[Bytes],
    allocation: &Allocation<Opcode>,
) -> Result<Encoded, Failure> {
    let (width, has_tiles) = (kernel.width, !kernel.matrices.is_empty());
    let frame = Frame::new(allocation.pointers, allocation.slots, width, has_tiles);
    let mut assembler =
        Assembler::with_capacity(literals.len() * width + 8 * allocation.actions.len() + 256)?;

    literals.iter().for_each(|literal| assembler.data(&literal[..width]));
    let configuration = constant(assembler.at);
    if has_tiles {
        assembler.data(&tile_configuration(&kernel.matrices));
    }
    let (masks, masks_at) = (constant_masks(&allocation.actions), assembler.at);
    masks.iter().for_each(|mask| assembler.data(&mask.to_le_bytes()));

    let mut exits: Vec<(Exit, usize)> = Vec::new();
    for exit in allocation.actions.iter().filter_map(exit_of) {
        if exits.iter().all(|known| known.0 != exit) {
            exits.push((exit, assembler.at));
            frame.leave(&mut assembler, exit.0 as i32, exit.1)?;
        }
    }

    let shortcut = Shortcut::lay_out(kernel, &mut assembler)?;

    assembler.align(16);
    let entry = assembler.at;
    if let Some(shortcut) = shortcut {
        shortcut.enter(&mut assembler)?;
    }
    frame.enter(&mut assembler)?;
    if has_tiles {
        assembler.emit(VEX_Ldtilecfg_m512, &[Operand::Memory(configuration)])?;
    }
    let mut encoder =
        Encoder { assembler, width, literals, masks, masks_at, exits, heads: Vec::new(), stride: None };
    for index in 0..encoder.masks.len().min(HELD_MASKS) {
        encoder.load_mask(K1 + index as u32, index)?;
    }
    allocation.actions.iter().try_for_each(|action| encoder.action(action))?;
    frame.leave(&mut encoder.assembler, 0, None)?;
    Ok(Encoded { bytes: encoder.assembler.finish(), entry })
}

fn exit_of(action: &Action<Opcode>) -> Option<Exit> {
    match *action {
        Action::Compute(Compute { opcode: Opcode { form: Form::Test(fault), .. }, .. }) => {
            Some((fault, None))
        }
        Action::Index { to, .. } => Some((Fault::IndexOutOfRange, Some(pointer(to)))),
        _ => None,
    }
}

/// The constant masks, those first that are used most often in a run.
fn constant_masks(actions: &[Action<Opcode>]) -> Vec<u64> {
    let mut uses: Vec<(u64, usize)> = Vec::new();
    let mut frequencies = vec![1usize];
    for action in actions {
        let frequency = frequencies[frequencies.len() - 1];
        match *action {
            Action::Loop { count, .. } => frequencies.push(frequency.saturating_mul(count)),
            Action::Repeat(_) => frequencies.truncate(frequencies.len() - 1),
            Action::Compute(Compute { opcode: Opcode { mask: Mask::Constant(mask), .. }, .. }) => {
                match uses.iter_mut().find(|(known, _)| *known == mask) {
                    Some((_, count)) => *count = count.saturating_add(frequency),
                    None => uses.push((mask, frequency)),
                }
            }
            _ => {}
        }
    }
    uses.sort_by_key(|&(_, count)| Reverse(count));
    uses.into_iter().map(|(mask, _)| mask).collect()
}

fn constant(position: usize) -> MemoryOperand {
    MemoryOperand::with_base_displ(RIP, position as i64)
}

fn pointer(register: PointerRegister) -> Register {
    POINTERS[usize::from(register.0)]
}

/// The first `bytes` bytes of a vector register.
fn part(register: native::Register, bytes: usize) -> Register {
    let first = match bytes {
        XMM => Register::XMM0,
        YMM => Register::YMM0,
        _ => Register::ZMM0,
    };
    first + u32::from(register)
}

fn tile(matrix: Matrix) -> Operand {
    Operand::Register(Register::TMM0 + u32::from(matrix.0))
}

/// A number as an immediate or a displacement.
fn near(number: impl TryInto<i32>) -> Result<i32, Declined> {
    number.try_into().map_err(|_| Declined::FarOffset)
}

struct Encoder<'a> {
    assembler: Assembler,
    width: usize,
    literals: &'a [Bytes],
    masks: Vec<u64>,
    masks_at: usize,
    /// Each with its position.
    exits: Vec<(Exit, usize)>,
    /// Where the body of each open loop starts.
    heads: Vec<usize>,
    /// What [`STRIDE`] is known to hold.
    stride: Option<i32>,
}

impl Encoder<'_> {
    fn vector(&self, register: native::Register) -> Operand {
        Operand::Register(part(register, self.width))
    }

    fn memory(&self, memory: Memory) -> Result<MemoryOperand, Declined> {
        Ok(match memory {
            Memory::Data { base, offset } => {
                MemoryOperand::with_base_displ(pointer(base), near(offset)?.into())
            }
            Memory::Literal(index) => constant(index as usize * self.width),
            Memory::Stack(slot) => self.slot(slot),
        })
    }

    fn slot(&self, slot: u32) -> MemoryOperand {
        MemoryOperand::with_base_displ(RSP, i64::from(slot) * self.width as i64)
    }

    fn action(&mut self, action: &Action<Opcode>) -> Result<(), Failure> {
        let instruction = match *action {
            Action::Compute(ref compute) => return self.compute(compute),
            Action::Move { to, from } => {
                return self.assembler.emit(LOAD.at(self.width), &[self.vector(to), self.vector(from)]);
            }
            Action::Load { to, from, fetch } => return self.load(to, from, fetch),
            Action::Spill { slot, from } => {
                let code = sized(&STORE_START, self.width / 4).at(self.width);
                Instruction::with2(code, self.slot(slot), part(from, self.width))
            }
            Action::Parameter { to, index } => Instruction::with2(Mov_r64_rm64, pointer(to), argument(index)),
            Action::CopyPointer { to, from } => Instruction::with2(Mov_r64_rm64, pointer(to), pointer(from)),
            Action::SpillPointer { slot, from } => {
                Instruction::with2(Mov_rm64_r64, self.slot(slot), pointer(from))
            }
            Action::ReloadPointer { to, slot } => {
                Instruction::with2(Mov_r64_rm64, pointer(to), self.slot(slot))
            }
            Action::Advance { bytes: 0, .. } => return Ok(()),
            Action::Advance { pointer: register, bytes } => {
                let code = if i8::try_from(bytes).is_ok() { Add_rm64_imm8 } else { Add_rm64_imm32 };
                Instruction::with2(code, pointer(register), near(bytes)?)
            }
            Action::Index { to, start, index, lane, step, limit } => {
                let (to, load) =
                    (pointer(to), if lane == Lane::I64 { Mov_r64_rm64 } else { Movsxd_r64_rm32 });
                self.assembler.put(Instruction::with2(load, to, self.memory(index)?))?;
                self.assembler.put(Instruction::with2(Cmp_rm64_imm32, to, near(limit)?))?;
                self.leave_if(JAE, (Fault::IndexOutOfRange, Some(to)))?;
                self.assembler.put(Instruction::with3(Imul_r64_rm64_imm32, to, to, near(step)?))?;
                Instruction::with2(Add_r64_rm64, to, pointer(start))
            }
            Action::Loop { counter, count } => return self.open(counter, near(count)?),
            Action::Repeat(counter) => {
                self.assembler.put(match counter {
                    Counter::Register(_) => Instruction::with1(Dec_rm32, COUNTER),
                    Counter::Stack(slot) => Instruction::with1(Dec_rm32, self.slot(slot)),
                })?;
                let head = self.heads.pop().expect("brackets come in pairs");
                return self.assembler.jump_back(JNE, head);
            }
        };
        self.assembler.put(instruction)
    }

    fn open(&mut self, counter: Counter, count: i32) -> Result<(), Failure> {
        match counter {
            Counter::Register(_) => {
                self.assembler.put(Instruction::with2(Mov_r32_imm32, COUNTER, count))?;
                self.assembler.align(FETCH_WINDOW);
            }
            Counter::Stack(slot) => {
                self.assembler.put(Instruction::with2(Mov_rm32_imm32, self.slot(slot), count))?
            }
        }
        self.heads.push(self.assembler.at);
        self.stride = None;
        Ok(())
    }

    fn leave_if(&mut self, jump: [Code; 2], exit: Exit) -> Result<(), Failure> {
        let &(_, target) = self.exits.iter().find(|known| known.0 == exit).expect("every exit is laid out");
        self.assembler.jump_back(jump, target)
    }

    fn zero(&mut self, register: native::Register) -> Result<(), Failure> {
        self.assembler.emit(VPXOR.at(self.width), &[self.vector(register); 3])
    }

    fn load(&mut self, to: native::Register, from: Memory, fetch: Fetch) -> Result<(), Failure> {
        if let Memory::Literal(index) = from
            && self.literals[index as usize] == [0; _]
        {
            return self.zero(to);
        }
        let encodings = match fetch {
            Fetch::Whole => LOAD,
            Fetch::Leading(_) => unreachable!("selection asks for none"),
            Fetch::Splat(bytes) => sized(&SPLAT, bytes.into()),
            Fetch::Widen(from, to) => widening(from, to).ok_or(Declined::Conversion(from, to))?,
        };
        self.assembler.emit(encodings.at(self.width), &[self.vector(to), Operand::Memory(self.memory(from)?)])
    }

    fn load_mask(&mut self, register: Register, index: usize) -> Result<(), Failure> {
        let mask = constant(self.masks_at + index * size_of::<u64>());
        self.assembler.put(Instruction::with2(VEX_Kmovq_kr_km64, register, mask))
    }

    fn mask_register(&mut self, mask: Mask) -> Result<Register, Failure> {
        let bits = match mask {
            Mask::None => return Ok(Register::None),
            Mask::Scratch => return Ok(K7),
            Mask::Constant(bits) => bits,
        };
        let index = self.masks.iter().position(|&known| known == bits).expect("every mask is laid out");
        if index < HELD_MASKS {
            return Ok(K1 + index as u32);
        }
        self.load_mask(K7, index)?;
        Ok(K7)
    }

    /// The rows of a tile.
    fn rows(&mut self, start: MemoryOperand, stride: i32) -> Result<Operand, Failure> {
        if self.stride.replace(stride) != Some(stride) {
            self.assembler.put(Instruction::with2(Mov_rm64_imm32, STRIDE, stride))?;
        }
        Ok(Operand::Memory(MemoryOperand { index: STRIDE, ..start }))
    }

    fn compute(&mut self, compute: &Compute<Opcode>) -> Result<(), Failure> {
        let Opcode { code, form, immediate, mask } = compute.opcode;
        let mut address = compute.address.map(|address| self.memory(address)).transpose()?;
        let (result_size, operand_size) = match form {
            Form::Narrowing(bytes) => (bytes.into(), self.width),
            Form::Widening(bytes) | Form::Store(bytes) => (self.width, bytes.into()),
            _ => (self.width, self.width),
        };
        let mut draft = Draft::new(code);
        if let Some(result) = compute.result {
            draft.push(Operand::Register(part(result, result_size)));
        }
        match (form, address, &compute.operands[..]) {
            (Form::Gather(scale), Some(table), &[Location::Register(index)]) => {
                let entries = MemoryOperand { index: part(index, self.width), scale: scale.into(), ..table };
                return self.gather(draft, entries, compute);
            }
            (Form::Test(fault), _, &[Location::Register(mask)]) => return self.test(code, mask, fault),
            (Form::ToMask | Form::FromMask, ..) => draft.push(Operand::Register(K7)),
            (Form::MaskToMask, ..) => (0..2).for_each(|_| draft.push(Operand::Register(K7))),
            (Form::Store(_), Some(to), _) => draft.push(Operand::Memory(to)),
            (Form::TileZero(matrix), ..) => draft.push(tile(matrix)),
            (Form::TileDot(matrices), ..) => matrices.into_iter().for_each(|matrix| draft.push(tile(matrix))),
            (Form::TileLoad { tile: matrix, stride }, Some(start), _) => {
                draft.push(tile(matrix));
                draft.push(self.rows(start, stride)?);
            }
            (Form::TileStore { tile: matrix, stride }, Some(start), _) => {
                draft.push(self.rows(start, stride)?);
                draft.push(tile(matrix));
            }
            _ => {}
        }
        for &location in &compute.operands {
            draft.push(match location {
                Location::Register(register) => Operand::Register(part(register, operand_size)),
                Location::Memory(fetch) => {
                    let memory = address.take().expect("an operand in memory has an address");
                    Operand::Memory(MemoryOperand { is_broadcast: fetch != Fetch::Whole, ..memory })
                }
            });
        }
        if let (Form::Vector, Some(from)) = (form, address) {
            draft.push(Operand::Memory(from));
        }
        if let Some(immediate) = immediate {
            draft.push(Operand::Immediate(immediate));
        }
        draft.instruction.set_op_mask(self.mask_register(mask)?);
        self.assembler.put(Ok(draft.instruction))
    }

    fn gather(
        &mut self,
        mut draft: Draft,
        entries: MemoryOperand,
        compute: &Compute<Opcode>,
    ) -> Result<(), Failure> {
        let (result, lanes) = compute.result.zip(compute.temporary).expect("a gather has both");
        draft.push(Operand::Memory(entries));
        if self.width == ZMM {
            self.assembler
                .emit(VEX_Kxnorw_kr_kr_kr, &[K7, Register::K0, Register::K0].map(Operand::Register))?;
            draft.instruction.set_op_mask(K7);
        } else {
            self.assembler.emit(EQUAL[2].vex, &[self.vector(lanes); 3])?;
            draft.push(self.vector(lanes));
        }
        // A gather merges into its destination, so it would wait for the old contents.
        self.zero(result)?;
        self.assembler.put(Ok(draft.instruction))
    }

    fn test(&mut self, test: Code, mask: native::Register, fault: Fault) -> Result<(), Failure> {
        let (mask, scratch) = (self.vector(mask), Operand::Register(K7));
        if self.width == ZMM {
            self.assembler.emit(test, &[scratch, mask, mask])?;
            self.assembler.emit(VEX_Kortestw_kr_kr, &[scratch; 2])?;
        } else {
            self.assembler.emit(test, &[mask; 2])?;
        }
        self.leave_if(JNE, (fault, None))
    }
}
