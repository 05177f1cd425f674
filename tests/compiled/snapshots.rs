//! What small graphs become, for a fixed target. Each shows one kind of fusion.

use fusenest_compiler::{Settings, WeightStore, compile, loops, schedule};
use fusenest_graph::DType::{I8, I32};
use fusenest_graph::op::{Activation, BinaryOp, Padding, Product, UnaryOp, Window};
use fusenest_graph::{Limits, Op, TensorType};
use fusenest_kernel::{Core, Features, Level, Processor, Target};
use fusenest_testing::Sketch;

use crate::{check, float32, quantized, specialized};

const MUL: Op = Op::Binary(BinaryOp::Mul, Activation::None);

fn concat(axis: i32) -> Op {
    Op::Concat { axis, activation: Activation::None, rescale: false }
}

fn snapshot(name: &str, sketch: Sketch) {
    let case = sketch.finish(1e-5);
    check(&case);
    let module = specialized(&case);
    let settings = Settings { target: Target::BASELINE, threads: 1, limits: Limits::default() };
    let plan = compile(&module, &settings, &WeightStore::default()).unwrap().plan;
    let mut stages = vec![
        ("loops", format!("{module}\n{}", loops(&module, &settings).unwrap())),
        ("schedule", schedule(&module, &settings).unwrap()),
        ("kernels", plan.to_string()),
    ];
    let machine =
        fusenest_codegen::Machine::new(Processor::new(Level::Portable, Features::empty(), Core::TYPICAL));
    stages.push((
        "clif",
        Vec::from_iter(plan.kernels.iter().map(|kernel| machine.clif(kernel).unwrap())).join("\n"),
    ));
    insta::with_settings!({ snapshot_path => "../../snapshots", prepend_module_to_snapshot => false, omit_expression => true }, {
        for (stage, text) in stages {
            insta::assert_snapshot!(format!("{name}.{stage}"), text);
        }
    });
}

#[test]
fn stack_of_muls() {
    let (mut g, ty) = (Sketch::new(0), float32(&[64]));
    let [a, b, c] = [(); 3].map(|()| g.any_input(ty.clone()));
    let products = [[a, b], [b, c]].map(|operands| g.apply(MUL, &operands, &ty));
    g.apply(Op::Stack { axis: 1 }, &products, &ty);
    snapshot("stack_of_muls", g);
}

#[test]
fn concat_then_mul() {
    let (mut g, ty) = (Sketch::new(0), quantized(I8, &[], 0.05, 3));
    let [a, b, c] = [64, 64, 128].map(|size| g.any_input(ty.with_shape([size])));
    let joined = g.apply(concat(0), &[a, b], &ty);
    g.apply(MUL, &[joined, c], &quantized(I8, &[], 0.11, -5));
    snapshot("concat_then_mul", g);
}

#[test]
fn transposed_views() {
    let (mut g, ty) = (Sketch::new(0), TensorType::new(I32, [6, 40]));
    let (x, shape, order) =
        (g.any_input(ty.clone()), g.parameter(&[3], &[6, 10, 4]), g.parameter(&[3], &[1, 0, 2]));
    let (begin, size) = (g.parameter(&[3], &[2, 0, 0]), g.parameter(&[3], &[8, -1, -1]));
    let reshaped = g.apply(Op::Reshape, &[x, shape], &ty);
    let transposed = g.apply(Op::Transpose, &[reshaped, order], &ty);
    g.apply(Op::Slice, &[transposed, begin, size], &ty);
    snapshot("transposed_views", g);
}

#[test]
fn table_chain() {
    let (mut g, ty) = (Sketch::new(0), quantized(I8, &[64], 0.05, 3));
    let x = g.any_input(ty.clone());
    let real = g.apply(Op::Dequantize, &[x], &float32(&[]));
    let gate = g.apply(Op::Unary(UnaryOp::Logistic), &[real], &float32(&[]));
    let swish = g.apply(MUL, &[real, gate], &float32(&[]));
    g.apply(Op::Quantize, &[swish], &ty);
    snapshot("table_chain", g);
}

#[test]
fn padded_residual_conv_into_a_concat() {
    let (mut g, ty) = (Sketch::new(0), float32(&[1, 2, 1, 4]));
    let (x, paddings) = (g.any_input(ty.clone()), g.parameter(&[4, 2], &[0, 0, 1, 0, 0, 0, 0, 0]));
    let (padded, weights) = (g.apply(Op::Pad, &[x, paddings], &ty), g.any_constant(float32(&[4, 2, 1, 4])));
    let window = Window { stride: [1; 2], dilation: [1; 2], padding: Padding::Valid };
    let product = Product { activation: Activation::Relu, ..Product::default() };
    let conv = g.apply(Op::Conv { window, product }, &[padded, weights], &ty);
    let sum = g.apply(Op::Binary(BinaryOp::Add { power_of_two: false }, Activation::None), &[conv, x], &ty);
    g.apply(concat(3), &[x, sum], &ty);
    snapshot("padded_residual_conv_into_a_concat", g);
}
