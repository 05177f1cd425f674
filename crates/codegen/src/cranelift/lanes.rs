//! Lane-wise arithmetic in Cranelift's IR.

use cranelift_codegen::ir::condcodes::{FloatCC, IntCC};
use cranelift_codegen::ir::types::{F32, F64, I8, I8X16, I16, I16X8, I32, I32X4, I64, I64X2};
use cranelift_codegen::ir::{InstBuilder, Type, Value};
use fusenest_kernel::{BLOCK, Binary, Lane, Op, Unary, Vector};

use super::function::{Blocks, Translator};

pub(super) fn scalar_type(lane: Lane) -> Type {
    match lane {
        Lane::I8 | Lane::U8 => I8,
        Lane::I16 | Lane::U16 | Lane::F16 => I16,
        Lane::I32 | Lane::U32 => I32,
        Lane::I64 | Lane::U64 => I64,
        Lane::F32 => F32,
        Lane::F64 => F64,
    }
}

pub(super) fn block_type(lane: Lane) -> Type {
    scalar_type(lane).by((BLOCK / lane.size()) as u32).unwrap_or(I8X16)
}

impl Translator<'_> {
    pub fn op(&mut self, op: &Op) -> Blocks {
        match *op {
            Op::Literal(bytes) => {
                self.kernel[bytes].chunks(BLOCK).take(self.blocks).map(|block| self.literal(block)).collect()
            }
            Op::Load(load, address) => self.load(load, address),
            Op::InsertBlock(vector, block, address) => {
                let mut blocks = self.vector(vector, I32X4);
                blocks[usize::from(block)] = self.load_block(address);
                blocks
            }
            Op::Translate(table, index) => {
                self.each_block([(index, I8X16)], |this, [index]| this.translate(table, index))
            }
            Op::Gather { table, entries, stride, index } => {
                self.each_block([(index, I32X4)], |this, [index]| this.gather(table, entries, stride, index))
            }
            Op::Shuffle(a, b, mask) => self.shuffle(a, b, &self.kernel[mask]),
            Op::Swizzle(table, index) => self
                .each_block([(table, I8X16), (index, I8X16)], |this, [table, index]| {
                    this.swizzle(table, index)
                }),
            Op::Convert(from, to, x) => self.convert(from, to, x),
            Op::Unary(op, lane, x) => self.each_block([(x, block_type(lane))], |this, [x]| this.unary(op, x)),
            Op::Binary(op, lane, a, b) => self
                .each_block([a, b].map(|x| (x, block_type(lane))), |this, [a, b]| {
                    this.binary(op, lane, a, b)
                }),
            Op::Shift(lane, x, amount) => {
                self.each_block([(x, block_type(lane))], |this, [x]| this.shift(lane, x, amount.into()))
            }
            Op::MulAdd(lane, a, b, c) => self
                .each_block([a, b, c].map(|x| (x, block_type(lane))), |this, [a, b, c]| {
                    this.builder.ins().fma(a, b, c)
                }),
            Op::Select(lane, mask, a, b) => {
                let ty = block_type(lane.signed());
                self.each_block([mask, a, b].map(|x| (x, ty)), |this, [mask, a, b]| {
                    let zero = this.splat(ty, 0);
                    let mask = this.builder.ins().icmp(IntCC::SignedLessThan, mask, zero);
                    this.builder.ins().bitselect(mask, a, b)
                })
            }
            Op::Narrow(to, a, b) => {
                let from = if to.size() == 1 { I16X8 } else { I32X4 };
                self.each_block([(a, from), (b, from)], |this, [a, b]| {
                    if to.is_unsigned() {
                        this.builder.ins().unarrow(a, b)
                    } else {
                        this.builder.ins().snarrow(a, b)
                    }
                })
            }
            Op::Dot([Lane::U8, _], sum, a, b) => {
                self.each_block([(sum, I32X4), (a, I16X8), (b, I16X8)], |this, [sum, a, b]| {
                    // The even bytes and the odd ones, each extended where they lie.
                    let [even_a, even_b] = [a, b].map(|x| this.shift(Lane::I16, x, 8));
                    [(even_a, even_b), (a, b)].into_iter().fold(sum, |sum, (a, b)| {
                        let (a, b) = (this.shift(Lane::U16, a, -8), this.shift(Lane::I16, b, -8));
                        this.dot(Lane::I16, sum, a, b)
                    })
                })
            }
            Op::Dot([lane, _], sum, a, b) => {
                let ty = block_type(lane);
                self.each_block([(sum, I32X4), (a, ty), (b, ty)], |this, [sum, a, b]| {
                    this.dot(lane, sum, a, b)
                })
            }
            Op::SquareDot(sum, rows, columns) => {
                self.each_block(
                    [(sum, I32X4), (rows, I8X16), (columns, I8X16)],
                    |this, [sum, rows, columns]| {
                        // Each sum takes the first four of its terms, and then the others.
                        [0, 4].into_iter().fold(sum, |sum, skip| {
                            let [left, right] =
                                [(rows, [0, 0, 8, 8]), (columns, [0, 8, 0, 8])].map(|(x, starts)| {
                                    this.shuffle_blocks(
                                        x,
                                        x,
                                        std::array::from_fn(|i| starts[i / 4] + skip + i as u8 % 4),
                                    )
                                });
                            this.dot(Lane::I8, sum, left, right)
                        })
                    },
                )
            }
        }
    }

    pub fn each_block<const N: usize>(
        &mut self,
        operands: [(Vector, Type); N],
        mut compute: impl FnMut(&mut Self, [Value; N]) -> Value,
    ) -> Blocks {
        let operands = operands.map(|(vector, ty)| self.vector(vector, ty));
        (0..self.blocks).map(|block| compute(self, std::array::from_fn(|i| operands[i][block]))).collect()
    }

    /// For what no vector instruction does.
    pub fn each_lane(
        &mut self,
        a: Value,
        b: Value,
        compute: impl Fn(&mut Self, Value, Value) -> Value,
    ) -> Value {
        (0..self.builder.func.dfg.value_type(a).lane_count() as u8).fold(a, |result, lane| {
            let [a, b] = [a, b].map(|block| self.builder.ins().extractlane(block, lane));
            let value = compute(self, a, b);
            self.builder.ins().insertlane(result, value, lane)
        })
    }

    pub fn splat(&mut self, ty: Type, value: i64) -> Value {
        let size = ty.lane_type().bytes() as usize;
        let block = self.literal(&value.to_le_bytes()[..size].repeat(BLOCK / size));
        self.cast(block, ty)
    }

    fn unary(&mut self, op: Unary, x: Value) -> Value {
        let ins = self.builder.ins();
        match op {
            Unary::Sqrt => ins.sqrt(x),
            Unary::Floor => ins.floor(x),
            Unary::Ceil => ins.ceil(x),
            Unary::Trunc => ins.trunc(x),
            Unary::Nearest => ins.nearest(x),
        }
    }

    fn binary(&mut self, op: Binary, lane: Lane, a: Value, b: Value) -> Value {
        let (float, unsigned) = (lane.is_float(), lane.is_unsigned());
        let ins = self.builder.ins();
        match op {
            Binary::Add if float => ins.fadd(a, b),
            Binary::Sub if float => ins.fsub(a, b),
            Binary::Mul if float => ins.fmul(a, b),
            Binary::Div if float => ins.fdiv(a, b),
            Binary::Min | Binary::Max if float => {
                let (low, high) = if op == Binary::Min { (a, b) } else { (b, a) };
                let mask = ins.fcmp(FloatCC::LessThan, low, high);
                let mask = self.cast(mask, block_type(lane));
                self.builder.ins().bitselect(mask, a, b)
            }
            Binary::Equal if float => ins.fcmp(FloatCC::Equal, a, b),
            Binary::Less if float => ins.fcmp(FloatCC::LessThan, a, b),
            Binary::LessEqual => ins.fcmp(FloatCC::LessThanOrEqual, a, b),
            Binary::Add => ins.iadd(a, b),
            Binary::Sub => ins.isub(a, b),
            Binary::Mul if lane.size() == 1 => {
                self.each_lane(a, b, |this, a, b| this.builder.ins().imul(a, b))
            }
            Binary::Mul => ins.imul(a, b),
            Binary::Div => self.each_lane(a, b, |this, a, b| this.divide(a, b)),
            Binary::Min | Binary::Max if lane.size() == 8 => {
                let mask = self.binary(Binary::Less, lane, a, b);
                let (if_less, otherwise) = if op == Binary::Min { (a, b) } else { (b, a) };
                self.builder.ins().bitselect(mask, if_less, otherwise)
            }
            Binary::Min if unsigned => ins.umin(a, b),
            Binary::Min => ins.smin(a, b),
            Binary::Max if unsigned => ins.umax(a, b),
            Binary::Max => ins.smax(a, b),
            Binary::And => ins.band(a, b),
            Binary::Or => ins.bor(a, b),
            Binary::Xor => ins.bxor(a, b),
            Binary::Equal => ins.icmp(IntCC::Equal, a, b),
            Binary::Less if unsigned => ins.icmp(IntCC::UnsignedLessThan, a, b),
            Binary::Less => ins.icmp(IntCC::SignedLessThan, a, b),
            Binary::ShiftLeft => self.each_lane(a, b, |this, a, b| this.builder.ins().ishl(a, b)),
            Binary::ShiftRight if unsigned => {
                self.each_lane(a, b, |this, a, b| this.builder.ins().ushr(a, b))
            }
            Binary::ShiftRight => self.each_lane(a, b, |this, a, b| this.builder.ins().sshr(a, b)),
            Binary::ShiftRound => self.each_lane(a, b, |this, a, b| this.shift_round(a, b)),
            Binary::MulRoundHigh if !self.is_x86 => ins.sqmul_round_sat(a, b),
            Binary::MulRoundHigh => {
                let half = self.splat(I64X2, 1 << 30);
                let [low, high] = self.wide_products(a, b).map(|product| {
                    let rounded = self.builder.ins().iadd(product, half);
                    self.shift(Lane::U64, rounded, -31)
                });
                self.even_words(low, high)
            }
            Binary::MulHigh => {
                let [low, high] = self.wide_products(a, b).map(|product| self.shift(Lane::U64, product, -32));
                self.even_words(low, high)
            }
            Binary::MulEven => {
                let [a, b] = [a, b].map(|x| {
                    let even = self.even_words(x, x);
                    let even = self.cast(even, I32X4);
                    self.builder.ins().swiden_low(even)
                });
                self.builder.ins().imul(a, b)
            }
        }
    }

    /// Divides without trapping: by 1 in place of 0, and by negating in place of −1.
    fn divide(&mut self, a: Value, b: Value) -> Value {
        let above = self.builder.ins().iadd_imm_s(b, 1);
        let traps = self.builder.ins().icmp_imm_s(IntCC::UnsignedLessThan, above, 2);
        let ty = self.builder.func.dfg.value_type(b);
        let one = self.builder.ins().iconst(ty, 1);
        let divisor = self.builder.ins().select(traps, one, b);
        let quotient = self.builder.ins().sdiv(a, divisor);
        let negated = self.builder.ins().ineg(a);
        self.builder.ins().select(traps, negated, quotient)
    }

    /// Shifts twice the value, so that the last bit to leave tells which way to round.
    fn shift_round(&mut self, a: Value, b: Value) -> Value {
        let (wide, distance) = (self.builder.ins().sextend(I64, a), self.builder.ins().ineg(b));
        let doubled = self.builder.ins().ishl_imm_u(wide, 1);
        let halves = self.builder.ins().sshr(doubled, distance);
        let raised = self.builder.ins().iadd_imm_s(halves, 1);
        let rounded = self.builder.ins().sshr_imm_u(raised, 1);
        self.builder.ins().ireduce(scalar_type(Lane::I32), rounded)
    }

    fn shift(&mut self, lane: Lane, x: Value, amount: i64) -> Value {
        let by = self.builder.ins().iconst(I32, amount.abs());
        match amount {
            0.. => self.builder.ins().ishl(x, by),
            _ if lane.is_unsigned() => self.builder.ins().ushr(x, by),
            _ => self.builder.ins().sshr(x, by),
        }
    }

    fn wide_products(&mut self, a: Value, b: Value) -> [Value; 2] {
        let low = [a, b].map(|x| self.builder.ins().swiden_low(x));
        let high = [a, b].map(|x| self.builder.ins().swiden_high(x));
        [low, high].map(|[a, b]| self.builder.ins().imul(a, b))
    }

    /// In the very form that Cranelift turns into `pmaddwd` and `sdot`.
    fn dot(&mut self, lane: Lane, sum: Value, a: Value, b: Value) -> Value {
        let mut halves = self.wide_products(a, b);
        if lane == Lane::I8 {
            halves = halves.map(|products| {
                let (low, high) =
                    (self.builder.ins().swiden_low(products), self.builder.ins().swiden_high(products));
                self.builder.ins().iadd_pairwise(low, high)
            });
        }
        let products = self.builder.ins().iadd_pairwise(halves[0], halves[1]);
        self.builder.ins().iadd(products, sum)
    }
}
