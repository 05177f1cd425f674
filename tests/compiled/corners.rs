//! Odd nodes on which compiled code and the interpreter could part ways.

use fusenest::Options;
use fusenest_graph::op::{Activation, Padding, Product, Rounding, Window};
use fusenest_graph::{DType, Op};
use fusenest_testing::{Sketch, integers};

use crate::{check, float32, floats, quantized};

#[test]
fn wide_integers_are_padded_with_zero_whatever_their_zero_point() {
    let (mut sketch, ty) = (Sketch::new(0), quantized(DType::I32, &[2], 0.5, 9));
    let operands = [sketch.input(integers(ty.clone(), [4, 5])), sketch.parameter(&[1, 2], &[1, 1])];
    sketch.apply(Op::Pad, &operands, &ty);
    let case = sketch.finish(0.0);
    assert_eq!(case.outputs(&Options::default()).unwrap()[0].integers(), [0, 4, 5, 0]);
    check(&case);
}

#[test]
fn an_infinite_weight_does_not_meet_the_padding() {
    let mut sketch = Sketch::new(0);
    let x = sketch.input(floats(&[1, 1, 2, 1], &[1.0, 2.0]));
    let weights = sketch.constant(floats(&[1, 1, 3, 1], &[f32::INFINITY, 1.0, 1.0]));
    let window = Window { stride: [1, 1], dilation: [1, 1], padding: Padding::Same };
    let product =
        Product { activation: Activation::Relu6, rounding: Rounding::Double, asymmetric_inputs: false };
    sketch.apply(Op::Conv { window, product }, &[x, weights], &float32(&[]));
    let case = sketch.finish_exact();
    assert_eq!(case.outputs(&Options::default()).unwrap()[0].view::<f32>(), [3.0, 6.0]);
    check(&case);
}
