//! Large operands that are read once and where they lie, and results that are made where they belong.

use fusenest::Options;
use fusenest_graph::DType::{F16, F32, I8, I16, I32};
use fusenest_graph::op::{Activation, BinaryOp, Product, ReduceOp, UnaryOp};
use fusenest_graph::{Op, TensorType};
use fusenest_kernel::{Level, Target};
use fusenest_testing::{Case, Sketch, cramped, integers};

use crate::{assembly, check, float32, listing, plan};

fn avx2() -> Target {
    Target::new(Level::Avx2.required())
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
    let crowded = queries_by_keys(3, 70, 1024).finish_exact();
    check(&crowded);
    assert!(!assembly(&crowded, Level::Avx512).contains("vinserti32x4"), "each line is loaded whole");
    assert!(
        !listing(&queries_by_keys(9, 1021, 63).finish_exact(), avx2(), 1).contains("transposing the weights")
    );
}

#[test]
fn some_dozen_rows_share_the_prefetching_of_their_weights() {
    let dense = |rows: usize, columns: usize| {
        let mut sketch = Sketch::new(1);
        let operands =
            [sketch.any_input(float32(&[rows, 130])), sketch.any_constant(float32(&[columns, 130]))];
        sketch.apply(
            Op::FullyConnected { keep_dims: false, product: Product::default() },
            &operands,
            &float32(&[]),
        );
        sketch.finish(1e-3)
    };
    dense(9, 2100).check_options(&Options::default()).unwrap();
    for (rows, columns, prefetches) in
        [(19, 2100, true), (4, 2100, false), (300, 2100, false), (19, 100, false)]
    {
        let code = assembly(&dense(rows, columns), Level::Avx512);
        assert_eq!(code.contains("prefetcht0"), prefetches, "{rows} × {columns}");
    }
    assert!(!listing(&dense(19, 2100), Target::WASM, 1).contains("prefetching"));
}

#[test]
fn a_long_copy_is_one_instruction_where_it_is_aligned() {
    for (first, has_shortcut) in [(20_000, true), (20_009, true), (100, false)] {
        let mut sketch = Sketch::new(1);
        let operands = [first; 2].map(|length| sketch.any_input(float32(&[length])));
        let concat = Op::Concat { axis: 0, activation: Activation::None, rescale: false };
        sketch.apply(concat, &operands, &float32(&[]));
        let case = sketch.finish_exact();
        check(&case);
        assert_eq!(assembly(&case, Level::Avx512).contains("test cl, 3Fh"), has_shortcut, "{case}");
    }
}

#[test]
fn a_long_search_keeps_no_list_of_positions() {
    const LENGTH: usize = 40_001;
    // In the first stretch, in a later one, in the two that overlap, and in the last alone.
    let winners = [0, 2048, 38_000, LENGTH - 1];
    for (dtype, axis) in [(I8, 1), (I32, 0)] {
        let at = |i: usize| {
            if axis == 1 { [i / LENGTH, i % LENGTH] } else { [i % winners.len(), i / winners.len()] }
        };
        let element = |i: usize| i64::from(at(i)[1] >= winners[at(i)[0]]);
        let shape = if axis == 1 { [winners.len(), LENGTH] } else { [LENGTH, winners.len()] };
        let mut sketch = Sketch::new(1);
        let x =
            sketch.input(integers(TensorType::new(dtype, shape), (0..winners.len() * LENGTH).map(element)));
        let operands = [x, sketch.parameter(&[], &[axis])];
        sketch.apply(Op::ArgMax, &operands, &TensorType::new(I32, []));
        let case = sketch.finish_exact();
        check(&case);
        let plan = plan(&case, avx2(), 1);
        assert!(plan.arena_bytes + plan.constant_bytes() < 2 * LENGTH, "{}", listing(&case, avx2(), 1));
    }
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
fn a_softmax_that_fits_the_second_cache_is_banded_too() {
    let mut sketch = Sketch::new(1);
    let x = sketch.any_input(float32(&[400, 256]));
    sketch.apply(Op::Softmax { beta: 1.0 }, &[x], &float32(&[]));
    let case = sketch.finish_exact();
    for case in [case.clone().reproducible(), case] {
        assert_eq!(plan(&case, avx2(), 1).arena_bytes, 0, "{}", listing(&case, avx2(), 1));
    }
}

#[test]
fn a_sum_in_order_takes_whole_lines_of_aligned_rows() {
    for (length, by_lines) in [(1024, true), (48, true), (1000, false)] {
        let mut sketch = Sketch::new(1);
        let operands = [sketch.any_input(float32(&[37, length])), sketch.parameter(&[1], &[1])];
        sketch.apply(Op::Reduce { op: ReduceOp::Sum, keep_dims: false }, &operands, &float32(&[]));
        let case = sketch.finish_exact();
        check(&case);
        assert_eq!(
            listing(&case, Target::new(Level::Avx512.allowed()), 1).contains("by whole lines"),
            by_lines
        );
    }
}

#[test]
fn narrowed_floats_are_stored_without_being_joined() {
    let (mut sketch, ty) = (Sketch::new(1), TensorType::new(F16, [640]));
    let x = sketch.any_input(ty.clone());
    sketch.apply(Op::Unary(UnaryOp::Square), &[x], &ty);
    let case = sketch.finish_exact();
    check(&case);
    assert!(!assembly(&case, Level::Avx512).contains("vshuf"));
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
