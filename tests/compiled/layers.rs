//! Sums of products, with sizes from below to above each tile, and with extreme values.

use fusenest::Report;
use fusenest_graph::DType::{self, F32, I8, I16, I32, I64, U8};
use fusenest_graph::op::{Activation, Padding, Product, Rounding, Window};
use fusenest_graph::{Op, Quantization, Tensor, TensorType};
use fusenest_kernel::{Lane, ProductForm, ProductInstruction};
use fusenest_testing::{Setup, Sketch, integers};

use crate::{check, float32, floats, quantized};

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Conv,
    Depthwise,
    FullyConnected,
}

/// The types of the data and of the weights.
const TYPES: [[DType; 2]; 5] = [[I8, I8], [F32, F32], [U8, U8], [I16, I8], [F32, I8]];

#[derive(Clone, Copy)]
struct Layer {
    kind: Kind,
    types: [DType; 2],
    /// The height, the width and the channels of the data.
    image: [usize; 3],
    outputs: usize,
    taps: usize,
    stride: usize,
    /// Whether every factor is as far from its zero point as can be.
    is_extreme: bool,
}

impl Layer {
    fn check(self, seed: usize) {
        let Self { kind, types: [data, weight], image: [height, width, inputs], outputs, taps, .. } = self;
        let (shape, axis) = match kind {
            Kind::Conv => (vec![outputs, taps, taps, inputs], 0),
            Kind::Depthwise => (vec![1, taps, taps, outputs], 3),
            Kind::FullyConnected => (vec![outputs, inputs], 0),
        };
        let terms = (shape.iter().product::<usize>() / outputs) as f32;
        // The channels' multipliers reach from above one to almost zero.
        let scales = (0..outputs).map(|channel| ([1.0, 0.6, 1e-7, 1.0, 3e3, 0.5][(channel + seed) % 6], 0));
        let weights = match weight {
            F32 => float32(&shape),
            U8 => quantized(
                U8,
                &shape,
                [1.0, 0.7, 1e-7, 1.3, 3e3][seed / 5 % 5],
                if self.is_extreme { 255 } else { 119 },
            ),
            _ => TensorType::new(I8, shape).with_quantization(Some(Quantization::per_channel(axis, scales))),
        };
        let typed = |shape: &[usize], scale: f32, zero_point: i32| match data {
            F32 => float32(shape),
            I16 => quantized(I16, shape, scale, 0),
            _ => quantized(data, shape, scale, zero_point + if data == U8 { 128 } else { 0 }),
        };
        let x = typed(
            &[1, height, width, inputs],
            1.0,
            if self.is_extreme { 127 } else { [-128, 3, 0][seed % 3] },
        );
        let result = typed(
            &[],
            if self.is_extreme { 300.0 * terms } else { 150.0 * terms.sqrt() },
            [-128, 11][seed % 2],
        );

        let mut sketch = Sketch::new(seed as u64);
        let [x, weights] = [x, weights].map(|ty| match ty.dtype.integer_range() {
            Some((least, _)) if self.is_extreme => integers(ty.clone(), vec![least; ty.elements()]),
            _ => sketch.random(&ty),
        });
        let operands = [sketch.input(x), sketch.constant(weights), sketch.constant(self.bias())];
        sketch.apply(self.op(seed), &operands, &result);
        let is_exact = seed % 4 == 1 || weight != F32;
        let case = if is_exact { sketch.finish_exact() } else { sketch.finish(2e-5 * terms) };
        if let Err(problem) =
            case.check_reports(|setup, report| self.check_instructions(is_exact, setup, report))
        {
            panic!("{problem}\n{case}");
        }
    }

    /// Whether the layer is compiled to the kind of product that its types allow.
    fn check_instructions(self, is_exact: bool, setup: &Setup, report: &Report) -> Result<(), String> {
        let products = setup.target.products;
        let has_bytes = products.iter().any(|product| product.left.size() == 1);
        let is_right = |product: &&ProductInstruction| match self.types {
            [F32, F32] if is_exact || !setup.target.fused_multiply_add => {
                product.form == ProductForm::MulThenAdd
            }
            [F32, F32] => product.form == ProductForm::MulAdd,
            // The weights' zero point takes a sum of each row of data, which only many columns and terms repay.
            [U8, U8] if self.kind == Kind::Depthwise || self.outputs < 16 || self.image[2] < 64 => {
                !product.left.is_float()
            }
            [I8 | U8 | F32, _] if has_bytes => product.left.size() == 1,
            _ => product.left == Lane::I16,
        };
        let right = Vec::from_iter(products.iter().filter(is_right).map(|product| product.name));
        let used = Vec::from_iter(report.steps.iter().flat_map(|step| &step.instructions));
        // One or two columns, or a sum beyond 32 bits, may be plain reductions. Under one tiny scale for all weights,
        // every result is the zero point.
        let may_have_none = self.outputs <= 2
            || (self.types[0] == I16 && self.is_extreme)
            || (self.types[0] == U8
                && report.steps.iter().all(|step| step.macs == 0)
                && report.packed_weight_bytes == 0);
        let are_right = self.outputs <= 2 || used.iter().all(|name| right.contains(name));
        if are_right && (may_have_none || !used.is_empty()) {
            return Ok(());
        }
        Err(format!("its products are {used:?}, not one of {right:?}"))
    }

    fn bias(self) -> Tensor {
        let values = (0..self.outputs as i64).map(|channel| channel * 7919 % 2001 - 1000);
        match self.types[0] {
            F32 => floats(&[self.outputs], &Vec::from_iter(values.map(|value| value as f32 / 999.0))),
            data => integers(TensorType::new(if data == I16 { I64 } else { I32 }, [self.outputs]), values),
        }
    }

    fn op(self, seed: usize) -> Op {
        let rounding = match self.types[0] {
            I16 => Rounding::Wide,
            _ if self.kind == Kind::FullyConnected && !seed.is_multiple_of(3) => Rounding::Float,
            _ => Rounding::Double,
        };
        let activation = if seed % 7 == 6 { Activation::Relu } else { Activation::None };
        let product =
            Product { activation, rounding, asymmetric_inputs: seed % 2 == 1, ..Product::default() };
        let window = Window { stride: [self.stride; 2], dilation: [1; 2], padding: Padding::Same };
        match self.kind {
            Kind::Conv => Op::Conv { window, product },
            Kind::Depthwise => Op::DepthwiseConv { window, product },
            Kind::FullyConnected => Op::FullyConnected { keep_dims: false, product },
        }
    }
}

/// Every number of channels up to 50, while the widths, the depths and the types go round.
fn sweep(kind: Kind) {
    for step in 0..100 {
        let outputs = step % 50 + 1;
        let inputs = if kind == Kind::Depthwise { outputs } else { step * 7 % 19 + 1 };
        let types = if step < 50 { TYPES[0] } else { TYPES[1 + step % 4] };
        let (taps, stride) = [(3, 1), (1, 1), (3, 2), (2, 1), (3, 1)][step % 5];
        let image = [step % 3 + 1, step % 14 + 1, inputs];
        Layer { kind, types, image, outputs, taps, stride, is_extreme: false }.check(step);
    }
}

/// Channels around the widest tiles, units and matrix registers, on rows around their heights.
#[test]
fn wide_tiles() {
    let sizes = [[63, 7], [64, 16], [65, 17], [80, 9], [96, 33], [129, 8], [144, 14]];
    for (seed, [channels, width]) in sizes.into_iter().enumerate() {
        let layer = |kind, types, image, taps| Layer {
            kind,
            types,
            image,
            outputs: channels,
            taps,
            stride: 1 + seed % 2,
            is_extreme: false,
        };
        let other = TYPES[1 + seed % 4];
        layer(Kind::Depthwise, TYPES[0], [2, width, channels], [3, 3, 5][seed % 3]).check(seed);
        layer(Kind::Conv, TYPES[0], [3, width, 13 + 9 * seed], [3, 1][seed % 2]).check(seed);
        layer(Kind::FullyConnected, other, [1, width, channels + seed], 1).check(seed);
    }
}

#[test]
fn products_of_two_inputs_take_bytes() {
    for (seed, [rows, depth, columns]) in [[1, 5, 3], [7, 16, 17], [18, 67, 35]].into_iter().enumerate() {
        for transpose_b in [false, true] {
            let mut sketch = Sketch::new(seed as u64);
            let right = if transpose_b { [2, columns, depth] } else { [2, depth, columns] };
            let operands = [([2, rows, depth], 9), (right, -4)]
                .map(|(shape, zero_point)| sketch.any_input(quantized(I8, &shape, 0.1, zero_point)));
            let op = Op::BatchMatMul { transpose_a: false, transpose_b, product: Product::default() };
            sketch.apply(op, &operands, &quantized(I8, &[], 2.0 * (depth as f32).sqrt(), 3));
            let (image, kind) = ([1, rows, depth], Kind::FullyConnected);
            let layer = Layer {
                kind,
                types: TYPES[0],
                image,
                outputs: columns,
                taps: 1,
                stride: 1,
                is_extreme: false,
            };
            let case = sketch.finish_exact();
            // Over a short sum, 16-bit products can cost less than bytes and their row sums.
            let inspect = |setup: &Setup, report: &Report| {
                if depth < 64 { Ok(()) } else { layer.check_instructions(true, setup, report) }
            };
            case.check_reports(inspect).unwrap_or_else(|problem| panic!("{problem}\n{case}"));
        }
    }
}

#[test]
fn convolution_tiles() {
    sweep(Kind::Conv);
}

#[test]
fn depthwise_tiles() {
    sweep(Kind::Depthwise);
}

#[test]
fn fully_connected_tiles() {
    sweep(Kind::FullyConnected);
}

#[test]
fn long_sums_of_extreme_factors() {
    for (seed, types) in [TYPES[0], TYPES[2], TYPES[3]].into_iter().enumerate() {
        let layer = |kind, image, outputs, taps| Layer {
            kind,
            types,
            image,
            outputs,
            taps,
            stride: 1,
            is_extreme: true,
        };
        // The longer sum passes 32 bits.
        layer(Kind::FullyConnected, [1, 2, 4099], 9, 1).check(seed);
        layer(Kind::FullyConnected, [1, 1, 70_001], 3, 1).check(seed);
        layer(Kind::Conv, [3, 5, 131], 17, 3).check(seed);
        layer(Kind::Depthwise, [7, 7, 17], 17, 7).check(seed);
    }
}

#[test]
fn windows_that_suit_winograds_method() {
    for (seed, (types, is_extreme)) in
        [(TYPES[0], true), (TYPES[2], true), (TYPES[1], false), (TYPES[4], false)].into_iter().enumerate()
    {
        Layer { kind: Kind::Conv, types, image: [12, 12, 17], outputs: 18, taps: 3, stride: 1, is_extreme }
            .check(seed);
    }
}

#[test]
fn hybrid_rows_of_zeros_ties_and_special_floats() {
    let mut rows = [[0.0; 11]; 7];
    rows[1] = [127.0, 0.5, -0.5, 1.5, 0.499_999_97, -2.5, -0.499_999_97, 3.0, 0.499_999_97, -0.5, -127.0];
    (rows[2][3], rows[2][9]) = (f32::NAN, -2.0);
    (rows[3][0], rows[3][10]) = (f32::INFINITY, 1.0);
    (rows[4][1], rows[4][2]) = (1e-42, -3e-43);
    (rows[5][4], rows[5][5]) = (f32::MAX, f32::MIN);
    rows[6] = [-3.0; 11];
    for asymmetric_inputs in [false, true] {
        let mut sketch = Sketch::new(5);
        let operands = [
            sketch.input(floats(&[7, 11], rows.as_flattened())),
            sketch.any_constant(quantized(I8, &[5, 11], 0.01, 0)),
        ];
        let product = Product { rounding: Rounding::Float, asymmetric_inputs, ..Product::default() };
        sketch.apply(Op::FullyConnected { keep_dims: false, product }, &operands, &float32(&[]));
        check(&sketch.finish(0.0));
    }
}
