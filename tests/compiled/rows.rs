//! Normalizations in fixed point, over many sums.

use fusenest_graph::DType::{I8, I16, U8};
use fusenest_graph::{Op, TensorType};
use fusenest_testing::{Sketch, integers};

use crate::{check, quantized};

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
