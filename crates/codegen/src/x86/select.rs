//! Chooses AVX2 instructions for a kernel's operations.

use fusenest_kernel::{Address, Binary, Kernel, Lane, Load, Op, Stmt, Unary, Vector};
use iced_x86::Code::{self, *};
use rustc_hash::FxHashMap;

use super::Bytes;
use super::inst::{Form, Function, Home, Inst, Place, Value};

pub(super) fn select(kernel: &Kernel) -> Option<Function<'_>> {
    let homes = vec![None; kernel.vectors as usize];
    let insts = Vec::with_capacity(2 * homes.len());
    let mut selector = Selector {
        function: Function { insts, homes, literals: Vec::new() },
        literals: FxHashMap::default(),
    };
    selector.body(&kernel.body)?;
    Some(selector.function)
}

/// An instruction that still lacks its destination.
pub(super) struct Choice(pub Code, pub Form, pub Option<u8>);

pub(super) struct Selector<'a> {
    function: Function<'a>,
    literals: FxHashMap<Bytes, (usize, Value)>,
}

fn value(vector: Vector) -> Value {
    vector.0 as Value
}

/// Picks by the size of `lane` from codes for 1, 2, 4 and 8 bytes.
fn sized(lane: Lane, codes: [Code; 4]) -> Option<Code> {
    Some(codes[lane.size().ilog2() as usize]).filter(|&code| code != INVALID)
}

fn widening(from: Lane, to: Lane) -> Option<Code> {
    let codes = match (from.size(), to.size()) {
        (1, 2) => [VEX_Vpmovsxbw_ymm_xmmm128, VEX_Vpmovzxbw_ymm_xmmm128],
        (1, 4) => [VEX_Vpmovsxbd_ymm_xmmm64, VEX_Vpmovzxbd_ymm_xmmm64],
        (1, 8) => [VEX_Vpmovsxbq_ymm_xmmm32, VEX_Vpmovzxbq_ymm_xmmm32],
        (2, 4) => [VEX_Vpmovsxwd_ymm_xmmm128, VEX_Vpmovzxwd_ymm_xmmm128],
        (2, 8) => [VEX_Vpmovsxwq_ymm_xmmm64, VEX_Vpmovzxwq_ymm_xmmm64],
        (4, 8) => [VEX_Vpmovsxdq_ymm_xmmm128, VEX_Vpmovzxdq_ymm_xmmm128],
        _ => return None,
    };
    Some(codes[usize::from(from.is_unsigned())])
}

fn load_code(load: Load) -> Option<Code> {
    match load {
        Load::Whole => Some(Home::PLAIN_LOAD),
        Load::Splat(1) => Some(VEX_Vpbroadcastb_ymm_xmmm8),
        Load::Splat(2) => Some(VEX_Vpbroadcastw_ymm_xmmm16),
        Load::Splat(4) => Some(VEX_Vbroadcastss_ymm_m32),
        Load::Splat(8) => Some(VEX_Vbroadcastsd_ymm_m64),
        Load::Splat(_) => Some(VEX_Vbroadcastf128_ymm_m128),
        Load::Widen(from, to) => widening(from, to),
    }
}

impl<'a> Selector<'a> {
    fn body(&mut self, body: &'a [Stmt]) -> Option<()> {
        for stmt in body {
            let inst = match stmt {
                Stmt::Let(vector, op) => self.definition(value(*vector), op)?,
                &Stmt::Store { to, value: vector, from, bytes } if bytes.is_power_of_two() => {
                    self.store(to, value(vector), from, bytes)
                }
                Stmt::Matrix(_) => return None,
                Stmt::Store { .. } => return None,
                Stmt::Index(index) => Inst::Index(index),
                &Stmt::Check(mask, fault) => Inst::Check(value(mask), fault),
                Stmt::Loop(inner) => {
                    self.function.insts.push(Inst::Open(inner));
                    self.body(&inner.body)?;
                    Inst::Close(inner)
                }
            };
            self.function.insts.push(inst);
        }
        Some(())
    }

    fn definition(&mut self, result: Value, op: &Op) -> Option<Inst<'a>> {
        let home = match *op {
            Op::Literal(bytes) => {
                Home::plain(Place::Literal(self.intern(std::array::from_fn(|i| bytes[i])).0))
            }
            Op::Load(load, address) => Home { place: Place::Data(address), load: load_code(load)? },
            _ => {
                let Choice(code, form, immediate) = self.op(op)?;
                return Some(Inst::Compute { code, result, form, immediate });
            }
        };
        self.function.homes[result] = Some(home);
        Some(Inst::Declare(result))
    }

    fn store(&mut self, to: Address, mut value: Value, from: u8, bytes: u8) -> Inst<'a> {
        if from >= 16 && bytes < 16 {
            value = self.emit(Choice(VEX_Vextracti128_xmmm128_ymm_imm8, Form::ToHalf(value), Some(1)));
        }
        let lane = from % 16 / bytes;
        let (code, immediate) = match (bytes, lane) {
            (32, _) => (VEX_Vmovups_ymmm256_ymm, None),
            (16, _) if from == 0 => (VEX_Vmovups_xmmm128_xmm, None),
            (16, _) => (VEX_Vextracti128_xmmm128_ymm_imm8, Some(1)),
            (8, 0) => (VEX_Vmovlps_m64_xmm, None),
            (8, _) => (VEX_Vmovhps_m64_xmm, None),
            (4, 0) => (VEX_Vmovss_m32_xmm, None),
            (4, _) => (VEX_Vpextrd_rm32_xmm_imm8, Some(lane)),
            (2, _) => (VEX_Vpextrw_r32m16_xmm_imm8, Some(lane)),
            _ => (VEX_Vpextrb_r32m8_xmm_imm8, Some(lane)),
        };
        Inst::Store { code, to, value, whole: bytes == 32 || (bytes, from) == (16, 16), immediate }
    }

    fn new_value(&mut self, home: Option<Home>) -> Value {
        self.function.homes.push(home);
        self.function.homes.len() - 1
    }

    /// Emits one step of a longer sequence.
    pub fn emit(&mut self, Choice(code, form, immediate): Choice) -> Value {
        let result = self.new_value(None);
        self.function.insts.push(Inst::Compute { code, result, form, immediate });
        result
    }

    fn intern(&mut self, bytes: Bytes) -> (usize, Value) {
        if let Some(&known) = self.literals.get(&bytes) {
            return known;
        }
        let index = self.function.literals.len();
        self.function.literals.push(bytes);
        let value = self.new_value(Some(Home::plain(Place::Literal(index))));
        self.literals.insert(bytes, (index, value));
        (index, value)
    }

    pub fn literal(&mut self, bytes: Bytes) -> Value {
        self.intern(bytes).1
    }

    fn splat(&mut self, lane: Lane, bits: u64) -> Value {
        self.literal(std::array::from_fn(|i| bits.to_le_bytes()[i % lane.size()]))
    }

    fn op(&mut self, op: &Op) -> Option<Choice> {
        let plain = |code, form| Some(Choice(code, form, None));
        match *op {
            Op::Literal(_) | Op::Load(..) | Op::Translate(..) => None,
            Op::InsertBlock(vector, block, from) => Some(Choice(
                VEX_Vinserti128_ymm_ymm_xmmm128_imm8,
                Form::Insert(value(vector), from),
                Some(block),
            )),
            Op::Gather { table, entries, stride, index } => {
                let last = self.splat(Lane::I32, (entries - 1).into());
                let index = self.apply(Binary::And, Lane::I32, value(index), last)?;
                plain(VEX_Vpgatherdd_ymm_vm32y_ymm, Form::Gather(table, index, stride))
            }
            Op::Unary(op, lane, x) => unary(op, lane, value(x)),
            Op::Binary(op, lane, a, b) if lane.is_float() => float_binary(op, lane, value(a), value(b)),
            Op::Binary(op, lane, a, b) => self.binary(op, lane, value(a), value(b)),
            Op::Shift(lane, x, amount) => self.shift(lane, value(x), amount),
            Op::MulAdd(a, b, c) => {
                plain(VEX_Vfmadd231ps_ymm_ymm_ymmm256, Form::Accumulate(value(c), value(a), value(b)))
            }
            Op::Select(lane, mask, a, b) => self.select(lane, value(mask), value(a), value(b)),
            Op::Convert(from, to, x) => self.convert(from, to, value(x)),
            Op::Narrow(to, a, b) => {
                let code = match to {
                    Lane::I8 => VEX_Vpacksswb_ymm_ymm_ymmm256,
                    Lane::U8 => VEX_Vpackuswb_ymm_ymm_ymmm256,
                    Lane::I16 => VEX_Vpackssdw_ymm_ymm_ymmm256,
                    _ => VEX_Vpackusdw_ymm_ymm_ymmm256,
                };
                plain(code, Form::Binary(value(a), value(b)))
            }
            Op::Shuffle(a, b, mask) => {
                let entry = |i: usize| if (64..128).contains(&mask[i]) { mask[i] - 32 } else { mask[i] };
                Some(self.shuffle(value(a), value(b), &std::array::from_fn(entry)))
            }
            Op::Swizzle(table, index) => {
                plain(VEX_Vpshufb_ymm_ymm_ymmm256, Form::Binary(value(table), value(index)))
            }
            Op::Dot([Lane::I16, _], sum, a, b) => {
                let products =
                    Choice(VEX_Vpmaddwd_ymm_ymm_ymmm256, Form::Commutative(value(a), value(b)), None);
                let products = self.emit(products);
                self.binary(Binary::Add, Lane::I32, value(sum), products)
            }
            Op::Dot(..) => None,
        }
    }

    fn apply(&mut self, op: Binary, lane: Lane, a: Value, b: Value) -> Option<Value> {
        let choice = if lane.is_float() { float_binary(op, lane, a, b) } else { self.binary(op, lane, a, b) };
        Some(self.emit(choice?))
    }

    fn shifted(&mut self, lane: Lane, x: Value, amount: i8) -> Option<Value> {
        let choice = self.shift(lane, x, amount)?;
        Some(self.emit(choice))
    }

    #[rustfmt::skip]
    fn binary(&mut self, op: Binary, lane: Lane, a: Value, b: Value) -> Option<Choice> {
        let (ordered, either) = (Form::Binary(a, b), Form::Commutative(a, b));
        let unsigned = lane.is_unsigned();
        let (codes, form) = match op {
            Binary::Mul if lane.size() == 8 => return self.multiply_64(a, b),
            Binary::MulRoundHigh => return self.multiply_round_high(a, b),
            Binary::Min | Binary::Max if lane.size() == 8 => {
                let less = self.apply(Binary::Less, lane, a, b)?;
                return if op == Binary::Min { self.select(lane, less, a, b) } else { self.select(lane, less, b, a) };
            }
            Binary::Less if unsigned => {
                let top = self.splat(lane, 1 << (lane.bits() - 1));
                let (a, b) = (self.apply(Binary::Xor, lane, a, top)?, self.apply(Binary::Xor, lane, b, top)?);
                return self.binary(op, lane.signed(), a, b);
            }
            Binary::Div | Binary::LessEqual => return None,
            Binary::Add => ([VEX_Vpaddb_ymm_ymm_ymmm256, VEX_Vpaddw_ymm_ymm_ymmm256, VEX_Vpaddd_ymm_ymm_ymmm256, VEX_Vpaddq_ymm_ymm_ymmm256], either),
            Binary::Sub => ([VEX_Vpsubb_ymm_ymm_ymmm256, VEX_Vpsubw_ymm_ymm_ymmm256, VEX_Vpsubd_ymm_ymm_ymmm256, VEX_Vpsubq_ymm_ymm_ymmm256], ordered),
            Binary::Mul => ([INVALID, VEX_Vpmullw_ymm_ymm_ymmm256, VEX_Vpmulld_ymm_ymm_ymmm256, INVALID], either),
            Binary::Min if unsigned => ([VEX_Vpminub_ymm_ymm_ymmm256, VEX_Vpminuw_ymm_ymm_ymmm256, VEX_Vpminud_ymm_ymm_ymmm256, INVALID], either),
            Binary::Min => ([VEX_Vpminsb_ymm_ymm_ymmm256, VEX_Vpminsw_ymm_ymm_ymmm256, VEX_Vpminsd_ymm_ymm_ymmm256, INVALID], either),
            Binary::Max if unsigned => ([VEX_Vpmaxub_ymm_ymm_ymmm256, VEX_Vpmaxuw_ymm_ymm_ymmm256, VEX_Vpmaxud_ymm_ymm_ymmm256, INVALID], either),
            Binary::Max => ([VEX_Vpmaxsb_ymm_ymm_ymmm256, VEX_Vpmaxsw_ymm_ymm_ymmm256, VEX_Vpmaxsd_ymm_ymm_ymmm256, INVALID], either),
            Binary::Equal => ([VEX_Vpcmpeqb_ymm_ymm_ymmm256, VEX_Vpcmpeqw_ymm_ymm_ymmm256, VEX_Vpcmpeqd_ymm_ymm_ymmm256, VEX_Vpcmpeqq_ymm_ymm_ymmm256], either),
            Binary::Less => ([VEX_Vpcmpgtb_ymm_ymm_ymmm256, VEX_Vpcmpgtw_ymm_ymm_ymmm256, VEX_Vpcmpgtd_ymm_ymm_ymmm256, VEX_Vpcmpgtq_ymm_ymm_ymmm256], Form::Binary(b, a)),
            Binary::And => ([VEX_Vpand_ymm_ymm_ymmm256; 4], either),
            Binary::Or => ([VEX_Vpor_ymm_ymm_ymmm256; 4], either),
            Binary::Xor => ([VEX_Vpxor_ymm_ymm_ymmm256; 4], either),
            Binary::ShiftLeft => ([INVALID, INVALID, VEX_Vpsllvd_ymm_ymm_ymmm256, INVALID], ordered),
            Binary::ShiftRight if unsigned => ([INVALID, INVALID, VEX_Vpsrlvd_ymm_ymm_ymmm256, INVALID], ordered),
            Binary::ShiftRight => ([INVALID, INVALID, VEX_Vpsravd_ymm_ymm_ymmm256, INVALID], ordered),
            Binary::MulEven => ([VEX_Vpmuldq_ymm_ymm_ymmm256; 4], either),
        };
        Some(Choice(sized(lane, codes)?, form, None))
    }

    fn odd_words(&mut self, x: Value) -> Value {
        self.emit(Choice(VEX_Vpshufd_ymm_ymmm256_imm8, Form::Unary(x), Some(0xf5)))
    }

    fn multiply_64(&mut self, a: Value, b: Value) -> Option<Choice> {
        let pairs = [(a, b), (self.odd_words(a), b), (a, self.odd_words(b))];
        let [low, left, right] = pairs
            .map(|(a, b)| self.emit(Choice(VEX_Vpmuludq_ymm_ymm_ymmm256, Form::Commutative(a, b), None)));
        let cross = self.apply(Binary::Add, Lane::I64, left, right)?;
        let high = self.shifted(Lane::I64, cross, 32)?;
        self.binary(Binary::Add, Lane::I64, low, high)
    }

    fn multiply_round_high(&mut self, a: Value, b: Value) -> Option<Choice> {
        let half = self.splat(Lane::I64, 1 << 30);
        let pairs = [(a, b, -31), (self.odd_words(a), self.odd_words(b), 1)];
        let [even, odd] = pairs.map(|(a, b, shift)| {
            let product = self.apply(Binary::MulEven, Lane::I32, a, b)?;
            let rounded = self.apply(Binary::Add, Lane::I64, product, half)?;
            self.shifted(Lane::U64, rounded, shift)
        });
        Some(Choice(VEX_Vpblendd_ymm_ymm_ymmm256_imm8, Form::Binary(even?, odd?), Some(0xaa)))
    }

    fn shift(&mut self, lane: Lane, x: Value, amount: i8) -> Option<Choice> {
        let codes = match amount {
            1 => return self.binary(Binary::Add, lane, x, x),
            0.. => [INVALID, VEX_Vpsllw_ymm_ymm_imm8, VEX_Vpslld_ymm_ymm_imm8, VEX_Vpsllq_ymm_ymm_imm8],
            _ if lane.is_unsigned() => {
                [INVALID, VEX_Vpsrlw_ymm_ymm_imm8, VEX_Vpsrld_ymm_ymm_imm8, VEX_Vpsrlq_ymm_ymm_imm8]
            }
            _ if lane == Lane::I64 => {
                // Shift in zeros, then extend the sign from where it landed.
                let sign = self.splat(lane, (1 << 63) >> amount.unsigned_abs());
                let unsigned = self.shifted(Lane::U64, x, amount)?;
                let flipped = self.apply(Binary::Xor, lane, unsigned, sign)?;
                return self.binary(Binary::Sub, lane, flipped, sign);
            }
            _ => [INVALID, VEX_Vpsraw_ymm_ymm_imm8, VEX_Vpsrad_ymm_ymm_imm8, INVALID],
        };
        Some(Choice(sized(lane, codes)?, Form::Register(x), Some(amount.unsigned_abs())))
    }

    fn select(&mut self, lane: Lane, mask: Value, a: Value, b: Value) -> Option<Choice> {
        let mask = if lane.size() == 2 { self.shifted(Lane::I16, mask, -15)? } else { mask };
        let bytes = VEX_Vpblendvb_ymm_ymm_ymmm256_ymm;
        let code = sized(
            lane,
            [bytes, bytes, VEX_Vblendvps_ymm_ymm_ymmm256_ymm, VEX_Vblendvpd_ymm_ymm_ymmm256_ymm],
        )?;
        Some(Choice(code, Form::Blend(b, a, mask), None))
    }

    fn convert(&mut self, from: Lane, to: Lane, x: Value) -> Option<Choice> {
        let (code, form) = match (from, to) {
            (Lane::I32, Lane::F32) => (VEX_Vcvtdq2ps_ymm_ymmm256, Form::Unary(x)),
            (Lane::F32, Lane::I32) => (VEX_Vcvttps2dq_ymm_ymmm256, Form::Unary(x)),
            (Lane::I32, Lane::F64) => (VEX_Vcvtdq2pd_ymm_xmmm128, Form::FromHalf(x)),
            (Lane::F32, Lane::F64) => (VEX_Vcvtps2pd_ymm_xmmm128, Form::FromHalf(x)),
            (Lane::F64, Lane::I32) => (VEX_Vcvttpd2dq_xmm_ymmm256, Form::ToHalf(x)),
            (Lane::F64, Lane::F32) => (VEX_Vcvtpd2ps_xmm_ymmm256, Form::ToHalf(x)),
            (Lane::I64, Lane::F64) => return self.i64_to_f64(x),
            _ if from.is_float() || to.is_float() => return None,
            _ => (widening(from, to)?, Form::FromHalf(x)),
        };
        Some(Choice(code, form, None))
    }

    /// Makes each half the mantissa of a float of its own, so that only their sum rounds.
    fn i64_to_f64(&mut self, x: Value) -> Option<Choice> {
        let (low_base, high_base) = (2f64.powi(52), 2f64.powi(84) + 2f64.powi(63));
        let [low_bits, high_bits, both] =
            [low_base, high_base, low_base + high_base].map(|base| self.splat(Lane::F64, base.to_bits()));
        let low = self.emit(Choice(VEX_Vpblendd_ymm_ymm_ymmm256_imm8, Form::Binary(x, low_bits), Some(0xaa)));
        let high = self.shifted(Lane::U64, x, -32)?;
        let high = self.apply(Binary::Xor, Lane::U64, high, high_bits)?;
        let high = self.apply(Binary::Sub, Lane::F64, high, both)?;
        float_binary(Binary::Add, Lane::F64, high, low)
    }
}

fn unary(op: Unary, lane: Lane, x: Value) -> Option<Choice> {
    const QUIETLY: u8 = 8;
    let round = [INVALID, INVALID, VEX_Vroundps_ymm_ymmm256_imm8, VEX_Vroundpd_ymm_ymmm256_imm8];
    let (codes, mode) = match op {
        Unary::Sqrt => ([INVALID, INVALID, VEX_Vsqrtps_ymm_ymmm256, VEX_Vsqrtpd_ymm_ymmm256], None),
        Unary::Nearest => (round, Some(0)),
        Unary::Floor => (round, Some(1)),
        Unary::Ceil => (round, Some(2)),
        Unary::Trunc => (round, Some(3)),
    };
    Some(Choice(sized(lane, codes)?, Form::Unary(x), mode.map(|mode| mode | QUIETLY)))
}

fn float_binary(op: Binary, lane: Lane, a: Value, b: Value) -> Option<Choice> {
    let (ordered, either) = (Form::Binary(a, b), Form::Commutative(a, b));
    let compare = [VEX_Vcmpps_ymm_ymm_ymmm256_imm8, VEX_Vcmppd_ymm_ymm_ymmm256_imm8];
    let (codes, form, predicate) = match op {
        Binary::Add => ([VEX_Vaddps_ymm_ymm_ymmm256, VEX_Vaddpd_ymm_ymm_ymmm256], either, None),
        Binary::Sub => ([VEX_Vsubps_ymm_ymm_ymmm256, VEX_Vsubpd_ymm_ymm_ymmm256], ordered, None),
        Binary::Mul => ([VEX_Vmulps_ymm_ymm_ymmm256, VEX_Vmulpd_ymm_ymm_ymmm256], either, None),
        Binary::Div => ([VEX_Vdivps_ymm_ymm_ymmm256, VEX_Vdivpd_ymm_ymm_ymmm256], ordered, None),
        Binary::Min => ([VEX_Vminps_ymm_ymm_ymmm256, VEX_Vminpd_ymm_ymm_ymmm256], ordered, None),
        Binary::Max => ([VEX_Vmaxps_ymm_ymm_ymmm256, VEX_Vmaxpd_ymm_ymm_ymmm256], ordered, None),
        Binary::And => ([VEX_Vandps_ymm_ymm_ymmm256; 2], either, None),
        Binary::Or => ([VEX_Vorps_ymm_ymm_ymmm256; 2], either, None),
        Binary::Xor => ([VEX_Vxorps_ymm_ymm_ymmm256; 2], either, None),
        Binary::Equal => (compare, either, Some(0)),
        Binary::Less => (compare, ordered, Some(1)),
        Binary::LessEqual => (compare, ordered, Some(2)),
        Binary::ShiftLeft | Binary::ShiftRight | Binary::MulRoundHigh | Binary::MulEven => return None,
    };
    Some(Choice(codes[usize::from(lane == Lane::F64)], form, predicate))
}
