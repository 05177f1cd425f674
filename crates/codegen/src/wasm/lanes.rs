//! Lane-wise arithmetic.

use fusenest_kernel::Lane::{self, F32, F64, I8, I16, I32, I64, U8, U16, U32, U64};
use fusenest_kernel::{BLOCK, Binary, Load, Op, Unary};
use wasm_encoder::Instruction::{self, *};

use super::Behaviours;
use super::kernel::{Translator, Value};

/// The 64-bit products of the low two words, and of the high two.
const WIDE_PRODUCTS: [Instruction<'static>; 2] = [I64x2ExtMulLowI32x4S, I64x2ExtMulHighI32x4S];

/// One of the forms of an instruction for lanes of 1, 2, 4 and 8 bytes.
pub(super) fn sized(bytes: usize, forms: [Instruction<'static>; 4]) -> Instruction<'static> {
    forms[bytes.ilog2() as usize].clone()
}

fn splat(lane: Lane, value: i64) -> Value {
    Value::Literal(std::array::from_fn(|i| value.to_le_bytes()[i % lane.size()]))
}

pub(super) fn extract(lane: Lane, index: u8) -> Instruction<'static> {
    match lane {
        I8 => I8x16ExtractLaneS(index),
        U8 => I8x16ExtractLaneU(index),
        I16 => I16x8ExtractLaneS(index),
        U16 | Lane::F16 => I16x8ExtractLaneU(index),
        I32 | U32 => I32x4ExtractLane(index),
        I64 | U64 => I64x2ExtractLane(index),
        F32 => F32x4ExtractLane(index),
        F64 => F64x2ExtractLane(index),
    }
}

fn replace(lane: Lane, index: u8) -> Instruction<'static> {
    match lane {
        I8 | U8 => I8x16ReplaceLane(index),
        I16 | U16 | Lane::F16 => I16x8ReplaceLane(index),
        I32 | U32 => I32x4ReplaceLane(index),
        I64 | U64 => I64x2ReplaceLane(index),
        F32 => F32x4ReplaceLane(index),
        F64 => F64x2ReplaceLane(index),
    }
}

fn unary(op: Unary, lane: Lane) -> Instruction<'static> {
    let [single, double] = match op {
        Unary::Sqrt => [F32x4Sqrt, F64x2Sqrt],
        Unary::Floor => [F32x4Floor, F64x2Floor],
        Unary::Ceil => [F32x4Ceil, F64x2Ceil],
        Unary::Trunc => [F32x4Trunc, F64x2Trunc],
        Unary::Nearest => [F32x4Nearest, F64x2Nearest],
    };
    if lane == F32 { single } else { double }
}

/// The one instruction that does `op`, if there is one.
fn instruction(op: Binary, lane: Lane) -> Option<Instruction<'static>> {
    Some(match (op, lane) {
        (Binary::And, _) => V128And,
        (Binary::Or, _) => V128Or,
        (Binary::Xor, _) => V128Xor,
        (Binary::Add, F32) => F32x4Add,
        (Binary::Add, F64) => F64x2Add,
        (Binary::Add, _) => sized(lane.size(), [I8x16Add, I16x8Add, I32x4Add, I64x2Add]),
        (Binary::Sub, F32) => F32x4Sub,
        (Binary::Sub, F64) => F64x2Sub,
        (Binary::Sub, _) => sized(lane.size(), [I8x16Sub, I16x8Sub, I32x4Sub, I64x2Sub]),
        (Binary::Mul, F32) => F32x4Mul,
        (Binary::Mul, F64) => F64x2Mul,
        (Binary::Mul, I16 | U16) => I16x8Mul,
        (Binary::Mul, I32 | U32) => I32x4Mul,
        (Binary::Mul, I64 | U64) => I64x2Mul,
        (Binary::Div, F32) => F32x4Div,
        (Binary::Div, F64) => F64x2Div,
        (Binary::Min, F32) => F32x4PMin,
        (Binary::Min, F64) => F64x2PMin,
        (Binary::Min, I8) => I8x16MinS,
        (Binary::Min, U8) => I8x16MinU,
        (Binary::Min, I16) => I16x8MinS,
        (Binary::Min, U16) => I16x8MinU,
        (Binary::Min, I32) => I32x4MinS,
        (Binary::Min, U32) => I32x4MinU,
        (Binary::Max, F32) => F32x4PMax,
        (Binary::Max, F64) => F64x2PMax,
        (Binary::Max, I8) => I8x16MaxS,
        (Binary::Max, U8) => I8x16MaxU,
        (Binary::Max, I16) => I16x8MaxS,
        (Binary::Max, U16) => I16x8MaxU,
        (Binary::Max, I32) => I32x4MaxS,
        (Binary::Max, U32) => I32x4MaxU,
        (Binary::Equal, F32) => F32x4Eq,
        (Binary::Equal, F64) => F64x2Eq,
        (Binary::Equal, _) => sized(lane.size(), [I8x16Eq, I16x8Eq, I32x4Eq, I64x2Eq]),
        (Binary::Less, F32) => F32x4Lt,
        (Binary::Less, F64) => F64x2Lt,
        (Binary::Less, U8) => I8x16LtU,
        (Binary::Less, U16) => I16x8LtU,
        (Binary::Less, U32) => I32x4LtU,
        (Binary::Less, I8 | I16 | I32 | I64) => sized(lane.size(), [I8x16LtS, I16x8LtS, I32x4LtS, I64x2LtS]),
        (Binary::LessEqual, F32) => F32x4Le,
        (Binary::LessEqual, F64) => F64x2Le,
        _ => return None,
    })
}

impl Translator<'_> {
    /// Computes what is neither a load nor a literal.
    pub fn op(&mut self, op: &Op) -> Value {
        let operands = Vec::from_iter(op.operands().map(|vector| self.value(vector)));
        match (*op, &operands[..]) {
            (Op::InsertBlock(_, _, address), _) => Value::Load(Load::Whole, address),
            (Op::Translate(table, _), &[index]) => self.look_up(table, index, U8, &[]),
            (Op::Gather { table, entries, stride, .. }, &[index]) => {
                let distance = [I32Const(entries as i32 - 1), I32And, I32Const(stride.into()), I32Mul];
                self.look_up(table, index, U32, &distance)
            }
            (Op::Shuffle(_, _, mask), &[a, b]) => self.shuffle(a, b, &self.kernel[mask]),
            (Op::Swizzle(..), &[table, index]) => {
                let index = self.binary(Binary::And, U8, index, splat(U8, 0x8f));
                self.swizzle(table, index)
            }
            (Op::Convert(from, to, _), &[x]) => self.convert(from, to, x),
            (Op::Unary(op, lane, _), &[x]) => self.compute([x], [unary(op, lane)]),
            (Op::Binary(op, lane, ..), &[a, b]) => self.binary(op, lane, a, b),
            (Op::Shift(lane, _, amount), &[x]) => self.shift(lane, x, amount.into()),
            (Op::MulAdd(F32, ..), &[a, b, c]) => {
                self.relying_on(Behaviours::FUSED, [a, b, c], F32x4RelaxedMadd)
            }
            (Op::MulAdd(..), &[a, b, c]) => self.relying_on(Behaviours::FUSED, [a, b, c], F64x2RelaxedMadd),
            (Op::Select(lane, ..), &[mask, a, b]) => self.select(lane, mask, a, b),
            (Op::Narrow(I8, ..), &[a, b]) => self.compute([a, b], [I8x16NarrowI16x8S]),
            (Op::Narrow(U8, ..), &[a, b]) => self.compute([a, b], [I8x16NarrowI16x8U]),
            (Op::Narrow(I16, ..), &[a, b]) => self.compute([a, b], [I16x8NarrowI32x4S]),
            (Op::Narrow(U16, ..), &[a, b]) => self.compute([a, b], [I16x8NarrowI32x4U]),
            (Op::Dot([I16, I16], ..), &[sum, a, b]) => self.compute([sum, a, b], [I32x4DotI16x8S, I32x4Add]),
            (Op::Dot([U8, I8], ..), &[sum, a, b]) => {
                self.relying_on(Behaviours::UNSIGNED_DOT, [b, a, sum], I32x4RelaxedDotI8x16I7x16AddS)
            }
            (Op::Dot([I8, I8], ..), &[sum, a, b]) => {
                self.relying_on(Behaviours::SIGNED_DOT, [b, a, sum], I32x4RelaxedDotI8x16I7x16AddS)
            }
            _ => unreachable!("no kernel for WebAssembly's targets has {op:?}"),
        }
    }

    fn relying_on(
        &mut self,
        behaviour: Behaviours,
        operands: [Value; 3],
        relaxed: Instruction<'static>,
    ) -> Value {
        assert!(self.is_relaxed, "the plain target has no {relaxed:?}");
        self.needs |= behaviour;
        self.compute(operands, [relaxed])
    }

    fn binary(&mut self, op: Binary, lane: Lane, a: Value, b: Value) -> Value {
        if let Some(instruction) = instruction(op, lane) {
            // `pmin` and `pmax` give their first operand for a NaN, and the kernel's their second.
            let is_swapped = lane.is_float() && matches!(op, Binary::Min | Binary::Max);
            return match (op, self.compute(if is_swapped { [b, a] } else { [a, b] }, [instruction])) {
                (Binary::Equal | Binary::Less | Binary::LessEqual, Value::Local(mask)) => {
                    Value::Mask(mask, lane.size())
                }
                (_, result) => result,
            };
        }
        match op {
            Binary::Mul => self.each_lane([a, b], lane, lane, I32Mul),
            Binary::Div => self.divide(lane, a, b),
            Binary::Min | Binary::Max => {
                let is_less = self.binary(Binary::Less, lane, a, b);
                if op == Binary::Min {
                    self.select(lane, is_less, a, b)
                } else {
                    self.select(lane, is_less, b, a)
                }
            }
            Binary::Less => {
                let [a, b] = [a, b].map(|x| self.binary(Binary::Xor, lane, x, splat(lane, i64::MIN)));
                self.binary(Binary::Less, I64, a, b)
            }
            Binary::ShiftLeft => self.each_lane([a, b], lane, lane, I32Shl),
            Binary::ShiftRight => {
                self.each_lane([a, b], lane, lane, if lane == U32 { I32ShrU } else { I32ShrS })
            }
            Binary::MulHigh => {
                let [low, high] = WIDE_PRODUCTS.map(|multiply| self.compute([a, b], [multiply]));
                self.shuffle_words(low, high, [1, 3, 5, 7])
            }
            Binary::MulRoundHigh => {
                let [low, high] = WIDE_PRODUCTS.map(|multiply| {
                    let product = self.compute([a, b], [multiply]);
                    self.compute([product, splat(I64, 1 << 30)], [I64x2Add, I32Const(31), I64x2ShrU])
                });
                self.shuffle_words(low, high, [0, 2, 4, 6])
            }
            _ => unreachable!("no kernel for WebAssembly's targets has {op:?} on {lane}"),
        }
    }

    /// For what no vector instruction does: `scalar` on each lane that both types have.
    pub fn each_lane<const N: usize>(
        &mut self,
        operands: [Value; N],
        from: Lane,
        to: Lane,
        scalar: Instruction<'static>,
    ) -> Value {
        self.push(operands[0]);
        for index in 0..(BLOCK / from.size().max(to.size())) as u8 {
            for operand in operands {
                self.push(operand);
                self.emit([extract(from, index)]);
            }
            self.emit([scalar.clone(), replace(to, index)]);
        }
        self.compute([], [])
    }

    /// Divides without trapping: by 1 in place of 0, and by negating in place of −1.
    fn divide(&mut self, lane: Lane, a: Value, b: Value) -> Value {
        let [is_zero, is_minus_one] =
            [0, -1].map(|trap| self.binary(Binary::Equal, lane, b, splat(lane, trap)));
        let traps = self.binary(Binary::Or, lane, is_zero, is_minus_one);
        let negated = self.binary(Binary::Sub, lane, splat(lane, 0), a);
        let operands = [self.select(lane, traps, negated, a), self.select(lane, traps, splat(lane, 1), b)];
        self.each_lane(operands, lane.signed(), lane, if lane.size() == 8 { I64DivS } else { I32DivS })
    }

    fn shift(&mut self, lane: Lane, x: Value, amount: i32) -> Value {
        let forms = match amount {
            0.. => [I8x16Shl, I16x8Shl, I32x4Shl, I64x2Shl],
            _ if lane.is_unsigned() => [I8x16ShrU, I16x8ShrU, I32x4ShrU, I64x2ShrU],
            _ => [I8x16ShrS, I16x8ShrS, I32x4ShrS, I64x2ShrS],
        };
        self.compute([x], [I32Const(amount.abs()), sized(lane.size(), forms)])
    }

    fn select(&mut self, lane: Lane, mask: Value, a: Value, b: Value) -> Value {
        let mask = match mask {
            Value::Mask(_, bytes) if bytes >= lane.size() => mask,
            _ => self.binary(Binary::Less, lane.signed(), mask, splat(lane, 0)),
        };
        self.compute([a, b, mask], [self.fastest(V128Bitselect, I8x16RelaxedLaneselect)])
    }
}
