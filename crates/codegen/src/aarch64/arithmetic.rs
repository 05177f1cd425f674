//! Chooses Arm instructions for lane-wise arithmetic.

use fusenest_kernel::{BLOCK, Binary, Lane, Op, Unary, Vector};

use super::selector::Selector;
use super::simd::*;
use crate::Declined;
use crate::native::Value;

impl Selector<'_> {
    pub fn unary(&mut self, op: Unary, lane: Lane, x: Value) -> Value {
        let mnemonic = match op {
            Unary::Sqrt => FSQRT,
            Unary::Floor => FRINTM,
            Unary::Ceil => FRINTP,
            Unary::Trunc => FRINTZ,
            Unary::Nearest => FRINTN,
        };
        self.plain(mnemonic.on(lane.size()), [x])
    }

    /// One instruction for an operation and what makes its operands, if there is one.
    pub fn fused(&mut self, op: Binary, lane: Lane, a: Vector, b: Vector) -> Option<Value> {
        match op {
            Binary::Add if !lane.is_float() => {
                self.accumulate(lane, a, b).or_else(|| self.accumulate(lane, b, a))
            }
            Binary::Mul => self.product(lane, a, b).or_else(|| self.product(lane, b, a)),
            Binary::Min | Binary::Max if lane.is_float() => {
                // Both give the second operand if either is a NaN.
                let [keeping_nan, dropping_nan] =
                    if op == Binary::Min { [FMIN, FMINNM] } else { [FMAX, FMAXNM] };
                let mnemonic = match self.is_plain_bound(lane, a) {
                    true => keeping_nan,
                    false if self.is_plain_bound(lane, b) && self.is_quiet(lane, a) => dropping_nan,
                    false => return None,
                };
                Some(self.plain(mnemonic.on(lane.size()), [a, b].map(|x| self.builder.value(x))))
            }
            _ => None,
        }
    }

    /// Whether `x` is a constant without NaNs and zeros, which are what `fmin` and `fmax` treat otherwise.
    fn is_plain_bound(&self, lane: Lane, x: Vector) -> bool {
        let Some(&Op::Literal(literal)) = self.builder.definition(x) else { return false };
        let bytes = &self.builder.kernel()[literal][..BLOCK];
        match lane {
            Lane::F32 => bytes.as_chunks().0.iter().all(|&x| f32::from_le_bytes(x).abs() > 0.0),
            _ => bytes.as_chunks().0.iter().all(|&x| f64::from_le_bytes(x).abs() > 0.0),
        }
    }

    /// Whether `x` cannot have a signalling NaN, which `fmaxnm` would not drop.
    fn is_quiet(&self, lane: Lane, x: Vector) -> bool {
        match self.builder.definition(x) {
            Some(&Op::Binary(Binary::Add | Binary::Sub | Binary::Mul | Binary::Div, own, ..)) => own == lane,
            Some(&Op::Binary(Binary::Min | Binary::Max, own, _, bound)) => {
                own == lane && self.is_plain_bound(lane, bound)
            }
            _ => false,
        }
    }

    /// `sum + term`, if one instruction also makes the term.
    fn accumulate(&mut self, lane: Lane, sum: Vector, term: Vector) -> Option<Value> {
        let (sum, size, forms) = (self.builder.value(sum), lane.size(), self.forms(term));
        // A term from outside the loop is made once.
        if forms.stretch != self.builder.stretch() {
            return None;
        }
        if let Some(half) = forms.half.filter(|half| 2 * half.lane.size() == size) {
            let add = if half.lane.is_unsigned() { UADDW } else { SADDW };
            return Some(self.plain(add.on(size / 2).half(half.high), [sum, half.of]));
        }
        match *self.builder.definition(term)? {
            Op::Binary(Binary::Mul, own, a, b) if own.size() == size && !own.is_float() => {
                self.add_product(size, sum, a, b)
            }
            Op::Shift(own, x, amount @ ..0) if own.size() == size => {
                let shift = if own.is_unsigned() { USRA } else { SSRA }.on(size).with(distance(own, amount));
                Some(self.in_place(shift, [sum, self.builder.value(x)]))
            }
            _ => None,
        }
    }

    pub fn binary(&mut self, op: Binary, lane: Lane, a: Value, b: Value) -> Result<Value, Declined> {
        let (size, float, unsigned) = (lane.size(), lane.is_float(), lane.is_unsigned());
        let (mnemonic, operands) = match op {
            Binary::And => (AND, [a, b]),
            Binary::Or => (ORR, [a, b]),
            Binary::Xor => (EOR, [a, b]),
            Binary::Min | Binary::Max if float || size == 8 => {
                let (low, high) = if op == Binary::Min { (a, b) } else { (b, a) };
                let mask = self.binary(Binary::Less, lane, low, high)?;
                return Ok(self.in_place(BSL.on(1), [mask, a, b]));
            }
            Binary::Add if float => (FADD, [a, b]),
            Binary::Sub if float => (FSUB, [a, b]),
            Binary::Mul if float => (FMUL, [a, b]),
            Binary::Div if float => (FDIV, [a, b]),
            Binary::Equal if float => (FCMEQ, [a, b]),
            Binary::Less if float => (FCMGT, [b, a]),
            Binary::LessEqual if float => (FCMGE, [b, a]),
            _ if float => return Err(Declined::Operation(op, lane)),
            Binary::Add => (ADD, [a, b]),
            Binary::Sub => (SUB, [a, b]),
            Binary::Mul if size == 8 => return Ok(self.multiply_64(a, b)),
            Binary::Mul => (MUL, [a, b]),
            Binary::Min => (if unsigned { UMIN } else { SMIN }, [a, b]),
            Binary::Max => (if unsigned { UMAX } else { SMAX }, [a, b]),
            Binary::Equal => (CMEQ, [a, b]),
            Binary::Less => (if unsigned { CMHI } else { CMGT }, [b, a]),
            Binary::ShiftLeft => (USHL, [a, b]),
            Binary::ShiftRight => (if unsigned { USHL } else { SSHL }, [a, self.plain(NEG.on(size), [b])]),
            Binary::ShiftRound => (SRSHL, [a, b]),
            Binary::MulRoundHigh if size == 4 => (SQRDMULH, [a, b]),
            Binary::MulEven if size == 4 => (SMULL, [a, b].map(|x| self.plain(XTN.on(4), [x]))),
            Binary::Div | Binary::LessEqual | Binary::MulRoundHigh | Binary::MulHigh | Binary::MulEven => {
                return Err(Declined::Operation(op, lane));
            }
        };
        Ok(self.plain(mnemonic.on(size), operands))
    }

    /// The product of the low words, plus those of a low and a high word in the high half.
    fn multiply_64(&mut self, a: Value, b: Value) -> Value {
        let swapped = self.plain(REV64.on(4), [b]);
        let crossed = self.plain(MUL.on(4), [a, swapped]);
        let crossed = self.plain(UADDLP.on(4), [crossed]);
        let high = self.shift(Lane::U64, crossed, 32);
        let [a, b] = [a, b].map(|x| self.plain(XTN.on(4), [x]));
        self.in_place(UMLAL.on(4), [high, a, b])
    }

    pub fn shift(&mut self, lane: Lane, x: Value, amount: i8) -> Value {
        let mnemonic = match amount {
            0 => return x,
            1.. if amount as u32 >= lane.bits() => return self.builder.literal([0; _]),
            1.. => SHL,
            _ if lane.is_unsigned() => USHR,
            _ => SSHR,
        };
        self.plain(mnemonic.on(lane.size()).with(distance(lane, amount)), [x])
    }

    pub fn select_by(&mut self, lane: Lane, mask: Vector, a: Value, b: Value) -> Value {
        let fills_lanes = matches!(
            self.builder.definition(mask),
            Some(Op::Binary(Binary::Equal | Binary::Less | Binary::LessEqual, compared, ..))
                if compared.size() >= lane.size()
        );
        let mask = self.builder.value(mask);
        let mask = if fills_lanes { mask } else { self.plain(CMLT.on(lane.size()), [mask]) };
        self.in_place(BSL.on(1), [mask, a, b])
    }
}

/// A shift's immediate. A larger one would spill into the other fields, and shift no more.
fn distance(lane: Lane, amount: i8) -> u8 {
    amount.unsigned_abs().min(lane.bits() as u8)
}
