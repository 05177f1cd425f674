//! The operands that each operator usually has.

use fusenest_graph::DType::{self, Bool, F32, I8, I16, I32, I64, U8};
use fusenest_graph::op::{
    BinaryOp, CellActivation, Comparison, Detection, Gru, Lstm, Mfcc, Outside, PoolOp, Product, ReduceOp,
    ResizeOp, Rounding, ScatterOp, SliceMasks, Spectrogram, UnaryOp,
};
use fusenest_graph::{Op, Shape, Tensor};

use super::draw::Draw;

/// An operator, its operands, and its results' element types.
type Node = (Op, Vec<Tensor>, Vec<DType>);

pub fn any(d: &mut Draw) -> Node {
    let (t, rank) = (d.dtype(), d.pick(&[1, 2, 3, 4, 4]));
    let shape: Shape = (0..rank).map(|_| d.size().min(7)).collect();
    match d.below(9) {
        0 | 1 => elementwise(d, t, &shape),
        2 | 3 => movement(d, t, &shape),
        4 | 5 => reduction(d, t, &shape),
        6 => search_or_spectrum(d, t, &shape),
        _ => weighted(d),
    }
}

fn elementwise(d: &mut Draw, t: DType, shape: &[usize]) -> Node {
    use BinaryOp::*;
    use UnaryOp::*;
    let (alpha, power_of_two, activation, other) = (d.real(0.2), d.flag(), d.activation(), d.dtype());
    let unary = [
        Abs,
        Elu,
        Exp,
        HardSwish,
        LeakyRelu { alpha },
        Log,
        Logistic,
        Neg,
        Not,
        Relu6,
        Rsqrt,
        Sqrt,
        Square,
        Tanh,
    ];
    let binary = [
        Add { power_of_two },
        Sub { power_of_two },
        Mul,
        Div,
        FloorDiv,
        FloorMod,
        Pow,
        Prelu,
        SquaredDifference,
        And,
        Hypot,
        Xor,
        ShiftRight,
    ];
    let (a, b) = (d.tensor(t, shape), d.tensor(t, &shape[shape.len() / 2..]));
    match d.below(12) {
        0..=2 => (Op::Unary(d.pick(&unary)), vec![a], vec![t]),
        3..=6 => (Op::Binary(d.pick(&binary), activation), vec![a, b], vec![t]),
        7 => (Op::Compare(d.pick(&[Comparison::Equal, Comparison::Less])), vec![a, b], vec![Bool]),
        8 => (Op::Select { by_row: d.flag() }, vec![d.tensor(Bool, &shape[..1]), a, b], vec![t]),
        9 => (Op::AddN, vec![a, b], vec![t]),
        _ => (d.pick(&[Op::Cast, Op::Bitcast, Op::Quantize, Op::Dequantize]), vec![a], vec![other]),
    }
}

fn movement(d: &mut Draw, t: DType, shape: &[usize]) -> Node {
    let (rank, axis, block, flag) = (shape.len(), d.axis(), d.size(), d.flag());
    let [begin, end, ellipsis, new_axis, shrink] = [0; 5].map(|_| d.pick(&[0, 0, 0, 1, 2, 5]));
    let masks = SliceMasks { begin, end, ellipsis, new_axis, shrink, end_is_offset: flag };
    let (x, activation) = (d.tensor(t, shape), d.activation());
    let (op, parameters, results): (_, &[&[usize]], _) = match d.below(19) {
        0 => return (Op::Concat { axis, activation, rescale: flag }, vec![x, d.tensor(t, shape)], vec![t]),
        1 => return (Op::Stack { axis }, vec![x.clone(), x], vec![t]),
        2 => {
            return (
                d.pick(&[Op::UpdateSlice, Op::UpdateAt { axis: 0 }]),
                vec![x, d.tensor(t, shape), d.small(&[rank])],
                vec![t],
            );
        }
        3 => {
            return (
                Op::OneHot { axis },
                vec![d.small(shape), d.small(&[]), d.tensor(t, &[]), d.tensor(t, &[])],
                vec![t],
            );
        }
        4 => return (Op::Range, vec![d.tensor(t, &[]), d.tensor(t, &[]), d.tensor(t, &[])], vec![t]),
        5 => return (Op::Fill, vec![d.small(&[rank]), d.tensor(t, &[])], vec![t]),
        6 => (Op::Unstack { axis }, &[], d.below(4)),
        7 => (Op::Split, &[&[]], 2),
        8 => (Op::SplitSizes, &[&[2], &[]], 2),
        9 => (d.pick(&[Op::Reshape, Op::Transpose, Op::Reverse, Op::Tile, Op::BroadcastTo]), &[&[rank]], 1),
        10 => (d.pick(&[Op::Squeeze { axes: vec![axis] }, Op::ZerosLike, Op::Shape]), &[], 1),
        11 => (Op::Slice, &[&[rank], &[rank]], 1),
        12 => (Op::StridedSlice(masks), &[&[rank], &[rank], &[rank]], 1),
        13 => (d.pick(&[Op::Pad, Op::MirrorPad { symmetric: flag }]), &[&[rank, 2]], 1),
        14 => (d.pick(&[Op::SpaceToDepth { block }, Op::DepthToSpace { block }]), &[], 1),
        15 => (d.pick(&[Op::SpaceToBatch, Op::BatchToSpace]), &[&[1], &[1, 2]], 1),
        16 => (Op::Gather { axis, batch_dims: d.axis() }, &[&[shape[0], 2]], 1),
        17 => (Op::GatherNd, &[&[2, block]], 1),
        _ => (Op::ExpandDims, &[&[]], 1),
    };
    (op, [x].into_iter().chain(parameters.iter().map(|shape| d.small(shape))).collect(), vec![t; results])
}

fn search_or_spectrum(d: &mut Draw, t: DType, shape: &[usize]) -> Node {
    let (x, [a, b, c]) = (d.tensor(t, shape), [0; 3].map(|_| d.size()));
    match d.below(8) {
        0 => (Op::Where, vec![x], vec![I64]),
        1 => {
            let op = d.pick(&[ScatterOp::Replace, ScatterOp::Add, ScatterOp::Mul, ScatterOp::Max]);
            let outside = d.pick(&[Outside::Fails, Outside::Skipped, Outside::SkippedIfNegative]);
            (Op::Scatter { op, outside }, vec![x, d.small(&[shape[0], 1]), d.tensor(t, shape)], vec![t])
        }
        2 => (Op::FitList, vec![x, d.tensor(t, &shape[1..])], vec![t]),
        3 => (Op::BroadcastShapes, vec![d.small(&[a]), d.small(&[b])], vec![I64]),
        4 => {
            let mut operands = vec![d.tensor(F32, &[a, 4]), d.tensor(F32, &[a]), d.small(&[])];
            operands.extend([0; 3].map(|_| d.tensor(F32, &[])));
            (Op::NonMaxSuppression, operands, vec![I32, F32, I32])
        }
        5 => (Op::Rfft2d, vec![d.tensor(F32, shape), d.small(&[2])], vec![DType::Complex64]),
        6 => {
            let op = Op::Spectrogram(Spectrogram { window: a, stride: b, squared: d.flag() });
            (op, vec![d.tensor(F32, &[9, c])], vec![F32])
        }
        _ => {
            let [lowest, highest] = [0, 40].map(|usual| d.or(usual, &[0, 1, u32::MAX]));
            let op = Op::Mfcc(Mfcc { lowest, highest, bands: a, coefficients: b });
            (op, vec![d.tensor(F32, &[1, 2, c]), d.tensor(I32, &[])], vec![F32])
        }
    }
}

fn reduction(d: &mut Draw, t: DType, shape: &[usize]) -> Node {
    use ReduceOp::{All, Max, Mean, Sum};
    let (x, axis, flag, beta) = (d.tensor(t, shape), d.small(&[]), d.flag(), d.real(1.0));
    match d.below(7) {
        0 => (
            Op::Reduce { op: d.pick(&[Sum, Mean, ReduceOp::Product, Max, All]), keep_dims: flag },
            vec![x, d.small(&[2])],
            vec![t],
        ),
        1 => (d.pick(&[Op::ArgMax, Op::ArgMin]), vec![x, axis], vec![I32]),
        2 => (Op::CumSum { exclusive: flag, reverse: d.flag() }, vec![x, axis], vec![t]),
        3 => (Op::TopK, vec![x, axis], vec![t, I32]),
        4 => (d.pick(&[Op::Softmax { beta }, Op::LogSoftmax, Op::L2Normalize]), vec![x], vec![t]),
        5 => {
            let op = d.pick(&[PoolOp::Average, PoolOp::Max, PoolOp::L2]);
            (
                Op::Pool { op, size: [d.size(), d.size()], window: d.window(), activation: d.activation() },
                vec![x],
                vec![t],
            )
        }
        _ => {
            let op = d.pick(&[ResizeOp::Bilinear, ResizeOp::Nearest]);
            (
                Op::Resize { op, align_corners: flag, half_pixel_centers: d.flag() },
                vec![x, d.list(&[2], &[5, 2])],
                vec![t],
            )
        }
    }
}

fn weighted(d: &mut Draw) -> Node {
    let (t, w, b) = d.pick(&[
        (F32, F32, F32),
        (F32, I8, F32),
        (I8, I8, I32),
        (U8, U8, I32),
        (I16, I8, I64),
        (I16, I16, I32),
    ]);
    let rounding = d.pick(&[Rounding::Double, Rounding::Wide, Rounding::Float]);
    let (window, flag) = (d.window(), d.flag());
    let product = Product {
        activation: d.activation(),
        rounding,
        asymmetric_inputs: d.flag(),
        ignores_weight_zero: d.flag(),
        narrow_sum: d.flag(),
    };
    let [n, k, c] = [d.size(), d.size(), d.size()].map(|size| size.min(7));
    let (image, bias, wide) =
        (d.tensor(t, &[n, 3, 3, k]), d.tensor(b, &[c]), if t == F32 { F32 } else { I16 });
    match d.below(10) {
        9 => {
            let (scales, blocks) = (d.pick(&[F32, DType::F16]), d.pick(&[1, 2, k]));
            let operands = vec![image, d.tensor(w, &[c, k]), d.tensor(scales, &[c, blocks]), bias];
            (
                Op::BlockwiseFullyConnected { keep_dims: flag, activation: product.activation },
                operands,
                vec![t],
            )
        }
        0 => (Op::Conv { window, product }, vec![image, d.tensor(w, &[c, 2, 2, k]), bias], vec![t]),
        1 => (Op::DepthwiseConv { window, product }, vec![image, d.tensor(w, &[1, 2, 2, c]), bias], vec![t]),
        2 => {
            let size = d.list(&[4], &[n as i64, 3, 3, c as i64]);
            (
                Op::TransposeConv { window, product },
                vec![image, d.tensor(w, &[c, 2, 2, k]), size, bias],
                vec![t],
            )
        }
        3 => (
            Op::FullyConnected { keep_dims: flag, product },
            vec![image, d.tensor(w, &[c, k]), bias],
            vec![t],
        ),
        4 => (
            Op::BatchMatMul { transpose_a: flag, transpose_b: d.flag(), product },
            vec![image, d.tensor(w, &[3, k, c])],
            vec![t],
        ),
        5 => {
            let time = if t == F32 { w } else { I16 };
            let operands = vec![
                d.tensor(t, &[n, k]),
                d.tensor(w, &[c, k]),
                d.tensor(time, &[c, 2]),
                d.tensor(wide, &[n, 2 * c]),
                bias,
            ];
            (
                Op::Svdf { rank: d.size(), activation: d.activation(), asymmetric_inputs: flag },
                operands,
                vec![t, wide],
            )
        }
        6 => {
            let shapes: [&[usize]; 6] = [&[n, 2, k], &[3 * c, k], &[3 * c], &[3 * c, c], &[3 * c], &[n, c]];
            let gru =
                Gru { present: d.or(0x3f, &[0x7e, 0x5f]), return_sequences: flag, time_major: d.flag() };
            (Op::Gru(gru), shapes.map(|shape| d.tensor(F32, shape)).into(), vec![F32])
        }
        7 => {
            let options = Detection {
                max_detections: d.size(),
                max_classes_per_detection: d.size(),
                detections_per_class: d.size(),
                classes: d.size(),
                regular_nms: flag,
                score_threshold: d.real(0.0),
                iou_threshold: d.real(0.5),
                scales: [d.real(5.0); 4],
            };
            let operands = vec![d.tensor(t, &[1, n, 4]), d.tensor(t, &[1, n, c]), d.tensor(t, &[n, 4])];
            (Op::DetectionPostProcess(options), operands, vec![F32; 4])
        }
        _ => lstm(d, [t, w, b, wide], [n, k, c].map(|size| size.max(1))),
    }
}

fn lstm(d: &mut Draw, [t, w, b, wide]: [DType; 4], [n, k, c]: [usize; 3]) -> Node {
    let present =
        d.pick(&[0x0c_f1ff, 0xff_ffff, 0xed_eddd]) ^ d.or(0, &[1, 1 << 9, 1 << 17, 1 << 19, 1 << 30]);
    // With so many operands, most must be spared for the node to be accepted at all.
    let mut operand = |slot: u32| {
        let (dtype, shape): (_, &[usize]) = match slot {
            0 => (t, &[n, n, k]),
            1..=4 => (w, &[c, k]),
            5..=8 | 16 => (w, &[c, c]),
            9..=11 if t == F32 => (w, &[c]),
            12..=15 | 17 => (b, &[c]),
            18 => (t, &[n, c]),
            19 => (wide, &[n, c]),
            _ => (wide, &[c]),
        };
        loop {
            let tensor = d.tensor(dtype, shape);
            if (tensor.ty().dtype == dtype && tensor.shape() == shape) || d.below(10) == 0 {
                return tensor;
            }
        }
    };
    let operands = (0..32).filter(|slot| present >> slot & 1 == 1).map(&mut operand).collect();
    let options = Lstm {
        present,
        activation: CellActivation::Tanh,
        cell_clip: d.real(1.0),
        projection_clip: d.real(1.0),
        time_major: d.flag(),
        asymmetric_inputs: d.flag(),
        intermediates: vec![(d.real(0.01), d.pick(&[0, -128, 127])); d.or(5, &[0, 4])],
        micro: d.flag(),
    };
    (Op::Lstm(options), operands, vec![t, t, wide])
}
