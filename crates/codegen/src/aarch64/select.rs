//! Chooses Arm instructions for a kernel's stores, look-ups and conversions.

use fusenest_kernel::{Address, BLOCK, Fault, Features, Kernel, Lane, Load, MatrixOp, Op, Stmt, Vector};
use rustc_hash::FxHashMap;

use super::frame;
use super::opcode::{Opcode, PASSING_TABLE, RESIDENT_TABLE};
use super::selector::{Element, Forms, Half, Interleaves, Selector};
use super::simd::*;
use crate::Declined;
use crate::native::{Builder, Fetch, Instruction, Operand, Picks, RegisterFile, RegisterSet, Select, Value};
use crate::pieces::aligned_pieces;

/// A kernel with fewer vectors and no loop is too short to save registers that it can do without.
const SHORT_KERNEL: u32 = 100;

/// What the choice of registers depends on.
#[derive(Default)]
struct Survey {
    tables: Vec<Address>,
    has_loops: bool,
    has_sums: bool,
}

impl Survey {
    fn add(&mut self, body: &[Stmt]) {
        for stmt in body {
            match stmt {
                Stmt::Let(_, Op::Translate(table, _)) if !self.tables.contains(table) => {
                    self.tables.push(*table)
                }
                Stmt::Let(_, Op::Dot(..) | Op::SquareDot(..)) => self.has_sums = true,
                Stmt::Loop(inner) => {
                    self.has_loops = true;
                    self.has_sums |= !inner.carried.is_empty();
                    self.add(&inner.body);
                }
                _ => {}
            }
        }
    }
}

pub(super) fn select(
    kernel: &Kernel,
    features: Features,
) -> Result<(Builder<'_, Opcode>, RegisterFile), Declined> {
    let mut survey = Survey::default();
    survey.add(&kernel.body);
    let resident_table = match survey.tables[..] {
        [table] if !survey.has_sums && kernel.parameters.contains(&table.pointer) => Some(table),
        _ => None,
    };
    let mut selector = Selector {
        builder: Builder::new(kernel),
        features,
        forms: vec![Forms::default(); kernel.vectors as usize],
        last_half: None,
        extensions: FxHashMap::default(),
        resident_table,
        interleaves: (!survey.has_sums && resident_table.is_none()).then(Interleaves::default),
        clobbered: 0,
        needs_low_registers: false,
    };
    let mut all = RegisterSet::MAX;
    if let Some(table) = resident_table {
        selector.builder.effect(Instruction::new(Opcode::LoadTable, &[]).at(table));
        all = (1 << RESIDENT_TABLE) - 1;
    }
    selector.body(&kernel.body)?;
    let reserve =
        if survey.has_loops || kernel.vectors >= SHORT_KERNEL { 0 } else { frame::CALLEE_SAVED_VECTORS };
    let registers = RegisterFile {
        vectors: [all & !reserve, reserve],
        low: if selector.needs_low_registers { 0xffff } else { all },
        clobbered: selector.clobbered,
        rotates: true,
        pointers: frame::POINTERS.len(),
        counters: frame::COUNTERS.len(),
    };
    Ok((selector.builder, registers))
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
            Op::InsertBlock(_, _, from) => self.builder.load(Fetch::Whole, from),
            Op::Gather { table, entries, stride, index } => {
                let (index, last) = (value(index), self.builder.splat(Lane::I32, (entries - 1).into()));
                let index = Operand::register(self.plain(AND.on(1), [index, last]));
                self.builder.compute(Instruction::new(Opcode::Gather { stride }, &[index]).tied().at(table))
            }
            Op::Translate(table, x) => self.translate(table, value(x)),
            Op::Unary(op, lane, x) => self.unary(op, lane, value(x)),
            Op::Binary(op, lane, a, b) => match self.fused(op, lane, a, b) {
                Some(result) => result,
                None => self.binary(op, lane, self.builder.value(a), self.builder.value(b))?,
            },
            Op::Shift(lane, x, amount) => self.shift(lane, value(x), amount),
            Op::MulAdd(lane, a, b, c) => self.multiply_add(lane, a, b, value(c)),
            Op::Select(lane, mask, a, b) => self.select_by(lane, mask, value(a), value(b)),
            Op::Convert(from, to, x) => self.convert(from, to, x)?,
            Op::Narrow(to, a, b) => {
                let (narrow, b) = (if to.is_unsigned() { SQXTUN } else { SQXTN }.on(to.size()), value(b));
                let low = self.plain(narrow, [value(a)]);
                self.in_place(narrow.half(true), [low, b])
            }
            Op::Swizzle(table, index) => {
                let (table, index, meaningful) =
                    (value(table), value(index), self.builder.splat(Lane::U8, 0x8f));
                let index = self.plain(AND.on(1), [index, meaningful]);
                self.plain(TBL.on(1), [table, index])
            }
            Op::Dot(lanes, sum, a, b) => self.dot(lanes, sum, a, b),
            Op::SquareDot(sum, rows, columns) if self.features.contains(Features::I8MM) => {
                self.in_place(SMMLA.on(1), [sum, rows, columns].map(value))
            }
            Op::SquareDot(..) => return Err(Declined::SquareDot),
        })
    }

    fn note(&mut self, vector: Vector, op: &Op) {
        let mut forms = Forms { stretch: self.builder.stretch(), ..Forms::default() };
        match *op {
            Op::Load(Load::Splat(bytes @ (2 | 4)), at) => {
                let of = self.builder.load(Fetch::Leading(bytes), at);
                forms.element = Some(Element { of, index: 0, size: bytes.into() });
            }
            Op::Load(load @ Load::Widen(from, to), at) => {
                let narrow = self.builder.load(Fetch::Leading(load.bytes(BLOCK) as u8), at);
                forms.half = Some(self.last_step(from, to, narrow, 0));
            }
            Op::Shuffle(a, b, mask) => match self.deinterleaved(vector) {
                Some(value) => self.builder.redefine(vector, value),
                None => forms.element = self.repeated_lane([a, b], &self.builder.picks(mask)),
            },
            Op::Convert(from, to, x) if !from.is_float() && !to.is_float() => {
                forms.half = self.last_half.take();
                let is_one_step =
                    |element: &Element| element.size == from.size() && 2 * from.size() == to.size();
                forms.element =
                    self.forms(x).element.filter(|_| self.forms(x).half.is_none()).filter(is_one_step);
            }
            _ => {}
        }
        self.forms[vector.0 as usize] = forms;
    }

    fn choose_shuffle(&mut self, a: Value, b: Value, picks: &Picks) -> Value {
        if picks.reads()[1] { self.shuffle_two(a, b, picks) } else { self.shuffle_one(a, picks) }
    }

    fn store(&mut self, to: Address, vector: Vector, from: usize, bytes: usize) {
        let (value, position) = (self.builder.value(vector), self.builder.position());
        for piece in aligned_pieces(from, bytes) {
            let store = Opcode::Store { from: piece.start as u8, bytes: piece.len() as u8 };
            let to = to.plus((piece.start - from) as i64);
            self.builder.effect(Instruction::new(store, &[Operand::register(value)]).at(to));
        }
        self.merge_stores(to, vector, bytes, position);
    }

    fn check(&mut self, mask: Value, fault: Fault) {
        let (opcode, halved) = (Opcode::Check(fault), self.plain(UMAXP.on(4), [mask, mask]));
        self.builder.effect(Instruction::new(opcode, &[Operand::register(halved)]));
    }

    fn matrix(&mut self, _: MatrixOp) -> Result<(), Declined> {
        Err(Declined::Matrices)
    }
}

impl Selector<'_> {
    pub fn forms(&self, vector: Vector) -> Forms {
        self.forms[vector.0 as usize]
    }

    pub fn plain<const N: usize>(&mut self, simd: Simd, values: [Value; N]) -> Value {
        self.builder.compute(Instruction::new(Opcode::Simd(simd), &values.map(Operand::register)))
    }

    /// An instruction that overwrites the first of `values`.
    pub fn in_place<const N: usize>(&mut self, simd: Simd, values: [Value; N]) -> Value {
        self.builder.compute(Instruction::new(Opcode::Simd(simd), &values.map(Operand::register)).tied())
    }

    fn repeated_lane(&self, vectors: [Vector; 2], picks: &Picks) -> Option<Element> {
        [2, 4].into_iter().find_map(|size| {
            let source = picks.repeated(size)?;
            Some(Element {
                of: self.builder.value(vectors[usize::from(source.is_second)]),
                index: source.index,
                size,
            })
        })
    }

    fn translate(&mut self, table: Address, x: Value) -> Value {
        let operands = [x, self.builder.splat(Lane::U8, 4 * BLOCK as u64)].map(Operand::register);
        let mut instruction = Instruction::new(Opcode::Translate, &operands).with_temporary();
        if self.resident_table.is_none() {
            instruction =
                Instruction { clobbers: RegisterSet::MAX << PASSING_TABLE, ..instruction.at(table) };
            self.clobbered |= instruction.clobbers;
        }
        self.builder.compute(instruction)
    }

    /// The value and the position in it at which the first `bytes` bytes of `x` lie, a multiple of that number.
    fn leading_bytes(&self, x: Vector, bytes: usize) -> (Value, usize) {
        if let Some(&Op::Shuffle(a, b, mask)) = self.builder.definition(x)
            && let Some(units) = self.builder.picks(mask).leading(bytes).units(bytes)
            && let Some(source) = units[0]
        {
            return (
                self.builder.value(if source.is_second { b } else { a }),
                usize::from(source.index) * bytes,
            );
        }
        (self.builder.value(x), 0)
    }

    fn extend(&mut self, Half { of, high, lane }: Half) -> Value {
        let key = (self.builder.stretch(), of, high, lane);
        if let Some(&known) = self.extensions.get(&key) {
            return known;
        }
        let result =
            self.plain(if lane.is_unsigned() { UXTL } else { SXTL }.on(lane.size()).half(high), [of]);
        self.extensions.insert(key, result);
        result
    }

    /// Widens the integers of `x` from byte `start` on, but for the last doubling.
    fn last_step(&mut self, from: Lane, to: Lane, x: Value, start: usize) -> Half {
        let half = Half { of: x, high: start >= BLOCK / 2, lane: from };
        if 2 * from.size() >= to.size() {
            return half;
        }
        // Zeros extend as a positive number's sign does.
        let wider = if from.size() == 1 { Lane::I16 } else { Lane::I32 };
        let extended = self.extend(half);
        self.last_step(wider, to, extended, 2 * start % BLOCK)
    }

    fn convert(&mut self, from: Lane, to: Lane, x: Vector) -> Result<Value, Declined> {
        let whole = self.builder.value(x);
        let (source, start) = self.leading_bytes(x, (BLOCK / to.size() * from.size()).min(BLOCK));
        Ok(match (from, to) {
            (Lane::I32, Lane::F32) | (Lane::I64, Lane::F64) => self.plain(SCVTF.on(to.size()), [whole]),
            (Lane::F32, Lane::I32) | (Lane::F64, Lane::I64) => self.plain(FCVTZS.on(to.size()), [whole]),
            (Lane::F16, Lane::F32) | (Lane::F32, Lane::F64) => {
                self.plain(FCVTL.on(from.size()).half(start > 0), [source])
            }
            (Lane::F32, Lane::F16) | (Lane::F64, Lane::F32) => self.plain(FCVTN.on(to.size()), [whole]),
            (Lane::I32, Lane::F64) => {
                let wide = self.extend(Half { of: source, high: start > 0, lane: from });
                self.plain(SCVTF.on(8), [wide])
            }
            (Lane::F64, Lane::I32) => {
                let wide = self.plain(FCVTZS.on(8), [whole]);
                self.plain(XTN.on(4), [wide])
            }
            _ if from.is_float() || to.is_float() || from.size() >= to.size() => {
                return Err(Declined::Conversion(from, to));
            }
            _ => {
                let half = self.last_step(from, to, source, start);
                self.last_half = Some(half);
                self.extend(half)
            }
        })
    }
}
