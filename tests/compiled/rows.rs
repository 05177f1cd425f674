//! Normalizations in fixed point, over many sums, and the softmax of an attention.

use fusenest::{Model, Options};
use fusenest_graph::DType::{I8, I16, U8};
use fusenest_graph::op::{Activation, BinaryOp, Product};
use fusenest_graph::{Op, TensorType};
use fusenest_testing::{Sketch, integers};

use crate::{check, float32, quantized};

/// The rows reach from all alike to spread over the whole type.
fn check_rows(op: &Op, x: &TensorType, result: &TensorType) {
    let (least, most) = x.dtype.integer_range().unwrap();
    let zero = i64::from(x.zero_point());
    for (rows, len) in [(700, 2), (300, 19), (3, 9000)] {
        let element = |at: i64| {
            let spread = ((at / len).pow(2) * (most - least) / (rows * rows)).max(at / len % 4);
            (zero + (at * at * 31 + at * 17) % 65_521 % (2 * spread + 1) - spread).clamp(least, most)
        };
        let mut sketch = Sketch::new(0);
        let x =
            sketch.input(integers(x.with_shape([rows as usize, len as usize]), (0..rows * len).map(element)));
        sketch.apply(op.clone(), &[x], result);
        check(&sketch.finish(0.0));
    }
}

#[test]
fn softmax() {
    let op = Op::Softmax { beta: 1.0 };
    check_rows(&op, &quantized(I8, &[], 0.07, 5), &quantized(I8, &[], 1.0 / 256.0, -128));
    for scale in [3e-4, 9.0] {
        check_rows(&op, &quantized(I16, &[], scale, 0), &quantized(I16, &[], 1.0 / 32768.0, 0));
    }
}

#[test]
fn log_softmax() {
    check_rows(&Op::LogSoftmax, &quantized(I8, &[], 0.03, 5), &quantized(I8, &[], 1.0 / 16.0, 127));
    check_rows(&Op::LogSoftmax, &quantized(U8, &[], 0.4, 99), &quantized(U8, &[], 1.0 / 16.0, 255));
}

#[test]
fn l2_normalization() {
    check_rows(&Op::L2Normalize, &quantized(I8, &[], 0.1, -9), &quantized(I8, &[], 1.0 / 128.0, 0));
    check_rows(&Op::L2Normalize, &quantized(U8, &[], 0.1, 0), &quantized(U8, &[], 1.0 / 128.0, 128));
}

#[test]
fn attention_never_stores_all_of_its_scores() {
    let (heads, tokens, depth) = (2, 640, 8);
    for is_exact in [false, true] {
        let (mut sketch, ty) = (Sketch::new(1), float32(&[heads, tokens, depth]));
        let [queries, keys, values] = [(); 3].map(|()| sketch.any_input(ty.clone()));
        let product =
            |transpose_b| Op::BatchMatMul { transpose_a: false, transpose_b, product: Product::default() };
        let scores = sketch.apply(product(true), &[queries, keys], &ty);
        let weights = sketch.apply(Op::Softmax { beta: 0.1 }, &[scores], &ty);
        sketch.apply(product(false), &[weights, values], &ty);
        let case = if is_exact { sketch.finish_exact() } else { sketch.finish(1e-3) };
        let options = Options::default();
        case.check_options(&options).unwrap();
        let program = Model::from_module(case.module).unwrap().compile(&options).unwrap();
        let (arena, scores) = (program.report().arena_bytes, heads * tokens * tokens * size_of::<f32>());
        assert!(arena < scores / 4, "{arena} bytes beside {scores} of scores");
    }
}

#[test]
fn a_mask_in_pieces_does_not_have_the_keys_packed_for_each() {
    let (heads, queries, tokens, depth) = (3, 3, 1021, 64);
    let (mut sketch, ty) = (Sketch::new(2), float32(&[heads, queries, depth]));
    let [x, keys, values, mask] =
        [[heads, queries, depth], [heads, tokens, depth], [heads, depth, tokens], [1, 1, tokens]]
            .map(|shape| sketch.any_input(float32(&shape)));
    let product = Op::BatchMatMul { transpose_a: false, transpose_b: true, product: Product::default() };
    let masks =
        sketch.apply(Op::Concat { axis: 1, activation: Activation::None, rescale: false }, &[mask; 3], &ty);
    let scores = sketch.apply(product.clone(), &[x, keys], &ty);
    let scores = sketch.apply(
        Op::Binary(BinaryOp::Add { power_of_two: false }, Activation::None),
        &[scores, masks],
        &ty,
    );
    let weights = sketch.apply(Op::Softmax { beta: 0.1 }, &[scores], &ty);
    sketch.apply(product, &[weights, values], &ty);
    let case = sketch.finish_exact();
    check(&case);
    let program = Model::from_module(case.module).unwrap().compile(&Options::default()).unwrap();
    let (report, cache) = (program.report(), heads * tokens * depth * size_of::<f32>());
    let traffic: u64 = report.steps.iter().map(|step| step.bytes).sum();
    // Each of the two is read once.
    assert!(traffic < 3 * cache as u64, "{traffic} bytes move for two caches of {cache}");
}
