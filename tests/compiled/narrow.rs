//! Weights of 4 and 2 bits, which stay that narrow in memory.

use fusenest::{Model, Options};
use fusenest_graph::DType::{F16, I8, I32, U8};
use fusenest_graph::op::{Activation, Product};
use fusenest_graph::{Op, Packed, Tensor, TensorType, ValueId};
use fusenest_testing::{Sketch, integers};

use crate::{check, float32, quantized};

const CHANNELS: usize = 275;
const DEPTH: usize = 256;

fn packed(ty: TensorType, bits: u32) -> Tensor {
    let count = ty.elements().div_ceil(8 / bits as usize);
    let bytes = integers(TensorType::new(U8, [count]), (0..count as i64).map(|i| (i * i / 7 + i) % 256));
    let is_signed = ty.dtype == I8;
    Tensor::from_packed(ty, Packed::new(bytes, bits, is_signed)).unwrap()
}

/// Checks what `layer` makes of narrow weights, and that a program holds less than a byte for each.
#[track_caller]
fn expect_narrow(ty: &TensorType, layer: impl Fn(&mut Sketch, ValueId) -> ValueId) {
    for bits in [4, 2] {
        let mut sketch = Sketch::new(bits.into());
        let weights = sketch.constant(packed(ty.clone(), bits));
        layer(&mut sketch, weights);
        let case = sketch.finish_exact();
        check(&case);
        let program = Model::from_module(case.module).unwrap().compile(&Options::default()).unwrap();
        let bytes = program.report().packed_weight_bytes;
        assert!(bytes < ty.elements() * (bits as usize + 2) / 8, "{bits} bits take {bytes} bytes");
    }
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
    for data in [float32(&[1, DEPTH]), quantized(I8, &[37, DEPTH], 0.1, 3)] {
        expect_narrow(&quantized(I8, &[CHANNELS, DEPTH], 0.01, 0), |sketch, weights| {
            let x = sketch.any_input(data.clone());
            sketch.apply(dense.clone(), &[x, weights], &data)
        });
    }
}

#[test]
fn blockwise_layers() {
    for rows in [1, 20] {
        expect_narrow(&TensorType::new(I8, [CHANNELS, DEPTH]), |sketch, weights| {
            let x = sketch.any_input(float32(&[rows, DEPTH]));
            let scales = sketch.any_constant(TensorType::new(F16, [CHANNELS, DEPTH / 32]));
            let op = Op::BlockwiseFullyConnected { keep_dims: false, activation: Activation::None };
            sketch.apply(op, &[x, weights, scales], &float32(&[]))
        });
    }
}

#[test]
fn weights_of_a_float_layer() {
    for rows in [1, 9] {
        expect_narrow(&quantized(I8, &[CHANNELS, DEPTH], 0.01, 0), |sketch, weights| {
            let x = sketch.any_input(float32(&[rows, DEPTH]));
            let weights = sketch.apply(Op::Dequantize, &[weights], &float32(&[]));
            let dense = Op::FullyConnected { keep_dims: false, product: Product::default() };
            sketch.apply(dense, &[x, weights], &float32(&[]))
        });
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
