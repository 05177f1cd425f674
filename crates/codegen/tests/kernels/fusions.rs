//! Operations that one instruction can do together, and their near misses.

use fusenest_kernel::Lane::{self, *};
use fusenest_kernel::{Binary, Bytes, Level, Load, Op, Vector, pick};

use crate::harness::{Sketch, at, random_bytes, subjects};

/// Checks a kernel everywhere, and that from `level` on Arm's code has each of the `instructions`.
fn check(level: Level, instructions: &[&str], add: impl Fn(&mut Sketch)) {
    let mut input = random_bytes(4);
    // No lane is a NaN.
    input.iter_mut().skip(3).step_by(4).for_each(|byte| *byte &= 0xbf);
    for subject in subjects().iter().filter(|subject| subject.machine.processor().target().fused_multiply_add)
    {
        let mut sketch = Sketch::new(subject.width);
        add(&mut sketch);
        let kernel = sketch.finish();
        subject.check(&kernel, &input);
        if subject.is_native() && subject.machine.processor().features().contains(level.required()) {
            let listing = subject.machine.assembly(&kernel).unwrap();
            for instruction in instructions {
                assert!(listing.contains(instruction), "no {instruction} in\n{listing}");
            }
        }
    }
}

fn shuffled(sketch: &mut Sketch, x: Vector, byte: impl Fn(usize) -> usize) -> Vector {
    let mask: Bytes = std::array::from_fn(|i| byte(i % 16) as u8);
    sketch.builder.shuffle(x, x, mask)
}

/// Each lane of a vector repeated, and one from memory.
fn repeated(sketch: &mut Sketch, size: usize) -> Vec<Vector> {
    let x = sketch.load(7);
    let mut all = Vec::from_iter((0..16 / size).map(|lane| shuffled(sketch, x, |i| lane * size + i % size)));
    all.push(sketch.builder.op(Op::Load(Load::Splat(size as u8), at(sketch.input, 400))));
    all
}

/// Each part of a vector's first block widened, and one from memory.
fn widened(sketch: &mut Sketch, index: usize, from: Lane, to: Lane) -> Vec<Vector> {
    let (x, bytes) = (sketch.load(index), 16 / to.size() * from.size());
    let part = |start| {
        let part = shuffled(sketch, x, |i| (start + i) % 16);
        sketch.builder.op(Op::Convert(from, to, part))
    };
    let mut all = Vec::from_iter((0..16).step_by(bytes).map(part));
    all.push(sketch.builder.op(Op::Load(Load::Widen(from, to), at(sketch.input, 500 + 4 * index))));
    all
}

fn keep_sum_of_product(sketch: &mut Sketch, lane: Lane, a: Vector, b: Vector) {
    let (sum, product) = (sketch.load(0), sketch.builder.op(Op::Binary(Binary::Mul, lane, a, b)));
    sketch.keep(product);
    sketch.keep_op(Op::Binary(Binary::Add, lane, sum, product));
}

#[test]
fn products_by_one_lane() {
    check(Level::Dot, &["fmla", "fmul", ".s[3]", ".4b[3]"], |sketch| {
        let [sum, x] = [0, 1].map(|index| sketch.load(index));
        for lane in [repeated(sketch, 4), repeated(sketch, 2)].concat() {
            sketch.keep_op(Op::Dot([I8; 2], sum, lane, x));
            sketch.keep_op(Op::MulAdd(Lane::F32, x, lane, sum));
            sketch.keep_op(Op::Binary(Binary::Mul, F32, lane, x));
        }
    });
    check(Level::Neon, &["smlal ", "smlal2", ".h[7]"], |sketch| {
        for from in [I16, U16] {
            for lane in repeated(sketch, 2) {
                let lane = sketch.builder.op(Op::Convert(from, I32, lane));
                for half in widened(sketch, 1, I16, I32) {
                    keep_sum_of_product(sketch, I32, lane, half);
                }
            }
        }
    });
}

#[test]
fn widening_arithmetic() {
    check(
        Level::Neon,
        &["smull2", "umull2", "smlal2", "umlal2", "saddw2", "uaddw2", "mla", "fcvtl2"],
        |sketch| {
            for (from, to) in
                [(I8, I16), (U8, I16), (I16, I32), (U16, I32), (I8, I32), (U8, I32), (I32, I64), (U8, I64)]
            {
                let (sum, others) = (sketch.load(0), widened(sketch, 2, from, to));
                for (index, a) in widened(sketch, 1, from, to).into_iter().enumerate() {
                    sketch.keep(a);
                    sketch.keep_op(Op::Binary(Binary::Add, to, a, sum));
                    for b in [others[index], others[0], sum] {
                        keep_sum_of_product(sketch, to, a, b);
                    }
                }
            }
            let x = sketch.load(3);
            let high = shuffled(sketch, x, |i| 8 + i % 8);
            for from in [F32, I32] {
                sketch.keep_op(Op::Convert(from, F64, high));
            }
        },
    );
}

#[test]
fn shifts_that_accumulate_and_constant_bounds() {
    check(Level::Neon, &["ssra", "usra", "fmin ", "fmax ", "fminnm", "fmaxnm"], |sketch| {
        let [a, b] = [0, 1].map(|index| sketch.load(index));
        for lane in [I8, U16, I32, U64] {
            let shifted = sketch.builder.op(Op::Shift(lane, a, -7));
            for sum in [lane, I16] {
                sketch.keep_op(Op::Binary(Binary::Add, sum, shifted, b));
            }
        }
        let [zero, negative_zero, nan] = [0.0, -0.0, f32::NAN].map(|x| literal(sketch, x));
        let signalling = literal(sketch, f32::from_bits(0x7f80_0001));
        let computed = [a, signalling].map(|x| sketch.builder.op(Op::Binary(Binary::Mul, F32, x, x)));
        for bound in [literal(sketch, 0.5), zero, negative_zero] {
            for x in [computed[0], computed[1], signalling] {
                for op in [Binary::Min, Binary::Max] {
                    sketch.keep_op(Op::Binary(op, F32, x, bound));
                }
            }
        }
        for bound in [literal(sketch, 0.5), zero, negative_zero, nan] {
            for x in [a, zero, negative_zero, nan] {
                for op in [Binary::Min, Binary::Max] {
                    sketch.keep_op(Op::Binary(op, F32, bound, x));
                }
            }
        }
    });
}

fn literal(sketch: &mut Sketch, value: f32) -> Vector {
    sketch.builder.literal(std::array::from_fn(|i| value.to_le_bytes()[i % 4]))
}

#[test]
fn a_table_beside_a_full_set_of_sums() {
    check(Level::Neon, &["tbx"], |sketch| {
        let initial =
            Vec::from_iter((0..14 + 16 / sketch.builder.width() * 16).map(|index| sketch.load(index)));
        let current = sketch.builder.open_loop(&initial);
        let table = at(sketch.input, 2000);
        let next = Vec::from_iter(current.into_iter().map(|x| sketch.builder.op(Op::Translate(table, x))));
        sketch.builder.close_loop(3, &next).into_iter().for_each(|result| sketch.keep(result));
    });
}

/// A vector whose first block has the bytes that `source` names: each by a vector, and its place there.
fn picked(sketch: &mut Sketch, vectors: &[Vector], source: impl Fn(usize) -> [usize; 2]) -> Vector {
    (0..vectors.len()).fold(vectors[0], |merged, next| {
        let mask: Bytes = std::array::from_fn(|i| match source(i % 16) {
            [vector, byte] if vector == next => pick::SECOND + byte as u8,
            [vector, _] if vector < next => i as u8,
            _ => pick::ZERO,
        });
        sketch.builder.shuffle(merged, vectors[next], mask)
    })
}

#[test]
fn stores_that_interleave() {
    for (count, size) in (2..=4).flat_map(|count| [1, 2, 4, 8].map(|size| (count, size))) {
        check(Level::Neon, &[&format!("st{count}")], |sketch| {
            // The last round has a computed operand, and stops one short of a whole structure.
            for round in 0..5 {
                let mut vectors = Vec::from_iter((0..count).map(|index| sketch.load(3 * index + round)));
                if round > 2 {
                    vectors[1] = sketch.builder.op(Op::Binary(Binary::Xor, U8, vectors[0], vectors[1]));
                }
                for stored in 0..count - usize::from(round == 4) {
                    let element = |i: usize| (16 * stored + i) / size;
                    let x = picked(sketch, &vectors, |i| {
                        [element(i) % count, element(i) / count * size + i % size]
                    });
                    sketch.keep(x);
                }
            }
        });
    }
}

#[test]
fn loads_that_deinterleave() {
    for (count, size) in (2..=4).flat_map(|count| [1, 2, 4].map(|size| (count, size))) {
        check(Level::Neon, &[&format!("ld{count}")], |sketch| {
            // All stay alive while later loads take their registers, and some lack their first vector.
            let mut all = Vec::new();
            for round in 0..5 {
                let vectors = Vec::from_iter((0..count).map(|index| sketch.load(count * round + index)));
                for index in round % 2..count {
                    let place = |i: usize| (i / size * count + index) * size + i % size;
                    all.push(picked(sketch, &vectors, |i| [place(i) / 16, place(i) % 16]));
                }
            }
            all.into_iter().for_each(|x| sketch.keep(x));
        });
    }
}
