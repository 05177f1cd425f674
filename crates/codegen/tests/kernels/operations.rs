//! Each operation on each type.

use fusenest_codegen::Declined;
use fusenest_kernel::Lane::{self, *};
use fusenest_kernel::{BLOCK, Binary, Level, Load, Op, Unary, Vector};

use crate::harness::{Sketch, at, random_bytes, subjects};

const INTEGERS: [Lane; 8] = [I8, U8, I16, U16, I32, U32, I64, U64];

/// Random lanes, half of them from the corners of the type.
fn corners(lane: Lane) -> Vec<u8> {
    let floats =
        [0.0, -0.0, 0.5, 1.5, -2.5, 3.0, 1e-40, -1e9, 3e38, f64::INFINITY, f64::NEG_INFINITY, f64::NAN];
    let top = 1 << (lane.bits() - 1);
    let corners = match lane {
        F32 => floats.map(|x| (x as f32).to_bits().into()).to_vec(),
        F64 => floats.map(f64::to_bits).to_vec(),
        _ => vec![0, 1, 100, u64::MAX, top, top - 1],
    };
    let (mut bytes, mut rng) = (random_bytes(1), fastrand::Rng::with_seed(2));
    for bytes in bytes[..2048].chunks_mut(lane.size()) {
        if rng.bool() {
            bytes.copy_from_slice(&corners[rng.usize(..corners.len())].to_le_bytes()[..lane.size()]);
        }
    }
    bytes
}

/// Checks what `add` makes of three vectors: whole ones, and repeated lanes that an instruction may fold.
fn check(lane: Lane, add: impl Fn(&mut Sketch, [Vector; 3])) {
    let input = corners(lane);
    for subject in subjects() {
        let mut sketch = Sketch::new(subject.width);
        for round in 0..4 {
            let mut operands = [0, 1, 2].map(|i| sketch.load(3 * round + i));
            if round >= 2 {
                let splat = Op::Load(Load::Splat(lane.size() as u8), at(sketch.input, 8 * round));
                operands[round % 2] = sketch.builder.op(splat);
            }
            add(&mut sketch, operands);
        }
        subject.check(&sketch.finish(), &input);
    }
}

fn check_binary(lane: Lane, ops: &[Binary]) {
    check(lane, |sketch, [a, b, c]| {
        for &op in ops {
            let result = sketch.builder.op(Op::Binary(op, lane, a, b));
            sketch.keep(result);
            if matches!(op, Binary::Equal | Binary::Less | Binary::LessEqual) {
                sketch.keep_op(Op::Select(lane, result, c, a));
            }
        }
        sketch.keep_op(Op::Select(lane, a, b, c));
    });
}

#[test]
fn integer_arithmetic() {
    use Binary::*;
    for lane in INTEGERS {
        check_binary(lane, &[Add, Sub, Mul, Min, Max, And, Or, Xor, Equal, Less]);
    }
    check_binary(I32, &[MulRoundHigh, MulEven]);
}

#[test]
fn float_arithmetic() {
    use Binary::*;
    for lane in [F32, F64] {
        check_binary(lane, &[Add, Sub, Mul, Div, Min, Max, And, Or, Xor, Equal, Less, LessEqual]);
        check(lane, |sketch, [x, ..]| {
            for op in [Unary::Sqrt, Unary::Floor, Unary::Ceil, Unary::Trunc, Unary::Nearest] {
                sketch.keep_op(Op::Unary(op, lane, x));
            }
        });
    }
    if subjects().iter().all(|subject| subject.machine.processor().target().fused_multiply_add) {
        for (lane, one) in [(F32, 1f32.to_bits().into()), (F64, 1f64.to_bits())] {
            check(lane, |sketch, [a, b, c]| {
                let [sum, one] = [
                    sketch.builder.op(Op::MulAdd(lane, a, b, c)),
                    sketch.builder.literal(lane.repeated(one)),
                ];
                sketch.keep_op(Op::MulAdd(lane, sum, b, one));
                sketch.keep(sum);
            });
        }
    }
}

#[test]
fn shifts() {
    for lane in INTEGERS {
        let most = lane.bits() as i8 - 1;
        check(lane, |sketch, [x, ..]| {
            for amount in [-most, -3, -1, 0, 1, 2, most] {
                sketch.keep_op(Op::Shift(lane, x, amount));
            }
        });
    }
    for lane in [I32, U32] {
        check(lane, |sketch, [x, amounts, _]| {
            let most = sketch.builder.literal(std::array::from_fn(|i| [31, 0, 0, 0][i % 4]));
            let amounts = sketch.builder.op(Op::Binary(Binary::And, lane, amounts, most));
            for op in [Binary::ShiftLeft, Binary::ShiftRight] {
                sketch.keep_op(Op::Binary(op, lane, x, amounts));
            }
        });
    }
}

#[test]
fn conversions() {
    for from in INTEGERS {
        check(from, |sketch, [x, ..]| {
            for to in [I16, I32, I64].into_iter().filter(|to| to.size() > from.size()) {
                sketch.keep_op(Op::Convert(from, to, x));
                sketch.keep_op(Op::Load(Load::Widen(from, to), at(sketch.input, 3)));
            }
        });
    }
    for (from, to) in [
        (I32, F32),
        (F32, I32),
        (I32, F64),
        (F32, F64),
        (F64, I32),
        (F64, F32),
        (I64, F64),
        (Lane::F16, F32),
        (F32, Lane::F16),
    ] {
        check(from, |sketch, [x, ..]| sketch.keep_op(Op::Convert(from, to, x)));
    }
    for (from, to) in [(I16, I8), (I16, U8), (I32, I16), (I32, U16)] {
        check(from, |sketch, [a, b, _]| sketch.keep_op(Op::Narrow(to, a, b)));
    }
}

#[test]
fn dot_products() {
    for lanes in [[I16, I16], [I8, I8], [U8, I8]] {
        check(lanes[1], |sketch, [a, b, sum]| sketch.keep_op(Op::Dot(lanes, sum, a, b)));
        check(I32, |sketch, [a, b, sum]| sketch.keep_op(Op::Dot(lanes, sum, a, b)));
    }
}

#[test]
fn loads_and_look_ups() {
    check(U8, |sketch, [a, b, _]| {
        let (input, width) = (sketch.input, sketch.builder.width());
        for bytes in [1, 2, 4, 8, 16] {
            for offset in [0, 5, 4096, 70_001] {
                sketch.keep_op(Op::Load(Load::Splat(bytes), at(input, offset)));
            }
        }
        for block in 0..width / BLOCK {
            sketch.keep_op(Op::InsertBlock(a, block as u8, at(input, 777)));
        }
        for stride in [1, 2, 4] {
            sketch.keep_op(Op::Gather { table: at(input, 9), entries: 512, stride, index: b });
        }
        sketch.keep_op(Op::Translate(at(input, 3001), a));
        sketch.keep_op(Op::Swizzle(a, b));
    });
    check(U8, |sketch, [a, b, _]| {
        sketch.keep_op(Op::Translate(at(sketch.input, 0), a));
        sketch.keep_op(Op::Translate(at(sketch.input, 70_001), b));
    });
}

#[test]
fn literals() {
    for subject in subjects() {
        let mut sketch = Sketch::new(subject.width);
        for bits in [
            0,
            u64::MAX,
            0x7f7f_7f7f_7f7f_7f7f,
            0x0000_0100_0000_0100,
            0xff00_ff00,
            0x2000_2000_2000_2000,
            0x0123_4567_89ab_cdef,
        ] {
            let literal = sketch.builder.literal(std::array::from_fn(|i| bits.to_le_bytes()[i % 8]));
            sketch.keep(literal);
        }
        let literal = sketch.builder.literal(std::array::from_fn(|i| i as u8));
        sketch.keep(literal);
        subject.check(&sketch.finish(), &random_bytes(0));
    }
}

#[test]
fn stores_of_every_size_write_no_other_byte() {
    for subject in subjects() {
        let (mut sketch, width) = (Sketch::new(subject.width), subject.width);
        let leading = (1..=width).map(|bytes| (0, bytes));
        let sizes = (0..=width.ilog2()).map(|power| 1 << power);
        let inner = sizes.flat_map(|bytes| (0..width).step_by(bytes).map(move |from| (from, bytes)));
        for (index, (from, bytes)) in leading.chain(inner).enumerate() {
            let value = sketch.load(index / 5);
            sketch.builder.store(at(sketch.output, index * (width + 3)), value, from, bytes);
        }
        subject.check(&sketch.finish(), &random_bytes(0));
    }
}

#[test]
fn integer_division_is_left_to_cranelift() {
    for subject in subjects() {
        let mut sketch = Sketch::new(subject.width);
        for index in 0..8 {
            let (a, b) = (sketch.load(index), sketch.load(index + 8));
            sketch.keep_op(Op::Binary(Binary::Div, I32, a, b));
        }
        subject.check_declined(&sketch.finish(), &corners(I32), Some(Declined::Operation(Binary::Div, I32)));
    }
}

#[test]
fn only_avx512_converts_long_integers_to_floats() {
    for subject in subjects() {
        let mut sketch = Sketch::new(subject.width);
        for index in 0..8 {
            let x = sketch.load(index);
            sketch.keep_op(Op::Convert(I64, F32, x));
        }
        let declined = (subject.width < 4 * BLOCK).then_some(Declined::Conversion(I64, F32));
        subject.check_declined(&sketch.finish(), &corners(I64), declined);
    }
}

#[test]
fn rounding_shifts() {
    for subject in subjects() {
        let mut sketch = Sketch::new(subject.width);
        for index in 0..32 {
            let (x, amounts) = (
                sketch.load(index),
                std::array::from_fn(|i| (-((index + i / 4) as i32 % 32)).to_le_bytes()[i % 4]),
            );
            let amounts = sketch.builder.literal(amounts);
            sketch.keep_op(Op::Binary(Binary::ShiftRound, I32, x, amounts));
        }
        let declined = (!subject.machine.processor().target().rounding_shifts)
            .then_some(Declined::Operation(Binary::ShiftRound, I32));
        subject.check_declined(&sketch.finish(), &corners(I32), declined);
    }
}

#[test]
fn square_dot_products() {
    for subject in subjects() {
        let mut sketch = Sketch::new(subject.width);
        let [sum, rows, columns] = [0, 1, 2].map(|index| sketch.load(index));
        sketch.keep_op(Op::SquareDot(sum, rows, columns));
        let (kernel, has_smmla) = (sketch.finish(), subject.machine.processor().level() == Level::I8mm);
        subject.check_declined(&kernel, &random_bytes(7), (!has_smmla).then_some(Declined::SquareDot));
        assert_eq!(subject.machine.assembly(&kernel).unwrap().contains("smmla"), has_smmla);
    }
}
