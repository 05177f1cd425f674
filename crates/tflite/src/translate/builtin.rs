//! The builtin operators.
//!
//! `options(tag)` picks a member of the format's union of options, whose fields are then read by
//! their slots into named ones.

use fusenest_graph::op::{
    Activation, BinaryOp, Comparison, PoolOp, Product, ReduceOp, ResizeOp, Rounding, SliceMasks, UnaryOp,
    Window,
};
use fusenest_graph::{DType, MAX_RANK, Numerics, Op, Quantization, TensorType, ValueId};

use super::operator::{Operator, Options, Refusal, TANH};
use super::subgraph::{Builder, Slot};
use crate::file::schema::type_name;

impl Builder<'_, '_> {
    /// Adds the nodes for an operator. Here stand those whose operands are not simply the file's.
    pub(super) fn builtin(&mut self, operator: &Operator) -> Result<(), Refusal> {
        let (op, inputs) = match operator.code.name {
            "CUSTOM" => self.custom(operator)?,
            "IF" | "WHILE" | "CALL_ONCE" => return self.call(operator),
            "VAR_HANDLE" => return self.variable_handle(operator),
            "READ_VARIABLE" | "ASSIGN_VARIABLE" => self.variable_access(operator)?,
            "UNIDIRECTIONAL_SEQUENCE_LSTM" => return self.lstm(operator),
            "SVDF" => return self.svdf(operator),
            "GRU" => self.gru(operator)?,
            "DENSIFY" => {
                // Reading a sparse constant has expanded it.
                let dense = self.operands(&operator.exactly::<1>()?)?[0];
                return Ok(self.write(operator.output()?, Slot::Value(dense))?);
            }
            "RESHAPE" => (Op::Reshape, self.reshape_operands(operator)?),
            "RANK" => {
                let x = self.operands(&operator.exactly::<1>()?)?;
                let shape = self.compute(Op::Shape, &x);
                (Op::Squeeze { axes: Vec::new() }, vec![self.compute(Op::Shape, &[shape])])
            }
            "SPLIT" => {
                check_count(operator.options(35)?.get(0)?, operator.outputs.len(), "outputs")?;
                let [axis, x] = operator.exactly()?;
                (Op::Split, self.operands(&[x, axis])?)
            }
            "EMBEDDING_LOOKUP" => self.embedding_lookup(operator)?,
            "CONV_2D" | "DEPTHWISE_CONV_2D" | "FULLY_CONNECTED" | "BATCH_MATMUL" | "TRANSPOSE_CONV" => {
                self.contraction(operator)?
            }
            _ => (plain(operator)?, self.operands(&operator.inputs)?),
        };
        self.check_usable(&operator.outputs)?;
        Ok(self.add_node(op, inputs, &operator.outputs)?)
    }

    /// The shape is the second input if that is a vector, and else an option.
    fn reshape_operands(&mut self, operator: &Operator) -> Result<Vec<ValueId>, Refusal> {
        let options = operator.options(17)?;
        let mut sizes = options.numbers(0)?;
        let x = match *operator.given_inputs() {
            [x, shape] if self.tensor(shape)?.public.ty.rank() != 1 && !sizes.is_empty() => x,
            [x] => x,
            _ => return self.operands(&operator.inputs),
        };
        if options.0.is_none() {
            // As in TFLite Micro, the result's declaration has the say.
            sizes =
                self.tensor(operator.output()?)?.public.ty.shape.iter().map(|&size| size as i32).collect();
        } else if sizes == [0] && self.tensor(x)?.public.ty.elements() == 1 {
            // Old converters could not write an empty list.
            sizes.clear();
        }
        Ok(vec![self.operands(&[x])?[0], self.integers(&sizes)?])
    }

    fn embedding_lookup(&mut self, operator: &Operator) -> Result<(Op, Vec<ValueId>), Refusal> {
        let [indices, table] = operator.exactly()?;
        let gather = Op::Gather { axis: 0, batch_dims: 0 };
        let mut operands = self.operands(&[table, indices])?;
        let result = self.tensor(operator.output()?)?;
        let stored = self.graph[operands[0]].ty.clone();
        if result.public.ty.dtype != DType::F32 || stored.dtype == DType::F32 {
            return Ok((gather, operands));
        }
        // A compressed table gives floats. Specializing has only the rows that are picked converted.
        operands[0] = self.step(Op::Dequantize, &operands[..1], TensorType::new(DType::F32, stored.shape));
        Ok((gather, operands))
    }

    fn contraction(&mut self, operator: &Operator) -> Result<(Op, Vec<ValueId>), Refusal> {
        let name = operator.code.name;
        let inputs = match (name, operator.given_inputs()) {
            ("TRANSPOSE_CONV", [shape, weights, x, bias @ ..]) => [&[*x, *weights, *shape], bias].concat(),
            (_, inputs) => inputs.to_vec(),
        };
        let mut operands = self.operands(&inputs)?;
        if let Some(weights) = operands.get_mut(1).filter(|_| name != "BATCH_MATMUL") {
            *weights = self.scaled_along(*weights, if name == "DEPTHWISE_CONV_2D" { 3 } else { 0 })?;
        }
        let dtype = |position: usize| operands.get(position).map(|&value| self.graph[value].ty.dtype);
        let bias = dtype(if name == "TRANSPOSE_CONV" { 3 } else { 2 });
        let declared_bias = match name {
            "CONV_2D" => operator.options(1)?.get(6)?,
            "TRANSPOSE_CONV" => operator.options(49)?.get(4)?,
            "FULLY_CONNECTED" => operator.options(8)?.get(4)?,
            _ => 0,
        };
        let is_int16 = dtype(0) == Some(DType::I16);
        let narrow_sum = is_int16 && bias.is_none() && type_name(declared_bias) == "int32";
        let is_wide = is_int16 && bias != Some(DType::I32) && !narrow_sum;
        let rounding = if is_wide { Rounding::Wide } else { Rounding::Double };
        let product = |activation, asymmetric_inputs| Product {
            activation,
            rounding,
            asymmetric_inputs,
            narrow_sum,
            ignores_weight_zero: false,
        };

        let mut op = match name {
            "CONV_2D" => {
                let options = operator.options(1)?;
                let product = product(options.activation(3)?, false);
                Op::Conv { window: window(options, Some(4))?, product }
            }
            "DEPTHWISE_CONV_2D" => {
                let options = operator.options(2)?;
                let product = product(options.activation(4)?, false);
                Op::DepthwiseConv { window: window(options, Some(5))?, product }
            }
            "TRANSPOSE_CONV" => {
                let options = operator.options(49)?;
                let product = product(options.activation(3)?, false);
                Op::TransposeConv { window: window(options, None)?, product }
            }
            "FULLY_CONNECTED" => {
                let options = operator.options(8)?;
                if options.get::<i8>(1)? != 0 {
                    return Err(Refusal::unsupported("its weights are shuffled"));
                }
                if !options.0.map_or(Ok(&[][..]), |table| table.bytes(5))?.is_empty() {
                    return Err(Refusal::unsupported("its quant_spec asks for an arithmetic of its own"));
                }
                let product = product(options.activation(0)?, options.get(3)?);
                let product = Product { rounding: Rounding::Float, ..product };
                Op::FullyConnected { keep_dims: options.get(2)?, product }
            }
            _ => {
                let options = operator.options(101)?;
                let product = product(Activation::None, options.get(2)?);
                Op::BatchMatMul { transpose_a: options.get(0)?, transpose_b: options.get(1)?, product }
            }
        };
        if let [x, weights, ..] = operands[..] {
            let ignores =
                Numerics::LiteRt.ignores_weight_zero(&op, self.graph[x].ty.dtype, &self.graph[weights].ty);
            if let Some(product) = op.product_mut() {
                product.ignores_weight_zero = ignores;
            }
        }
        Ok((op, operands))
    }

    /// Runtimes apply the weights' scales to the output channels, whichever axis the file names.
    fn scaled_along(&mut self, weights: ValueId, axis: usize) -> Result<ValueId, Refusal> {
        let value = &self.graph[weights];
        let (Some(contents), Some(quantization)) = (value.constant(), &value.ty.quantization) else {
            return Ok(weights);
        };
        let channels = quantization.channels();
        if quantization.axis().is_none_or(|named| named == axis)
            || value.ty.shape.get(axis) != Some(&channels.len())
        {
            return Ok(weights);
        }
        self.model.file.charge(size_of_val(channels))?;
        let ty = value
            .ty
            .clone()
            .with_quantization(Some(Quantization::per_channel(axis, channels.iter().copied())));
        let (value, contents) = (value.clone(), contents.reinterpreted(ty));
        Ok(contents.map_or(weights, |contents| self.graph.add_constant(value, contents)))
    }
}

/// An operator whose operands are the file's inputs as they stand.
fn plain(operator: &Operator) -> Result<Op, Refusal> {
    let options = |tag| operator.options(tag);
    let binary = |op| Op::Binary(op, Activation::None);
    let reduce = |op| Ok::<_, Refusal>(Op::Reduce { op, keep_dims: options(27)?.get(0)? });
    Ok(match operator.code.name {
        "ABS" => Op::Unary(UnaryOp::Abs),
        "CEIL" => Op::Unary(UnaryOp::Ceil),
        "COS" => Op::Unary(UnaryOp::Cos),
        "ELU" => Op::Unary(UnaryOp::Elu),
        "EXP" => Op::Unary(UnaryOp::Exp),
        "FLOOR" => Op::Unary(UnaryOp::Floor),
        "GELU" => Op::Unary(UnaryOp::Gelu { approximate: options(116)?.get(0)? }),
        "HARD_SWISH" => Op::Unary(UnaryOp::HardSwish),
        "LEAKY_RELU" => Op::Unary(UnaryOp::LeakyRelu { alpha: options(75)?.get(0)? }),
        "LOG" => Op::Unary(UnaryOp::Log),
        "LOGICAL_NOT" => Op::Unary(UnaryOp::Not),
        "LOGISTIC" => Op::Unary(UnaryOp::Logistic),
        "NEG" => Op::Unary(UnaryOp::Neg),
        "RELU" => Op::Unary(UnaryOp::Relu),
        "RELU6" => Op::Unary(UnaryOp::Relu6),
        "RELU_0_TO_1" => Op::Unary(UnaryOp::Relu0To1),
        "RELU_N1_TO_1" => Op::Unary(UnaryOp::ReluN1To1),
        "ROUND" => Op::Unary(UnaryOp::Round),
        "RSQRT" => Op::Unary(UnaryOp::Rsqrt),
        "SIGN" => Op::Unary(UnaryOp::Sign),
        "SIN" => Op::Unary(UnaryOp::Sin),
        "SQRT" => Op::Unary(UnaryOp::Sqrt),
        "SQUARE" => Op::Unary(UnaryOp::Square),
        "TANH" => Op::Unary(UnaryOp::Tanh),

        "ADD" => arithmetic(BinaryOp::Add { power_of_two: options(11)?.get_or(1, true)? }, options(11)?)?,
        "SUB" => arithmetic(BinaryOp::Sub { power_of_two: options(28)?.get_or(1, true)? }, options(28)?)?,
        "MUL" => arithmetic(BinaryOp::Mul, options(21)?)?,
        "DIV" => arithmetic(BinaryOp::Div, options(29)?)?,
        "FLOOR_DIV" => binary(BinaryOp::FloorDiv),
        "FLOOR_MOD" => binary(BinaryOp::FloorMod),
        "LOGICAL_AND" => binary(BinaryOp::And),
        "LOGICAL_OR" => binary(BinaryOp::Or),
        "MAXIMUM" => binary(BinaryOp::Maximum),
        "MINIMUM" => binary(BinaryOp::Minimum),
        "POW" => binary(BinaryOp::Pow),
        "PRELU" => binary(BinaryOp::Prelu),
        "SQUARED_DIFFERENCE" => binary(BinaryOp::SquaredDifference),
        "ADD_N" => Op::AddN,

        "EQUAL" => Op::Compare(Comparison::Equal),
        "NOT_EQUAL" => Op::Compare(Comparison::NotEqual),
        "LESS" => Op::Compare(Comparison::Less),
        "LESS_EQUAL" => Op::Compare(Comparison::LessEqual),
        "GREATER" => Op::Compare(Comparison::Greater),
        "GREATER_EQUAL" => Op::Compare(Comparison::GreaterEqual),
        "SELECT" => Op::Select { by_row: true },
        "SELECT_V2" => Op::Select { by_row: false },
        "CAST" => Op::Cast,
        "QUANTIZE" => Op::Quantize,
        "DEQUANTIZE" => Op::Dequantize,

        "CONCATENATION" => {
            Op::Concat { axis: options(10)?.get(0)?, activation: options(10)?.activation(1)?, rescale: true }
        }
        "PACK" => {
            check_count(options(59)?.get(0)?, operator.inputs.len(), "inputs")?;
            Op::Stack { axis: options(59)?.get(1)? }
        }
        "UNPACK" => {
            check_count(options(64)?.get(0)?, operator.outputs.len(), "outputs")?;
            Op::Unstack { axis: options(64)?.get(1)? }
        }
        "SPLIT_V" => {
            check_count(options(79)?.get(0)?, operator.outputs.len(), "outputs")?;
            Op::SplitSizes
        }
        "SQUEEZE" => match options(30)?.numbers(0)? {
            axes if axes.len() <= MAX_RANK => Op::Squeeze { axes },
            axes => return Err(Refusal::invalid(format!("names {} axes to remove", axes.len()))),
        },
        "EXPAND_DIMS" => Op::ExpandDims,
        "TRANSPOSE" => Op::Transpose,
        "SLICE" => Op::Slice,
        "STRIDED_SLICE" => {
            let options = options(32)?;
            Op::StridedSlice(SliceMasks {
                begin: options.get(0)?,
                end: options.get(1)?,
                ellipsis: options.get(2)?,
                new_axis: options.get(3)?,
                shrink: options.get(4)?,
                end_is_offset: options.get(5)?,
            })
        }
        "REVERSE_V2" => Op::Reverse,
        "PAD" | "PADV2" => Op::Pad,
        "MIRROR_PAD" => Op::MirrorPad { symmetric: options(77)?.get(0)? },
        "TILE" => Op::Tile,
        "BROADCAST_TO" => Op::BroadcastTo,
        "SPACE_TO_DEPTH" => Op::SpaceToDepth { block: options(19)?.positive(0, "block size")? },
        "DEPTH_TO_SPACE" => Op::DepthToSpace { block: options(94)?.positive(0, "block size")? },
        "SPACE_TO_BATCH_ND" => Op::SpaceToBatch,
        "BATCH_TO_SPACE_ND" => Op::BatchToSpace,
        "GATHER" => Op::Gather { axis: options(23)?.get(0)?, batch_dims: options(23)?.get(1)? },
        "GATHER_ND" => Op::GatherNd,
        "DYNAMIC_UPDATE_SLICE" => Op::UpdateSlice,

        "SHAPE" => Op::Shape,
        "FILL" => Op::Fill,
        "ZEROS_LIKE" => Op::ZerosLike,
        "RANGE" => Op::Range,
        "ONE_HOT" => Op::OneHot { axis: options(61)?.get(0)? },

        "SUM" => reduce(ReduceOp::Sum)?,
        "MEAN" => reduce(ReduceOp::Mean)?,
        "REDUCE_PROD" => reduce(ReduceOp::Product)?,
        "REDUCE_MAX" => reduce(ReduceOp::Max)?,
        "REDUCE_MIN" => reduce(ReduceOp::Min)?,
        "REDUCE_ANY" => reduce(ReduceOp::Any)?,
        "REDUCE_ALL" => reduce(ReduceOp::All)?,
        "ARG_MAX" => Op::ArgMax,
        "ARG_MIN" => Op::ArgMin,
        "CUMSUM" => Op::CumSum { exclusive: options(102)?.get(0)?, reverse: options(102)?.get(1)? },
        "TOPK_V2" => Op::TopK,
        "SOFTMAX" => Op::Softmax { beta: options(9)?.get(0)? },
        "LOG_SOFTMAX" => Op::LogSoftmax,
        "L2_NORMALIZATION" => match options(12)?.activation(0)? {
            Activation::None => Op::L2Normalize,
            _ => return Err(Refusal::unsupported("it has a fused activation")),
        },

        "AVERAGE_POOL_2D" => pool(PoolOp::Average, options(5)?)?,
        "MAX_POOL_2D" => pool(PoolOp::Max, options(5)?)?,
        "L2_POOL_2D" => pool(PoolOp::L2, options(5)?)?,
        "RESIZE_BILINEAR" => resize(ResizeOp::Bilinear, options(15)?, 2)?,
        "RESIZE_NEAREST_NEIGHBOR" => resize(ResizeOp::Nearest, options(74)?, 0)?,
        _ => return Err(Refusal::Unsupported(None)),
    })
}

fn arithmetic(op: BinaryOp, options: Options) -> Result<Op, Refusal> {
    // LiteRT ignores a fused TANH here.
    let activation = if options.get::<i8>(0)? == TANH { Activation::None } else { options.activation(0)? };
    Ok(Op::Binary(op, activation))
}

fn window(options: Options, dilation_slot: Option<usize>) -> Result<Window, Refusal> {
    Ok(Window {
        padding: options.padding(0)?,
        stride: options.extent(1, 0, "stride")?,
        dilation: dilation_slot.map_or(Ok([1, 1]), |slot| options.extent(slot, 1, "dilation"))?,
    })
}

fn pool(op: PoolOp, options: Options) -> Result<Op, Refusal> {
    let size = options.extent(3, 0, "window's size")?;
    Ok(Op::Pool { op, size, window: window(options, None)?, activation: options.activation(5)? })
}

fn resize(op: ResizeOp, options: Options, slot: usize) -> Result<Op, Refusal> {
    Ok(Op::Resize { op, align_corners: options.get(slot)?, half_pixel_centers: options.get(slot + 1)? })
}

fn check_count(declared: i32, found: usize, what: &str) -> Result<(), Refusal> {
    if usize::try_from(declared) == Ok(found) {
        return Ok(());
    }
    Err(Refusal::invalid(format!("its options count {declared} {what}, but it has {found}")))
}
