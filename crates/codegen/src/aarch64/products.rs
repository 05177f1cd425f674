//! Chooses Arm instructions for products, which can name a lane or a half of their operands.

use fusenest_kernel::{Features, Lane, Vector};

use super::opcode::Opcode;
use super::selector::{Element, Half, Selector};
use super::simd::*;
use crate::native::{Instruction, Operand, Value};

impl Selector<'_> {
    /// The one 32-bit lane that `x` repeats.
    fn word(&self, x: Vector) -> Option<Element> {
        let forms = self.forms(x);
        forms.element.filter(|element| element.size == 4 && forms.half.is_none())
    }

    /// One of two factors whole, and the other as a 32-bit lane.
    fn vector_and_word(&self, a: Vector, b: Vector) -> Option<(Value, Element)> {
        [(a, b), (b, a)].into_iter().find_map(|(a, b)| Some((self.builder.value(a), self.word(b)?)))
    }

    /// Two factors as like halves of lanes that have half of `size` bytes.
    fn halves(&self, size: usize, a: Vector, b: Vector) -> Option<[Half; 2]> {
        let (a, b) = (self.forms(a).half?, self.forms(b).half?);
        (a.lane == b.lane && 2 * a.lane.size() == size && a.high == b.high).then_some([a, b])
    }

    pub fn product(&mut self, lane: Lane, a: Vector, b: Vector) -> Option<Value> {
        if lane.is_float() {
            let word = self.word(b).filter(|_| lane == Lane::F32)?;
            return Some(
                self.plain(FMUL_BY_ELEMENT.on(4).with(word.index), [self.builder.value(a), word.of]),
            );
        }
        let [a, b] = self.halves(lane.size(), a, b)?;
        let multiply = if a.lane.is_unsigned() { UMULL } else { SMULL };
        Some(self.plain(multiply.on(a.lane.size()).half(a.high), [a.of, b.of]))
    }

    /// `sum + a · b` on integers of `size` bytes.
    pub fn add_product(&mut self, size: usize, sum: Value, a: Vector, b: Vector) -> Option<Value> {
        let of_i16 = |x| self.forms(x).half.filter(|half| half.lane == Lane::I16 && size == 4);
        let by_element =
            |(a, b)| Some((of_i16(a)?, of_i16(b).and(self.forms(b).element).filter(|b| b.size == 2)?));
        if let Some((half, element)) = [(a, b), (b, a)].into_iter().find_map(by_element) {
            self.needs_low_registers = true;
            let opcode = Opcode::Simd(SMLAL_BY_ELEMENT.on(2).half(half.high).with(element.index));
            let operands = [Operand::register(sum), Operand::register(half.of), Operand::low(element.of)];
            return Some(self.builder.compute(Instruction::new(opcode, &operands).tied()));
        }
        if let Some([a, b]) = self.halves(size, a, b) {
            let add = if a.lane.is_unsigned() { UMLAL } else { SMLAL };
            return Some(self.in_place(add.on(size / 2).half(a.high), [sum, a.of, b.of]));
        }
        (size < 8).then(|| self.in_place(MLA.on(size), [sum, self.builder.value(a), self.builder.value(b)]))
    }

    pub fn multiply_add(&mut self, lane: Lane, a: Vector, b: Vector, sum: Value) -> Value {
        match self.vector_and_word(a, b).filter(|_| lane == Lane::F32) {
            Some((vector, word)) => {
                self.in_place(FMLA_BY_ELEMENT.on(4).with(word.index), [sum, vector, word.of])
            }
            None => self.in_place(FMLA.on(lane.size()), [sum, self.builder.value(a), self.builder.value(b)]),
        }
    }

    pub fn dot(&mut self, lanes: [Lane; 2], sum: Vector, a: Vector, b: Vector) -> Value {
        let values = [sum, a, b].map(|x| self.builder.value(x));
        match lanes {
            [Lane::I8, Lane::I8] if self.features.contains(Features::DOT) => {
                match self.vector_and_word(a, b) {
                    Some((vector, word)) => {
                        self.in_place(SDOT_BY_ELEMENT.on(1).with(word.index), [values[0], vector, word.of])
                    }
                    None => self.in_place(SDOT.on(1), values),
                }
            }
            [Lane::U8, Lane::I8] if self.features.contains(Features::I8MM) => {
                self.in_place(USDOT.on(1), values)
            }
            [Lane::I16, _] => self.dot_of_pairs(values),
            [left, right] => {
                let [sum, a, b] = values;
                let ([a_even, a_odd], [b_even, b_odd]) =
                    (self.split_bytes(left, a), self.split_bytes(right, b));
                let sum = self.dot_of_pairs([sum, a_even, b_even]);
                self.dot_of_pairs([sum, a_odd, b_odd])
            }
        }
    }

    fn dot_of_pairs(&mut self, [sum, a, b]: [Value; 3]) -> Value {
        let halves = [false, true].map(|high| self.plain(SMULL.on(2).half(high), [a, b]));
        let products = self.plain(ADDP.on(4), halves);
        self.plain(ADD.on(4), [sum, products])
    }

    /// The even and the odd bytes, widened to 16 bits.
    fn split_bytes(&mut self, lane: Lane, x: Value) -> [Value; 2] {
        let wide = if lane.is_unsigned() { Lane::U16 } else { Lane::I16 };
        [self.shift(wide, x, 8), x].map(|high| self.shift(wide, high, -8))
    }
}
