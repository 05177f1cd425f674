//! Weights that stay narrow in memory: those of 4 and 2 bits, and integers that stand for floats.

use fusenest_graph::DType::{F16, I8, I32, U8};
use fusenest_graph::op::{Activation, Padding, Product, Window};
use fusenest_graph::{Op, Packed, Quantization, Tensor, TensorType, ValueId};
use fusenest_kernel::{Level, Target};
use fusenest_testing::{Case, Sketch, integers, typical_targets};

use crate::{check, float32, listing, quantized, reports};

const CHANNELS: usize = 275;
const DEPTH: usize = 256;

fn packed(ty: TensorType, bits: u32) -> Tensor {
    let count = ty.elements().div_ceil(8 / bits as usize);
    let bytes = integers(TensorType::new(U8, [count]), (0..count as i64).map(|i| (i * i / 7 + i) % 256));
    let is_signed = ty.dtype == I8;
    Tensor::from_packed(ty, Packed::new(bytes, bits, is_signed)).unwrap()
}

/// Checks what `layer` makes of narrow weights, and that no target's program holds a byte for each.
#[track_caller]
fn expect_narrow(ty: &TensorType, layer: impl Fn(&mut Sketch, ValueId) -> ValueId) -> [Case; 2] {
    [4, 2].map(|bits: u32| {
        let mut sketch = Sketch::new(bits.into());
        let weights = sketch.constant(packed(ty.clone(), bits));
        layer(&mut sketch, weights);
        let case = sketch.finish_exact();
        let checked = case.check_reports(|_, report| match report.packed_weight_bytes {
            bytes if bytes < ty.elements() * (bits as usize + 2) / 8 => Ok(()),
            bytes => Err(format!("{bits} bits take {bytes} bytes")),
        });
        assert_eq!(checked, Ok(()));
        case
    })
}

/// Whether the schedule says this is as `expected` on every target.
#[track_caller]
fn expect_said(cases: &[Case], words: &str, expected: bool) {
    for (case, setup) in
        cases.iter().flat_map(|case| typical_targets().into_iter().map(move |setup| (case, setup)))
    {
        let text = listing(case, setup.target, 1);
        assert_eq!(text.contains(words), expected, "{}:\n{text}", setup.name);
    }
}

fn blockwise(sketch: &mut Sketch, weights: ValueId, [rows, channels, depth, block]: [usize; 4]) -> ValueId {
    let x = sketch.any_input(float32(&[rows, depth]));
    let scales = sketch.any_constant(TensorType::new(F16, [channels, depth / block]));
    let op = Op::BlockwiseFullyConnected { keep_dims: false, activation: Activation::None };
    sketch.apply(op, &[x, weights, scales], &float32(&[]))
}

fn dequantized(sketch: &mut Sketch, weights: ValueId, shape: [usize; 2]) -> ValueId {
    let x = sketch.any_input(float32(&shape));
    let weights = sketch.apply(Op::Dequantize, &[weights], &float32(&[]));
    let dense = Op::FullyConnected { keep_dims: false, product: Product::default() };
    sketch.apply(dense, &[x, weights], &float32(&[]))
}

#[test]
fn fields_are_unpacked_from_the_lowest_bits_up() {
    let bytes = || integers(TensorType::new(U8, [2]), [0xe3, 0x08]);
    let unpack = |dtype, bits, count: usize| {
        let packed = Packed::new(bytes(), bits, dtype == I8);
        Tensor::from_packed(TensorType::new(dtype, [count]), packed).unwrap().integers()
    };
    assert_eq!(unpack(I8, 4, 3), [3, -2, -8]);
    assert_eq!(unpack(U8, 4, 3), [3, 14, 8]);
    assert_eq!(unpack(I8, 2, 6), [-1, 0, -2, -1, 0, -2]);
}

#[test]
fn dense_layers() {
    let dense = Op::FullyConnected {
        keep_dims: false,
        product: Product { asymmetric_inputs: true, ..Product::default() },
    };
    let cases = [(1, DEPTH), (5, DEPTH - 1), (37, DEPTH), (37, DEPTH - 3)];
    for (rows, depth) in cases {
        let data = if rows == 1 { float32(&[rows, depth]) } else { quantized(I8, &[rows, depth], 0.1, 3) };
        let cases = expect_narrow(&quantized(I8, &[CHANNELS, depth], 0.01, 0), |sketch, weights| {
            let x = sketch.any_input(data.clone());
            sketch.apply(dense.clone(), &[x, weights], &data)
        });
        if rows != 5 {
            expect_said(&cases, "unpacking", rows == 1);
        }
    }
}

#[test]
fn convolutions() {
    let window = Window { stride: [1; 2], dilation: [1; 2], padding: Padding::Same };
    for side in [2, 7] {
        expect_narrow(&quantized(I8, &[96, 3, 3, 41], 0.01, 0), |sketch, weights| {
            let data = quantized(I8, &[1, side, side, 41], 0.1, -7);
            let x = sketch.any_input(data.clone());
            sketch.apply(Op::Conv { window, product: Product::default() }, &[x, weights], &data)
        });
    }
}

#[test]
fn blockwise_layers() {
    for (rows, block) in [(1, 32), (20, 32), (35, 128), (3, DEPTH)] {
        let cases = expect_narrow(&TensorType::new(I8, [CHANNELS, DEPTH]), |sketch, weights| {
            blockwise(sketch, weights, [rows, CHANNELS, DEPTH, block])
        });
        expect_said(&cases, "unpacking", true);
        assert!(listing(&cases[0], Target::new(Level::Avx2.required()), 1).contains("f16::from_bits"));
    }
}

#[test]
fn blocks_of_any_size() {
    for sizes @ [_, channels, depth, _] in
        [[2, 1, 12, 6], [1, 1, 5, 1], [3, 19, 21, 7], [2, CHANNELS, 130, 10]]
    {
        let ty = TensorType::new(I8, [channels, depth]);
        for is_packed in [false, true] {
            let mut sketch = Sketch::new(1);
            let weights = if is_packed { packed(ty.clone(), 4) } else { sketch.random(&ty) };
            let weights = sketch.constant(weights);
            blockwise(&mut sketch, weights, sizes);
            check(&sketch.finish_exact());
        }
    }
}

#[test]
fn weights_of_a_float_layer() {
    for rows in [1, 9, 70] {
        let ty = quantized(I8, &[CHANNELS, DEPTH], 0.01, 0);
        let cases = expect_narrow(&ty, |sketch, weights| dequantized(sketch, weights, [rows, DEPTH]));
        expect_said(&cases, "unpacking", rows < 70);
    }
}

#[test]
fn a_few_rows_never_store_their_weights_as_floats() {
    let by_row = |dtype, [channels, depth]: [usize; 2], zero: fn(i32) -> i32| {
        let each = (0..channels as i32).map(|channel| (0.01 + 0.001 * channel as f32, zero(channel)));
        TensorType::new(dtype, [channels, depth]).with_quantization(Some(Quantization::per_channel(0, each)))
    };
    let types = [
        by_row(I8, [CHANNELS, DEPTH - 1], |_| 0),
        by_row(I8, [CHANNELS, DEPTH], |channel| channel % 7 - 3),
        by_row(I8, [5, 14_001], |_| 9),
        quantized(U8, &[CHANNELS, DEPTH], 0.02, 128),
        quantized(U8, &[1, 66_000], 0.02, 100),
    ];
    for (index, ty) in types.iter().enumerate() {
        for is_exact in [false, true] {
            let mut sketch = Sketch::new(1);
            let weights = sketch.any_constant(ty.clone());
            dequantized(&mut sketch, weights, [[8, 1, 2][index % 3], ty.shape[1]]);
            let case =
                if is_exact { sketch.finish_exact() } else { sketch.finish(2e-5 * ty.shape[1] as f32) };
            assert!(
                reports(&case).iter().all(|report| report.arena_bytes < ty.elements() || ty.shape[0] < 8)
            );
            expect_said(&[case], "* (f32(", true);
        }
    }
}

#[test]
fn tables() {
    for dtype in [I8, U8] {
        let ty = TensorType::new(dtype, [CHANNELS, 3, 20]);
        expect_narrow(&ty, |sketch, table| {
            let rows = sketch.input(integers(TensorType::new(I32, [3]), [274, 0, 101]));
            sketch.apply(Op::Gather { axis: 0, batch_dims: 0 }, &[table, rows], &ty)
        });
    }
}

#[test]
fn data_and_weights_in_blocks() {
    for (rows, bits, weight_zero) in [(1, 4, 8), (7, 4, 8), (37, 2, 2), (3, 4, 0)] {
        let mut sketch = Sketch::new(0);
        let weights = sketch.constant(packed(TensorType::new(U8, [CHANNELS, DEPTH]), bits));
        let [x, own] =
            [TensorType::new(I8, [rows, DEPTH]), float32(&[rows, 8])].map(|ty| sketch.any_input(ty));
        let scales = sketch.any_constant(float32(&[8, CHANNELS]));
        sketch.apply(Op::BlockwiseMatMul { weight_zero }, &[x, weights, own, scales], &float32(&[]));
        sketch.finish_exact().check_targets().unwrap();
    }
}

#[test]
fn one_row_prefetches_weights_that_no_cache_holds() {
    for (channels, prefetches) in [(CHANNELS, false), (4100, true)] {
        let mut sketch = Sketch::new(1);
        let weights = sketch.constant(packed(TensorType::new(I8, [channels, DEPTH]), 4));
        blockwise(&mut sketch, weights, [1, channels, DEPTH, 32]);
        let text = listing(&sketch.finish_exact(), Target::new(Level::Avx2.required()), 1);
        assert_eq!(text.contains("prefetching"), prefetches, "{text}");
    }
}
