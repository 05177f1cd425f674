//! The kernel IR, byte by byte, as its documentation defines it.

use fusenest_graph::float::Float;
use fusenest_graph::fmaf;
use fusenest_kernel::{
    Address, BLOCK, Binary, Fault, Kernel, Lane, Load, MatrixOp, Op, Stmt, Unary, Vector, pick,
};
use half::f16;

/// What the output holds before a run.
pub const UNTOUCHED: u8 = 0xa5;

/// `None` is a byte that may be anything.
type Bytes = Vec<Option<u8>>;

pub struct Outcome {
    /// Up to the last byte that is written.
    pub output: Bytes,
    pub fault: Option<(Fault, i64)>,
}

pub fn run(kernel: &Kernel, input: &[u8]) -> Outcome {
    let mut model = Model {
        kernel,
        input,
        output: Vec::new(),
        vectors: vec![Vec::new(); kernel.vectors as usize],
        pointers: vec![0; kernel.pointers as usize],
        matrices: kernel
            .matrices
            .iter()
            .map(|shape| vec![vec![Some(0); shape.bytes.into()]; shape.rows.into()])
            .collect(),
    };
    let fault = model.body(&kernel.body).err();
    Outcome { output: model.output, fault }
}

struct Model<'a> {
    kernel: &'a Kernel,
    input: &'a [u8],
    output: Bytes,
    vectors: Vec<Bytes>,
    pointers: Vec<i64>,
    matrices: Vec<Vec<Bytes>>,
}

/// Lane `i` as an integer, or a float's bits. A NaN of unknown bits reads as some NaN.
fn get(bytes: &[Option<u8>], lane: Lane, i: usize) -> i128 {
    let bits = bytes[i * lane.size()..][..lane.size()]
        .iter()
        .rfold(0, |bits, byte| bits << 8 | i128::from(byte.unwrap_or(u8::MAX)));
    let unused = 128 - lane.bits();
    if lane.is_unsigned() || lane.is_float() { bits } else { bits << unused >> unused }
}

fn real(lane: Lane, bits: i128) -> f64 {
    if lane == Lane::F32 { f32::from_bits(bits as u32).into() } else { f64::from_bits(bits as u64) }
}

/// Which NaN an operation gives depends on the processor.
fn bits(lane: Lane, real: f64) -> Option<i128> {
    (!real.is_nan())
        .then(|| if lane == Lane::F32 { (real as f32).to_bits().into() } else { real.to_bits().into() })
}

fn binary(op: Binary, lane: Lane, a: i128, b: i128) -> Option<i128> {
    let (x, y, float) = (real(lane, a), real(lane, b), lane.is_float());
    let less = |a, b| if float { real(lane, a) < real(lane, b) } else { a < b };
    Some(match op {
        Binary::Add if float => bits(lane, x + y)?,
        Binary::Sub if float => bits(lane, x - y)?,
        Binary::Mul if float => bits(lane, x * y)?,
        Binary::Div if float => bits(lane, x / y)?,
        Binary::Add => a + b,
        Binary::Sub => a - b,
        Binary::Mul => a.wrapping_mul(b),
        Binary::Div => a.checked_div(b)?,
        Binary::Min => {
            if less(a, b) {
                a
            } else {
                b
            }
        }
        Binary::Max => {
            if less(b, a) {
                a
            } else {
                b
            }
        }
        Binary::And => a & b,
        Binary::Or => a | b,
        Binary::Xor => a ^ b,
        Binary::Equal => -i128::from(if float { x == y } else { a == b }),
        Binary::Less => -i128::from(less(a, b)),
        Binary::LessEqual => -i128::from(x <= y),
        Binary::ShiftLeft => a << b,
        Binary::ShiftRight => a >> b,
        Binary::ShiftRound => (a + (1 << -b >> 1)) >> -b,
        Binary::MulRoundHigh => Some((a * b + (1 << 30)) >> 31).filter(|&high| high <= i32::MAX.into())?,
        Binary::MulHigh => (a * b) >> 32,
        Binary::MulEven => unreachable!("its lanes change size"),
    })
}

fn convert(from: Lane, to: Lane, x: i128) -> Option<i128> {
    match (from.is_float(), to.is_float()) {
        _ if from == Lane::F16 => bits(to, f16::from_bits(x as u16).to_f64()),
        _ if to == Lane::F16 => {
            bits(from, real(from, x)).map(|_| f16::from_f32(real(from, x) as f32).to_bits().into())
        }
        (false, false) => Some(x),
        (false, true) if to == Lane::F32 => bits(to, (x as f32).into()),
        (false, true) => bits(to, x as f64),
        (true, true) => bits(to, real(from, x)),
        (true, false) => {
            (real(from, x).abs() < 2f64.powi(to.bits() as i32 - 1)).then_some(real(from, x) as i128)
        }
    }
}

impl Model<'_> {
    fn position(&self, address: Address) -> usize {
        (self.pointers[address.pointer.0 as usize] + address.offset) as usize
    }

    fn read(&self, address: Address, bytes: usize) -> Bytes {
        self.input[self.position(address)..][..bytes].iter().copied().map(Some).collect()
    }

    fn write(&mut self, address: Address, bytes: &[Option<u8>]) {
        let start = self.position(address);
        self.output.resize(self.output.len().max(start + bytes.len()), Some(UNTOUCHED));
        self.output[start..][..bytes.len()].copy_from_slice(bytes);
    }

    fn vector(&self, vector: Vector) -> &[Option<u8>] {
        &self.vectors[vector.0 as usize]
    }

    fn body(&mut self, body: &[Stmt]) -> Result<(), (Fault, i64)> {
        for stmt in body {
            match stmt {
                Stmt::Let(vector, op) => self.vectors[vector.0 as usize] = self.op(*op),
                &Stmt::Store { to, value, from, bytes } => {
                    let part = self.vector(value)[from.into()..][..bytes.into()].to_vec();
                    self.write(to, &part);
                }
                Stmt::Index(index) => {
                    let value = get(&self.read(index.index, index.lane.size()), index.lane, 0) as i64;
                    if !(0..index.limit as i64).contains(&value) {
                        return Err((Fault::IndexOutOfRange, value));
                    }
                    self.pointers[index.pointer.0 as usize] =
                        self.pointers[index.start.0 as usize] + value * index.step;
                }
                &Stmt::Check(mask, fault) if self.vector(mask).iter().any(|&byte| byte != Some(0)) => {
                    return Err((fault, 0));
                }
                Stmt::Check(..) | Stmt::Prefetch(_) => {}
                Stmt::Matrix(op) => self.matrix(*op),
                Stmt::Loop(inner) => {
                    let mut values: Vec<_> =
                        inner.carried.iter().map(|carry| self.vector(carry.initial).to_vec()).collect();
                    for iteration in 0..inner.count as i64 {
                        for cursor in &inner.cursors {
                            self.pointers[cursor.pointer.0 as usize] =
                                self.pointers[cursor.start.0 as usize] + iteration * cursor.step;
                        }
                        inner
                            .carried
                            .iter()
                            .zip(values)
                            .for_each(|(carry, value)| self.vectors[carry.current.0 as usize] = value);
                        self.body(&inner.body)?;
                        values = inner.carried.iter().map(|carry| self.vector(carry.next).to_vec()).collect();
                    }
                    inner
                        .carried
                        .iter()
                        .zip(values)
                        .for_each(|(carry, value)| self.vectors[carry.result.0 as usize] = value);
                }
            }
        }
        Ok(())
    }

    fn matrix(&mut self, op: MatrixOp) {
        match op {
            MatrixOp::Zero(matrix) => {
                self.matrices[usize::from(matrix.0)].iter_mut().for_each(|row| row.fill(Some(0)))
            }
            MatrixOp::Load(matrix, rows) => {
                let shape = self.kernel.matrices[usize::from(matrix.0)];
                let row =
                    |row: u8| self.read(rows.start.plus(i64::from(row) * rows.stride), shape.bytes.into());
                self.matrices[usize::from(matrix.0)] = (0..shape.rows).map(row).collect();
            }
            MatrixOp::Store(rows, matrix) => {
                for (index, row) in (0..).zip(self.matrices[usize::from(matrix.0)].clone()) {
                    self.write(rows.start.plus(index * rows.stride), &row);
                }
            }
            MatrixOp::Dot { sum, left, right, lanes } => {
                let [left, right] = [left, right].map(|matrix| self.matrices[usize::from(matrix.0)].clone());
                for (sums, left) in self.matrices[usize::from(sum.0)].iter_mut().zip(left) {
                    for (n, sum) in sums.chunks_mut(4).enumerate() {
                        let product =
                            |k: usize| get(&left, lanes[0], k) * get(&right[k / 4], lanes[1], 4 * n + k % 4);
                        let total = get(sum, Lane::I32, 0) + (0..left.len()).map(product).sum::<i128>();
                        sum.copy_from_slice(&(total as i32).to_le_bytes().map(Some));
                    }
                }
            }
        }
    }

    fn lanes(&self, lane: Lane, value: impl Fn(usize) -> Option<i128>) -> Bytes {
        let bytes = |i| {
            let value = value(i);
            (0..lane.size()).map(move |byte| value.map(|value| (value >> (8 * byte)) as u8))
        };
        (0..self.kernel.width / lane.size()).flat_map(bytes).collect()
    }

    fn op(&self, op: Op) -> Bytes {
        let width = self.kernel.width;
        let of = |vector, lane, i| get(self.vector(vector), lane, i);
        let entry = |table: Address, offset: i128, lane: Lane| {
            get(&self.read(table.plus(offset as i64), lane.size()), lane, 0)
        };
        match op {
            Op::Literal(bytes) => self.kernel[bytes].map(Some)[..width].to_vec(),
            Op::Load(Load::Widen(from, to), address) => {
                self.lanes(to, |i| Some(entry(address, (i * from.size()) as i128, from)))
            }
            Op::Load(load, address) => {
                self.read(address, load.bytes(width)).repeat(width / load.bytes(width))
            }
            Op::InsertBlock(x, block, address) => {
                let mut bytes = self.vector(x).to_vec();
                bytes[usize::from(block) * BLOCK..][..BLOCK].copy_from_slice(&self.read(address, BLOCK));
                bytes
            }
            Op::Gather { table, entries, stride, index } => self.lanes(Lane::U32, |i| {
                Some(entry(
                    table,
                    of(index, Lane::U32, i) % i128::from(entries) * i128::from(stride),
                    Lane::U32,
                ))
            }),
            Op::Translate(table, x) => {
                self.lanes(Lane::U8, |i| Some(entry(table, of(x, Lane::U8, i), Lane::U8)))
            }
            Op::Unary(op, lane, x) => {
                let function = match op {
                    Unary::Sqrt => f64::sqrt,
                    Unary::Floor => f64::floor,
                    Unary::Ceil => f64::ceil,
                    Unary::Trunc => f64::trunc,
                    Unary::Nearest => f64::round_ties_even,
                };
                self.lanes(lane, |i| bits(lane, function(real(lane, of(x, lane, i)))))
            }
            Op::Binary(Binary::MulEven, lane, a, b) => {
                self.lanes(Lane::I64, |i| Some(of(a, lane, 2 * i) * of(b, lane, 2 * i)))
            }
            Op::Binary(op, lane, a, b) => {
                self.lanes(lane, |i| binary(op, lane, of(a, lane, i), of(b, lane, i)))
            }
            Op::Shift(lane, x, amount @ 0..) => self.lanes(lane, |i| Some(of(x, lane, i) << amount)),
            Op::Shift(lane, x, amount) => self.lanes(lane, |i| Some(of(x, lane, i) >> -amount)),
            Op::MulAdd(Lane::F32, a, b, c) => self.lanes(Lane::F32, |i| {
                let [a, b, c] = [a, b, c].map(|x| f32::from_bits(of(x, Lane::F32, i) as u32));
                bits(Lane::F32, fmaf(a, b, c).into())
            }),
            Op::MulAdd(lane, a, b, c) => self.lanes(lane, |i| {
                let [a, b, c] = [a, b, c].map(|x| f64::from_bits(of(x, lane, i) as u64));
                bits(lane, Float::mul_add(a, b, c))
            }),
            Op::Select(lane, mask, a, b) => {
                self.lanes(lane, |i| Some(of(if of(mask, lane.signed(), i) < 0 { a } else { b }, lane, i)))
            }
            Op::Convert(from, to, x) => self.lanes(to, |i| {
                (i < width / from.size()).then(|| convert(from, to, of(x, from, i))).flatten()
            }),
            Op::Narrow(to, a, b) => self.lanes(to, |i| {
                let (from, half) =
                    (if to.size() == 1 { Lane::I16 } else { Lane::I32 }, BLOCK / to.size() / 2);
                let least = if to.is_unsigned() { 0 } else { -1 << (to.bits() - 1) };
                let wide = of([a, b][i / half % 2], from, i / (2 * half) * half + i % half);
                Some(wide.clamp(least, least + (1 << to.bits()) - 1))
            }),
            Op::Shuffle(a, b, mask) => {
                let byte = |&entry: &u8| match entry {
                    pick::ANY => None,
                    pick::ZERO => Some(0),
                    _ => self.vector([a, b][usize::from(entry / pick::SECOND)])
                        [usize::from(entry % pick::SECOND)],
                };
                self.kernel[mask][..width].iter().map(byte).collect()
            }
            Op::Swizzle(table, index) => self.lanes(Lane::U8, |i| {
                let index = of(index, Lane::I8, i);
                Some(if index < 0 {
                    0
                } else {
                    of(table, Lane::U8, i / BLOCK * BLOCK + index as usize % BLOCK)
                })
            }),
            Op::Dot([left, right], sum, a, b) => self.lanes(Lane::I32, |i| {
                let depth = 4 / left.size();
                let products = (i * depth..(i + 1) * depth).map(|k| of(a, left, k) * of(b, right, k));
                Some(of(sum, Lane::I32, i) + products.sum::<i128>())
            }),
            Op::SquareDot(sum, rows, columns) => self.lanes(Lane::I32, |i| {
                let (row, column) = (i / 2 * 8, i / 4 * BLOCK + i % 2 * 8);
                let products =
                    (0..8).map(|k| of(rows, Lane::I8, row + k) * of(columns, Lane::I8, column + k));
                Some(of(sum, Lane::I32, i) + products.sum::<i128>())
            }),
        }
    }
}
