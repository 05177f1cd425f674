//! The order of float sums, where it shows.

use fusenest::{Backend, DType, GraphBuilder, Model, Options, Output, Padding, Window};
use fusenest_graph::Op;
use fusenest_graph::op::{self, Activation, Product, ReduceOp};
use fusenest_testing::Sketch;

use crate::{check, float32, floats};

fn noise(count: usize) -> Vec<f32> {
    (0..count).map(|i| (i * i % 1009) as f32 / 331.0 - 1.4).collect()
}

/// The first output, as floats.
fn run(model: &Model, options: Options) -> Vec<f32> {
    let mut instance = model.compile(&options).unwrap().instantiate().unwrap();
    let input = instance.input_mut::<f32>(0).unwrap();
    input.copy_from_slice(&noise(input.len()));
    instance.run().unwrap();
    instance.dequantize_output(0).unwrap()
}

#[test]
fn sums_do_not_depend_on_how_rows_are_shared() {
    let mut graph = GraphBuilder::new();
    let x = graph.input("x", float32(&[18, 30_000]));
    let means = graph.mean(x, &[1], false).unwrap();
    graph.output("means", means).unwrap();
    let model = Model::from_graph(graph).unwrap();
    let [one, three] =
        [1, 3].map(|threads| run(&model, Options::default().backend(Backend::Jit).threads(threads)));
    assert_eq!(one, three);
}

#[test]
fn taps_that_decide_integers_keep_their_order_in_a_transposed_image() {
    let mut graph = GraphBuilder::new();
    let x = graph.input("x", float32(&[1, 24, 24, 16]));
    let turned = graph.transpose(x, &[0, 2, 1, 3]).unwrap();
    let weights = graph.constant(float32(&[1, 3, 3, 16]), &noise(144)).unwrap();
    let sums =
        graph.depthwise_conv(turned, weights, None, Window::new(Padding::Valid), Output::default()).unwrap();
    let fine = graph.quantize(sums, DType::I16, 3e-4, 0).unwrap();
    graph.output("fine", fine).unwrap();
    let model = Model::from_graph(graph).unwrap();
    let [compiled, reference] =
        [Backend::Jit, Backend::Interpreter].map(|backend| run(&model, Options::default().backend(backend)));
    assert!(compiled == reference);
}

#[test]
fn a_phase_adds_up_as_in_the_reference() {
    let mut sketch = Sketch::new(0);
    let operands = [sketch.input(floats(&[5000], &[0.1728; 5000])), sketch.parameter(&[], &[0])];
    sketch.apply(Op::CumSum { exclusive: false, reverse: false }, &operands, &float32(&[]));
    check(&sketch.finish(0.0));
}

#[test]
fn a_product_that_stays_finite_in_order_does_so() {
    let mut sketch = Sketch::new(0);
    let factors = [2f32.powi(100), 2f32.powi(-100)].repeat(64);
    let operands = [sketch.input(floats(&[128], &factors)), sketch.parameter(&[1], &[0])];
    sketch.apply(Op::Reduce { op: ReduceOp::Product, keep_dims: false }, &operands, &float32(&[]));
    check(&sketch.finish(0.0));
}

#[test]
fn a_float_convolution_depends_only_on_the_pixels_in_its_window() {
    let shape = [1, 16, 16, 16];
    for outlier in [f32::INFINITY, 1e20] {
        let (mut sketch, mut pixels) = (Sketch::new(0), [1.0; 4096]);
        pixels[(7 * 16 + 7) * 16] = outlier;
        let weights = floats(&[16, 3, 3, 16], &[1.0 / 64.0; 16 * 144]);
        let operands = [sketch.input(floats(&shape, &pixels)), sketch.constant(weights)];
        let window = op::Window { stride: [1, 1], dilation: [1, 1], padding: Padding::Same };
        let product = Product { activation: Activation::Relu6, ..Product::default() };
        sketch.apply(Op::Conv { window, product }, &operands, &float32(&[]));
        check(&sketch.finish(0.0));
    }
}
