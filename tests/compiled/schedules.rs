//! The schedule level: what each target makes of the same layers, and that its mechanisms are really used.

use fusenest::{GraphBuilder, Model, Options, Output, Padding, Window};
use fusenest_compiler::{WeightStore, compile, loops};
use fusenest_graph::DType::{I8, I32, U8};
use fusenest_graph::op::{Activation, BinaryOp, Product, ReduceOp, UnaryOp};
use fusenest_graph::{DType, Op, Quantization, TensorType, ValueId};
use fusenest_kernel::{Caches, Core, Features, Level, Processor, Step, Target};
use fusenest_testing::{Case, Sketch, cramped, integers};

use crate::{check, float32, listing, plan, quantized, settings, specialized};

fn snapshot(name: &str, text: &str) {
    insta::with_settings!({ snapshot_path => "../../snapshots", prepend_module_to_snapshot => false, omit_expression => true }, {
        insta::assert_snapshot!(name, text);
    });
}

/// An int8 convolution with a RELU, whose `filter` has the shape that the operator takes.
fn convolve(sketch: &mut Sketch, x: ValueId, filter: [usize; 4], is_depthwise: bool) -> ValueId {
    let axis = if is_depthwise { 3 } else { 0 };
    let scales = (0..filter[axis]).map(|channel| (0.002 + 0.0001 * (channel % 32) as f32, 0));
    let ty = TensorType::new(I8, filter).with_quantization(Some(Quantization::per_channel(axis, scales)));
    let weights = integers(ty.clone(), (0..ty.elements() as i64).map(|i| i * 37 % 201 - 100));
    let bias = integers(TensorType::new(I32, [filter[axis]]), 0..filter[axis] as i64);
    let operands = [x, sketch.constant(weights), sketch.constant(bias)];
    let window = fusenest_graph::op::Window {
        stride: [1; 2],
        dilation: [1; 2],
        padding: fusenest_graph::op::Padding::Same,
    };
    let product = Product { activation: Activation::Relu, ..Product::default() };
    let op = if is_depthwise { Op::DepthwiseConv { window, product } } else { Op::Conv { window, product } };
    sketch.apply(op, &operands, &quantized(I8, &[], 0.1, -128))
}

/// Layers on an image of this shape.
fn layers(image: [usize; 4], filters: &[([usize; 4], bool)]) -> Case {
    let mut sketch = Sketch::new(1);
    let x = sketch.any_input(quantized(I8, &image, 0.05, 5));
    filters.iter().fold(x, |x, &(filter, is_depthwise)| convolve(&mut sketch, x, filter, is_depthwise));
    sketch.finish_exact()
}

/// `docs/architecture.md` follows this one through the levels.
#[test]
fn one_convolution_on_every_level() {
    let case = layers([1, 12, 12, 8], &[([32, 3, 3, 8], false)]);
    check(&case);
    let (module, vnni) = (specialized(&case), settings(Target::new(Level::AvxVnni.required()), 1));
    snapshot("convolution.loops", &format!("{module}\n{}", loops(&module, &vnni).unwrap()));
    for level in [Level::Avx2, Level::AvxVnni, Level::Avx512] {
        snapshot(&format!("convolution.{level}.schedule"), &listing(&case, Target::new(level.allowed()), 1));
    }
    let plan = compile(&module, &vnni, &WeightStore::default()).unwrap().plan;
    snapshot("convolution.avx-vnni.kernels", &plan.to_string());
}

#[test]
fn a_depthwise_layer_and_its_projection_share_bands_and_chunks() {
    let case = layers([1, 56, 56, 80], &[([1, 3, 3, 80], true), ([24, 1, 1, 80], false)]);
    let target = Target::new(Level::Avx512.allowed());
    let text = listing(&case, target, 2);
    assert_eq!(text, listing(&case, target, 7), "chunks must not depend on the thread count");
    snapshot("separable.avx512.schedule", &text);
}

#[test]
fn a_window_does_not_make_the_layer_before_it_again_in_each_band() {
    let case = layers([1, 32, 32, 16], &[([16, 3, 3, 16], false); 3]);
    let core = Core { caches: Caches { first: 48 << 10, second: 1 << 20 }, ..Core::TYPICAL };
    let text = listing(&case, Processor::new(Level::Avx2, Features::all(), core).target(), 1);
    let is_joint = |line: &str| line.starts_with("step") && line.matches("CONV").count() > 1;
    assert!(!text.lines().any(is_joint), "{text}");
}

#[test]
fn a_deep_convolution_on_matrix_registers() {
    let case = layers([1, 14, 14, 48], &[([40, 3, 3, 48], false)]);
    check(&case);
    snapshot("deep.amx.schedule", &listing(&case, Target::new(Level::Amx.allowed()), 1));
}

#[test]
fn cramped_targets_cut_blocks_bands_and_chunks() {
    let case = layers([1, 9, 11, 24], &[([40, 3, 3, 24], false)]);
    check(&case);
    let target = cramped(Target::new(Level::AvxVnni.required()));
    let plan = plan(&case, target, 3);
    assert!(plan.steps.iter().any(|step| matches!(step, Step::Kernels { tasks, .. } if tasks.len() > 3)));
    let text = listing(&case, target, 1);
    assert!(text.contains("for band <"), "{text}");
    // The sum's three runs are a block each, and all but the first start from sums in memory.
    assert_eq!(text.matches("for r0 < 1, r1 < 72").count() % 3, 0, "{text}");
    assert!(text.contains("for r0 < 1, r1 < 72"), "{text}");
}

#[test]
fn large_operands_are_walked_in_blocks_of_rows() {
    let mut sketch = Sketch::new(2);
    let operands = [sketch.any_input(float32(&[600, 128])), sketch.any_constant(float32(&[512, 128]))];
    sketch.apply(
        Op::FullyConnected { keep_dims: false, product: Product::default() },
        &operands,
        &float32(&[]),
    );
    let text = listing(&sketch.finish(0.0), Target::new(Level::Avx2.required()), 1);
    assert!(text.contains("tile i0 by 300, i1 by 16, i0 by 6;"), "{text}");
}

#[test]
fn winograds_method_is_for_targets_without_byte_products() {
    let case = layers([1, 12, 12, 16], &[([16, 3, 3, 16], false)]);
    let products = |level: Level| {
        let settings = settings(Target::new(level.allowed()), 1);
        let steps = compile(&specialized(&case), &settings, &WeightStore::default()).unwrap().steps;
        steps.iter().map(|step| step.products).sum::<u64>() / (12 * 12 * 16 * 16)
    };
    assert_eq!([Level::Avx2, Level::AvxVnni].map(products), [4, 9]);
}

#[test]
fn matrix_registers_take_deep_products_with_many_rows() {
    let instructions = |rows: usize, depth: usize, dtype: DType| {
        let mut sketch = Sketch::new(3);
        let ty = |shape: &[usize]| quantized(dtype, shape, 0.1, if dtype == U8 { 140 } else { 0 });
        let operands = [sketch.any_input(ty(&[rows, depth])), sketch.any_constant(ty(&[64, depth]))];
        sketch.apply(
            Op::FullyConnected { keep_dims: false, product: Product::default() },
            &operands,
            &ty(&[]),
        );
        let settings = settings(Target::new(Level::Amx.allowed()), 1);
        let steps =
            compile(&specialized(&sketch.finish_exact()), &settings, &WeightStore::default()).unwrap().steps;
        Vec::from_iter(steps.into_iter().flat_map(|step| step.instructions))
    };
    assert_eq!(instructions(64, 256, I8), ["tdpbssd"]);
    assert_eq!(instructions(64, 256, U8), ["tdpbusd"]);
    assert_eq!(instructions(1, 256, I8), ["vpdpbusd"]);
    assert_eq!(instructions(64, 16, I8), ["vpdpbusd"]);
}

#[test]
fn another_shape_packs_nothing_again() {
    for level in [Level::Avx2, Level::Avx512, Level::Amx, Level::Dot] {
        let mut sketch = Sketch::new(4);
        let x = sketch.any_input(quantized(I8, &[1, 1, 1, 160], 0.05, 5));
        let y = convolve(&mut sketch, x, [128, 1, 1, 160], false);
        let operands = [y, sketch.any_constant(quantized(I8, &[200, 128], 0.01, 0))];
        let dense = Op::FullyConnected { keep_dims: false, product: Product::default() };
        sketch.apply(dense, &operands, &quantized(I8, &[], 1.0, 0));
        let (case, store) = (sketch.finish_exact(), WeightStore::default());

        let packed = [1, 3, 40].map(|side| {
            let mut module = case.module.clone();
            let input = module.graphs[0].inputs()[0];
            module.graphs[0][input].ty.shape = vec![1, side, side, 160];
            let module =
                fusenest_prepare::specialize(&module, &fusenest_prepare::Settings::default()).unwrap();
            let plan = compile(&module, &settings(Target::new(level.allowed()), 2), &store).unwrap().plan;
            Vec::from_iter(plan.shared.iter().map(|panels| panels.as_ptr()))
        });
        assert_eq!(packed[0].len(), 2);
        assert!(packed.iter().all(|each| *each == packed[0]), "{level}");
    }
}

#[test]
fn a_step_on_one_thread_says_why() {
    let mut graph = GraphBuilder::new();
    let x = graph.input("x", float32(&[1, 4, 4, 4]));
    let weights = graph.constant(float32(&[4, 1, 1, 4]), &[0.5f32; 16]).unwrap();
    let y = graph.conv(x, weights, None, Window::new(Padding::Same), Output::default()).unwrap();
    graph.output("y", y).unwrap();
    let program = Model::from_graph(graph)
        .unwrap()
        .compile(&Options::default().emulate(Target::BASELINE).threads(2))
        .unwrap();
    let text = program.listing(fusenest::Stage::Schedule).unwrap();
    assert!(text.contains("one thread, since it is too small to share"), "{text}");
}

#[test]
fn a_layer_keeps_its_threads_ahead_of_a_reduction_that_has_none() {
    let mut sketch = Sketch::new(5);
    let x = sketch.any_input(quantized(I8, &[1, 48, 48, 96], 0.05, 5));
    let y = convolve(&mut sketch, x, [1, 1, 1, 96], false);
    let axes = sketch.parameter(&[2], &[1, 2]);
    sketch.apply(
        Op::Reduce { op: ReduceOp::Max, keep_dims: false },
        &[y, axes],
        &quantized(I8, &[], 0.1, -128),
    );
    let text = listing(&sketch.finish_exact(), Target::new(Level::Avx2.required()), 2);
    assert!(text.contains("step, threads write stretches"), "{text}");
}

#[test]
fn a_row_that_waits_for_its_weights_is_shared() {
    let text = |inputs: usize| {
        let mut sketch = Sketch::new(1);
        let operands =
            [sketch.any_input(float32(&[1, inputs])), sketch.any_constant(float32(&[512, inputs]))];
        let dense = Op::FullyConnected { keep_dims: false, product: Product::default() };
        sketch.apply(dense, &operands, &float32(&[]));
        listing(&sketch.finish(1e-3), Target::new(Level::Avx512.allowed()), 2)
    };
    assert!(text(128).contains("threads write stretches") && text(32).contains("too small to share"));
}

#[test]
fn layers_that_differ_only_in_their_weights_share_a_nest() {
    let nests = |count: usize| {
        let mut sketch = Sketch::new(1);
        let ty = quantized(I8, &[24, 32], 0.1, -128);
        let channels =
            Quantization::per_channel(0, (0..32).map(|channel| (0.002 + 0.0001 * channel as f32, 0)));
        (0..count).fold(sketch.any_input(ty.clone()), |x, _| {
            let weights =
                sketch.any_constant(TensorType::new(I8, [32, 32]).with_quantization(Some(channels.clone())));
            sketch.apply(
                Op::FullyConnected { keep_dims: false, product: Product::default() },
                &[x, weights],
                &ty,
            )
        });
        let case = sketch.finish_exact();
        check(&case);
        listing(&case, Target::new(Level::Avx2.required()), 1).matches("contract(").count()
    };
    assert_eq!(nests(8), nests(3));
}

#[test]
fn a_long_chain_takes_many_vectors_at_a_time_but_few_short_rows() {
    let mut sketch = Sketch::new(1);
    let x = sketch.any_input(float32(&[2048, 29]));
    let by_row = sketch.any_input(float32(&[2048, 1]));
    let x = sketch.apply(Op::Binary(BinaryOp::Mul, Activation::None), &[x, by_row], &float32(&[]));
    sketch.apply(Op::Unary(UnaryOp::Tanh), &[x], &float32(&[]));
    let case = sketch.finish(1e-5);
    check(&case);
    let text = listing(&case, Target::new(Level::Avx512.required()), 1);
    assert!(text.contains("tile i0 by 8, i1 by 29") && text.contains("128 points at a time"), "{text}");
}
