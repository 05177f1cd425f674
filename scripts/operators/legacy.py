"""The forms of older converters, and convolutions in three dimensions."""

from dataclasses import replace

from model_writer import table

from .case import FORMS, Case, Draw, Tensor, forms
from .products import TOLERANCE, weights
from .recurrent import TANH, TOLERANCES, lstm


@forms("LSTM", "float32 hybrid int8 float32_extras hybrid_extras int8_extras")
def lstm_step(draw: Draw, operator: str, name: str) -> Case:
    case = lstm(draw, operator, name)
    x, sequence = case.operands[0], case.options
    assert x is not None and x.data is not None
    first = x.data[:, 0] if sequence.timeMajor else x.data[:, :, 0]
    fields = ("fusedActivationFunction", "cellClip", "projClip", "asymmetricQuantizeInputs")
    options = table("LSTMOptions", **{field: getattr(sequence, field) for field in fields})
    return replace(case, operands=[replace(x, shape=first.shape[1:], data=first), *case.operands[1:]], options=options)


@forms("LSTM", "basic")
def basic_lstm(draw: Draw, _operator: str, _kind: str) -> Case:
    batch, features, cells = draw.integer(1, 3), draw.size(), draw.size()
    state, cell = (Tensor("float32", [batch, cells], role="variable") for _ in range(2))
    matrix, bias = draw.input("float32", [4 * cells, features + cells], 0.5), draw.input("float32", [4 * cells])
    operands = [draw.input("float32", [batch, features]), state, matrix.constant(), bias.constant(), cell]
    options = table("LSTMOptions", fusedActivationFunction=TANH, kernelType=1)
    return Case(operands, [Tensor("float32") for _ in range(4)], options, TOLERANCES["float32"])


@forms("RNN UNIDIRECTIONAL_SEQUENCE_RNN", "float32 hybrid")
def rnn(draw: Draw, operator: str, kind: str) -> Case:
    batch, features, cells = draw.integer(1, 3), draw.size(), draw.size()
    fields = {"fusedActivationFunction": draw.choice(TANH, 0, 1, 2, 3), "asymmetricQuantizeInputs": draw.chance()}
    shape, options = [batch, features], table("RNNOptions", **fields)
    if operator != "RNN":
        options = table("SequenceRNNOptions", timeMajor=draw.chance(), **fields)
        shape.insert(0 if options.timeMajor else 1, draw.integer(1, 4))
    matrices = [weights(draw, kind, [cells, size], None, size**-0.5).constant() for size in (features, cells)]
    bias, state = draw.input("float32", [cells]).constant(), Tensor("float32", [batch, cells], role="variable")
    return Case([draw.input("float32", shape), *matrices, bias, state], [Tensor("float32")], options, TOLERANCES[kind])


@forms("CONV_2D FULLY_CONNECTED SVDF RNN UNIDIRECTIONAL_SEQUENCE_LSTM", "unsigned_hybrid")
def unsigned_hybrid(draw: Draw, operator: str, _: str) -> Case:
    """The bytes of int8 weights, declared as uint8."""
    hybrid = next(form for form in FORMS if (form.operator, form.kind) == (operator, "hybrid"))
    case = hybrid.generate(draw, operator, "hybrid")
    for x in case.operands:
        if x and x.dtype == "int8" and x.data is not None:
            scale = x.scale if isinstance(x.scale, float) else float(x.scale[0])
            x.dtype, x.data, x.quantization = "uint8", x.data.view("uint8"), (scale, draw.choice(0, 0, 128))
    return case


@forms("CONV_3D CONV_3D_TRANSPOSE", "float32")
def conv_3d(draw: Draw, operator: str, dtype: str) -> Case:
    most = 2 if draw.small else 3
    taps, strides, dilations = ([draw.integer(1, limit) for _ in range(3)] for limit in (most, most, draw.choice(1, 2)))
    extents = [(count - 1) * dilation + 1 for count, dilation in zip(taps, dilations, strict=True)]
    space = [extent + draw.integer(0, 1 if draw.small else 5) for extent in extents]
    options = table("Conv3DOptions", padding=draw.integer(0, 1), fusedActivationFunction=draw.activation())
    options.strideD, options.strideH, options.strideW = strides
    options.dilationDFactor, options.dilationHFactor, options.dilationWFactor = dilations
    batch, channels, filters = draw.integer(1, 2), draw.integer(1, most), draw.size()
    w = draw.perhaps_constant(draw.input(dtype, [*taps, channels, filters], 1), 0.85)
    if operator == "CONV_3D":
        operands = [draw.input(dtype, [batch, *space, channels]), w, draw.input(dtype, [filters]).constant()]
    else:
        reach = extents if options.padding else [1] * 3
        small = [(size - extent) // stride + 1 for size, extent, stride in zip(space, reach, strides, strict=True)]
        x = draw.input(dtype, [batch, *small, filters])
        operands = [draw.parameter([batch, *space, channels]), w, x, draw.input(dtype, [channels]).constant()]
    return Case(operands if draw.chance(0.7) else operands[:-1], [Tensor(dtype)], options, TOLERANCE)
