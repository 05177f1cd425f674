//! Chooses x86 instructions for a kernel's stores, look-ups, conversions and matrices.

use fusenest_kernel::{Address, BLOCK, Fault, Features, Kernel, Lane, MatrixOp, Op, Rows, Vector};
use iced_x86::Code;

use super::opcode::{Form, Mask, Opcode, XMM, ZMM, sized, widening};
use super::table::*;
use crate::Declined;
use crate::native::{Builder, Fetch, Folds, Instruction, Operand, Picks, Select, Use, Value};
use crate::pieces::aligned_pieces;

pub(super) fn select(kernel: &Kernel, features: Features) -> Result<Builder<'_, Opcode>, Declined> {
    let mut selector =
        Selector { builder: Builder::new(kernel), features, width: kernel.width, extracted: None };
    selector.body(&kernel.body)?;
    Ok(selector.builder)
}

pub(super) struct Selector<'k> {
    pub builder: Builder<'k, Opcode>,
    pub features: Features,
    pub width: usize,
    /// The last block that a store has brought to the front, since the next store often wants the same.
    extracted: Option<(Block, Value)>,
}

#[derive(Clone, Copy, PartialEq)]
struct Block {
    of: Value,
    index: usize,
    stretch: usize,
}

impl Instruction<Opcode> {
    pub(super) fn immediate(mut self, immediate: u8) -> Self {
        self.opcode.immediate = Some(immediate);
        self
    }

    pub(super) fn masked(mut self, mask: Mask) -> Self {
        self.opcode.mask = mask;
        self
    }

    pub(super) fn form(mut self, form: Form) -> Self {
        self.opcode.form = form;
        self
    }

    /// Keeps the last operand out of memory.
    pub(super) fn in_registers(mut self) -> Self {
        let last = self.operands.len() - 1;
        self.operands[last].usage = Use::Register;
        self
    }
}

impl<'k> Select<'k> for Selector<'k> {
    type Opcode = Opcode;

    fn builder(&mut self) -> &mut Builder<'k, Opcode> {
        &mut self.builder
    }

    fn op(&mut self, op: &Op) -> Result<Value, Declined> {
        let value = |vector| self.builder.value(vector);
        Ok(match *op {
            Op::Literal(_) | Op::Load(..) | Op::Shuffle(..) => {
                unreachable!("every machine selects these alike")
            }
            Op::InsertBlock(x, block, from) => {
                self.emit(self.instruction(INSERT_BLOCK, [value(x)]).in_registers().at(from).immediate(block))
            }
            Op::Gather { table, entries, stride, index } => {
                let (index, last) = (value(index), self.builder.splat(Lane::I32, (entries - 1).into()));
                // Some emulators take the upper sixteen registers for a fault here.
                let index = Operand::low(self.either_way(VPAND, index, last));
                let opcode = Opcode::new(VPGATHERDD.at(self.width), Form::Gather(stride));
                self.emit(Instruction::new(opcode, &[index]).at(table).with_temporary())
            }
            Op::Translate(table, x) => self.translate(table, value(x)),
            Op::Unary(op, lane, x) => self.unary(op, lane, value(x))?,
            Op::Binary(op, lane, a, b) => self.binary(op, lane, value(a), value(b))?,
            Op::Shift(lane, x, amount) => self.shift(lane, value(x), amount),
            Op::MulAdd(lane, a, b, c) => self.multiply_add(lane, a, b, c),
            Op::Select(lane, mask, a, b) => self.select_by(lane, mask, value(a), value(b)),
            Op::Convert(from, to, x) => self.convert(from, to, value(x))?,
            Op::Narrow(to, a, b) => {
                let pack = match to {
                    Lane::I8 => VPACKSSWB,
                    Lane::U8 => VPACKUSWB,
                    Lane::I16 => VPACKSSDW,
                    _ => VPACKUSDW,
                };
                self.plain(pack, [a, b].map(value))
            }
            Op::Swizzle(table, index) => self.plain(VPSHUFB, [table, index].map(value)),
            Op::Dot(lanes, sum, a, b) => self.dot(lanes, value(sum), value(a), value(b)),
            Op::SquareDot(..) => return Err(Declined::SquareDot),
        })
    }

    fn choose_shuffle(&mut self, a: Value, b: Value, picks: &Picks) -> Value {
        if picks.reads()[1] { self.shuffle_two(a, b, picks) } else { self.shuffle_one(a, picks) }
    }

    fn store(&mut self, to: Address, vector: Vector, from: usize, bytes: usize) {
        let value = self.builder.value(vector);
        if self.is_wide() && !bytes.is_power_of_two() {
            let size = bytes.next_power_of_two().max(XMM);
            let store = self.store_from(sized(&STORE_MASKED, size / XMM), size, value);
            return self.builder.effect(store.at(to).masked(Mask::Constant((1 << bytes) - 1)));
        }
        for piece in aligned_pieces(from, bytes) {
            let store = self.store_piece(value, piece.start, piece.len());
            self.builder.effect(store.at(to.plus((piece.start - from) as i64)));
        }
    }

    fn check(&mut self, mask: Value, fault: Fault) {
        let code = if self.is_wide() {
            Code::EVEX_Vptestmd_kr_k1_zmm_zmmm512b32
        } else {
            Code::VEX_Vptest_ymm_ymmm256
        };
        self.builder
            .effect(Instruction::new(Opcode::new(code, Form::Test(fault)), &[Operand::register(mask)]));
    }

    fn prefetch(&mut self, address: Address) {
        self.builder
            .effect(Instruction::new(Opcode::new(Code::Prefetcht0_m8, Form::Vector), &[]).at(address));
    }

    fn matrix(&mut self, op: MatrixOp) -> Result<(), Declined> {
        let tiles = |code, form| Instruction::new(Opcode::new(code, form), &[]);
        let stride = |rows: Rows| i32::try_from(rows.stride).map_err(|_| Declined::FarOffset);
        self.builder.effect(match op {
            MatrixOp::Zero(tile) => tiles(Code::VEX_Tilezero_tmm, Form::TileZero(tile)),
            MatrixOp::Load(tile, rows) => {
                tiles(Code::VEX_Tileloadd_tmm_sibmem, Form::TileLoad { tile, stride: stride(rows)? })
                    .at(rows.start)
            }
            MatrixOp::Store(rows, tile) => {
                tiles(Code::VEX_Tilestored_sibmem_tmm, Form::TileStore { tile, stride: stride(rows)? })
                    .at(rows.start)
            }
            MatrixOp::Dot { sum, left, right, lanes } => {
                let code = if lanes[0].is_unsigned() {
                    Code::VEX_Tdpbusd_tmm_tmm_tmm
                } else {
                    Code::VEX_Tdpbssd_tmm_tmm_tmm
                };
                tiles(code, Form::TileDot([sum, left, right]))
            }
        });
        Ok(())
    }
}

impl Selector<'_> {
    /// Whether the kernel is one for AVX-512.
    pub fn is_wide(&self) -> bool {
        self.width == ZMM
    }

    pub fn has_byte_permutes(&self) -> bool {
        self.is_wide() && self.features.contains(Features::AVX512_VBMI)
    }

    pub fn has(&self, encodings: Encodings) -> bool {
        encodings.at(self.width) != Code::INVALID
    }

    /// An instruction on whole vectors, whose last operand may be in memory.
    pub fn instruction<const N: usize>(
        &self,
        encodings: Encodings,
        values: [Value; N],
    ) -> Instruction<Opcode> {
        let mut operands = values.map(Operand::register);
        if let Some(last) = operands.last_mut() {
            last.usage = Use::RegisterOrMemory(if self.is_wide() { encodings.folds } else { Folds::WHOLE });
        }
        Instruction::new(Opcode::new(encodings.at(self.width), Form::Vector), &operands)
    }

    pub fn emit(&mut self, instruction: Instruction<Opcode>) -> Value {
        self.builder.compute(instruction)
    }

    /// Adds an instruction that writes `k7` for the next one.
    pub fn set_scratch_mask(&mut self, instruction: Instruction<Opcode>) {
        self.builder.effect(Instruction { feeds_next: true, ..instruction });
    }

    pub fn plain<const N: usize>(&mut self, encodings: Encodings, values: [Value; N]) -> Value {
        self.emit(self.instruction(encodings, values))
    }

    /// An instruction whose operands may change places.
    pub fn either_way(&mut self, encodings: Encodings, a: Value, b: Value) -> Value {
        self.emit(self.instruction(encodings, [a, b]).commutative())
    }

    /// A vector that starts with the block of `x` at `index`.
    pub fn extract_block(&mut self, x: Value, index: usize) -> Value {
        let extract = self.instruction(EXTRACT_BLOCK, [x]).in_registers();
        self.emit(extract.form(Form::Narrowing(XMM as u8)).immediate(index as u8))
    }

    fn store_from(&self, encodings: Encodings, register_size: usize, value: Value) -> Instruction<Opcode> {
        self.instruction(encodings, [value]).in_registers().form(Form::Store(register_size as u8))
    }

    /// A store of a power of two of bytes, from a multiple of it.
    fn store_piece(&mut self, mut value: Value, from: usize, bytes: usize) -> Instruction<Opcode> {
        if from >= BLOCK && bytes < BLOCK {
            let block = Block { of: value, index: from / BLOCK, stretch: self.builder.stretch() };
            value = match self.extracted {
                Some((known, extracted)) if known == block => extracted,
                _ => self.extract_block(value, block.index),
            };
            self.extracted = Some((block, value));
        }
        let lane = (if bytes < BLOCK { from % BLOCK } else { from } / bytes) as u8;
        match (bytes, lane) {
            (4.., 0) => self.store_from(sized(&STORE_START, bytes / 4), bytes.max(XMM), value),
            (..8, _) => self.store_from(sized(&STORE_PART, bytes), XMM, value).immediate(lane),
            (8, _) => self.store_from(sized(&STORE_PART, bytes), XMM, value),
            (BLOCK, _) => self.store_from(EXTRACT_BLOCK, self.width, value).immediate(lane),
            _ => self.store_from(STORE_HIGH_HALF, self.width, value).immediate(lane),
        }
    }

    fn translate(&mut self, table: Address, x: Value) -> Value {
        if self.has_byte_permutes() {
            // Each half of the table replaces the bytes that index it, and leaves the others as they are.
            let [a, b, c, d] =
                [0, 1, 2, 3].map(|i| self.builder.load(Fetch::Whole, table.plus(i * ZMM as i64)));
            self.signs_to_mask(Lane::I8, x);
            let half = self.emit(self.instruction(VPERMI2B, [x, c, d]).tied().masked(Mask::Scratch));
            let invert = Instruction::new(Opcode::new(Code::VEX_Knotq_kr_kr, Form::MaskToMask), &[]);
            self.set_scratch_mask(invert);
            return self.emit(self.instruction(VPERMI2B, [half, a, b]).tied().masked(Mask::Scratch));
        }
        // A block of the table at a time. Saturation sets the top bit of every index outside it, which
        // makes `vpshufb` give zero.
        let [step, bias] = [BLOCK, 0x80 - BLOCK].map(|byte| self.builder.splat(Lane::U8, byte as u64));
        let (mut index, mut result) = (x, None);
        for start in (0..1 << u8::BITS).step_by(BLOCK) {
            let block = self.builder.load(Fetch::Splat(BLOCK as u8), table.plus(start));
            let local = self.either_way(VPADDUSB, index, bias);
            let found = self.plain(VPSHUFB, [block, local]);
            result = Some(result.map_or(found, |before| self.either_way(VPOR, before, found)));
            index = self.plain(SUB[0], [index, step]);
        }
        result.unwrap_or(x)
    }

    fn convert(&mut self, from: Lane, to: Lane, x: Value) -> Result<Value, Declined> {
        let encodings = match (from, to) {
            (Lane::I32, Lane::F32) => VCVTDQ2PS,
            (Lane::F32, Lane::I32) => VCVTTPS2DQ,
            (Lane::I32, Lane::F64) => VCVTDQ2PD,
            (Lane::F32, Lane::F64) => VCVTPS2PD,
            (Lane::F64, Lane::I32) => VCVTTPD2DQ,
            (Lane::F64, Lane::F32) => VCVTPD2PS,
            (Lane::F16, Lane::F32) => VCVTPH2PS,
            (Lane::F32, Lane::F16) => {
                const TIES_TO_EVEN: u8 = 0;
                let instruction = self.instruction(VCVTPS2PH, [x]).in_registers().immediate(TIES_TO_EVEN);
                return Ok(self.emit(instruction.form(Form::Narrowing(self.width as u8 / 2))));
            }
            (Lane::I64, Lane::F32) if self.is_wide() => VCVTQQ2PS,
            (Lane::I64, Lane::F64) if self.is_wide() => VCVTQQ2PD,
            (Lane::I64, Lane::F64) => return Ok(self.i64_to_f64(x)),
            _ => widening(from, to).ok_or(Declined::Conversion(from, to))?,
        };
        let instruction = self.instruction(encodings, [x]);
        let part = |small: Lane, large: Lane| (self.width / large.size() * small.size()).max(XMM) as u8;
        Ok(self.emit(match from.size().cmp(&to.size()) {
            std::cmp::Ordering::Less => instruction.in_registers().form(Form::Widening(part(from, to))),
            std::cmp::Ordering::Equal => instruction,
            std::cmp::Ordering::Greater => instruction.form(Form::Narrowing(part(to, from))),
        }))
    }

    /// Makes each half the mantissa of a float of its own, so that only their sum rounds.
    fn i64_to_f64(&mut self, x: Value) -> Value {
        let (low_base, high_base) = (2f64.powi(52), 2f64.powi(84) + 2f64.powi(63));
        let [low_bits, high_bits, both] = [low_base, high_base, low_base + high_base]
            .map(|base| self.builder.splat(Lane::F64, base.to_bits()));
        let low = self.even_and_odd_words(x, low_bits);
        let high = self.shift(Lane::U64, x, -32);
        let high = self.either_way(VPXOR, high, high_bits);
        let high = self.plain(FLOAT_SUB[1], [high, both]);
        self.either_way(FLOAT_ADD[1], high, low)
    }
}
