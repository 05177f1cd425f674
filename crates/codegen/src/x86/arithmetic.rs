//! Chooses x86 instructions for lane-wise arithmetic.

use fusenest_kernel::{Binary, Features, Lane, Op, Unary, Vector};

use super::opcode::{Form, Mask, Opcode, sized};
use super::select::Selector;
use super::table::*;
use crate::Declined;
use crate::native::{Instruction, Operand, Value};

/// The immediate of a comparison.
fn predicate(op: Binary) -> Option<u8> {
    match op {
        Binary::Equal => Some(0),
        Binary::Less => Some(1),
        Binary::LessEqual => Some(2),
        _ => None,
    }
}

fn by_precision(list: [Encodings; 2], lane: Lane) -> Encodings {
    list[usize::from(lane == Lane::F64)]
}

impl Selector<'_> {
    pub fn unary(&mut self, op: Unary, lane: Lane, x: Value) -> Result<Value, Declined> {
        const QUIETLY: u8 = 8;
        let mode = match op {
            Unary::Sqrt => return Ok(self.plain(by_precision(FLOAT_SQRT, lane), [x])),
            Unary::Nearest => 0,
            Unary::Floor => 1,
            Unary::Ceil => 2,
            Unary::Trunc => 3,
        };
        Ok(self.emit(self.instruction(by_precision(FLOAT_ROUND, lane), [x]).immediate(mode | QUIETLY)))
    }

    pub fn binary(&mut self, op: Binary, lane: Lane, a: Value, b: Value) -> Result<Value, Declined> {
        if let Some(predicate) = predicate(op).filter(|_| self.is_wide() || lane.is_float()) {
            let comparison = self.comparison(predicate, lane, a, b);
            if !self.is_wide() {
                return Ok(self.emit(comparison));
            }
            self.set_scratch_mask(comparison.form(Form::ToMask));
            return Ok(
                self.emit(self.instruction(sized(&MASK_TO_LANES, lane.size()), []).form(Form::FromMask))
            );
        }
        if lane.is_float() { self.float_binary(op, lane, a, b) } else { self.integer_binary(op, lane, a, b) }
    }

    fn comparison(&self, predicate: u8, lane: Lane, a: Value, b: Value) -> Instruction<Opcode> {
        let encodings = match lane {
            Lane::F32 | Lane::F64 => by_precision(FLOAT_COMPARE, lane),
            _ if lane.is_unsigned() => sized(&COMPARE_UNSIGNED, lane.size()),
            _ => sized(&COMPARE_SIGNED, lane.size()),
        };
        self.instruction(encodings, [a, b]).immediate(predicate)
    }

    fn float_binary(&mut self, op: Binary, lane: Lane, a: Value, b: Value) -> Result<Value, Declined> {
        let (list, commutes) = match op {
            Binary::Add => (FLOAT_ADD, true),
            Binary::Sub => (FLOAT_SUB, false),
            Binary::Mul => (FLOAT_MUL, true),
            Binary::Div => (FLOAT_DIV, false),
            Binary::Min => (FLOAT_MIN, false),
            Binary::Max => (FLOAT_MAX, false),
            Binary::And => (FLOAT_AND, true),
            Binary::Or => (FLOAT_OR, true),
            Binary::Xor => (FLOAT_XOR, true),
            _ => return Err(Declined::Operation(op, lane)),
        };
        Ok(self.emit(Instruction { commutes, ..self.instruction(by_precision(list, lane), [a, b]) }))
    }

    /// An instruction overwrites one operand. A step of a polynomial adds a constant, which the next vector needs too,
    /// so it gives up its first factor instead.
    pub fn multiply_add(&mut self, lane: Lane, a: Vector, b: Vector, addend: Vector) -> Value {
        let is_computed = |x| self.builder.definition(x).is_some_and(|op| op.operands().next().is_some());
        let adds_constant = matches!(self.builder.definition(addend), Some(Op::Literal(_)));
        let instruction = |encodings, operands: [Vector; 3]| {
            self.instruction(by_precision(encodings, lane), operands.map(|x| self.builder.value(x))).tied()
        };
        self.emit(if adds_constant && is_computed(a) {
            instruction(FMA_INTO_FACTOR, [a, b, addend])
        } else {
            instruction(FMA_INTO_ADDEND, [addend, a, b]).commutative()
        })
    }

    fn integer_binary(&mut self, op: Binary, lane: Lane, a: Value, b: Value) -> Result<Value, Declined> {
        let (size, unsigned) = (lane.size(), lane.is_unsigned());
        let by_size = |list: &[Encodings; 4]| sized(list, size);
        let (encodings, commutes) = match op {
            Binary::Mul if size == 1 => return Ok(self.multiply_8(a, b)),
            Binary::Mul if !self.has(by_size(&MUL)) => return Ok(self.multiply_64(a, b)),
            Binary::MulRoundHigh => return Ok(self.multiply_round_high(a, b)),
            Binary::Min | Binary::Max if !self.has(by_size(&MIN_SIGNED)) => {
                let less = self.binary(Binary::Less, lane, a, b)?;
                let (if_less, otherwise) = if op == Binary::Min { (a, b) } else { (b, a) };
                return Ok(self.select(lane, less, if_less, otherwise));
            }
            Binary::Less if unsigned => {
                let top = self.builder.splat(lane, 1 << (lane.bits() - 1));
                let [a, b] = [a, b].map(|x| self.either_way(VPXOR, x, top));
                return self.binary(op, lane.signed(), a, b);
            }
            Binary::Less => return Ok(self.plain(by_size(&GREATER), [b, a])),
            Binary::Equal => (by_size(&EQUAL), true),
            Binary::Add => (by_size(&ADD), true),
            Binary::Sub => (by_size(&SUB), false),
            Binary::Mul => (by_size(&MUL), true),
            Binary::Min => (by_size(if unsigned { &MIN_UNSIGNED } else { &MIN_SIGNED }), true),
            Binary::Max => (by_size(if unsigned { &MAX_UNSIGNED } else { &MAX_SIGNED }), true),
            Binary::And => (VPAND, true),
            Binary::Or => (VPOR, true),
            Binary::Xor => (VPXOR, true),
            Binary::ShiftLeft if size == 4 => (VPSLLVD, false),
            Binary::ShiftRight if size == 4 => (if unsigned { VPSRLVD } else { VPSRAVD }, false),
            Binary::MulEven => (VPMULDQ, true),
            Binary::Div
            | Binary::LessEqual
            | Binary::MulHigh
            | Binary::ShiftLeft
            | Binary::ShiftRight
            | Binary::ShiftRound => {
                return Err(Declined::Operation(op, lane));
            }
        };
        Ok(self.emit(Instruction { commutes, ..self.instruction(encodings, [a, b]) }))
    }

    /// Each odd 32-bit lane, in the place of the even one too.
    fn odd_words(&mut self, x: Value) -> Value {
        self.emit(self.instruction(VPSHUFD, [x]).immediate(0b11_11_01_01))
    }

    /// The even 32-bit lanes of one value and the odd ones of the other, each in its place.
    pub fn even_and_odd_words(&mut self, even: Value, odd: Value) -> Value {
        self.blend_words(even, odd, 0xaaaa)
    }

    fn multiply_8(&mut self, a: Value, b: Value) -> Value {
        let [low, high] = [0x00ff, 0xff00].map(|bits| self.builder.splat(Lane::U16, bits));
        let even = self.either_way(MUL[1], a, b);
        let even = self.either_way(VPAND, even, low);
        let (a, b) = (self.shift(Lane::U16, a, -8), self.either_way(VPAND, b, high));
        let odd = self.either_way(MUL[1], a, b);
        self.either_way(VPOR, even, odd)
    }

    fn multiply_64(&mut self, a: Value, b: Value) -> Value {
        let pairs = [(a, b), (self.odd_words(a), b), (a, self.odd_words(b))];
        let [low, left, right] = pairs.map(|(a, b)| self.either_way(VPMULUDQ, a, b));
        let cross = self.either_way(ADD[3], left, right);
        let high = self.shift(Lane::I64, cross, 32);
        self.either_way(ADD[3], low, high)
    }

    fn multiply_round_high(&mut self, a: Value, b: Value) -> Value {
        let half = self.builder.splat(Lane::I64, 1 << 30);
        let pairs = [(a, b, -31), (self.odd_words(a), self.odd_words(b), 1)];
        let [even, odd] = pairs.map(|(a, b, shift)| {
            let product = self.either_way(VPMULDQ, a, b);
            let rounded = self.either_way(ADD[3], product, half);
            self.shift(Lane::U64, rounded, shift)
        });
        self.even_and_odd_words(even, odd)
    }

    pub fn shift(&mut self, lane: Lane, x: Value, amount: i8) -> Value {
        let (size, distance) = (lane.size(), amount.unsigned_abs());
        let list = match amount {
            0 => return x,
            1 => return self.either_way(sized(&ADD, size), x, x),
            2.. => &SHIFT_LEFT,
            _ if lane.is_unsigned() => &SHIFT_RIGHT_UNSIGNED,
            _ => &SHIFT_RIGHT_SIGNED,
        };
        if self.has(sized(list, size)) {
            let shift = self.instruction(sized(list, size), [x]).immediate(distance);
            return self.emit(if self.is_wide() { shift } else { shift.in_registers() });
        }
        if amount < 0 && !lane.is_unsigned() {
            // Shift in zeros, then extend the sign from where it landed.
            let sign = self.builder.splat(lane, (1u64 << (lane.bits() - 1)).unbounded_shr(distance.into()));
            let unsigned = self.shift(if size == 1 { Lane::U8 } else { Lane::U64 }, x, amount);
            let flipped = self.either_way(VPXOR, unsigned, sign);
            return self.plain(sized(&SUB, size), [flipped, sign]);
        }
        // Bytes shift in pairs, and lose what crossed between them.
        let own = if amount < 0 {
            u8::MAX.unbounded_shr(distance.into())
        } else {
            u8::MAX.unbounded_shl(distance.into())
        };
        let (pairs, own) = (self.shift(Lane::U16, x, amount), self.builder.splat(Lane::U8, own.into()));
        self.either_way(VPAND, pairs, own)
    }

    /// [`Op::Select`]. With mask registers, a comparison goes straight into one.
    pub fn select_by(&mut self, lane: Lane, mask: Vector, a: Value, b: Value) -> Value {
        if let Some(&Op::Binary(op, compared, left, right)) = self.builder.definition(mask)
            && let Some(predicate) = predicate(op)
            && self.is_wide()
            && compared.size() == lane.size()
        {
            let comparison =
                self.comparison(predicate, compared, self.builder.value(left), self.builder.value(right));
            self.set_scratch_mask(comparison.form(Form::ToMask));
            return self.blend(lane.size(), b, a, Mask::Scratch);
        }
        self.select(lane, self.builder.value(mask), a, b)
    }

    fn select(&mut self, lane: Lane, mask: Value, a: Value, b: Value) -> Value {
        if self.is_wide() {
            self.signs_to_mask(lane, mask);
            return self.blend(lane.size(), b, a, Mask::Scratch);
        }
        let mask = if lane.size() == 2 { self.shift(Lane::I16, mask, -15) } else { mask };
        let mut blend = self.instruction(sized(&BLEND_BY_SIGNS, lane.size()), [b, a]);
        blend.operands.push(Operand::register(mask));
        self.emit(blend)
    }

    pub fn signs_to_mask(&mut self, lane: Lane, x: Value) {
        let instruction = self.instruction(sized(&SIGNS_TO_MASK, lane.size()), [x]).in_registers();
        self.set_scratch_mask(instruction.form(Form::ToMask));
    }

    pub fn dot(&mut self, lanes: [Lane; 2], sum: Value, a: Value, b: Value) -> Value {
        let has_vnni =
            self.features.contains(if self.is_wide() { Features::AVX512_VNNI } else { Features::AVX_VNNI });
        match lanes {
            [Lane::U8, Lane::I8] if has_vnni => self.emit(self.instruction(VPDPBUSD, [sum, a, b]).tied()),
            [Lane::I16, _] if has_vnni => {
                self.emit(self.instruction(VPDPWSSD, [sum, a, b]).tied().commutative())
            }
            [Lane::I16, _] => {
                let products = self.either_way(VPMADDWD, a, b);
                self.either_way(ADD[2], sum, products)
            }
            [left, right] => {
                let ([a_even, a_odd], [b_even, b_odd]) =
                    (self.split_bytes(left, a), self.split_bytes(right, b));
                let sum = self.dot([Lane::I16; 2], sum, a_even, b_even);
                self.dot([Lane::I16; 2], sum, a_odd, b_odd)
            }
        }
    }

    /// The even and the odd bytes, widened to 16 bits.
    fn split_bytes(&mut self, lane: Lane, x: Value) -> [Value; 2] {
        let wide = if lane.is_unsigned() { Lane::U16 } else { Lane::I16 };
        [self.shift(wide, x, 8), x].map(|high| self.shift(wide, high, -8))
    }
}
