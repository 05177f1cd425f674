//! What keeps the arena and the constants small. Each case is also run.

use fusenest::CSource;
use fusenest_graph::op::{Activation, BinaryOp, Padding, Product, ReduceOp, UnaryOp, Window};
use fusenest_graph::{DType, Op, TensorType, ValueId};
use fusenest_testing::c_source::check_c;
use fusenest_testing::{Sketch, integers};

const SIDE: usize = 32;
const PIXELS: usize = SIDE * SIDE;
const ADD: Op = Op::Binary(BinaryOp::Add { power_of_two: false }, Activation::None);

fn int8(shape: &[usize]) -> TensorType {
    TensorType::new(DType::I8, shape).quantized(1.0, -3)
}

fn image(sketch: &mut Sketch, channels: usize) -> ValueId {
    sketch.any_input(int8(&[1, SIDE, SIDE, channels]))
}

fn convolution(sketch: &mut Sketch, x: ValueId, taps: usize, [inputs, outputs]: [usize; 2]) -> ValueId {
    let scale = 0.01 / ((taps * taps * inputs) as f32).sqrt();
    let weights =
        sketch.any_constant(TensorType::new(DType::I8, [outputs, taps, taps, inputs]).quantized(scale, 0));
    let window = Window { stride: [1; 2], dilation: [1; 2], padding: Padding::Same };
    sketch.apply(Op::Conv { window, product: Product::default() }, &[x, weights], &int8(&[]))
}

fn built(sketch: Sketch) -> CSource {
    let case = sketch.finish(0.0);
    let source = case.to_c("net").unwrap().unwrap();
    check_c(&[(0, case)]).unwrap_or_else(|problem| panic!("{problem}"));
    source
}

#[track_caller]
fn assert_arena(sketch: Sketch, most: usize) {
    let source = built(sketch);
    assert!(source.arena_bytes <= most, "{source:?} should need at most {most} bytes");
}

/// The bytes in the ring of a padded 3×3 window.
fn ring(channels: usize) -> usize {
    3 * (SIDE + 2) * channels
}

#[test]
fn a_chain_of_windows_keeps_only_rows() {
    let mut sketch = Sketch::new(1);
    let x = image(&mut sketch, 1);
    [[1, 16], [16, 16], [16, 1]].into_iter().fold(x, |x, channels| convolution(&mut sketch, x, 3, channels));
    // The output takes the input's place.
    assert_arena(sketch, PIXELS + ring(1) + 2 * ring(16) + 8);
}

#[test]
fn a_residual_is_read_from_the_ring_of_its_window() {
    let mut sketch = Sketch::new(2);
    let x = image(&mut sketch, 1);
    let wide = convolution(&mut sketch, x, 1, [1, 16]);
    let branch = convolution(&mut sketch, wide, 3, [16, 16]);
    let sum = sketch.apply(ADD, &[wide, branch], &int8(&[]));
    convolution(&mut sketch, sum, 1, [16, 1]);
    assert_arena(sketch, PIXELS + ring(16) + SIDE * 16 + 8);
}

#[test]
fn a_mean_takes_rows_as_they_arrive() {
    let mut sketch = Sketch::new(3);
    let x = image(&mut sketch, 1);
    let (wide, axes) = (convolution(&mut sketch, x, 1, [1, 16]), sketch.parameter(&[2], &[1, 2]));
    sketch.apply(Op::Reduce { op: ReduceOp::Mean, keep_dims: false }, &[wide, axes], &int8(&[]));
    assert_arena(sketch, PIXELS + SIDE * 16 + 16 * 4);
}

#[test]
fn so_does_a_fully_connected_layer() {
    let mut sketch = Sketch::new(4);
    let x = image(&mut sketch, 1);
    let wide = convolution(&mut sketch, x, 1, [1, 8]);
    let weights = sketch.any_constant(TensorType::new(DType::I8, [4, PIXELS * 8]).quantized(1e-4, 0));
    sketch.apply(
        Op::FullyConnected { keep_dims: false, product: Product::default() },
        &[wide, weights],
        &int8(&[]),
    );
    assert_arena(sketch, PIXELS + SIDE * 8 + 4 * 4);
}

#[test]
fn an_elementwise_step_works_in_place() {
    let mut sketch = Sketch::new(5);
    let operands = [0, 1].map(|_| sketch.any_input(int8(&[1000])));
    sketch.apply(ADD, &operands, &int8(&[]));
    assert_arena(sketch, 2000);
}

#[test]
fn producers_write_into_their_concatenation() {
    let mut sketch = Sketch::new(6);
    let x = image(&mut sketch, 1);
    let halves = [0, 1].map(|_| convolution(&mut sketch, x, 1, [1, 8]));
    sketch.apply(Op::Concat { axis: 3, activation: Activation::None, rescale: false }, &halves, &int8(&[]));
    // Only the input's last row is still needed when the output is almost whole.
    assert_arena(sketch, PIXELS * 16 + SIDE);
}

#[test]
fn tables_over_16_bits_are_small_and_exact() {
    for (op, scale) in
        [(UnaryOp::Tanh, 1.0 / 4096.0), (UnaryOp::Logistic, 1.0 / 4096.0), (UnaryOp::Logistic, 0.001)]
    {
        let int16 = |scale: f32| TensorType::new(DType::I16, [1 << 16]).quantized(scale, 0);
        let mut sketch = Sketch::new(7);
        let x = sketch.input(integers(int16(scale), -(1 << 15)..1 << 15));
        sketch.apply(Op::Unary(op), &[x], &int16(1.0 / 32768.0));
        let source = built(sketch);
        assert!(source.weight_bytes <= 34 << 10, "{op:?}: {source:?}");
    }
}
