//! Products whose columns are too few to fill the lanes, which run along the sum instead.

use fusenest_graph::DType::{self, F32, I8, I16, U8};
use fusenest_graph::op::{Padding, Product, Window};
use fusenest_graph::{Op, TensorType};
use fusenest_testing::{Case, Sketch, typical_targets};

use crate::{check, float32, floats, listing, quantized};

const DENSE: fn() -> Op = || Op::FullyConnected { keep_dims: false, product: Product::default() };

/// The types of a product's data, weights and result.
fn types(dtype: DType, data: &[usize], weights: &[usize]) -> [TensorType; 3] {
    let (weight, zeros) = match dtype {
        F32 => return [float32(data), float32(weights), float32(&[])],
        U8 => (U8, [120, 101]),
        I8 => (I8, [-5, 0]),
        _ => (I8, [0, 0]),
    };
    [
        quantized(dtype, data, 0.1, zeros[0]),
        quantized(weight, weights, 0.01, zeros[1]),
        quantized(dtype, &[], 4.0, 0),
    ]
}

fn product(op: Op, [data, weights, result]: [TensorType; 3], is_constant: bool) -> Case {
    let (mut sketch, terms) = (Sketch::new(1), weights.elements() / weights.shape[0]);
    let x = sketch.any_input(data);
    let weights = if is_constant { sketch.any_constant(weights) } else { sketch.any_input(weights) };
    sketch.apply(op, &[x, weights], &result);
    sketch.finish(if result.dtype == F32 { 2e-5 * terms as f32 } else { 0.0 })
}

#[track_caller]
fn expect_along_sum(case: &Case, expected: bool) {
    check(case);
    for setup in typical_targets() {
        let text = listing(case, setup.target, 1);
        let says = |name: &str| text.contains(&format!("{name}, lanes along the sum"));
        assert_eq!(
            setup.target.products.iter().any(|each| says(each.name)),
            expected,
            "{}:\n{text}",
            setup.name
        );
    }
}

#[test]
fn long_sums_of_few_results() {
    for dtype in [F32, I8, U8, I16] {
        for (rows, columns, depth, is_constant) in [(1, 3, 499, true), (1, 2, 333, false), (19, 1, 270, true)]
        {
            let types = types(dtype, &[rows, depth], &[columns, depth]);
            expect_along_sum(&product(DENSE(), types, is_constant), true);
        }
    }
}

#[test]
fn one_row_of_a_classifier() {
    expect_along_sum(&product(DENSE(), types(F32, &[1, 1024], &[10, 1024]), true), true);
    expect_along_sum(&product(DENSE(), types(F32, &[1, 1024], &[256, 1024]), true), false);
}

#[test]
fn a_convolution_with_one_filter() {
    let window = Window { stride: [1; 2], dilation: [1; 2], padding: Padding::Same };
    for dtype in [F32, I8] {
        let op = Op::Conv { window, product: Product::default() };
        expect_along_sum(&product(op, types(dtype, &[1, 5, 6, 43], &[1, 3, 3, 43]), true), true);
    }
}

#[test]
fn a_nan_stays_in_its_row() {
    let mut sketch = Sketch::new(1);
    let data = Vec::from_iter((0..3 * 101).map(|i| if i == 101 { f32::NAN } else { 1.0 }));
    let operands = [sketch.input(floats(&[3, 101], &data)), sketch.constant(floats(&[1, 101], &[0.5; 101]))];
    sketch.apply(DENSE(), &operands, &float32(&[]));
    expect_along_sum(&sketch.finish(0.0), true);
}

#[test]
fn the_columns_may_run_backwards() {
    let mut sketch = Sketch::new(1);
    let operands = [sketch.any_input(float32(&[1, 300])), sketch.any_constant(float32(&[3, 300]))];
    let operands = [sketch.apply(DENSE(), &operands, &float32(&[])), sketch.parameter(&[1], &[1])];
    sketch.apply(Op::Reverse, &operands, &float32(&[]));
    check(&sketch.finish(1e-3));
}
