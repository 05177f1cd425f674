//! Operators along axes that are longer than random graphs have them.

use fusenest_graph::DType::{F16, F32, I8, I32, I64, U8};
use fusenest_graph::op::{Activation, Padding, PoolOp, ReduceOp, Window};
use fusenest_graph::{Op, TensorType};
use fusenest_kernel::Target;
use fusenest_testing::{Sketch, integers, typical_targets};

use crate::{check, float32, floats, listing, quantized, reports};

#[test]
fn running_sums() {
    for (seed, size) in [1, 128, 129, 200].into_iter().enumerate() {
        for (dtype, shape) in
            [(F32, [2, size, 3]), (F32, [1, size, 1]), (F32, [1, size, 1100]), (I64, [3, size, 1])]
        {
            let mut sketch = Sketch::new(seed as u64);
            let ty = TensorType::new(dtype, shape);
            let operands = [sketch.any_input(ty.clone()), sketch.parameter(&[], &[1])];
            sketch.apply(Op::CumSum { exclusive: seed % 2 == 0, reverse: seed > 1 }, &operands, &ty);
            check(&sketch.finish_exact());
        }
    }
}

#[test]
fn a_running_sum_of_floats_is_one_step() {
    for shape in [[37, 1030, 1], [1, 5000, 1], [3, 700, 70], [1, 90, 3000]] {
        let mut sketch = Sketch::new(1);
        let operands = [sketch.any_input(float32(&shape)), sketch.parameter(&[], &[1])];
        sketch.apply(Op::CumSum { exclusive: false, reverse: false }, &operands, &float32(&[]));
        let case = sketch.finish(0.0);
        check(&case);
        assert!(reports(&case).iter().all(|report| report.steps.len() == 1));
    }
}

#[test]
fn ordered_sums_take_a_block_of_each_row_that_the_cache_holds() {
    for (dtype, len, tile) in
        [(F32, 1001, "by 16; sum r0 by 4"), (F32, 1024, "by 8; sum r0 by 4"), (F16, 75, "by 16; sum r0 by 8")]
    {
        let (mut sketch, ty) = (Sketch::new(1), TensorType::new(dtype, [21, len]));
        let operands = [sketch.any_input(ty.clone()), sketch.parameter(&[1], &[1])];
        sketch.apply(Op::Reduce { op: ReduceOp::Sum, keep_dims: false }, &operands, &ty);
        let case = sketch.finish_exact();
        check(&case);
        for setup in typical_targets() {
            let text = listing(&case, setup.target, 1);
            let takes_lines = len == 1024 && setup.target.width == 64;
            assert!(text.contains(if takes_lines { "by 16; sum r0 by 16" } else { tile }), "{text}");
        }
    }
}

#[test]
fn large_windows_that_do_not_overlap_are_not_padded() {
    for (op, ty) in
        [(PoolOp::Average, float32(&[2, 16, 23, 5])), (PoolOp::Max, quantized(I8, &[1, 3, 26, 70], 0.1, 3))]
    {
        for padding in [Padding::Same, Padding::Explicit([[2, 0], [0, 3]])] {
            let (mut sketch, window) = (Sketch::new(1), Window { stride: [5, 7], dilation: [1; 2], padding });
            let x = sketch.any_input(ty.clone());
            sketch.apply(Op::Pool { op, size: [5, 6], window, activation: Activation::None }, &[x], &ty);
            let case = sketch.finish(1e-5);
            check(&case);
            assert!(!listing(&case, Target::BASELINE, 1).contains("staging"));
        }
    }
}

#[test]
fn ranges_that_are_too_long_to_fold() {
    let int = |value| integers(TensorType::new(I32, []), [value]);
    for operands in [[7, -200_000, -3].map(int), [-0.0, 7000.0, 0.1].map(|value| floats(&[], &[value]))] {
        let (mut sketch, ty) = (Sketch::new(0), operands[0].ty().clone());
        let operands = operands.map(|x| sketch.constant(x));
        sketch.apply(Op::Range, &operands, &ty);
        check(&sketch.finish(0.0));
    }
}

#[test]
fn one_hot_along_a_long_axis() {
    let mut sketch = Sketch::new(0);
    let indices = sketch.input(integers(TensorType::new(I64, [3]), [69_999, 1 << 32, 65_535]));
    let operands = [
        indices,
        sketch.parameter(&[], &[70_000]),
        sketch.input(floats(&[], &[2.0])),
        sketch.constant(floats(&[], &[-1.0])),
    ];
    sketch.apply(Op::OneHot { axis: -1 }, &operands, &float32(&[]));
    check(&sketch.finish(0.0));
}

#[test]
fn a_long_quantized_product_is_a_loop() {
    for count in [1, 17, 18, 5000] {
        let (mut sketch, ty) = (Sketch::new(0), quantized(I8, &[count, 3], 1.0 / 64.0, 0));
        // Factors near one, so that the product neither vanishes nor saturates.
        let factors =
            integers(ty.clone(), (0..3 * count as i64).map(|i| [64, 65, 63, 64, 64][i as usize % 5]));
        let operands = [sketch.input(factors), sketch.parameter(&[1], &[0])];
        sketch.apply(Op::Reduce { op: ReduceOp::Product, keep_dims: false }, &operands, &ty);
        let case = sketch.finish(0.0);
        check(&case);
        assert!(reports(&case).iter().all(|report| report.steps.len() < 20));
    }
}

#[test]
fn long_sums_of_bytes_start_in_16_bits() {
    for (dtype, extreme) in [(I8, -128), (U8, 255)] {
        let (mut sketch, ty) = (Sketch::new(0), quantized(dtype, &[2, 1024, 35], 0.1, 3));
        let x = sketch.input(integers(
            ty.clone(),
            (0..ty.elements() as i64).map(|i| if i % 5 < 4 { extreme } else { i % 100 }),
        ));
        let axis = sketch.parameter(&[1], &[1]);
        sketch.apply(Op::Reduce { op: ReduceOp::Mean, keep_dims: false }, &[x, axis], &ty);
        let case = sketch.finish(0.0);
        check(&case);
        assert!(listing(&case, Target::BASELINE, 1).contains("reduce.add(0, i16("));
    }
}
