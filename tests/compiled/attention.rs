//! Attention: its bands and its masks.

use fusenest::Options;
use fusenest_graph::DType::I8;
use fusenest_graph::op::{Activation, BinaryOp, Product, UnaryOp};
use fusenest_graph::{Op, Tensor, TensorType};
use fusenest_kernel::{Level, Target};
use fusenest_testing::{Case, Sketch};

use crate::{check, float32, floats, listing, plan, quantized, reports};

const DEPTH: usize = 64;

#[test]
fn attention_never_stores_all_of_its_scores() {
    let (heads, tokens, depth) = (2, 640, 8);
    for (is_exact, joins_heads) in [(false, false), (true, false), (false, true), (true, true)] {
        let (mut sketch, ty) = (Sketch::new(1), float32(&[heads, tokens, depth]));
        let [queries, keys, values] = [(); 3].map(|()| sketch.any_input(ty.clone()));
        let product =
            |transpose_b| Op::BatchMatMul { transpose_a: false, transpose_b, product: Product::default() };
        let scores = sketch.apply(product(true), &[queries, keys], &ty);
        let weights = sketch.apply(Op::Softmax { beta: 0.1 }, &[scores], &ty);
        let attended = sketch.apply(product(false), &[weights, values], &ty);
        if joins_heads {
            let permutation = sketch.parameter(&[3], &[1, 0, 2]);
            sketch.apply(Op::Transpose, &[attended, permutation], &ty);
        }
        let case = if is_exact { sketch.finish_exact() } else { sketch.finish(1e-3) };
        case.check_options(&Options::default()).unwrap();
        let scores = heads * tokens * tokens * size_of::<f32>();
        for arena in reports(&case).iter().map(|report| report.arena_bytes) {
            assert!(arena < scores / 4, "{arena} bytes beside {scores} of scores");
        }
    }
}

/// Attention whose values are computed in its own loops, and whose heads are joined.
fn long_attention([ty, fraction]: &[TensorType; 2], heads: usize, tokens: usize, is_projected: bool) -> Case {
    let (mut sketch, operand) = (Sketch::new(1), ty.with_shape([heads, tokens, DEPTH]));
    let [queries, keys, values] = [(); 3].map(|()| sketch.input(Tensor::zeroed(operand.clone()).unwrap()));
    let product =
        |transpose_b| Op::BatchMatMul { transpose_a: false, transpose_b, product: Product::default() };
    let values = sketch.apply(Op::Unary(UnaryOp::Relu), &[values], ty);
    let scores = sketch.apply(product(true), &[queries, keys], ty);
    let weights = sketch.apply(Op::Softmax { beta: 0.1 }, &[scores], fraction);
    let operands = [sketch.apply(product(false), &[weights, values], ty), sketch.parameter(&[3], &[1, 0, 2])];
    let joined = sketch.apply(Op::Transpose, &operands, ty);
    if is_projected {
        let weights = sketch.any_constant(ty.with_shape([8, heads * DEPTH]));
        sketch.apply(
            Op::FullyConnected { keep_dims: false, product: Product::default() },
            &[joined, weights],
            ty,
        );
    }
    sketch.finish(0.0)
}

#[test]
fn the_arena_of_attention_grows_linearly() {
    let floats = [float32(&[]), float32(&[])];
    let bytes =
        [(0.1, 3), (1.0 / 256.0, -128)].map(|(scale, zero_point)| quantized(I8, &[], scale, zero_point));
    for (heads, tokens, threads, is_projected) in [(1, 4099, 4, false), (3, 2003, 1, true)] {
        let [plain, int8] = [&floats, &bytes].map(|types| long_attention(types, heads, tokens, is_projected));
        for (case, level) in [
            (plain.clone().reproducible(), Level::Avx512),
            (plain.clone().exact(), Level::Avx512),
            (plain, Level::Avx2),
            (int8.clone(), Level::Avx2),
            (int8, Level::Avx512),
        ] {
            let target = Target::new(level.allowed());
            let plan = plan(&case, target, threads);
            // The keys and the values in a few forms, and a few dozen rows of scores.
            let most = size_of::<f32>() * tokens * (4 * heads * DEPTH + 200);
            assert!(plan.arena_bytes + plan.scratch_bytes < most, "{}", listing(&case, target, threads));
        }
    }
}

#[test]
fn short_attention_keeps_its_scores_in_the_cache() {
    let (heads, tokens, floats) = (12, 128, [float32(&[]), float32(&[])]);
    let case = long_attention(&floats, heads, tokens, false).reproducible();
    let target = Target::new(Level::Avx512.allowed());
    let scores = heads * tokens * tokens * size_of::<f32>();
    let whole = format!(": temporary, {scores} bytes");
    let text = listing(&case, target, 1);
    for buffer in text.lines().filter_map(|line| line.strip_suffix(&whole)) {
        assert!(text.contains(&format!("{buffer} in bands")), "{text}");
    }
    assert!(text.contains(&whole));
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
    let cache = heads * tokens * depth * size_of::<f32>();
    for report in reports(&case) {
        let traffic: u64 = report.steps.iter().map(|step| step.bytes).sum();
        // Each of the two is read once.
        assert!(traffic < 3 * cache as u64, "{traffic} bytes move for two caches of {cache}");
    }
}

/// `softmax(scores) · values`, whose bits count.
#[derive(Clone, Copy)]
struct Weighing {
    queries: usize,
    keys: usize,
    depth: usize,
    /// Whether the values lie with their keys side by side.
    is_transposed: bool,
}

impl Weighing {
    /// `score` takes a query and a key, and `value` a key and a column.
    fn case(self, score: impl Fn(usize, usize) -> f32, value: impl Fn(usize, usize) -> f32) -> Case {
        let Self { queries, keys, depth, is_transposed } = self;
        let matrix = |rows: usize, columns: usize, element: &dyn Fn(usize, usize) -> f32| {
            floats(
                &[rows, columns],
                &Vec::from_iter((0..rows * columns).map(|i| element(i / columns, i % columns))),
            )
        };
        let mut sketch = Sketch::new(0);
        let scores = sketch.input(matrix(queries, keys, &score));
        let values = sketch.input(match is_transposed {
            true => matrix(depth, keys, &|column, key| value(key, column)),
            false => matrix(keys, depth, &value),
        });
        let weights = sketch.apply(Op::Softmax { beta: 1.0 }, &[scores], &float32(&[]));
        let product =
            Op::BatchMatMul { transpose_a: false, transpose_b: is_transposed, product: Product::default() };
        sketch.apply(product, &[weights, values], &float32(&[]));
        sketch.finish_exact()
    }
}

/// Some number between −2 and 2, and not zero.
fn noise(i: usize, j: usize) -> f32 {
    ((i * 37 + j * 101) % 64) as f32 / 16.0 - 1.97
}

#[test]
fn random_masks_and_magnitudes() {
    // Large values with few queries are read in place.
    check(&Weighing { queries: 3, keys: 4096, depth: 16, is_transposed: true }.case(noise, noise));
    for seed in 0..std::env::var("FUSENEST_CASES").map_or(12, |cases| cases.parse().unwrap()) {
        let mut rng = fastrand::Rng::with_seed(seed);
        let (queries, keys, depth) = (rng.usize(1..20), rng.usize(128..300), rng.usize(1..70));
        let masks = Vec::from_iter((0..keys.div_ceil(40)).map(|_| -rng.f32().sqrt() * 110.0));
        let scales = Vec::from_iter(masks.iter().map(|_| 2f32.powi(rng.i32(-50..50))));
        let score = |query, key| noise(query, key) + if key < 20 { 0.0 } else { masks[key / 40] };
        let weighing = Weighing { queries, keys, depth, is_transposed: rng.bool() };
        check(&weighing.case(score, |key, column| noise(key, column) * scales[key / 40]));
    }
}
