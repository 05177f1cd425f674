//! Keeps the table in `docs/operators.md` true: each operator is tried with each type, and run.

use fusenest::{Model, Options};
use fusenest_graph::DType::{self, Bool, F16, F32, I8, I16, I32, I64, U8, U32};
use fusenest_graph::op::{
    Activation, BinaryOp, Comparison, Detection, Gru, Outside, Padding, PoolOp, Product, ReduceOp, ResizeOp,
    ScatterOp, SliceMasks, UnaryOp, Window,
};
use fusenest_graph::{Op, TensorType};
use fusenest_testing::{Case, Sketch, integers};

use self::Operand::{Data, Indices, Other, Parameter, Weights};
use crate::recurrent::Form;
use crate::{check, floats};

const TYPES: [DType; 9] = [F32, F16, I8, U8, I16, I32, U32, I64, Bool];

/// The scales and zero points that some operator prescribes for its result.
const RESULTS: [(f32, i32); 8] = [
    (0.5, 0),
    (1.0 / 256.0, -128),
    (1.0 / 32768.0, 0),
    (1.0 / 16.0, 127),
    (1.0 / 16.0, 255),
    (1.0 / 128.0, 0),
    (1.0 / 128.0, 128),
    (1.0 / 256.0, 0),
];

#[derive(Clone, Copy)]
enum Operand {
    /// An input of the type that is tried.
    Data(&'static [usize]),
    Other(DType, &'static [usize]),
    /// Floats for float data, and else int8.
    Weights(&'static [usize]),
    Indices(&'static [usize], &'static [i64]),
    Parameter(&'static [usize], &'static [i64]),
}

const X: Operand = Data(&[1, 2, 2, 4]);
const ONE: Operand = Parameter(&[], &[1]);

/// The names of some operators in a file, and how to try them.
struct Row {
    names: String,
    ops: Vec<Op>,
    operands: &'static [Operand],
    /// `None` stands for the type that is tried.
    results: &'static [Option<DType>],
}

fn row(names: &str, ops: impl IntoIterator<Item = Op>, operands: &'static [Operand]) -> Row {
    Row { names: names.into(), ops: ops.into_iter().collect(), operands, results: &[None] }
}

fn elementwise() -> Vec<Row> {
    use BinaryOp::*;
    use Comparison::*;
    use UnaryOp::*;
    let unary = |names, ops: &[UnaryOp]| row(names, ops.iter().map(|&op| Op::Unary(op)), &[X]);
    let binary =
        |names, ops: &[BinaryOp]| row(names, ops.iter().map(|&op| Op::Binary(op, Activation::None)), &[X, X]);
    let comparisons = [Equal, NotEqual, Less, LessEqual, Greater, GreaterEqual].map(Op::Compare);
    vec![
        unary("ABS, NEG, SIGN, SQUARE", &[Abs, Neg, Sign, Square]),
        unary("RELU, RELU6, RELU_0_TO_1, RELU_N1_TO_1", &[Relu, Relu6, Relu0To1, ReluN1To1]),
        unary("CEIL, FLOOR, ROUND, SQRT, RSQRT", &[Ceil, Floor, Round, Sqrt, Rsqrt]),
        unary("EXP, LOG, SIN, COS, LOGISTIC, TANH", &[Exp, Log, Sin, Cos, Logistic, Tanh]),
        unary(
            "ELU, GELU, HARD_SWISH, LEAKY_RELU",
            &[Elu, Gelu { approximate: false }, HardSwish, LeakyRelu { alpha: 0.2 }],
        ),
        unary("LOGICAL_NOT", &[Not]),
        binary("LOGICAL_AND, LOGICAL_OR", &[And, Or]),
        binary("ADD, SUB, MUL, DIV", &[Add { power_of_two: true }, Sub { power_of_two: false }, Mul, Div]),
        binary("FLOOR_DIV, FLOOR_MOD", &[FloorDiv, FloorMod]),
        binary("MAXIMUM, MINIMUM, SQUARED_DIFFERENCE", &[Maximum, Minimum, SquaredDifference]),
        binary("POW", &[Pow]),
        binary("PRELU", &[Prelu]),
        binary("BITWISE_XOR, RIGHT_SHIFT", &[Xor, ShiftRight]),
        row("ADD_N", [Op::AddN], &[X, X, X]),
        Row {
            results: &[Some(Bool)],
            ..row("EQUAL, NOT_EQUAL, LESS, LESS_EQUAL, GREATER, GREATER_EQUAL", comparisons, &[X, X])
        },
        row(
            "SELECT, SELECT_V2",
            [true, false].map(|by_row| Op::Select { by_row }),
            &[Other(Bool, &[1, 2, 2, 4]), X, X],
        ),
        Row { results: &[Some(I32)], ..row("CAST", [Op::Cast], &[X]) },
        row("BITCAST", [Op::Bitcast], &[X]),
        Row { results: &[Some(I8)], ..row("QUANTIZE", [Op::Quantize], &[X]) },
        Row { results: &[Some(F32)], ..row("DEQUANTIZE", [Op::Dequantize], &[X]) },
    ]
}

fn movement() -> Vec<Row> {
    const ONES: Operand = Parameter(&[1], &[1]);
    const BLOCKS: &[Operand] = &[Data(&[4, 2, 2, 1]), Parameter(&[2], &[2, 2]), Parameter(&[2, 2], &[0; 4])];
    let concat = Op::Concat { axis: 3, activation: Activation::None, rescale: false };
    let pair = |row: Row| Row { results: &[None, None], ..row };
    vec![
        row("CONCATENATION, PACK", [concat, Op::Stack { axis: 1 }], &[X, X]),
        pair(row("UNPACK", [Op::Unstack { axis: 1 }], &[X])),
        pair(row("SPLIT", [Op::Split], &[X, ONE])),
        pair(row("SPLIT_V", [Op::SplitSizes], &[X, Parameter(&[2], &[1, -1]), ONE])),
        row(
            "RESHAPE, BROADCAST_TO, TILE",
            [Op::Reshape, Op::BroadcastTo, Op::Tile],
            &[X, Parameter(&[4], &[1, 2, 2, 4])],
        ),
        row("SQUEEZE, ZEROS_LIKE", [Op::Squeeze { axes: Vec::new() }, Op::ZerosLike], &[X]),
        row("EXPAND_DIMS, REVERSE_V2", [Op::ExpandDims, Op::Reverse], &[X, ONES]),
        row("TRANSPOSE", [Op::Transpose], &[X, Parameter(&[4], &[3, 1, 0, 2])]),
        row("SLICE", [Op::Slice], &[Data(&[5]), Indices(&[1], &[2]), ONES]),
        row(
            "STRIDED_SLICE",
            [Op::StridedSlice(SliceMasks::default())],
            &[Data(&[5]), ONES, Parameter(&[1], &[4]), ONES],
        ),
        row(
            "PAD, PADV2, MIRROR_PAD, STABLEHLO_PAD",
            [Op::Pad, Op::MirrorPad { symmetric: false }],
            &[Data(&[5]), Parameter(&[1, 2], &[1, 2])],
        ),
        row(
            "SPACE_TO_DEPTH, DEPTH_TO_SPACE",
            [Op::SpaceToDepth { block: 2 }, Op::DepthToSpace { block: 2 }],
            &[X],
        ),
        row("SPACE_TO_BATCH_ND, BATCH_TO_SPACE_ND", [Op::SpaceToBatch, Op::BatchToSpace], BLOCKS),
        row(
            "GATHER, EMBEDDING_LOOKUP, GATHER_ND, STABLEHLO_GATHER, REVERSE_SEQUENCE",
            [Op::Gather { axis: 0, batch_dims: 0 }, Op::GatherNd],
            &[Data(&[3, 2]), Indices(&[2], &[2, 1])],
        ),
        row(
            "SCATTER_ND, STABLEHLO_SCATTER",
            [ScatterOp::Add, ScatterOp::Replace].map(|op| Op::Scatter { op, outside: Outside::Fails }),
            &[Data(&[3, 2]), Indices(&[2, 1], &[2, 2]), Data(&[2, 2])],
        ),
        row("DYNAMIC_UPDATE_SLICE", [Op::UpdateSlice], &[Data(&[5]), Data(&[2]), Indices(&[1], &[1])]),
        Row { results: &[Some(I32)], ..row("SHAPE", [Op::Shape], &[X]) },
        row("FILL", [Op::Fill], &[Parameter(&[1], &[3]), Data(&[])]),
        row(
            "ONE_HOT",
            [Op::OneHot { axis: -1 }],
            &[Indices(&[2], &[2, 5]), Parameter(&[], &[3]), Data(&[]), Data(&[])],
        ),
    ]
}

fn layers() -> Vec<Row> {
    use ReduceOp::{All, Any, Max, Mean, Min, Sum};
    const FILTER: Operand = Weights(&[1, 2, 2, 4]);
    const MATRIX: Operand = Weights(&[3, 4]);
    let reduce = |names, ops: &[ReduceOp]| {
        row(names, ops.iter().map(|&op| Op::Reduce { op, keep_dims: false }), &[X, ONE])
    };
    let (window, activation) =
        (Window { stride: [1; 2], dilation: [1; 2], padding: Padding::Same }, Activation::None);
    let product = Product { activation, ..Product::default() };
    let pool = |op| Op::Pool { op, size: [2, 2], window, activation };
    let resize = |op| [Op::Resize { op, align_corners: false, half_pixel_centers: true }];
    let matmul = Op::BatchMatMul { transpose_a: false, transpose_b: true, product };
    let svdf = Op::Svdf { rank: 1, activation, asymmetric_inputs: false };
    let gru = Op::Gru(Gru { present: 0b10_1011, return_sequences: true, time_major: false });
    let detection = Op::DetectionPostProcess(Detection {
        max_detections: 2,
        max_classes_per_detection: 1,
        detections_per_class: 2,
        classes: 2,
        regular_nms: false,
        score_threshold: 0.0,
        iou_threshold: 0.5,
        scales: [10.0; 4],
    });
    vec![
        reduce("SUM, MEAN, REDUCE_PROD, REDUCE_MAX, REDUCE_MIN", &[Sum, Mean, ReduceOp::Product, Max, Min]),
        reduce("REDUCE_ANY, REDUCE_ALL", &[Any, All]),
        Row { results: &[Some(I32)], ..row("ARG_MAX, ARG_MIN", [Op::ArgMax, Op::ArgMin], &[X, ONE]) },
        row("CUMSUM", [Op::CumSum { exclusive: false, reverse: false }], &[X, ONE]),
        Row { results: &[None, Some(I32)], ..row("TOPK_V2", [Op::TopK], &[X, ONE]) },
        row("SOFTMAX", [Op::Softmax { beta: 1.0 }], &[X]),
        row("LOG_SOFTMAX, L2_NORMALIZATION", [Op::LogSoftmax, Op::L2Normalize], &[X]),
        row(
            "CONV_2D, DEPTHWISE_CONV_2D",
            [Op::Conv { window, product }, Op::DepthwiseConv { window, product }],
            &[X, FILTER],
        ),
        row(
            "TRANSPOSE_CONV, Convolution2DTransposeBias",
            [Op::TransposeConv { window, product }],
            &[X, FILTER, Parameter(&[4], &[1, 2, 2, 1])],
        ),
        row(
            "FULLY_CONNECTED, BATCH_MATMUL",
            [Op::FullyConnected { keep_dims: false, product }, matmul],
            &[X, MATRIX],
        ),
        row("AVERAGE_POOL_2D, MAX_POOL_2D", [PoolOp::Average, PoolOp::Max].map(pool), &[X]),
        row("L2_POOL_2D", [pool(PoolOp::L2)], &[X]),
        row("RESIZE_BILINEAR", resize(ResizeOp::Bilinear), &[X, Parameter(&[2], &[3, 4])]),
        row("RESIZE_NEAREST_NEIGHBOR", resize(ResizeOp::Nearest), &[X, Parameter(&[2], &[3, 4])]),
        Row {
            results: &[None, None],
            ..row("SVDF", [svdf], &[Data(&[1, 4]), MATRIX, MATRIX, Data(&[1, 12])])
        },
        row("GRU", [gru], &[Data(&[1, 2, 4]), MATRIX, Weights(&[3, 1]), Data(&[1, 1])]),
        Row {
            results: &[Some(F32); 4],
            ..row(
                "TFLite_Detection_PostProcess",
                [detection],
                &[Data(&[1, 3, 4]), Data(&[1, 3, 2]), Data(&[3, 4])],
            )
        },
    ]
}

fn typed(dtype: DType, shape: &[usize], (scale, zero_point): (f32, i32)) -> TensorType {
    let ty = TensorType::new(dtype, shape);
    if matches!(dtype, I8 | U8 | I16 | I32) { ty.quantized(scale, zero_point) } else { ty }
}

impl Row {
    /// `None` if the operator does not take the type.
    fn case(&self, op: &Op, dtype: DType) -> Option<Case> {
        let mut sketch = Sketch::new(1);
        let operand = |operand: &Operand| match *operand {
            Data(shape) => sketch.any_input(typed(dtype, shape, RESULTS[0])),
            Other(dtype, shape) => sketch.any_input(TensorType::new(dtype, shape)),
            Weights(shape) => {
                sketch.any_constant(typed(if dtype == F32 { F32 } else { I8 }, shape, (0.01, 0)))
            }
            Indices(shape, values) => sketch.input(integers(TensorType::new(I32, shape), values.to_vec())),
            Parameter(shape, values) => sketch.parameter(shape, values),
        };
        let operands = Vec::from_iter(self.operands.iter().map(operand));
        RESULTS.into_iter().find_map(|parameters| {
            let results =
                Vec::from_iter(self.results.iter().map(|own| typed(own.unwrap_or(dtype), &[], parameters)));
            sketch.try_apply(op.clone(), &operands, &Vec::from_iter(&results)).ok()
        })?;
        Some(sketch.finish_exact())
    }
}

fn range(dtype: DType) -> Option<Case> {
    let (mut sketch, ty) = (Sketch::new(0), TensorType::new(dtype, []));
    let number =
        |n: i8| if dtype == F32 { floats(&[], &[n.into()]) } else { integers(ty.clone(), [n.into()]) };
    let operands = [1, 9, 2].map(|n| sketch.constant(number(n)));
    sketch.try_apply(Op::Range, &operands, &[&ty]).ok().map(|_| sketch.finish(0.0))
}

fn lstm(dtype: DType) -> Option<Case> {
    let types = [dtype, if dtype == F32 { F32 } else { I8 }];
    Form { types, variant: 0, steps: 1, features: 2, micro: dtype == I16 }
        .sketch()
        .ok()
        .map(Sketch::finish_exact)
}

fn cell(case: Option<Case>) -> &'static str {
    let Some(case) = case else { return "" };
    check(&case);
    let program = Model::from_module(case.module).unwrap().compile(&Options::default()).unwrap();
    if program.report().interpreted.is_empty() { "C" } else { "I" }
}

#[test]
fn the_documented_table_is_true() {
    let line = |names: &str, cells: [&str; 9]| format!("| {names} | {} |\n", cells.join(" | "));
    let mut table =
        line("Operators", TYPES.map(|dtype| &*dtype.to_string().leak())) + &line("---", [":-:"; 9]);
    for row in [elementwise(), movement(), layers()].into_iter().flatten() {
        let cells = Vec::from_iter(row.ops.iter().map(|op| TYPES.map(|dtype| cell(row.case(op, dtype)))));
        assert!(cells.iter().all(|own| *own == cells[0]), "{} differ: {cells:?}", row.names);
        table += &line(&row.names, cells[0]);
    }
    table += &line("LSTM, UNIDIRECTIONAL_SEQUENCE_LSTM", TYPES.map(|dtype| cell(lstm(dtype))));
    table += &line("RANGE", TYPES.map(|dtype| cell(range(dtype))));
    let table = format!("\n\n{table}\n");
    assert!(
        include_str!("../../docs/operators.md").contains(&table),
        "docs/operators.md should hold:{table}"
    );
}
