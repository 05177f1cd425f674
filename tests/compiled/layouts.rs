//! Transposes: those that sink and cancel, and those that are left.

use fusenest_graph::DType::{I8, I32};
use fusenest_graph::op::{Activation, Padding, Product, ReduceOp, ResizeOp, SliceMasks, UnaryOp, Window};
use fusenest_graph::{Op, TensorType, ValueId};
use fusenest_kernel::{Level, Target};
use fusenest_testing::{Case, Sketch};

use crate::writer::ADD;
use crate::{assembly, check, float32, listing, quantized, specialized};

const TO_NHWC: &[i64] = &[0, 2, 3, 1];
const TO_NCHW: &[i64] = &[0, 3, 1, 2];
const CHANNELS: usize = 16;

/// A network of this element type, as PyTorch's exporters write it.
struct Net {
    sketch: Sketch,
    ty: TensorType,
}

impl Net {
    fn with_input(ty: &TensorType, shape: &[usize]) -> (Self, ValueId) {
        let mut sketch = Sketch::new(1);
        let x = sketch.any_input(ty.with_shape(shape));
        (Self { sketch, ty: ty.clone() }, x)
    }

    /// An operator on `x` and lists of integers.
    fn apply(&mut self, op: Op, x: ValueId, lists: &[&[i64]]) -> ValueId {
        let lists = lists.iter().map(|list| self.sketch.parameter(&[list.len()], list));
        let operands = Vec::from_iter([x].into_iter().chain(lists));
        self.sketch.apply(op, &operands, &self.ty)
    }

    fn add(&mut self, a: ValueId, b: ValueId) -> ValueId {
        self.sketch.apply(ADD, &[a, b], &self.ty)
    }

    fn finish(self) -> Case {
        self.sketch.finish(1e-3)
    }

    /// A convolution in NCHW.
    fn conv(&mut self, x: ValueId, taps: usize) -> ValueId {
        let x = self.apply(Op::Transpose, x, &[TO_NHWC]);
        let shape = [CHANNELS, taps, taps, CHANNELS];
        let weights = if self.ty.dtype == I8 { quantized(I8, &shape, 0.001, 0) } else { float32(&shape) };
        let operands = [x, self.sketch.any_constant(weights)];
        let window = Window { stride: [1, 1], dilation: [1, 1], padding: Padding::Same };
        let y = self.sketch.apply(Op::Conv { window, product: Product::default() }, &operands, &self.ty);
        self.apply(Op::Transpose, y, &[TO_NCHW])
    }
}

fn types() -> [TensorType; 2] {
    [float32(&[]), quantized(I8, &[], 0.1, -3)]
}

/// Checks the results, and counts the transposes that are lowered.
#[track_caller]
fn transposes(case: &Case) -> usize {
    check(case);
    specialized(case).graphs[0].nodes().filter(|node| node.op == Op::Transpose).count()
}

/// The same for two convolutions with something `between` them.
#[track_caller]
fn expect_two_transposes(between: impl Fn(&mut Net, ValueId, ValueId) -> ValueId) {
    for ty in types() {
        let (mut net, input) = Net::with_input(&ty, &[1, CHANNELS, 6, 4]);
        let x = net.conv(input, 1);
        let x = between(&mut net, input, x);
        net.conv(x, 1);
        assert_eq!(transposes(&net.sketch.finish_exact()), 2, "{ty}");
    }
}

#[test]
fn a_residual_network_keeps_its_first_and_last_transposes() {
    expect_two_transposes(|net, input, x| {
        let first = net.add(x, input);
        (0..2).fold(first, |x, _| {
            let branch = net.conv(x, 3);
            let sum = net.add(branch, x);
            net.apply(Op::Unary(UnaryOp::Relu), sum, &[])
        })
    });
}

#[test]
fn transposes_sink_through_broadcasts_and_reductions() {
    expect_two_transposes(|net, _, x| {
        let bias = net.sketch.any_constant(net.ty.with_shape([CHANNELS, 1, 1]));
        let x = net.add(x, bias);
        let mean = net.apply(Op::Reduce { op: ReduceOp::Mean, keep_dims: true }, x, &[&[2, 3]]);
        net.add(mean, x)
    });
}

#[test]
fn transposes_sink_through_pads_slices_and_concats() {
    expect_two_transposes(|net, _, x| {
        let paddings = net.sketch.parameter(&[4, 2], &[0, 0, 0, 0, 1, 2, 0, 3]);
        let x = net.sketch.apply(Op::Pad, &[x, paddings], &net.ty);
        let x = net.apply(Op::Slice, x, &[&[0, 0, 1, 2], &[1, -1, 7, 4]]);
        let backwards = Op::StridedSlice(SliceMasks { begin: 7, end: 7, ..SliceMasks::default() });
        let x = net.apply(backwards, x, &[&[0, 0, 0], &[0, 0, 0], &[1, 1, -2]]);
        let operands = [x, net.sketch.parameter(&[], &[1])];
        let mut halves = net.sketch.try_apply(Op::Split, &operands, &[&net.ty; 2]).unwrap();
        halves[0] = net.apply(Op::Reverse, halves[0], &[&[-1]]);
        net.sketch.apply(
            Op::Concat { axis: 1, activation: Activation::None, rescale: false },
            &halves,
            &net.ty,
        )
    });
}

#[test]
fn transposes_sink_through_a_sequence_of_pixels() {
    expect_two_transposes(|net, _, x| {
        let x = net.apply(Op::Reshape, x, &[&[1, CHANNELS as i64, 24]]);
        let x = net.apply(Op::Unary(UnaryOp::Relu), x, &[]);
        net.apply(Op::ExpandDims, x, &[&[2]])
    });
}

#[test]
fn a_search_along_channels_needs_no_transpose() {
    let (mut net, x) = Net::with_input(&float32(&[]), &[1, CHANNELS, 6, 4]);
    let operands = [net.conv(x, 1), net.sketch.parameter(&[], &[1])];
    net.sketch.apply(Op::ArgMax, &operands, &TensorType::new(I32, []));
    assert_eq!(transposes(&net.sketch.finish_exact()), 1);
}

#[test]
fn a_sum_keeps_the_order_of_its_terms() {
    let (mut net, x) = Net::with_input(&float32(&[]), &[1, 6, 4, CHANNELS]);
    let x = net.apply(Op::Transpose, x, &[TO_NCHW]);
    net.apply(Op::Reduce { op: ReduceOp::Sum, keep_dims: false }, x, &[&[1, 2]]);
    assert_eq!(transposes(&net.sketch.finish_exact()), 1);
}

/// The text of the schedule at each vector width, none of which may differ in the ways that are tested.
fn schedules(case: &Case) -> [String; 3] {
    [Level::Neon, Level::Avx2, Level::Avx512].map(|level| listing(case, Target::new(level.allowed()), 1))
}

/// Checks the results, and that a blocked copy follows the product in each band.
#[track_caller]
fn expect_blocked_copy(case: &Case) {
    check(case);
    for text in schedules(case) {
        assert!(text.contains("transposing into") && text.contains("in bands of"), "{text}");
    }
}

#[test]
fn a_product_is_transposed_by_a_blocked_copy() {
    for ty in types() {
        for side in [31, 32] {
            let (mut net, x) = Net::with_input(&ty, &[1, side, side, CHANNELS]);
            let x = net.apply(Op::Transpose, x, &[TO_NCHW]);
            net.conv(x, 1);
            expect_blocked_copy(&net.finish());
        }
    }
}

#[test]
fn a_pixel_shuffle_moves_whole_units() {
    for ty in types() {
        for (channels, side, width) in [(4, 2, 37), (1, 4, 16), (4, 2, 5)] {
            let (mut net, x) = Net::with_input(&ty, &[1, 3, width as usize, CHANNELS]);
            let x = net.apply(Op::Transpose, x, &[TO_NCHW]);
            let x = net.conv(x, 1);
            let x = net.apply(Op::Reshape, x, &[&[channels, side, side, 3, width]]);
            net.apply(Op::Transpose, x, &[&[0, 3, 1, 4, 2]]);
            let case = net.finish();
            if ty.dtype == I8 && width > 8 { expect_blocked_copy(&case) } else { check(&case) }
        }
    }
}

#[test]
fn rows_of_a_tile_do_not_overfill_a_cache_set() {
    let tallest = |depth: usize| {
        let mut sketch = Sketch::new(1);
        let operands = [sketch.any_input(float32(&[64, depth])), sketch.any_constant(float32(&[16, depth]))];
        sketch.apply(
            Op::FullyConnected { keep_dims: false, product: Product::default() },
            &operands,
            &float32(&[]),
        );
        let text = listing(&sketch.finish_exact(), Target::new(Level::Avx512.allowed()), 1);
        let rest = text.split("i0 by ").nth(1).unwrap();
        rest[..rest.find([',', ';']).unwrap()].parse::<usize>().unwrap()
    };
    assert!(tallest(1024) <= 8 && tallest(1000) > 8);
}

#[test]
fn blocked_copies_of_all_shapes() {
    for ty in types() {
        for shape in [[300, 12, 1], [1100, 37, 1], [37, 1100, 1], [70, 1024, 1], [150, 9, 2], [21, 70, 4]] {
            let (mut net, x) = Net::with_input(&ty, &shape);
            net.apply(Op::Transpose, x, &[&[1, 0, 2]]);
            let case = net.finish();
            check(&case);
            assert!(schedules(&case).iter().all(|text| text.contains("transposing into")), "{case}");
        }
    }
}

#[test]
fn rows_that_crowd_a_cache_set_are_loaded_once() {
    for ty in types() {
        for (shape, by_lines) in [([70, 4096, 1], true), ([67, 128, 2], true), ([70, 1001, 1], false)] {
            let (mut net, x) = Net::with_input(&ty, &shape);
            net.apply(Op::Transpose, x, &[&[1, 0, 2]]);
            let case = net.finish();
            check(&case);
            assert_eq!(
                schedules(&case).map(|text| text.contains("by whole lines")),
                [false, false, by_lines]
            );
        }
    }
}

#[test]
fn short_rows_share_their_shuffles() {
    let (mut sketch, ty) = (Sketch::new(1), TensorType::new(I8, [640, 1]));
    let operands = [(); 80].map(|()| sketch.any_input(ty.clone()));
    sketch.apply(Op::Concat { axis: 1, activation: Activation::None, rescale: false }, &operands, &ty);
    let case = sketch.finish_exact();
    check(&case);
    let code = assembly(&case, Level::Avx512);
    let count = |text: &str| code.matches(text).count();
    assert!(count("vperm") + count("vpshuf") < 6 * count("vmovdqu8 ["), "{code}");
}

#[test]
fn many_narrow_parts_are_split_in_one_pass() {
    for (ty, width) in types().into_iter().zip([1, 2]) {
        let (mut net, x) = Net::with_input(&ty, &[601, 33 * width]);
        let operands = [x, net.sketch.parameter(&[], &[1])];
        net.sketch.try_apply(Op::Split, &operands, &[&ty; 33]).unwrap();
        let case = net.finish();
        check(&case);
        assert!(schedules(&case).iter().all(|text| text.contains("transposing into")), "{case}");
    }
}

#[test]
fn a_resize_reads_whole_pixels() {
    let (mut net, x) = Net::with_input(&float32(&[]), &[1, CHANNELS, 8, 8]);
    let x = net.apply(Op::Transpose, x, &[TO_NHWC]);
    let resize = Op::Resize { op: ResizeOp::Bilinear, align_corners: false, half_pixel_centers: true };
    net.apply(resize, x, &[&[13, 13]]);
    let case = net.finish();
    check(&case);
    assert!(schedules(&case).iter().all(|text| text.contains("transposing into")), "{case}");
}
