//! Large operands that are read once and where they lie, and results that are made where they belong.

use fusenest_graph::DType::{F32, I8, I16, I32};
use fusenest_graph::op::{Activation, BinaryOp, Product, ReduceOp, UnaryOp};
use fusenest_graph::{Op, TensorType};
use fusenest_kernel::{Core, Features, Level, Processor, Target};
use fusenest_testing::{Case, Sketch, cramped, integers};

use crate::{check, float32, listing, plan};

fn avx2() -> Target {
    Target::new(Level::Avx2.required())
}

/// The code of all kernels, which any processor can make for any level.
fn assembly(case: &Case, level: Level) -> String {
    let processor = Processor::new(level, Features::all(), Core::TYPICAL);
    let machine = fusenest_codegen::Machine::new(processor);
    plan(case, processor.target(), 1).kernels.iter().map(|kernel| machine.assembly(kernel).unwrap()).collect()
}

fn queries_by_keys(rows: usize, columns: usize, depth: usize) -> Sketch {
    let mut sketch = Sketch::new(1);
    let operands = [rows, columns].map(|count| sketch.any_input(float32(&[2, count, depth])));
    let product = Op::BatchMatMul { transpose_a: false, transpose_b: true, product: Product::default() };
    sketch.apply(product, &operands, &float32(&[]));
    sketch
}

#[test]
fn a_few_queries_read_their_keys_in_place() {
    for [rows, columns, depth] in [[1, 7, 13], [3, 8, 64], [3, 45, 6], [5, 17, 31], [8, 33, 18]] {
        let case = queries_by_keys(rows, columns, depth).finish_exact();
        assert!(listing(&case, cramped(avx2()), 1).contains("transposing the weights"), "{case}");
        check(&case);
    }
    let large = queries_by_keys(3, 1021, 63);
    let case = large.finish(1e-4);
    check(&case);
    assert_eq!(plan(&case, avx2(), 1).arena_bytes, 0);
    assert!(assembly(&case, Level::Avx2).contains("prefetcht0"));
    assert!(
        !listing(&queries_by_keys(9, 1021, 63).finish_exact(), avx2(), 1).contains("transposing the weights")
    );
}

fn layer_norm(rows: usize, length: usize) -> Case {
    let (mut sketch, ty) = (Sketch::new(2), float32(&[rows, length]));
    let (x, axis) = (sketch.any_input(ty.clone()), sketch.parameter(&[1], &[1]));
    let mean = Op::Reduce { op: ReduceOp::Mean, keep_dims: true };
    let binary = |op| Op::Binary(op, Activation::None);
    let center = sketch.apply(mean.clone(), &[x, axis], &ty);
    let squares = sketch.apply(binary(BinaryOp::SquaredDifference), &[x, center], &ty);
    let variance = sketch.apply(mean, &[squares, axis], &ty);
    let scale = sketch.apply(Op::Unary(UnaryOp::Rsqrt), &[variance], &ty);
    let centered = sketch.apply(binary(BinaryOp::Sub { power_of_two: false }), &[x, center], &ty);
    sketch.apply(binary(BinaryOp::Mul), &[centered, scale], &ty);
    sketch.finish(1e-4)
}

#[test]
fn a_layer_norm_takes_each_band_of_rows_through_all_its_sweeps() {
    let text = listing(&layer_norm(1500, 384), avx2(), 1);
    assert_eq!((text.matches("step,").count(), text.contains("for band <")), (1, true), "{text}");
    let small = layer_norm(45, 37);
    assert!(listing(&small, cramped(avx2()), 1).contains("for band <"));
    check(&small);
}

#[test]
fn a_statistic_does_not_wait_past_an_update_of_what_it_comes_from() {
    let (mut sketch, ty) = (Sketch::new(6), float32(&[64, 32]));
    let [x, other, update] = [&[64, 32], &[64, 32], &[60, 8]].map(|shape| sketch.any_input(float32(shape)));
    let (axis, start) =
        (sketch.parameter(&[1], &[1]), sketch.input(integers(TensorType::new(I32, [2]), [1, 2])));
    let stored = sketch.apply(Op::Unary(UnaryOp::Square), &[x], &ty);
    let concat = Op::Concat { axis: 1, activation: Activation::None, rescale: false };
    let staged = sketch.apply(concat, &[stored, other], &ty);
    let sums = sketch.apply(Op::Reduce { op: ReduceOp::Sum, keep_dims: true }, &[staged, axis], &ty);
    let updated = sketch.apply(Op::UpdateSlice, &[stored, update, start], &ty);
    sketch.apply(Op::Binary(BinaryOp::Mul, Activation::None), &[updated, sums], &ty);
    check(&sketch.finish_exact());
}

#[test]
fn the_result_of_a_branch_is_not_copied_to_the_output() {
    let (mut sketch, ty) = (Sketch::new(3), float32(&[5000]));
    let x = sketch.any_input(ty.clone());
    sketch.apply(Op::Unary(UnaryOp::Sin), &[x], &ty);
    let case = sketch.finish(1e-6);
    check(&case);
    assert!(plan(&case, avx2(), 1).arena_bytes < ty.bytes());
    assert!(listing(&case, avx2(), 1).contains("for i0 < 5000:  # 32 points at a time"));
}

#[test]
fn arm_stacks_and_separates_with_its_interleaving_accesses() {
    for (count, dtype) in (2..=4).flat_map(|count| [I8, I16, F32].map(|dtype| (count, dtype))) {
        let (mut sketch, ty) = (Sketch::new(4), TensorType::new(dtype, [203]));
        let operands = Vec::from_iter((0..count).map(|_| sketch.any_input(ty.clone())));
        sketch.apply(Op::Stack { axis: 1 }, &operands, &ty);
        let stack = sketch.finish_exact();

        let mut sketch = Sketch::new(5);
        let x = sketch.any_input(ty.with_shape([203, count]));
        let order = sketch.parameter(&[2], &[1, 0]);
        sketch.apply(Op::Transpose, &[x, order], &ty);
        let planes = sketch.finish_exact();
        assert!(listing(&planes, avx2(), 1).contains("transposing into"), "{planes}");
        for (case, name) in [(stack, "st"), (planes, "ld")] {
            check(&case);
            let code = assembly(&case, Level::Neon);
            // Two loads hold a channel of four such pixels, and `ld3` must not read more than the kernel does.
            let is_plain = (name, count, dtype) == ("ld", 3, F32);
            assert!(is_plain || code.contains(&format!("{name}{count} ")), "{case}\n{code}");
        }
    }
}
