//! Loops, pointers and faults, under every pressure on the registers.

use fastrand::Rng;
use fusenest_codegen::{CodegenError, Machine};
use fusenest_kernel::{
    Binary, Builder, Core, Fault, Features, Kernel, Lane, Level, Load, MatrixOp, MatrixShape, Op, Pointer,
    Processor, Rows, Vector,
};
use fusenest_runtime::{LoadError, has_level};

use crate::harness::{Sketch, at, load, random_bytes, subjects};

/// Draws nests of loops in which any value may be used at any later point.
struct Draft {
    builder: Builder,
    rng: Rng,
    vectors: Vec<Vector>,
    inputs: Vec<Pointer>,
    outputs: Vec<Pointer>,
    most_carried: usize,
    stores: usize,
}

impl Draft {
    fn vector(&mut self) -> Vector {
        let recent = if self.rng.bool() { self.vectors.len().saturating_sub(4) } else { 0 };
        self.vectors[self.rng.usize(recent..self.vectors.len())]
    }

    fn input(&mut self) -> Pointer {
        self.inputs[self.rng.usize(..self.inputs.len())]
    }

    fn store(&mut self, value: Vector) {
        let (output, width) = (self.outputs[self.outputs.len() - 1], self.builder.width());
        self.builder.store(at(output, self.stores * width), value, 0, width);
        self.stores += 1;
    }

    fn op(&mut self) -> Op {
        let [a, b, c] = [(); 3].map(|()| self.vector());
        let offset = if self.rng.bool() { 16 * self.rng.usize(..8) } else { self.rng.usize(..5000) };
        let address = at(self.input(), offset);
        match self.rng.u32(..12) {
            0..3 => Op::Load(Load::Whole, address),
            3 => Op::Load(Load::Splat(4), address),
            4 => Op::Literal(self.builder.pattern([self.rng.u8(..); _])),
            5 => Op::Dot([Lane::I16; 2], a, b, c),
            6 => Op::Select(Lane::I32, a, b, c),
            7 => Op::Binary(Binary::Sub, Lane::I16, a, b),
            8 if self.rng.bool() => Op::Gather { table: address, entries: 64, stride: 4, index: a },
            8 => Op::Dot([Lane::I8; 2], a, b, c),
            _ => Op::Binary(Binary::Add, Lane::I32, a, b),
        }
    }

    fn body(&mut self) {
        for _ in 0..self.rng.usize(1..40) {
            let has_room = self.builder.depth() < 4 && self.vectors.len() < 60 && self.stores < 40;
            match self.rng.u32(..24) {
                0..3 if has_room => self.repeat(),
                3..6 => {
                    let value = self.vector();
                    self.store(value);
                }
                _ => {
                    let op = self.op();
                    self.vectors.push(self.builder.op(op));
                }
            }
        }
    }

    fn repeat(&mut self) {
        let initial: Vec<_> = (0..self.rng.usize(..=self.most_carried)).map(|_| self.vector()).collect();
        let scope = (self.vectors.len(), self.inputs.len());
        self.vectors.extend(self.builder.open_loop(&initial));
        let depth = self.builder.depth();
        for _ in 0..self.rng.usize(..3) {
            let (start, step) =
                (self.inputs[self.rng.usize(..scope.1)], [4, 16, 64, 300][self.rng.usize(..4)]);
            self.inputs.push(self.builder.cursor(depth, start, step));
        }
        let step = [1, 2, 8, 64][depth - 1] * 97;
        self.outputs.push(self.builder.cursor(depth, self.outputs[depth - 1], step));
        let count = self.rng.usize(1..4);
        self.body_of(count, initial.len(), scope.0);
        self.inputs.truncate(scope.1);
    }

    /// Fills and closes the open loop. The first `outside` vectors stay in scope.
    fn body_of(&mut self, count: usize, carried: usize, outside: usize) {
        self.body();
        let next: Vec<_> = (0..carried).map(|_| self.vector()).collect();
        self.vectors.truncate(outside);
        self.outputs.pop();
        for result in self.builder.close_loop(count, &next) {
            self.vectors.push(result);
            if self.rng.bool() {
                self.store(result);
            }
        }
    }
}

fn random_kernel(width: usize, registers: usize, seed: u64) -> Kernel {
    let mut builder = Builder::new(width);
    let (inputs, outputs) = (vec![builder.parameter(), builder.parameter()], vec![builder.parameter()]);
    let vectors = vec![builder.op(Op::Load(Load::Whole, at(inputs[0], 0)))];
    let most_carried = [2, 6, registers][seed as usize % 3];
    let mut draft =
        Draft { builder, rng: Rng::with_seed(seed), vectors, inputs, outputs, most_carried, stores: 0 };
    draft.repeat();
    draft.body();
    draft.builder.finish(|_| 1)
}

#[test]
fn random_nests() {
    let input = random_bytes(0);
    let cases = std::env::var("FUSENEST_CASES").map_or(60, |cases| cases.parse().unwrap());
    for subject in subjects() {
        for seed in 0..if subject.is_native() { cases } else { 2 } {
            let registers = subject.machine.processor().target().registers;
            subject.check(&random_kernel(subject.width, registers, seed), &input);
        }
    }
}

#[test]
fn a_frame_of_several_pages() {
    for subject in subjects().iter().filter(|subject| subject.is_native()) {
        let mut sketch = Sketch::new(subject.width);
        let doubled = |index| {
            let x = sketch.load(index);
            sketch.builder.op(Op::Shift(Lane::I32, x, 1))
        };
        Vec::from_iter((0..600).map(doubled)).into_iter().rev().for_each(|value| sketch.keep(value));
        subject.check(&sketch.finish(), &random_bytes(0));
    }
}

/// Each of `outer` parameters is read in an outer loop, and each of `inner` more in the loop inside it.
fn many_pointers(width: usize, outer: usize, inner: usize) -> Kernel {
    let mut builder = Builder::new(width);
    let inputs: Vec<_> = (0..outer + inner).map(|_| builder.parameter()).collect();
    let output = builder.parameter();
    let add_all = |builder: &mut Builder, sum: Vector, inputs: &[Pointer]| {
        (1..).zip(inputs).fold(sum, |sum, (step, &input)| {
            let depth = builder.depth();
            let pointer = if depth == 0 { input } else { builder.cursor(depth, input, step) };
            let x = builder.op(Op::Load(Load::Whole, at(pointer, step as usize)));
            builder.op(Op::Binary(Binary::Add, Lane::I32, sum, x))
        })
    };
    let zero = builder.literal([0; _]);
    let sum = add_all(&mut builder, zero, &inputs);
    let sum = builder.open_loop(&[sum]);
    let sum = builder.open_loop(&sum)[0];
    let sum = add_all(&mut builder, sum, &inputs[outer..]);
    let sum = builder.close_loop(3, &[sum])[0];
    let sum = add_all(&mut builder, sum, &inputs[..outer]);
    let sum = builder.close_loop(2, &[sum])[0];
    let sum = add_all(&mut builder, sum, &inputs);
    builder.store(at(output, 0), sum, 0, width);
    builder.finish(|_| 1)
}

#[test]
fn pointers_make_room_for_a_loop_or_wait_in_the_frame() {
    for subject in subjects() {
        for [outer, inner] in [[12, 12], [1, 30], [30, 30]] {
            subject.check(&many_pointers(subject.width, outer, inner), &random_bytes(0));
        }
    }
}

#[test]
fn pointers_may_step_far_beyond_what_is_touched() {
    for subject in subjects() {
        for step in [0x12_3456, -0x7654_3210] {
            let mut sketch = Sketch::new(subject.width);
            sketch.builder.open_loop(&[]);
            let cursor = sketch.builder.cursor(1, sketch.input, step);
            sketch.keep_op(Op::Load(Load::Whole, at(cursor, 0x1_0001)));
            sketch.builder.close_loop(1, &[]);
            subject.check(&sketch.finish(), &random_bytes(0));
        }
    }
}

#[test]
fn faults() {
    for subject in subjects() {
        for (lane, index) in
            [(Lane::I32, 9), (Lane::I32, 10), (Lane::I32, -1), (Lane::I64, 0), (Lane::I64, 1 << 32)]
        {
            let mut sketch = Sketch::new(subject.width);
            let row = sketch.builder.index(sketch.input, 5000, at(sketch.input, 8), lane, 10);
            sketch.keep_op(Op::Load(Load::Whole, at(row, 1)));
            let mut input = random_bytes(0);
            input[8..16].copy_from_slice(&i64::to_le_bytes(index));
            let expected = (!(0..10).contains(&index)).then_some((Fault::IndexOutOfRange, index));
            assert_eq!(subject.check(&sketch.finish(), &input), expected);
        }
        let mut sketch = Sketch::new(subject.width);
        let mask = sketch.load(0);
        sketch.builder.check(mask, Fault::DivisionByZero);
        let kernel = sketch.finish();
        for position in [0, subject.width - 1, subject.width] {
            let mut input = random_bytes(0);
            input[..subject.width].fill(0);
            input[position] = 1;
            assert_eq!(subject.check(&kernel, &input).is_some(), position < subject.width);
        }
    }
}

pub fn matrix_product() -> Kernel {
    let Sketch { mut builder, input, output, .. } = Sketch::new(64);
    let shapes = [(5, 48), (5, 48), (5, 24), (6, 48)];
    let [unsigned, signed, left, right] =
        shapes.map(|(rows, bytes)| builder.matrix(MatrixShape { rows, bytes }));
    builder.matrix_op(MatrixOp::Zero(unsigned));
    builder.matrix_op(MatrixOp::Load(signed, Rows { start: at(input, 7), stride: 0 }));
    builder.open_loop(&[]);
    for (matrix, step, stride) in [(left, 24, 100), (right, 288, 48)] {
        let start = at(builder.cursor(1, input, step), 0);
        builder.matrix_op(MatrixOp::Load(matrix, Rows { start, stride }));
    }
    for (sum, lane) in [(unsigned, Lane::U8), (signed, Lane::I8)] {
        builder.matrix_op(MatrixOp::Dot { sum, left, right, lanes: [lane, Lane::I8] });
    }
    builder.close_loop(3, &[]);
    for (sum, offset) in [(unsigned, 0), (signed, 50)] {
        builder.matrix_op(MatrixOp::Store(Rows { start: at(output, offset), stride: 100 }, sum));
    }
    builder.finish(|_| 1)
}

#[test]
fn only_amx_has_matrices() {
    for subject in subjects() {
        if subject.machine.processor().level() == Level::Amx {
            subject.check(&matrix_product(), &random_bytes(0));
        } else {
            assert!(matches!(subject.machine.emit(&matrix_product()), Err(CodegenError::NoFallback(_))));
        }
    }
}

#[test]
fn code_for_another_processor_is_not_loaded() {
    for level in Level::ALL.into_iter().filter(|&level| level != Level::Portable) {
        let processor = Processor::new(level, Features::empty(), Core::TYPICAL);
        let loaded = load(&Machine::new(processor), &Sketch::new(processor.target().width).finish());
        assert_eq!(matches!(loaded, Err(LoadError::MissingLevel(_))), !has_level(level), "{level}");
    }
}
